"""Outputs of some worlds, through views, and as records of a rollout."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.outputs import OUTPUTS

SCENE = """<mujoco><worldbody><geom type="plane" size="0 0 1"/>{}
  <body name="upper" pos="0 0 .05"><joint name="a" axis="0 1 0"/><geom size=".06" pos=".2 0 0"/>
    <body name="hand" pos=".3 0 .1"><joint name="b" axis="0 1 1"/><geom size=".05" pos=".2 0 0"/>
      <site name="wrist"/><site name="tip" pos=".2 0 0"/></body></body></worldbody>
  <tendon><fixed name="t"><joint joint="a" coef="2"/></fixed>
    <fixed name="u"><joint joint="b" coef="3"/></fixed></tendon>
  <actuator><motor name="m" joint="a"/><general name="n" tendon="u" dyntype="filter" dynprm=".01"/></actuator>
  <sensor><framepos name="at" objtype="site" objname="tip"/><jointactuatorfrc name="f" joint="b"/></sensor></mujoco>"""
BALL = '<body pos="1 0 .09"><freejoint/><geom size=".1"/><site/></body>'
ARRAYS = [name for name in OUTPUTS if name not in ("contacts", "sensordata")]


def moving(*extras, driven=False, **options):
    scene = ks.ModelBuilder()
    for extra in extras:
        one = ks.ModelBuilder()
        one.add_mjcf(SCENE.format(extra))
        one.joint_target_ke[-1] = 1e4 * driven
        scene.add_world(one)
    model, rng = scene.finalize(), np.random.default_rng(0)
    solver = SolverMuJoCo(model, **{"backend": "native"} | options)
    state, control = model.state(), model.control()
    state.joint_qd[:], control.mujoco.ctrl[:] = rng.normal(size=model.joint_dof_count), rng.normal(size=2 * len(extras))
    solver.step(state, state, control, substeps=3)
    return solver, state, control


@pytest.mark.parametrize(
    ("extras", "options"),
    [
        (("", BALL, "", BALL), {}),
        (("", BALL, "", BALL), {"driven": True}),
        (("", BALL, "", BALL), {"enable_sleeping": True}),
        (("",) * 4, {"backend": "fused"}),
    ],
)
def test_outputs_of_some_worlds(extras, options):
    solver, state, control = moving(*extras, **options)
    whole, worlds = solver.outputs(state, control, OUTPUTS), [3, 0, 1]
    some = solver.outputs(state, control, OUTPUTS, worlds=worlds)
    single = [solver.outputs(state, control, OUTPUTS, worlds=world) for world in range(4)]
    nothing = solver.outputs(state, control, OUTPUTS, worlds=[])
    assert set(whole.contacts.world) == {0, 1, 2, 3}
    for pick in (lambda each: {name: each[name] for name in ARRAYS}, lambda each: each.contacts):
        for name, values in pick(whole).items():
            np.testing.assert_array_equal(values, np.concatenate([pick(each)[name] for each in single]))
            np.testing.assert_array_equal(pick(some)[name], np.concatenate([pick(single[k])[name] for k in worlds]))
            assert len(pick(nothing)[name]) == 0


def test_views_select_from_outputs():
    solver, state, control = moving("", BALL, "")
    model, found = solver.model, solver.outputs(state, control, OUTPUTS)
    view = model.view(joints=["b", "a"], sites="tip", actuators="m", tendons=["u", "t"], sensors="at")
    assert view.dofs().tolist() == [[1, 0], [7, 6], [1, 0]]
    np.testing.assert_allclose(view.get(found, "tendon_length"), view.get(state, "joint_q") * (3, 2))
    np.testing.assert_allclose(view.get(found, "site_q")[:, 0, :3], view.get(found, "sensors"))
    np.testing.assert_array_equal(view.get(found, "actuator_force"), view.get(control, "ctrl"))
    np.testing.assert_array_equal(view.get(found, "qfrc_actuator")[:, 1:], view.get(control, "ctrl"))
    np.testing.assert_array_equal(view.get(found, "mass_matrix")[1], found.mass_matrix[1, :5:-1, :5:-1])
    some = pickle.loads(pickle.dumps(solver.outputs(state, control, OUTPUTS, worlds=[2, 1])))
    for name in ARRAYS:
        np.testing.assert_array_equal(view.get(some, name), view.get(found, name)[[2, 1]])

    with pytest.raises(KeyError, match=r"no array 'contacts'.*qacc"):
        view.get(found, "contacts")
    with pytest.raises(ValueError, match="'qacc' belongs to 'joint_dof' rows"):
        model.view(bodies="hand").get(found, "qacc")
    with pytest.raises(ValueError, match="is no site"):
        model.view(shapes="geom_0").get(found, "site_q")
    with pytest.raises(ValueError, match="no result of a solver of the model"):
        moving("")[0].model.view(joints="a").get(found, "qacc")
    with pytest.raises(TypeError, match="cannot be written"):
        view.set(found, "qacc", 0.0)


@pytest.mark.parametrize("names", [ARRAYS, ["site_q", "mass_matrix"]])
@pytest.mark.parametrize("extras", [("", ""), ("", BALL)])
def test_a_rollout_records_outputs(names, extras):
    solver, state, control = moving(*extras)
    model, controls = solver.model, np.random.default_rng(1).normal(size=(4, 2, 2))
    rolled, sharded, record = copy.deepcopy(state), copy.deepcopy(state), [*names, "body_q"]
    records = solver.rollout(rolled, controls, record, substeps=2)
    with ThreadPoolExecutor(2) as executor:
        remote = ks.rollout(model, sharded, controls, record, executor=executor, substeps=2, backend="native")
    view = model.view(joints="?", bodies="hand", sites="tip", actuators="*", tendons="u", sensors="f")
    for step, inputs in enumerate(controls):
        control.mujoco.ctrl[:] = inputs.ravel()
        solver.step(state, state, control, substeps=2)
        found = solver.outputs(state, control, names)
        for name in record:
            source = found if name in names else state
            np.testing.assert_array_equal(records[name][step].ravel(), getattr(source, name).ravel())
            np.testing.assert_array_equal(remote[name], records[name])
            np.testing.assert_array_equal(view.get(records, name)[step], view.get(source, name))
    assert (rolled.joint_qd == state.joint_qd).all()
    assert records.site_q.shape == ((4, 5, 7) if any(extras) else (4, 2, 2, 7))
    assert view.get(solver.rollout(state, controls[:0], record), "site_q").shape == (0, 2, 1, 7)


@pytest.mark.parametrize("names", [["qacc", "mass_matrix"], ["site_q"]])
def test_a_world_that_diverges_has_no_recorded_outputs(names):
    solver, state, _ = moving("", "")
    start, controls = state.joint_q.copy(), np.zeros((3, 2, 2))
    controls[1, 0] = np.nan
    with pytest.raises(ks.SimulationError) as caught:
        solver.rollout(state, controls, names)
    for values in caught.value.records.values():
        assert np.isnan(values[:, 0]).all()
        assert np.isfinite(values[:, 1]).all()
    assert (state.joint_q == start).tolist() == [True, True, False, False]
    with pytest.raises(ValueError, match=r"record has 'contacts'; the choices are .*site_q"):
        solver.rollout(state, controls, "contacts")
