"""Newton's solvers move a scene that was handed over as ours does."""

import functools

import handover_scenes as scenes
import numpy as np
import pytest
from newton_runs import distance, finalized, our_poses, rows, step

import kinestage as ks

pytestmark = pytest.mark.xdist_group("newton")
STEPS = 300


@functools.cache
def prepared(name):
    builder = getattr(scenes, name)()
    model = finalized(ks.to_newton(builder))
    return model, rows(model, builder.body_label), builder.finalize().state(), our_poses(builder, STEPS)


# Featherstone has our equations, so it differs by rounding, or by taking drives and contacts at the start of a step.
# XPBD and VBD iterate, and VBD's mimics are springs.
@pytest.mark.parametrize(
    ("scene", "solver", "tolerance"),
    [
        *((scene, "Featherstone", 1e-5) for scene in ("pendulum", "mimic", "gimbal", "slanted_gimbal", "damped")),
        *((scene, "Featherstone", 5e-3) for scene in ("driven", "slider", "stack_of_anchors")),
        *((scene, "XPBD", 5e-3) for scene in ("pendulum", "four_bar", "mimic", "gimbal", "slanted_gimbal")),
        *((scene, "VBD", 5e-3) for scene in ("pendulum", "four_bar", "driven", "slider", "slanted_gimbal")),
        ("mimic", "VBD", 2e-2),
    ],
)
def test_a_mechanism_moves_as_on_our_solver(scene, solver, tolerance):
    model, bodies, start, end = prepared(scene)
    assert distance(start.body_q, end) > 0.2
    assert distance(model.body_q.numpy()[bodies], start.body_q) < 1e-6
    np.testing.assert_allclose(model.body_qd.numpy()[bodies], start.body_qd, atol=1e-5)
    assert distance(step(model, solver, STEPS).body_q.numpy()[bodies], end) < tolerance


@pytest.mark.parametrize("solver", ["Featherstone", "XPBD", "VBD"])
def test_boxes_and_a_mesh_settle_in_a_stack(solver):
    model, bodies, start, end = prepared("stack")
    assert distance(start.body_q, end) > 0.025
    assert distance(step(model, solver, STEPS, contacts=True).body_q.numpy()[bodies], end) < 7e-3


@pytest.mark.parametrize("solver", ["Featherstone", "XPBD"])
def test_massless_frames_move_with_what_they_are_fixed_to(solver):
    model, bodies, start, end = prepared("tool")
    assert model.body_mass.numpy().sum() == pytest.approx(1.6) and distance(start.body_q, end) > 0.2
    assert distance(step(model, solver, STEPS).body_q.numpy()[bodies], end) < 5e-3


def test_xpbd_keeps_a_body_on_a_slanted_slide():
    model, _, start, end = prepared("slider")
    along = ks.spatial.normalize(end[0, :3] - start.body_q[0, :3])
    moved = step(model, "XPBD", STEPS).body_q.numpy()[0, :3] - start.body_q[0, :3]
    assert moved @ along > 0.2 and np.linalg.norm(np.cross(moved, along)) < 1e-3


def test_each_world_has_its_own_gravity():
    builder, ends = ks.ModelBuilder(), []
    for gravity in ((0, 0, -9.81), (3, 0, 2)):
        scene = scenes.pendulum()
        scene.gravity = gravity
        builder.add_world(scene)
        ends.append(our_poses(scene, 100)[[0, 1]])
    model = finalized(ks.to_newton(builder))
    assert model.body_label == ["upper", "lower"] * 2 and model.body_world.numpy().tolist() == [0, 0, 1, 1]
    assert distance(step(model, "Featherstone", 100).body_q.numpy(), np.vstack(ends)) < 1e-5
