"""Rollouts of the compiled kernel beside MuJoCo's, one MjModel and one MjData per world."""

import copy
from unittest import mock

import mujoco
import numpy as np

from kinestage.fused import Simulator, unsupported
from kinestage.jit.targets import machine

STATE = ("time", "qpos", "qvel", "act", "history", "qacc_warmstart")
INPUTS = ("eq_active", "mocap_pos", "mocap_quat", "ctrl", "qfrc_applied", "xfrc_applied")
RESULTS = (*STATE, "sensordata")
POSITION_TOLERANCE, ANGLE_TOLERANCE = 1e-6, 1e-5  # [m] and [rad]


def varying_fields(models):
    """The float fields in which the worlds differ."""
    first = models[0]
    readers = {name: lambda model, name=name: getattr(model, name) for name in dir(first) if name[0] != "_"}
    readers |= {
        f"opt.{name}": lambda model, name=name: getattr(model.opt, name) for name in dir(first.opt) if name[0] != "_"
    }
    reals = [name for name, read in readers.items() if np.asarray(read(first)).dtype.kind == "f"]
    stacked = {name: np.stack([readers[name](model) for model in models]) for name in reals}
    return {name: values for name, values in stacked.items() if (values != values[0]).any()}


def simulator(models, dtype=np.float64, *, optimise=False):
    """A simulator with one world per model. Unoptimised code compiles several times quicker."""
    first = models[0]
    varying = varying_fields(models) if first is not models[-1] else {}
    assert unsupported(first, varying) is None
    target = machine.host() if optimise else machine.host()._replace(level=0)
    with mock.patch.object(machine, "host", return_value=target):
        return Simulator(first, len(models), varying=varying, bodies=range(first.nbody), dtype=dtype, threads=1)


def arrays(worlds, names, dtype=np.float64):
    """The fields of some MjData, as the kernel takes them."""
    types = {"time": np.float64, "history": np.float64, "eq_active": np.bool_}
    return {
        name: np.array([np.ravel(getattr(data, name)) for data in worlds], types.get(name, dtype)) for name in names
    }


def sensor_readings(kernel, model, starts, dtype=np.float64):
    """The kernel's sensordata after one step from each MjData."""
    results = arrays(starts, RESULTS, dtype)
    kernel.step(arrays(starts, STATE + INPUTS, dtype), results, model.opt.timestep)
    return results["sensordata"]


def vigorous_controls(model, steps, worlds, seed=0):
    """Controls from all over their ranges, (steps, worlds, nu), each held for ten steps."""
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    held = np.random.default_rng(seed).uniform(low, high, (-(-steps // 10), worlds, model.nu))
    return np.repeat(held, 10, axis=0)[:steps].copy()


def mujoco_poses(model, start, controls, nudge=None):
    """Body poses (steps, nbody, 7; xyzw) after each step, up to the one at which MuJoCo diverges."""
    data, probe, poses = copy.copy(start), mujoco.MjData(model), []
    if nudge is not None:
        _nudge(model, data, nudge)
    for ctrl in controls:
        data.ctrl = ctrl
        mujoco.mj_step(model, data)
        if _has_diverged(data):
            break
        probe.qpos, probe.mocap_pos, probe.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
        mujoco.mj_kinematics(model, probe)
        poses.append(np.hstack([probe.xpos, np.roll(probe.xquat, -1, axis=1)]))
    return np.reshape(poses, (-1, model.nbody, 7))


def pose_error(a, b):
    """The largest distance [m] and angle [rad] between two rollouts, over the steps that both have."""
    a, b = a[: len(b)], b[: len(a)]
    chord = np.minimum(*(np.linalg.norm(a[..., 3:] + sign * b[..., 3:], axis=-1) for sign in (1, -1)))
    return np.array([np.linalg.norm(a[..., :3] - b[..., :3], axis=-1).max(initial=0), 2 * chord.max(initial=0)])


def rollout_errors(kernel, models, starts, controls):
    """Per world, our error and what is allowed: the tolerances, or ten times MuJoCo's drift from a 1e-13 nudge."""
    steps, worlds, nbody = len(controls), len(models), models[0].nbody
    source, poses = arrays(starts, STATE + INPUTS), np.empty((steps, worlds, 7 * nbody))
    kernel.rollout(
        source, {name: source[name] for name in STATE}, models[0].opt.timestep, controls, {"body_pose": poses}
    )
    for world, (model, start) in enumerate(zip(models, starts)):
        expected = mujoco_poses(model, start, controls[:, world])
        assert len(expected), "MuJoCo diverges at once"
        error = pose_error(poses[:, world].reshape(steps, nbody, 7), expected)
        allowed = np.array([POSITION_TOLERANCE, ANGLE_TOLERANCE])
        for nudge in np.random.default_rng(world).normal(size=(2, model.nv)) * 1e-13:
            if (error > allowed).any():
                drift = pose_error(mujoco_poses(model, start, controls[:, world], nudge), expected)
                allowed = np.maximum(allowed, 10 * drift)
        yield error, allowed


def step_errors(kernel, models, starts, controls, dtype=np.float64):
    """Take each step from MuJoCo's own state. Yield the MjData before it, and each field's relative error per world.

    A step at which MuJoCo diverges is not compared, and that world starts again.
    """
    worlds = [copy.copy(start) for start in starts]
    for step_controls in controls:
        for data, ctrl in zip(worlds, step_controls):
            data.ctrl = ctrl
        before, source = [copy.copy(data) for data in worlds], arrays(worlds, STATE + INPUTS, dtype)
        ours = arrays(worlds, RESULTS, dtype)
        kernel.step(source, ours, models[0].opt.timestep)
        for model, data in zip(models, worlds):
            mujoco.mj_step(model, data)
        errors, lost = _relative_errors(ours, arrays(worlds, RESULTS)), list(map(_has_diverged, worlds))
        assert not all(lost), "MuJoCo diverges in every world"
        yield before, {name: np.where(lost, 0, values) for name, values in errors.items()}
        worlds = [copy.copy(start) if gone else data for data, start, gone in zip(worlds, starts, lost)]


def check_steps(kernel, models, starts, controls, dtype=np.float64):
    """Each step must match MuJoCo's to rounding, or to within ten times what rounding does to MuJoCo's own."""
    tolerance, nudge = (1e-7, 1e-13) if dtype == np.float64 else (2e-2, 2e-7)
    for step, (before, errors) in enumerate(step_errors(kernel, models, starts, controls, dtype)):
        for world, model in enumerate(models):
            if off := {name: values[world] for name, values in errors.items() if not values[world] <= tolerance}:
                # Convex collisions jump now and then under a nudge, so it can take many to show that.
                drifts = (step_drift(model, before[world], nudge, seed) for seed in range(20))
                excused = any(all(off[name] <= 10 * drift[name] for name in off) for drift in drifts)
                assert excused, f"step {step}, world {world}: {off}"


def check_rollout(kernel, models, starts, controls):
    for world, (error, allowed) in enumerate(rollout_errors(kernel, models, starts, controls)):
        assert (error <= allowed).all(), f"world {world} is off by {error} m and rad, where {allowed} is allowed"


def step_drift(model, start, size=1e-13, seed=0):
    """The most that a nudge of the given size changes each result of MuJoCo's own step, relative to that result."""
    worlds = [copy.copy(start) for _ in range(17)]
    for data, nudge in zip(worlds[1:], np.random.default_rng(seed).normal(size=(16, model.nv)) * size):
        _nudge(model, data, nudge)
    for data in worlds:
        mujoco.mj_step(model, data)
    errors = _relative_errors(arrays(worlds[1:], RESULTS), arrays(worlds[:1], RESULTS))
    return {name: values.max() for name, values in errors.items()}


def _has_diverged(data):
    return data.warning.number.any() or not np.abs(data.qvel).max() < 1e5


def _nudge(model, data, nudge):
    mujoco.mj_integratePos(model, data.qpos, nudge, 1)
    data.qvel += nudge


def _relative_errors(ours, theirs):
    sizes = {name: 1 + np.abs(values).max(axis=1, initial=0) for name, values in theirs.items()}
    return {name: np.abs(ours[name] - theirs[name]).max(axis=1, initial=0) / sizes[name] for name in ours}
