"""The fused kernel as Warp source: against the LLVM kernel and MuJoCo, and compiled for a GPU."""

import sys

import mujoco
import numpy as np
import pytest
from fused.collisions import TURNS, Oracle, geom, rows
from fused.random_models import FEATURES, random_xml

from benchmarks import models
from benchmarks.gpu import cuda_resources
from kinestage.fused.device.support import needs_mujoco
from kinestage.fused.physics.collision.primitives_box import capsule_box
from kinestage.solvers import SolverMuJoCo

WORLDS = 35  # more than one block of workspace


def assert_steps_alike(model, plain, backend, steps, median, worst):
    """Take each step from the host's state, and bound the errors of the rates, relative to the largest."""
    solver, reference, rng = SolverMuJoCo(model), SolverMuJoCo(plain, backend=backend), np.random.default_rng(0)
    assert solver.backend == "fused"
    state, control, expected, inputs, errors = model.state(), model.control(), plain.state(), plain.control(), []
    expected.joint_qd = rng.uniform(-1, 1, plain.joint_dof_count)
    for _ in range(steps):
        inputs.mujoco.ctrl = rng.uniform(-1, 1, len(inputs.mujoco.ctrl))
        reference.step(expected, expected, inputs, substeps=9)
        state.assign(expected)
        control.assign(inputs)
        solver.step(state, state, control)
        reference.step(expected, expected, inputs)
        ours, theirs = (each.joint_qd.numpy().reshape(model.world_count, -1) for each in (state, expected))
        errors.append(np.abs(ours - theirs).max(1) / np.abs(theirs).max(1))
    assert np.median(errors) < median
    assert np.quantile(errors, 0.95) < worst
    return state, expected


@pytest.mark.parametrize("name", ["humanoid", "unitree_go1", "unitree_g1"])
def test_a_robot_takes_the_kernel_and_it_compiles_for_sm_90_with_no_spills(name, corpus, pair, monkeypatch):
    model, plain = pair(models.robot(name), WORLDS)
    assert_steps_alike(model, plain, "native", 20, 1e-5, 1e-2)
    if sys.platform == "darwin":
        pytest.skip("Warp has no compiler for CUDA here")
    monkeypatch.setattr("warp.config.optimization_level", None)
    assert cuda_resources(plain)["STACK"] == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_random_model_with_every_feature_matches_mujoco_in_float64(pair):
    model, plain = pair(random_xml(3, (*FEATURES, "analytic"), bodies=3, integrator="implicit"), 2, np.float64)
    state, expected = assert_steps_alike(model, plain, "native", 6, 1e-9, 1e-7)
    np.testing.assert_allclose(state.mujoco.sensordata.numpy(), expected.mujoco.sensordata, rtol=1e-6, atol=1e-6)


def test_curved_and_level_pairs_that_the_host_leaves_to_mujoco_carry_their_weight(pair):
    shapes = [
        ("cylinder", "0.05 0.04", 0, 0.04),
        ("ellipsoid", "0.08 0.07 0.04", 0, 0.04),
        ("capsule", "0.04 0.3", 90, 0.04),
    ]
    parts = [
        f"""<geom type="box" size="0.1 0.1 0.1" pos="0 {i} -0.1"/>
        <body pos="0.01 {i} {height}"><freejoint/><geom type="{kind}" size="{size}" euler="0 {tilt} 0"/></body>"""
        for i, (kind, size, tilt, height) in enumerate(shapes)
    ]
    poses = []
    for model in pair(f"<mujoco><worldbody>{''.join(parts)}</worldbody></mujoco>", 1):
        state = model.state()
        SolverMuJoCo(model, backend="fused" if model.placement else "native").step(state, state, substeps=200)
        poses.append(state.body_q.numpy())
    np.testing.assert_allclose(*poses, atol=3e-4)


@pytest.mark.parametrize("turn", ["aligned", "resting"])
def test_a_capsule_that_is_level_with_a_box_gets_mujocos_depth_without_mujoco(turn):
    rng, oracle, decided = np.random.default_rng(0), Oracle('type="capsule"', 'type="box"'), 0
    for _ in range(400):
        capsule = geom(rng.uniform(-0.2, 0.2, 3), TURNS[turn](rng), [0.05, rng.uniform(0.05, 0.3), 0])
        box = geom(np.zeros(3), np.eye(3), rng.uniform(0.05, 0.2, 3))
        if any(point.deferred for point in capsule_box(capsule, box, 0.0)):
            points = list(capsule_box(capsule, box, 0.0, to_rounding=False))
            ours, theirs = rows(points), oracle(capsule, box, 0.0)
            assert not any(point.deferred for point in points)
            assert ours[:, 0].min(initial=0) == pytest.approx(theirs[:, 0].min(initial=0), abs=1e-6)
            decided += len(theirs) > 0
    assert decided > 10


FLOOR = '<geom type="plane" size="1 1 1"/>'
CHAIN = """<worldbody><site name="a" pos="-1 0 0"/><site name="up" pos="0 1 0"/>
<geom name="g" type="cylinder" size=".1 .1"/><geom name="h" type="cylinder" size=".1 .1" pos=".5 0 0"/>
<body pos="1 0 0"><joint/><geom size=".1"/><site name="b" pos="0 0 .1"/></body></worldbody>
<tendon><spatial><site site="a"/>
<geom geom="g" sidesite="up"/><geom geom="h" sidesite="up"/><site site="b"/></spatial></tendon>"""


@pytest.mark.parametrize(
    ("head", "world", "reason"),
    [
        (
            '<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>',
            '<geom type="hfield" hfield="h"/>',
            "height",
        ),
        ('<option><flag speculative="enable"/></option>', FLOOR, "speculative"),
        ('<option><flag nativeccd="disable"/></option>', '<geom type="ellipsoid" size=".1 .2 .3"/>', "nativeccd"),
        ('<option><flag nativeccd="disable"/></option>', FLOOR, None),
        (CHAIN, "", "several geoms"),
    ],
)
def test_what_would_call_mujoco_is_named(head, world, reason):
    ball = '<body><freejoint/><geom size=".1"/></body>'
    found = needs_mujoco(
        mujoco.MjModel.from_xml_string(f"<mujoco>{head}<worldbody>{world}{ball}</worldbody></mujoco>"), {}
    )
    assert reason in found if reason else found is None
