"""Edits, resets and copies of chosen worlds, and the law that reading changes nothing."""

import copy
import pickle

import mujoco
import numpy as np
import pytest
from scenes import copies

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

HOPPER = """
<mujoco>
  <worldbody>
    {floor}
    <body name="trunk" pos="0 0 .22" euler="10 20 30">
      <freejoint/> <geom type="box" size=".1 .08 .05" pos=".02 0 0"/> <site name="imu" pos="0 .03 0"/>
      <body pos=".1 0 0" euler="0 15 5">
        <joint name="hip" axis="0 1 .2" ref="20" stiffness="1"/>
        <geom name="foot" type="capsule" size=".03" fromto="0 0 0 0 0 -.2"/>
        <body pos="0 0 -.1"><joint type="ball" damping=".01"/><geom size=".02" pos=".1 0 0"/></body>
      </body>
    </body>
    <body mocap="true" pos=".3 0 .1"><geom size=".1"/></body>
  </worldbody>
  <actuator>
    <general joint="hip" dyntype="filter" dynprm=".02"/> <motor joint="hip" delay=".006" nsample="4"/>
  </actuator>
  <sensor>
    <framepos objtype="site" objname="imu"/> <accelerometer site="imu"/> <contact geom1="foot" data="found force"/>
  </sensor>
</mujoco>"""
FLOOR = '<geom name="floor" type="plane" size="0 0 1"/>'
WORLDS = 6

pytestmark = pytest.mark.parametrize("backend", ["native", "fused"])


def hopper(floor=FLOOR):
    builder = ks.ModelBuilder()
    builder.add_mjcf(HOPPER.format(floor=floor))
    return builder


def under_way(backend, count=WORLDS):
    """A model, and its solver, a state and a control, after each world has had inputs of its own."""
    model = copies(hopper(), count).finalize()
    solver, state, control = SolverMuJoCo(model, backend=backend), model.state(), model.control()
    control.mujoco.ctrl.assign(np.random.default_rng(0).uniform(-1, 1, 2 * count))
    solver.step(state, state, control, substeps=60)
    return model, solver, state, control


def by_world(state):
    count = len(state.mujoco.time)
    return {key: np.array(state.get_field(key)).reshape(count, -1) for key in state.field_keys()}


def assert_same_worlds(a, rows_of_a, b, rows_of_b):
    for key in a:
        np.testing.assert_array_equal(a[key][rows_of_a], b[key][rows_of_b], err_msg=key)


def program(backend, seed, look):
    """Random calls, between which `look` is given the solver, the state and the control."""
    (model, solver, state, control), rng = under_way(backend), np.random.default_rng(seed)
    other = model.state()

    def some():
        return np.flatnonzero(rng.random(WORLDS) < 0.4)

    def write(field, amount):
        values = state.get_field(field).numpy().reshape(-1)
        values[rng.integers(len(values))] += amount

    def edit():
        model.body_mass.numpy().reshape(WORLDS, -1)[worlds := some()] *= 1.1
        solver.notify_model_changed(worlds=worlds)

    calls = [
        lambda: solver.step(state, state, control, substeps=int(rng.integers(1, 30))),
        lambda: solver.step(state, other, control),
        lambda: solver.rollout(state, rng.uniform(-1, 1, (3, WORLDS, 2))),
        lambda: solver.reset(state, worlds=some()),
        lambda: solver.reset(state, rng.random(WORLDS) < 0.4, flags=ks.StateFlags.JOINT_QD),
        lambda: state.copy_worlds(other, rng.integers(WORLDS), some()),
        lambda: state.assign(other),
        lambda: ks.eval_fk(model, state.joint_q, state.joint_qd, state),
        *(lambda field=field: write(field, 0.01) for field in ("joint_q", "joint_qd", "body_q", "body_f")),
        edit,
    ]
    for call in rng.integers(len(calls), size=60):
        calls[call]()
        look(solver, state, control)
    solver.step(state, state, control)
    return by_world(state)


@pytest.mark.parametrize("seed", range(5))
def test_adding_reads_to_a_program_changes_no_result(backend, seed):
    rng, kept = np.random.default_rng(seed), []

    def look(solver, state, control):
        keys = state.field_keys()
        reads = [
            lambda: kept.append(state.get_field(keys[rng.integers(len(keys))])),
            lambda: state.get_field(keys[rng.integers(len(keys))]).sum(),
            lambda: solver.outputs(state, control, ("contacts", "sensors", "qacc")),
            lambda: (pickle.dumps(state), copy.deepcopy(state), pickle.dumps(solver.model)),
            lambda: (solver.mj_model, solver.model.state(), solver.model.joint_q.sum(), solver.model.body_com.sum()),
            lambda: solver.model.view(bodies="trunk").get(state, "body_q"),
            kept.clear,
        ]
        for read in rng.integers(len(reads), size=3):
            reads[read]()

    assert_same_worlds(program(backend, seed, look), ..., program(backend, seed, lambda *_: None), ...)


def test_arrays_keep_their_addresses_and_are_current(backend):
    model, solver, state, control = under_way(backend)
    held = {key: state.get_field(key).numpy() for key in state.field_keys()}
    for call in (
        lambda: solver.step(state, state, control),
        lambda: solver.rollout(state, np.ones((3, WORLDS, 2))),
        lambda: solver.reset(state, worlds=[1]),
        lambda: state.copy_worlds(state, 2, [3]),
    ):
        before, expected = held["body_q"].copy(), copy.deepcopy(state)
        call()
        ks.eval_fk(model, held["joint_q"], held["joint_qd"], expected)
        assert (held["body_q"] != before).any()
        for key in ("body_q", "body_qd"):
            np.testing.assert_allclose(held[key], expected.get_field(key), atol=1e-12)
        assert all(each.ctypes.data == state.get_field(key).ctypes.data for key, each in held.items())


def test_a_reset_to_given_joints_is_mujocos_forward(backend):
    _, solver, state, _ = under_way(backend)
    oracle, before, chosen = mujoco.MjModel.from_xml_string(HOPPER.format(floor=FLOOR)), by_world(state), [4, 1]
    q, qd = before["joint_q"][[0, 2]], np.zeros(oracle.nv)
    qd[6] = 3.0
    solver.reset(state, worlds=chosen, joint_q=q, joint_qd=qd)
    after = by_world(state)
    for world, given in zip(chosen, q):
        data = mujoco.MjData(oracle)
        data.qpos[:7], data.qpos[7], data.qvel = given[[0, 1, 2, 6, 3, 4, 5]], given[7] + np.radians(20), qd
        data.qpos[8:] = np.roll(given[8:], 1)
        mujoco.mj_forward(oracle, data)
        np.testing.assert_array_equal(after["joint_q"][world], given)
        np.testing.assert_allclose(after["mujoco:sensordata"][world], data.sensordata, atol=1e-7)
        np.testing.assert_allclose(after["body_q"][world].reshape(-1, 7)[:, :3], data.xpos[1:], atol=1e-12)
    assert not after["mujoco:time"][chosen].any() and not after["mujoco:act"][chosen].any()
    assert_same_worlds(after, [0, 2, 3, 5], before, [0, 2, 3, 5])


def test_every_episode_is_like_the_first(backend):
    model, solver, state, control = under_way(backend)
    first = by_world(state)
    solver.reset(state)
    np.testing.assert_allclose(state.mujoco.sensordata, model.state().mujoco.sensordata, atol=1e-9)
    solver.step(state, state, control, substeps=60)
    assert_same_worlds(by_world(state), ..., first, ...)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"worlds": [WORLDS]}, (ValueError, IndexError), "worlds"),
        ({"worlds": [1, 1]}, ValueError, "worlds"),
        ({"worlds": [0.5]}, (TypeError, ValueError), "worlds"),
        ({"worlds": [0], "world_mask": np.ones(WORLDS, bool)}, ValueError, "not both"),
        ({"worlds": [0, 1], "joint_q": np.ones((3, 12))}, ValueError, r"shape \(2, 12\)"),
        ({"worlds": [2], "joint_qd": np.full(10, np.nan)}, ks.InvalidPhysicsError, "not finite for world 2"),
        ({"worlds": [3], "joint_q": np.zeros(12)}, ks.InvalidPhysicsError, "zero quaternion for world 3"),
    ],
)
def test_a_bad_reset_changes_nothing(backend, arguments, error, message):
    _, solver, state, _ = under_way(backend)
    before = by_world(state)
    with pytest.raises(error, match=message):
        solver.reset(state, **arguments)
    assert_same_worlds(by_world(state), ..., before, ...)


def test_copied_worlds_go_on_as_their_source_would(backend):
    _, small_solver, small, small_control = under_way(backend, 2)
    _, solver, state, control = under_way(backend)
    untouched = copy.deepcopy(state)
    state.copy_worlds(small, 1, [0, 3])
    state.copy_worlds(pickle.loads(pickle.dumps(small)), [1, 0], [4, 5])
    control.mujoco.ctrl.fill_(0.5)
    small_control.mujoco.ctrl.fill_(0.5)
    small_solver.step(small, small, small_control, substeps=30)
    for each in (state, untouched):
        solver.step(each, each, control, substeps=30)
    assert_same_worlds(by_world(state), [0, 3, 4, 5], by_world(small), [1, 1, 1, 0])
    assert_same_worlds(by_world(state), [1, 2], by_world(untouched), [1, 2])


def test_worlds_of_another_structure_are_not_copied(backend):
    _, _, state, _ = under_way(backend)
    other = ks.ModelBuilder()
    other.add_body(mass=1.0, inertia=np.eye(3))
    with pytest.raises(ValueError, match="world 0 of source has other joints"):
        state.copy_worlds(other.finalize().state())


def test_a_notice_about_some_worlds_leaves_the_edits_of_the_others_for_later(backend):
    def moved(solver):
        ahead = copy.deepcopy(state)
        solver.step(ahead, ahead, control, substeps=20)
        return by_world(ahead)["joint_qd"]

    model, solver, state, control = under_way(backend)
    before = moved(solver)
    model.body_mass.numpy().reshape(WORLDS, -1)[[1, 2, 5], 1] *= 3
    model.shape_material_mu.numpy().reshape(WORLDS, -1)[[1, 2, 5]] = 0.1
    after = moved(SolverMuJoCo(model, backend="native"))
    assert np.abs(after - before).max(1)[[1, 2, 5]].min() > 1e-3
    for notified, taken in (([5], [5]), ([0, 1], [1, 5]), (None, [1, 2, 5])):
        solver.notify_model_changed(worlds=notified)
        expected = np.where(np.isin(range(WORLDS), taken)[:, None], after, before)
        np.testing.assert_allclose(moved(solver), expected, atol=1e-7)


def test_each_world_may_have_its_own_friction_on_a_shared_floor(backend):
    box, frictions = ks.ModelBuilder(gravity=(3, 0, -10)), np.array([0.1, 0.2, 0.25])
    body = box.add_body(xform=ks.transform((0, 0, 0.05)))
    box.add_shape_box(body, hx=0.2, hy=0.2, hz=0.05, cfg=ks.ShapeConfig(mu=0.01))
    scene = ks.ModelBuilder(gravity=(3, 0, -10))
    scene.replicate(box, 3)
    scene.add_ground_plane(label="floor")
    model = scene.finalize()
    solver, state, view = SolverMuJoCo(model, backend=backend), model.state(), model.view(shapes="floor")
    for wanted in (frictions, frictions[::-1]):
        view.set(model, "shape_material_mu", wanted[:, None])
        solver.notify_model_changed(worlds=[0, 2] if wanted[0] > 0.2 else None)
        solver.reset(state)
        solver.step(state, state, substeps=500)
        saved = pickle.loads(pickle.dumps(model))
        np.testing.assert_array_equal(saved.view(shapes="floor").get(saved, "shape_material_mu")[:, 0], wanted)
        np.testing.assert_allclose(state.body_qd[:, 0], 3 - 10 * wanted, atol=0.03)


def test_an_edited_anchor_moves_on_both_bodies(backend):
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    body = builder.add_body(xform=ks.transform((1, 2, 3), (0.1, 0.5, 0.2, 0.8)), mass=1.0, inertia=np.eye(3))
    ks.solvers.mujoco.add_equality_connect(builder, body, anchor=(0.1, 0, 0))
    model = builder.finalize()
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    model.mujoco.equality_constraint_anchor.assign([[0.5, -0.2, 0.1]])
    solver.notify_model_changed()
    solver.step(state, state, substeps=100)
    np.testing.assert_allclose(state.joint_q, model.joint_q, atol=1e-9)


def test_a_write_to_a_shared_row_replaces_the_worlds_own_values_and_says_so(backend, caplog):
    scene = copies(hopper(""), 3)
    scene.add_ground_plane(label="floor")
    model = scene.finalize()
    solver, view = SolverMuJoCo(model, backend=backend), model.view(shapes="floor")
    view.set(model, "shape_material_mu", [[0.2], [0.4], [0.8]])
    for worlds in (None, []):
        solver.notify_model_changed(worlds=worlds)
    model.shape_material_mu[-1] = 0.6
    for worlds in ([1], [1]):
        solver.notify_model_changed(worlds=worlds)
    assert [each.diagnostic_code for each in caplog.records].count("per-world-values-replaced") == 1
    assert view.get(model, "shape_material_mu").ravel().tolist() == [0.6] * 3
    assert solver.mj_model.geom_friction[0, 0] == 0.6


def test_a_lone_world_beside_shared_things_is_copied_to_many(backend):
    def beside_a_table(count):
        scene, frequency, state = ks.ModelBuilder(), ks.Model.AttributeFrequency, ks.Model.AttributeAssignment.STATE
        for name, each in (("wear", frequency.SHAPE), ("score", frequency.ONCE)):
            scene.add_custom_attribute(ks.CustomAttribute(name, float, each, state, "lab"))
        scene.add_mjcf(f'<mujoco><worldbody><body pos="0 0 -.01">{FLOOR}</body></worldbody></mujoco>')
        scene.replicate(hopper(""), count)
        model = scene.finalize()
        return SolverMuJoCo(model, backend=backend), model.state()

    (alone, one), (solver, many) = beside_a_table(1), beside_a_table(3)
    alone.step(one, one, substeps=50)
    one.lab.wear[-1] = 2.0
    many.copy_worlds(pickle.loads(pickle.dumps(one)))
    alone.step(one, one, substeps=20)
    solver.step(many, many, substeps=20)
    np.testing.assert_allclose(many.joint_q.reshape(3, -1), [one.joint_q] * 3, atol=1e-10)
    assert many.lab.wear.sum() == 6.0


def test_a_copy_of_a_state_may_move_to_a_twin_model_whatever_the_first_does(backend):
    (model, solver, state, _), (_, twin_solver, _, _) = under_way(backend), under_way(backend)
    early, late = copy.deepcopy(state), copy.deepcopy(state)
    twin_solver.step(early, early)
    model.body_mass[0] *= 2
    solver.notify_model_changed()
    twin_solver.step(late, late)
    assert_same_worlds(by_world(early), ..., by_world(late), ...)


def test_a_call_on_no_worlds_does_nothing(backend):
    _, solver, state, _ = under_way(backend)
    before = by_world(state)
    solver.reset(state, worlds=[], joint_q=before["joint_q"][0])
    solver.reset(state, np.zeros(WORLDS, bool), joint_qd=np.zeros((0, 10)))
    state.copy_worlds(state, 1, [])
    assert_same_worlds(by_world(state), ..., before, ...)
