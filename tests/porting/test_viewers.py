from types import SimpleNamespace

import numpy as np
import pytest
from pxr import Usd, UsdGeom

import kinestage as ks
from kinestage import viewer as viewers


def balls(device=None):
    world, builder = ks.ModelBuilder(), ks.ModelBuilder()
    world.add_shape_sphere(world.add_body(xform=ks.transform((0, 0, 0.29)), label="ball"), radius=0.1)
    world.add_shape_box(-1, xform=ks.transform((0, 0, 0.1)), hx=0.1, hy=0.1, hz=0.1, label="plinth")
    builder.replicate(world, 3)
    return builder.finalize(device)


def show(viewer, model, times, ticked=None):
    """Run Newton's loop with two of the worlds on show, and return the last state."""
    solver, state, pipeline = (
        ks.solvers.SolverMuJoCo(model, backend="native"),
        model.state(),
        ks.CollisionPipeline(model),
    )
    contacts = pipeline.contacts()
    observables = solver.observables({"contact_f"}, contacts=contacts)
    viewer.set_model(model)
    viewer.set_visible_worlds([0, 2])
    viewer.set_world_offsets((4, 0, 0))
    viewer.set_camera((0, -5, 1), pitch=0, yaw=90)
    state.joint_qd[12] = 1.0
    for time in times:
        assert viewer.is_running() and viewer.should_step()
        viewer.apply_forces(state)
        solver.step(state, state, None, contacts, 0.01, observables=observables)
        viewer.begin_frame(time)
        viewer.log_state(state)
        if ticked:
            viewer._display.boxes[ticked].value = True
        viewer.log_contacts(contacts, state, observables=observables)
        viewer.log_lines("/trail", [(0, 0, 0)], [(1, 2, 3)], (1, 0, 0))
        viewer.log_points("/marks", [(1, 2, 3)], 0.1, (0, 1, 0))
        viewer.log_scalar("time", time, smoothing=2)
        viewer.end_frame()
    return state


def test_the_null_viewer_counts_frames(caplog):
    show(viewer := viewers.ViewerNull(num_frames=2), balls(), (0, 0.1))
    assert not viewer.is_running() and not caplog.records
    with pytest.raises(ValueError, match="another model"):
        viewer.log_state(balls().state())


def test_a_recording_has_the_visible_worlds_side_by_side(tmp_path, caplog):
    with viewers.ViewerUSD(tmp_path / "out.usda", fps=10) as viewer:
        state = show(viewer, balls(), (0.1, 0.2, 0.2, 0.0))
        with pytest.raises(ValueError, match="before the first log_state"):
            viewer.set_visible_worlds(None)
    stage = Usd.Stage.Open(str(tmp_path / "out.usda"))
    cache = UsdGeom.XformCache(stage.GetEndTimeCode())
    places = {
        prim.GetName(): cache.GetLocalToWorldTransform(prim).ExtractTranslation()
        for prim in stage.GetDefaultPrim().GetChildren()
    }
    assert stage.GetEndTimeCode() == pytest.approx(3) and len(places) == 5
    np.testing.assert_allclose(places["ball_1"], state.body_q[2, :3] + (2, 0, 0), atol=1e-6)
    np.testing.assert_allclose([places["plinth"], places["plinth_1"]], [(-2, 0, 0.1), (2, 0, 0.1)], atol=1e-6)
    assert [record.diagnostic_code for record in caplog.records] == ["not-shown"] * 5


def test_the_browser_gets_shapes_colours_and_contacts():
    pytest.importorskip("viser")
    model = balls()
    with viewers.ViewerViser(port=0, verbose=False) as viewer:
        state = show(viewer, model, (0.1, 0.2), ticked="Contacts")
        model.shape_color[4] = 1, 0, 0
        viewer.log_state(state)
        spheres = viewer._display.drawing._batches[0].nodes[False]
        np.testing.assert_allclose(
            spheres.batched_positions, state.body_q[[0, 2], :3] + [(-2, 0, 0), (2, 0, 0)], atol=1e-6
        )
        assert spheres.batched_colors[1].tolist() == [255, 0, 0]
        np.testing.assert_allclose(viewer._display.drawing._contact_dots.points, [(-2, 0, 0.2), (2, 0, 0.2)], atol=0.03)
        assert viewer._scalars["time"][0].value == "0.15"
    assert not viewer.is_running()


def test_a_state_on_a_device_is_shown_and_pulled():
    pytest.importorskip("viser")
    model = balls(pytest.importorskip("warp").get_device("cpu"))
    state, event = model.state(), SimpleNamespace(start_position=(0, 0, 0.29), end_position=(0, 0, 1), client_id=0)
    with viewers.ViewerViser(model, port=0, verbose=False) as viewer:
        viewer.show(state)
        state.body_f.assign(np.ones((3, 6)))
        for phase in ("start", "update", "end"):
            viewer._display.pull.on_drag(1, np.zeros(3), SimpleNamespace(phase=phase, **vars(event)))
            viewer.show(state)
            assert np.argwhere(np.abs(state.body_f.numpy() - 1) > 1e-3).tolist() == [[1, 2]] * (phase != "end")
