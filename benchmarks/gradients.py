"""Derivatives on one thread, among contacts: beside `mjd_transitionFD`, and beside our own rollout."""

import copy
import functools
import tempfile

import mujoco
import numpy as np

from benchmarks import harness, models, workloads
from benchmarks.harness import Result, add, job, race
from benchmarks.pairing import Ours, random_controls, reference
from benchmarks.tasks import go1_on_a_floor

STEPS, PEER_STATES = 32, 16


def _go1(rng, worlds):
    home = mujoco.MjModel.from_xml_string(go1_on_a_floor()).key(0)
    return workloads.Workload(go1_on_a_floor(), np.tile(home.qpos, (worlds, 1)), home.ctrl.copy(), 0.25, 150)


@functools.cache
def settled(name, worlds):
    """Return a solver, a state among its contacts, MuJoCo's model, and controls for some steps."""
    if name == "humanoid":
        ours = Ours(name, worlds, threads=1)
        return ours.solver, ours.state, reference(name), random_controls(name, STEPS, ours.worlds)
    running = workloads.Running(_go1 if name == "go1_task" else workloads.MAKERS[name], worlds)
    return running.solver, running.state, running.mj_model, running.controls[:STEPS]


def linearize(name, worlds, sensors=False):
    """Per state. The peer is timed on forward differences; the error is against central ones of a converged solver."""
    solver, state, mj_model, controls = settled(name, worlds)
    control, count = solver.model.control(), solver.model.world_count
    control.mujoco.ctrl.assign(controls[0].ravel())
    found, datas = solver.linearize(state, control, sensors=sensors), []
    for world in range(min(count, PEER_STATES)):
        datas.append(data := mujoco.MjData(mj_model))
        for field, key in (("qpos", "_qpos"), ("qvel", "_qvel"), ("qacc_warmstart", "mujoco:qacc_warmstart")):
            setattr(data, field, state.get_field(key).reshape(count, -1)[world])
        data.ctrl = controls[0, world]
    blocks, errors = [np.zeros(each.shape[1:]) for each in found], []
    arguments = [*blocks, None, None][:4]
    converged = copy.copy(mj_model)
    converged.opt.tolerance = 1e-14
    for world, data in enumerate(datas):
        mujoco.mjd_transitionFD(converged, data, 1e-7, True, *arguments)
        errors.append(max(np.linalg.norm(a[world] - b) / np.linalg.norm(b) for a, b in zip(found, blocks[:2])))
    result = race(
        lambda: solver.linearize(state, control, sensors=sensors),
        lambda: [mujoco.mjd_transitionFD(mj_model, data, 1e-6, False, *arguments) for data in datas],
    )
    return Result(result.ours / count, result.peer / len(datas), note=f"(median difference {np.median(errors):.0e})")


def gradient(name, worlds):
    """Of a loss on all velocities, by the controls and the masses, with the rollout that it needs."""
    solver, state, _, controls = settled(name, worlds)

    def both():
        records, pullback = solver.rollout_vjp(copy.deepcopy(state), controls, "joint_qd", "body_mass")
        return pullback(**records)

    result = race(both, lambda: solver.rollout(copy.deepcopy(state), controls, "joint_qd"))
    each = result.ours / controls[..., 0].size
    return Result(result.ours / result.peer, unit="rollouts", note=f"({1e6 * each:.1f} µs per world-step)")


def first_compile():
    with tempfile.TemporaryDirectory() as cache:
        return Result(
            job("kinestage", "gradient", models.mjcf("humanoid"), 4, 1, env={"KINESTAGE_CACHE": cache})["seconds"]
        )


def memory():
    steps = 4 if harness.QUICK else 1000
    found = job("kinestage", "gradient", models.mjcf("humanoid"), harness.sized(1024), steps)
    return Result(found["megabytes"], unit="MB")


for scene in ("humanoid", "go1_task", "allegro_cube"):
    add(f"linearize {scene}, 256 worlds", linearize, scene, 256, peer="mjd_transitionFD", ratio=10)
    add(f"gradient {scene}, 256 worlds", gradient, scene, 256, limit=4)
add("linearize humanoid, 1 world", linearize, "humanoid", 1, peer="mjd_transitionFD")
add("linearize go1_task with sensors, 256 worlds", linearize, "go1_task", 256, True, peer="mjd_transitionFD")
add("gradient humanoid, 1 world", gradient, "humanoid", 1)
add("gradient first compile, humanoid", first_compile, limit=10)
add("gradient memory, 1000 steps of 1024 humanoids", memory, limit=4000)
