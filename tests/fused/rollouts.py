"""Rollouts of the compiled kernel beside MuJoCo's, one MjModel and one MjData per world."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

RESULTS = ("time", "qpos", "qvel", "act", "history", "qacc_warmstart", "sensordata")
POSITION_TOLERANCE, ANGLE_TOLERANCE = 1e-6, 1e-5  # [m] and [rad]
EXCUSED_STEPS, EXCUSED_ROLLOUTS = 0.05, 0.2  # the shares that MuJoCo's own drift may excuse


class Bounds(NamedTuple):
    """The relative error of a step's worst field, and the size of rounding."""

    median: float
    each: float
    nudge: float


BOUNDS = {"float64": Bounds(1e-9, 1e-7, 1e-13), "float32": Bounds(1e-5, 2e-3, 2e-7)}


def arrays(worlds):
    """The results in some MjData, (worlds, n) each."""
    return {name: np.array([np.ravel(getattr(data, name)) for data in worlds]) for name in RESULTS}


def vigorous_controls(model, steps, worlds, seed=0):
    """Controls from all over their ranges, (steps, worlds, nu), each held for ten steps."""
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    held = np.random.default_rng(seed).uniform(low, high, (-(-steps // 10), worlds, model.nu))
    return np.repeat(held, 10, axis=0)[:steps].copy()


def mujoco_qpos(model, start, controls, nudge=None):
    """`qpos` after each step, up to the one at which MuJoCo diverges."""
    data, qpos = copy.copy(start), []
    if nudge is not None:
        _nudge(model, data, nudge)
    for ctrl in controls:
        data.ctrl = ctrl
        mujoco.mj_step(model, data)
        if _has_diverged(data):
            break
        qpos.append(data.qpos.copy())
    return qpos


def poses_of(model, start, qpos):
    """Body poses (steps, nbody, 7) along a rollout."""
    probe, poses = copy.copy(start), []
    for probe.qpos in qpos:
        mujoco.mj_kinematics(model, probe)
        poses.append(np.hstack([probe.xpos, probe.xquat]))
    return np.reshape(poses, (-1, model.nbody, 7))


def pose_error(a, b):
    """The largest distance [m] and angle [rad] between two rollouts, over the steps that both have."""
    a, b = a[: len(b)], b[: len(a)]
    chord = np.minimum(*(np.linalg.norm(a[..., 3:] + sign * b[..., 3:], axis=-1) for sign in (1, -1)))
    return np.array([np.linalg.norm(a[..., :3] - b[..., :3], axis=-1).max(initial=0), 2 * chord.max(initial=0)])


def step_errors(kernel, models, starts, controls):
    """Take each step from MuJoCo's own state. Yield the MjData before it, and each field's relative error per world.

    A step at which MuJoCo diverges is not compared, and that world starts again.
    """
    worlds = [copy.copy(start) for start in starts]
    for step_controls in controls:
        for data, ctrl in zip(worlds, step_controls):
            data.ctrl = ctrl
        before, ours = [copy.copy(data) for data in worlds], kernel.step(worlds)
        for model, data in zip(models, worlds):
            mujoco.mj_step(model, data)
        errors, lost = _relative_errors(ours, arrays(worlds)), list(map(_has_diverged, worlds))
        assert not all(lost), "MuJoCo diverges in every world"
        yield before, {name: np.where(lost, 0, values) for name, values in errors.items()}
        worlds = [copy.copy(start) if gone else data for data, start, gone in zip(worlds, starts, lost)]


def check_steps(kernel, models, starts, controls, excusable=EXCUSED_STEPS):
    """Each step must match MuJoCo's to rounding, apart from a few that rounding changes as much in MuJoCo itself."""
    bounds, worst, excused = BOUNDS[kernel.dtype.name], [], 0
    for step, (before, errors) in enumerate(step_errors(kernel, models, starts, controls)):
        worst.extend(np.max(list(errors.values()), axis=0))
        for world, model in enumerate(models):
            if off := {name: values[world] for name, values in errors.items() if not values[world] <= bounds.each}:
                # Convex collisions jump now and then under a nudge, so it can take many to show that.
                drifts = (step_drift(model, before[world], bounds.nudge, seed) for seed in range(20))
                as_large = any(all(off[name] <= 10 * drift[name] for name in off) for drift in drifts)
                assert as_large, f"step {step}, world {world}: {off}"
                excused += 1
    assert excused <= excusable * len(worst), f"{excused} of {len(worst)} steps differ, as MuJoCo's own drift"
    assert np.median(worst) <= bounds.median


def check_rollout(kernel, models, starts, controls):
    """Bodies must stay within the tolerances of MuJoCo's, or within ten times its own drift from a 1e-13 nudge."""
    qpos, excused = kernel.rollout(starts, controls)[0], []
    for world, (model, start) in enumerate(zip(models, starts)):
        expected = poses_of(model, start, mujoco_qpos(model, start, controls[:, world]))
        assert len(expected), "MuJoCo diverges at once"
        error = pose_error(poses_of(model, start, qpos[: len(expected), world]), expected)
        if not (error <= [POSITION_TOLERANCE, ANGLE_TOLERANCE]).all():
            nudges = np.random.default_rng(world).normal(size=(2, model.nv)) * 1e-13
            nudged = (poses_of(model, start, mujoco_qpos(model, start, controls[:, world], each)) for each in nudges)
            drift = np.max([pose_error(each, expected) for each in nudged], 0)
            allowed = np.maximum([POSITION_TOLERANCE, ANGLE_TOLERANCE], 10 * drift)
            assert (error <= allowed).all(), f"world {world} is off by {error} m and rad, where {allowed} is allowed"
            excused.append(world)
    assert len(excused) <= EXCUSED_ROLLOUTS * len(models), f"worlds {excused} differ, as MuJoCo's own drift"


def step_drift(model, start, size=1e-13, seed=0):
    """The most that a nudge of the given size changes each result of MuJoCo's own step, relative to that result."""
    worlds = [copy.copy(start) for _ in range(17)]
    for data, nudge in zip(worlds[1:], np.random.default_rng(seed).normal(size=(16, model.nv)) * size):
        _nudge(model, data, nudge)
    for data in worlds:
        mujoco.mj_step(model, data)
    errors = _relative_errors(arrays(worlds[1:]), arrays(worlds[:1]))
    return {name: values.max() for name, values in errors.items()}


def _has_diverged(data):
    return data.warning.number.any() or not np.abs(data.qvel).max() < 1e5


def _nudge(model, data, nudge):
    mujoco.mj_integratePos(model, data.qpos, nudge, 1)
    data.qvel += nudge


def _relative_errors(ours, theirs):
    sizes = {name: 1 + np.abs(values).max(axis=1, initial=0) for name, values in theirs.items()}
    return {name: np.abs(ours[name] - theirs[name]).max(axis=1, initial=0) / sizes[name] for name in theirs}
