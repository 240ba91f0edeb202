import copy
import json
import threading

import numpy as np
import pytest
from binding_scenes import (
    ASKEW,
    arm,
    assert_consistent,
    assert_same_poses,
    body,
    changed,
    imported,
    joint,
    populated,
    publish,
    shaken,
    snapshot,
    value,
    write,
    zoo,
)

import kinestage
from kinestage import attach_ovstage, spatial
from kinestage.solvers import SolverMuJoCo
from kinestage.stage import population
from kinestage.stage.recording import Recorder

ANGLE, RATE = "state:angular:physics:position", "state:angular:physics:velocity"
PLACINGS = {"plain": (1.0, "Z", None), "awkward": (0.01, "Y", ASKEW)}


def about_z(degrees):
    return spatial.quat_from_axis_angle((0, 0, 1), np.radians(degrees))


def bound(stage):
    binding = attach_ovstage(stage)
    return binding, binding.model.state(), binding.model.control()


def test_a_body_is_published_in_the_stages_units_frame_and_body_axes():
    stage = populated(body("a", (0, 0, 0), 0.01), 0.01, "Y")
    binding = attach_ovstage(stage, imported(stage, xform=((10, 0, 0), (0, 0, 0, 1))))
    state = binding.model.state()
    # The body's axes are now the world's, turned by 90° about Z; the stage's Y is the world's Z.
    state.body_q, state.body_qd = [(11, 2, 3, *about_z(90))], [(0, 1, 0, 0, 0, np.pi)]
    publish(binding, state)
    np.testing.assert_allclose(value(stage, "/a", "world:position"), (100, 300, -200), atol=1e-12)
    axes = spatial.quat_to_matrix(value(stage, "/a", "world:orientation")).T
    np.testing.assert_allclose(axes, [(0, 0, -1), (-1, 0, 0), (0, 1, 0)], atol=1e-12)
    np.testing.assert_allclose(value(stage, "/a", "physics:velocity"), (100, 0, 0), atol=1e-12)
    np.testing.assert_allclose(value(stage, "/a", "physics:angularVelocity"), (0, 0, 180), atol=1e-12)


def test_published_joint_values_are_those_that_the_published_bodies_show():
    stage = zoo(0.01, "Y")
    binding = attach_ovstage(stage, imported(stage, xform=ASKEW))
    state = shaken(binding.model)
    publish(binding, state)

    def relative(ends, offset):
        poses = [
            np.append(value(stage, f"/{e}", "world:position"), value(stage, f"/{e}", "world:orientation")) for e in ends
        ]
        frames = [
            spatial.transform(*np.split(p, [3])) * ((x, 0, 0), (0, 0, 0, 1)) for p, x in zip(poses, (offset, -offset))
        ]
        pose = spatial.transform_multiply(spatial.transform_inverse(frames[0]), frames[1])
        return pose[:3], np.degrees(spatial.quat_to_rotvec(pose[3:]))

    def axes(path, *names, quantity="position"):
        return [value(stage, path, f"state:{name}:physics:{quantity}") for name in names]

    np.testing.assert_allclose(relative("ab", 50)[1], (0, 0, *axes("/hinge", "angular")), atol=1e-9)
    np.testing.assert_allclose(relative("cb", -50)[0], (*axes("/slide", "linear"), 0, 0), atol=1e-9)
    np.testing.assert_allclose(relative("cd", 50)[1], axes("/ball", "rotX", "rotY", "rotZ"), atol=1e-9)
    np.testing.assert_allclose(relative("ed", -50)[1], axes("/backball", "rotX", "rotY", "rotZ"), atol=1e-9)
    np.testing.assert_allclose(relative("ef", 50)[0], (*axes("/six", "transX"), 0, 0), atol=1e-9)
    for ends, angles, order in (
        ("ef", axes("/six", "rotX", "rotY"), [0, 1]),
        ("gh", axes("/stack1", "angular") + axes("/stack2", "angular"), [1, 2]),
    ):
        turns = spatial.quat_from_rotvec(np.eye(3)[order] * np.radians(angles)[:, None])
        np.testing.assert_allclose(
            relative(ends, 50)[1], np.degrees(spatial.quat_to_rotvec(spatial.quat_multiply(*turns)))
        )
    spins = [value(stage, f"/{name}", "physics:angularVelocity")[2] for name in "ab"]
    assert axes("/hinge", "angular", quantity="velocity")[0] == pytest.approx(spins[1] - spins[0])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("placing", PLACINGS)
def test_publish_then_resync_changes_no_bit(placing, dtype):
    unit, up, xform = PLACINGS[placing]
    stage = zoo(unit, up)
    binding = attach_ovstage(stage, imported(stage, dtype, xform, worlds=3), world=1)
    model, control = binding.model, binding.model.control()
    state = model.state()
    before = snapshot(state, control)
    binding.update_from_ovstage(state, control)
    assert not changed(before, state, control)
    for seed in range(10):
        state = shaken(model, seed)
        before = snapshot(state, control)
        publish(binding, state)
        binding.update_from_ovstage(state, control)
        assert not changed(before, state, control)
        binding.update_from_ovstage(state, control, attributes=kinestage.bridge.binding.SELECTORS)
        assert not changed(before, state, control)


def four_bar():
    """A parallelogram whose last hinge closes the loop."""
    about_y = 'uniform token physics:axis = "Y"\n'
    prims = [body("a", (0.5, 0, 0)), body("b", (1, 0, 0.5)), body("c", (0.5, 0, 1))]
    for name, ends, offsets in (
        ("j0", (None, "a"), ((0, 0, 0), (-0.5, 0, 0))),
        ("j1", "ab", ((0.5, 0, 0), (0, 0, -0.5))),
        ("j2", (None, "c"), ((0, 0, 1), (-0.5, 0, 0))),
        ("j3", "cb", ((0.5, 0, 0), (0, 0, 0.5))),
    ):
        prims.append(joint("Revolute", name, ends, offsets, extra=about_y))
    return populated("".join(prims))


def assert_resync_leaves_the_run_alone(binding, steps=20):
    solver, control = SolverMuJoCo(binding.model), binding.model.control()
    plain, synced = binding.model.state(), binding.model.state()
    for _ in range(steps):
        solver.step(plain, plain, control, None, None, substeps=3)
        solver.step(synced, synced, control, None, None, substeps=3)
        publish(binding, synced)
        binding.update_from_ovstage(synced)
    assert not changed(snapshot(plain), synced)
    return synced


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("scene", [zoo, four_bar])
def test_a_run_that_resyncs_each_step_is_the_same_run(scene, dtype):
    stage = scene()
    state = assert_resync_leaves_the_run_alone(attach_ovstage(stage, imported(stage, dtype)))
    assert np.abs(state.body_qd).max() > 0.1


def test_corpus_robots_resync_without_a_change_and_play_back(corpus, tmp_path):
    from pxr import Usd, UsdGeom

    pairs = [each for each in json.loads((corpus / "index.json").read_text()) if each.get("usd_is_faithful")]
    for pair in pairs[::7]:
        builder = kinestage.ModelBuilder()
        stage = builder.add_usd(corpus / pair["usd"], load_visual_shapes=False)["stage"]
        binding = attach_ovstage(stage, builder.finalize())
        state = assert_resync_leaves_the_run_alone(binding, 5)
        with Recorder(stage, tmp_path / "out.usdc") as recorder:
            recorder.add_frame()
        out, cache = Usd.Stage.Open(str(tmp_path / "out.usdc")), UsdGeom.XformCache(0)
        out.Reload()
        for path, pose in zip(binding.model.body_label, state.body_q):
            matrix = np.array(cache.GetLocalToWorldTransform(out.GetPrimAtPath(path)).RemoveScaleShear()).T
            np.testing.assert_allclose(matrix[:3], np.c_[spatial.quat_to_matrix(pose[3:]), pose[:3]], atol=1e-6)


@pytest.mark.parametrize("placing", PLACINGS)
@pytest.mark.parametrize("only", ["all", "bodies"])
def test_a_resync_rebuilds_another_state(placing, only):
    unit, up, xform = PLACINGS[placing]
    stage = zoo(unit, up)
    binding = attach_ovstage(stage, imported(stage, xform=xform))
    wanted, state = shaken(binding.model, 1), shaken(binding.model, 2)
    publish(binding, wanted)
    if only == "bodies":
        prims = stage.query(api_schema="PhysicsRigidBodyAPI")
        names = ("world:position", "world:orientation", "physics:velocity", "physics:angularVelocity")
        writes = [(prims, name, stage.read(prims, name)) for name in names]
        publish(binding, state)
        stage.write_many(writes, 4)
        stage.advance_write_floor(4)
    binding.update_from_ovstage(state)
    assert_same_poses(state.body_q, wanted.body_q)
    np.testing.assert_allclose(state.body_qd, wanted.body_qd, atol=1e-9)
    np.testing.assert_allclose(state.joint_qd, wanted.joint_qd, atol=1e-9)
    assert_consistent(binding.model, state)


def swing(degrees):
    """The writes that turn the arm's first link, alone."""
    position = spatial.quat_rotate(about_z(degrees), (0.5, 0, 0))
    return ("/a", "world:position", position), ("/a", "world:orientation", about_z(degrees))


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(
    ("rounds", "angle"),
    [
        ([swing(30)], 30),
        ([[("/j0", ANGLE, 50)]], 50),
        ([swing(30), [("/j0", ANGLE, 50)]], 50),
        ([[("/j0", ANGLE, 50)], swing(30)], 30),
        ([[("/j0", ANGLE, 50), *swing(30)]], 30),
        ([[("/j0", ANGLE, 740)], swing(30)], 750),
    ],
)
def test_the_newer_of_body_and_joint_wins_and_the_body_wins_a_tie(rounds, angle, published, caplog):
    binding, state, control = bound(stage := arm())
    if published:
        publish(binding, state)
    for writes in rounds:
        write(stage, *writes)
    binding.update_from_ovstage(state, control)
    np.testing.assert_allclose(np.degrees(state.joint_q), (angle, 0, 0), atol=1e-9)
    assert_consistent(binding.model, state)
    assert not caplog.records


def test_a_moved_root_takes_its_links_along():
    binding = attach_ovstage(stage := zoo())
    state = shaken(binding.model)
    before = snapshot(state)
    publish(binding, state)
    write(stage, ("/a", "world:position", (7, 8, 9)), ("/a", "world:orientation", about_z(70)))
    binding.update_from_ovstage(state)
    np.testing.assert_allclose(state.joint_q[:7], (7, 8, 9, *about_z(70)))
    np.testing.assert_array_equal(state.joint_q[7:], before["joint_q"][7:])
    np.testing.assert_array_equal(state.joint_qd[6:], before["joint_qd"][6:])
    assert_consistent(binding.model, state)


def test_a_body_is_placed_from_where_its_parents_joint_put_the_parent():
    binding, state, _ = bound(stage := arm())
    write(stage, ("/j0", ANGLE, 90), ("/b", "world:position", (0.5, 1, 0)), ("/b", "world:orientation", about_z(0)))
    binding.update_from_ovstage(state)
    np.testing.assert_allclose(np.degrees(state.joint_q), (90, -90, 0), atol=1e-9)


def test_rates_follow_the_same_rule():
    binding, state, _ = bound(stage := arm())
    write(stage, ("/j0", RATE, 180))
    binding.update_from_ovstage(state)
    np.testing.assert_allclose(state.joint_qd, (np.pi, 0, 0))
    assert_consistent(binding.model, state)
    write(stage, ("/a", "physics:angularVelocity", (0, 0, 90)), ("/a", "physics:velocity", (0, 0.53125 * np.pi / 2, 0)))
    binding.update_from_ovstage(state)
    np.testing.assert_allclose(state.joint_qd, (np.pi / 2, 0, 0), atol=1e-9)
    publish(binding, state)
    write(stage, *swing(40))
    binding.update_from_ovstage(state)
    np.testing.assert_allclose(state.joint_qd, (np.pi / 2, 0, 0), atol=1e-9)


def test_a_resync_of_the_populated_stage_gives_the_imported_state():
    binding, state, control = bound(arm(f"float {ANGLE} = 30\nfloat {RATE} = 45"))
    initial, state = snapshot(state), shaken(binding.model)
    binding.update_from_ovstage(state, control)
    np.testing.assert_allclose(np.degrees([state.joint_q[0], state.joint_qd[0]]), (30, 45))
    for name, array in snapshot(state).items():
        np.testing.assert_allclose(array, initial[name], atol=1e-12)


def test_a_loop_joint_follows_its_bodies():
    binding, state, _ = bound(stage := four_bar())
    write(stage, ("/j0", ANGLE, 20), ("/j1", ANGLE, -20), ("/j2", ANGLE, 20))
    binding.update_from_ovstage(state)
    closing = binding.read(state, query=binding.query(paths=["/j3"]), attributes="joint_q")["joint_q"]
    np.testing.assert_allclose(np.degrees(closing), [-20])


def test_a_pose_that_the_joint_cannot_reach_is_reported_once(caplog):
    binding, state, _ = bound(stage := arm())
    write(stage, ("/c", "world:position", (2.5, 0, 1)))
    binding.update_from_ovstage(state)
    binding.update_from_ovstage(state)
    assert [(each.diagnostic_code, each.prim_path) for each in caplog.records] == [("pose-out-of-reach", "/c")]
    assert_consistent(binding.model, state)


def test_edited_joint_frames_are_followed():
    binding, state, _ = bound(stage := arm())
    binding.model.joint_X_p[0, 2] = 4
    write(stage, ("/j0", ANGLE, 90))
    binding.update_from_ovstage(state)
    np.testing.assert_allclose(state.body_q[2, :3], (0, 2.5, 4), atol=1e-12)


SELECTED = {
    "body_q": ("body_q", "/loose", "world:position", (100, 200, 300), (1, 2, 3)),
    "body_qd": ("body_qd", "/loose", "physics:velocity", (100, 0, 0), (1, 0, 0)),
    "jointPosition": ("joint_q", "/slide", "state:linear:physics:position", 25, [0.25]),
    "jointVelocity": ("joint_qd", "/backball", "state:rotX:physics:velocity", 180, [-np.pi]),
    "jointPositionTarget": ("joint_target_q", "/backball", "drive:rotY:physics:targetPosition", 180, (0, -1, 0)),
    "jointVelocityTarget": ("joint_target_qd", "/six", "drive:rotX:physics:targetVelocity", 90, (0, np.pi / 2, 0)),
}


@pytest.mark.parametrize("selector", SELECTED)
def test_a_selector_reads_its_own_field_and_no_other(selector):
    binding, state, control = bound(stage := zoo(0.01))
    write(stage, *(each[1:4] for each in SELECTED.values()))
    before = snapshot(state, control)
    binding.update_from_ovstage(state, control, attributes=(selector,))
    field, path, _, _, wanted = SELECTED[selector]
    assert changed(before, state, control) == {field}
    got = binding.read(state, control=control, query=binding.query(paths=path), attributes=[field])[field]
    np.testing.assert_allclose(got.ravel()[: len(wanted)], wanted, atol=1e-12)


def test_targets_that_the_stage_lacks_are_kept_and_the_others_drive():
    binding, state, control = bound(
        stage := arm("float drive:angular:physics:stiffness = 1e3\nfloat drive:angular:physics:damping = 1e2")
    )
    control.joint_target_q[1] = 0.25
    write(stage, ("/j0", "drive:angular:physics:targetPosition", 30))
    binding.update_from_ovstage(None, control, attributes="jointPositionTarget")
    np.testing.assert_allclose(control.joint_target_q, (np.pi / 6, 0.25, 0))
    SolverMuJoCo(binding.model).step(state, state, control, None, 0.002, substeps=1000)
    assert np.degrees(state.joint_q[0]) == pytest.approx(30, abs=0.1)


def test_kinematic_targets_reach_a_kinematic_root_and_leave_what_hangs_from_it():
    puppet = body("a", (0, 0, 0), extra="bool physics:kinematicEnabled = true")
    binding = attach_ovstage(stage := populated(puppet + body("b", (1, 0, 0)) + joint("Revolute", "j", "ab")))
    state = shaken(binding.model)
    before = snapshot(state)
    write(stage, ("/a", "world:position", (1, 2, 3)), ("/a", "physics:velocity", (4, 0, 0)))
    binding.update_from_ovstage(state, attributes="kinematicTarget")
    np.testing.assert_allclose(state.joint_q, (1, 2, 3, 0, 0, 0, 1, before["joint_q"][7]), atol=1e-12)
    np.testing.assert_allclose(state.joint_qd, (4, 0, 0, 0, 0, 0, before["joint_qd"][6]), atol=1e-12)


def test_a_target_that_the_file_gives_without_its_schema_is_ignored():
    binding, state, control = bound(arm("float drive:angular:physics:targetPosition = 5"))
    binding.update_from_ovstage(state, control)
    assert not control.joint_target_q.any()


def test_a_full_resync_completes_a_selective_one():
    binding, state, _ = bound(stage := zoo())
    write(stage, ("/loose", "world:position", (1, 2, 3)))
    binding.update_from_ovstage(state, attributes=["body_q"])
    binding.update_from_ovstage(state)
    assert_consistent(binding.model, state)
    np.testing.assert_array_equal(state.body_q[8, :3], (1, 2, 3))


@pytest.mark.parametrize("scene", ["", 'def PhysicsScene "scene" (prepend apiSchemas = ["MjcSceneAPI"]) {}\n'])
def test_kinematic_targets_move_kinematic_bodies_alone(scene):
    stage = populated(
        scene + body("puppet", (0, 0, 0), extra="bool physics:kinematicEnabled = true") + body("a", (5, 0, 0))
    )
    binding, state, control = bound(stage)
    solver = SolverMuJoCo(binding.model)
    for step in range(1, 4):
        falling = state.body_q[1].copy()
        write(stage, ("/puppet", "world:position", (0, step, 0)))
        binding.update_from_ovstage(state, attributes=["kinematicTarget"])
        np.testing.assert_array_equal(state.body_q[1], falling)
        solver.step(state, state, control, None, 0.01)
        np.testing.assert_allclose(state.body_q[0, :3], (0, step, 0))
    assert state.body_q[1, 2] < -1e-3


@pytest.mark.parametrize(
    ("path", "attribute", "bad"),
    [
        ("/c", "world:position", (0, np.nan, 0)),
        ("/c", "world:orientation", (0, 0, 0, 0)),
        ("/loose", "physics:angularVelocity", (np.inf, 0, 0)),
        ("/hinge", ANGLE, 1e300),
        ("/hinge", RATE, "fast"),
        ("/slide", "drive:linear:physics:targetVelocity", (1, 2)),
    ],
)
def test_a_bad_value_is_named_and_nothing_changes(path, attribute, bad):
    binding, _, control = bound(stage := zoo())
    state = shaken(binding.model)
    before = snapshot(state, control)
    write(stage, ("/hinge", "drive:angular:physics:targetPosition", 5), (path, attribute, bad))
    with pytest.raises(kinestage.InvalidPhysicsError, match=f"{path}: {attribute}"):
        binding.update_from_ovstage(state, control)
    assert not changed(before, state, control)


def test_a_state_that_is_not_finite_is_not_published():
    binding, state, _ = bound(stage := arm())
    state.body_q[0, 0], state.joint_qd[2] = 9, np.nan
    with pytest.raises(ValueError, match="/j2"):
        publish(binding, state)
    stage.advance_write_floor(2)
    assert value(stage, "/a", "world:position")[0] == 0.5
    state.body_qd[1] = np.inf
    with pytest.raises(ValueError, match="/b"):
        publish(binding, state)


def test_ordinal_rules():
    binding, state, control = bound(stage := arm())
    moved = shaken(binding.model)
    with pytest.raises(kinestage.StageError, match="sealed"):
        binding.update_to_ovstage(moved, 1)
    binding.update_to_ovstage(moved, 2)
    binding.update_from_ovstage(state, control)
    assert not state.joint_q.any()
    with pytest.raises(kinestage.StageError, match="write floor"):
        binding.update_from_ovstage(state, control, ordinal=2)
    with pytest.raises(kinestage.StageError, match="write floor"):
        attach_ovstage(stage, binding.model, 2)
    stage.advance_write_floor(2)
    with pytest.raises(kinestage.StageError, match="replaced"):
        binding.update_from_ovstage(state, control, ordinal=1)
    np.testing.assert_allclose(attach_ovstage(stage).model.joint_q, moved.joint_q)


def test_bad_calls():
    binding, state, control = bound(stage := arm())
    before = snapshot(state := shaken(binding.model), control)
    binding.update_from_ovstage(state, control, attributes=())
    with pytest.raises(ValueError, match=r"joint_q.*choose from body_q"):
        binding.update_from_ovstage(state, control, attributes=["body_q", "joint_q"])
    with pytest.raises(TypeError, match="control"):
        binding.update_from_ovstage(state, attributes=["body_q", "jointPositionTarget"])
    with pytest.raises(ValueError, match="another model"):
        binding.update_to_ovstage(imported(stage).state(), 2)

    population.open_usd_from_string(stage, "#usda 1.0\n", 2)
    stage.advance_write_floor(2)
    with pytest.raises(kinestage.StageError, match="attach_ovstage again"):
        binding.update_to_ovstage(state, 3)
    with pytest.raises(kinestage.StageError, match="attach_ovstage again"):
        binding.update_from_ovstage(state, control)
    assert not changed(before, state, control)


def test_a_reader_on_another_thread_sees_whole_frames():
    binding = attach_ovstage(stage := zoo())
    reader, frames = (
        attach_ovstage(stage, copy.deepcopy(binding.model)),
        [shaken(binding.model, seed) for seed in (1, 2)],
    )
    publish(binding, frames[0])
    writer = threading.Thread(target=lambda: [publish(binding, frames[index % 2]) for index in range(300)])
    writer.start()
    state = reader.model.state()
    for _ in range(30):
        reader.update_from_ovstage(state)
        assert any(
            np.allclose(state.body_q[:, :3], f.body_q[:, :3]) and np.allclose(state.joint_qd, f.joint_qd)
            for f in frames
        )
    writer.join()


def test_ten_thousand_bodies_need_no_solver():
    stage = populated(f"""def PointInstancer "heap" {{
        rel prototypes = [<x>]
        int[] protoIndices = {[0] * 10_000}
        point3f[] positions = {[(index, 0, 0) for index in range(10_000)]}
        {body("x", (0, 0, 0))} }}""")
    binding, state, control = bound(stage)
    moved = shaken(binding.model)
    publish(binding, moved)
    binding.update_from_ovstage(state, control)
    for name, array in snapshot(moved).items():
        np.testing.assert_allclose(getattr(state, name), array, atol=1e-9)
