"""Who sleeps belongs to the state."""

import copy
import pickle

import mujoco
import pytest

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

SCENE = """<mujoco><option sleep_tolerance=".02"><flag sleep="enable"/></option><worldbody>
  <geom type="plane" size="0 0 1"/>
  <body pos="0 0 .12" euler="2 3 4"><freejoint/><geom type="box" size=".1 .2 .1"/><site name="imu"/></body>
  <body pos="0 .02 .3"><freejoint/><geom type="box" size=".05 .05 .05"/></body>
  <body pos="2 0 1"><joint axis="0 1 0" damping=".9"/><geom size=".1" pos=".2 0 0"/></body>
</worldbody><sensor><accelerometer site="imu"/></sensor></mujoco>"""


@pytest.mark.parametrize("between", ["nothing", "outputs", "pickle", "another state", "a solver without sleep"])
def test_bodies_sleep_and_wake_as_in_mujoco_whatever_happens_between_steps(between):
    oracle, builder = mujoco.MjModel.from_xml_string(SCENE), ks.ModelBuilder()
    builder.add_mjcf(SCENE)
    data, model = mujoco.MjData(oracle), builder.finalize()
    solver, awake = SolverMuJoCo(model), SolverMuJoCo(model, backend="native", enable_sleeping=False)
    state, other, seen = model.state(), model.state(), set()
    for step in range(1800):
        data.xfrc_applied[1, 0] = state.body_f[0, 0] = 300.0 * (1500 <= step < 1510)
        mujoco.mj_step(oracle, data)
        solver.step(state, state)
        assert state.mujoco.tree_asleep.tolist() == data.tree_asleep.tolist()
        for name in ("qacc_warmstart", "sensordata"):
            assert getattr(state.mujoco, name).tolist() == getattr(data, name).tolist(), (name, step)
        seen.add(int((data.tree_asleep >= 0).sum()))
        if between == "outputs":
            solver.outputs(state)
        elif between == "pickle":
            state = pickle.loads(pickle.dumps(copy.deepcopy(state)))
        elif between == "another state":
            solver.step(other, other)
        elif between == "a solver without sleep":
            awake.outputs(state)
    assert state.joint_q[:3].tolist() == data.qpos[:3].tolist()
    assert seen >= {0, 2, 3}
