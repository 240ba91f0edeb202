"""Third-party stages: conversions of MJCF models against MuJoCo, and scenes that were authored in USD."""

import json
import os
from pathlib import Path

import mujoco
import numpy as np
import pytest

import kinestage as ks
from kinestage import spatial

FOLDER = Path(os.environ.get("KINESTAGE_CORPUS", "absent"))
INDEX = json.loads((FOLDER / "index.json").read_text()) if FOLDER.is_dir() else []


def controls(oracle):
    u = np.sin(1 + 2 * np.arange(oracle.nu))
    low, high = oracle.actuator_ctrlrange.T
    return np.where(oracle.actuator_ctrllimited, low + (high - low) * (0.5 + 0.15 * u), 0.3 * u)


@pytest.mark.parametrize("entry", [entry for entry in INDEX if entry["usd_is_faithful"]], ids=lambda e: e["name"])
def test_a_faithful_conversion_moves_as_its_mjcf(corpus, entry):
    oracle = mujoco.MjModel.from_xml_path(str(corpus / entry["mjcf"]))
    data = mujoco.MjData(oracle)
    builder = ks.ModelBuilder()
    bodies = builder.add_usd(corpus / entry["usd"])["path_body_map"]
    model = builder.finalize()
    solver, state, control = ks.solvers.SolverMuJoCo(model, backend="native"), model.state(), model.control()
    data.ctrl = controls(oracle)
    for value, prim in zip(data.ctrl, entry["actuator_prims"]):
        control.mujoco.ctrl[model.mujoco.actuator_label.index(prim)] = value
    if entry["root_lift"]:
        data.qpos[2] += entry["root_lift"]
        state.joint_q[2] += entry["root_lift"]

    rows, worst = [bodies[prim] for prim in entry["body_prims"]], np.zeros(2)
    for _ in range(200):
        solver.step(state, state, control, None, None)
        mujoco.mj_step(oracle, data)
        mujoco.mj_kinematics(oracle, data)
        poses = state.body_q.numpy()[rows]
        turn = spatial.quat_multiply(spatial.quat_inverse(poses[:, 3:]), np.roll(data.xquat[1:], -1, axis=1))
        errors = (poses[:, :3] - data.xpos[1:], spatial.quat_to_rotvec(turn))
        worst = np.maximum(worst, [np.linalg.norm(error, axis=1).max() for error in errors])
    np.testing.assert_array_less(worst, np.maximum([1e-4, 1e-3], 10 * np.array(entry["sensitivity"])))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("usd-native/*/*.usda")), ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_scene_authored_in_usd_runs(path):
    builder = ks.ModelBuilder()
    builder.add_usd(path)
    model = builder.finalize()
    solver, state = ks.solvers.SolverMuJoCo(model, backend="native"), model.state()
    solver.step(state, state, model.control(), None, None, substeps=100)
    assert model.body_count > 0
    assert np.abs(state.body_qd.numpy()[:, :3]).max() < 50
