"""Both backends on a Warp device against MuJoCo on the host, in and out of graphs."""

import copy
import ctypes
import gc
import sys
from functools import partial

import numpy as np
import pytest
import warp as wp
from warp_scene import SCENE

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.backends import choice
from kinestage.solvers.device import trial
from kinestage.solvers.sharding import ShardedSolver

pytestmark = pytest.mark.xdist_group("warp")

FIELDS = ("joint_q", "joint_qd", "body_q", "body_qd", "mujoco:act", "mujoco:sensordata", "mujoco:time")


@pytest.fixture(params=["fused", "warp"])
def backend(request):
    return request.param


@pytest.fixture
def solvers(pair, backend):
    model, plain = pair()
    return SolverMuJoCo(model, backend=backend), SolverMuJoCo(plain, backend="native")


def moving(model):
    state, control, rng = model.state(), model.control(), np.random.default_rng(0)
    state.joint_qd = rng.uniform(-0.5, 0.5, model.joint_dof_count)
    state.body_f = rng.uniform(-0.2, 0.2, (model.body_count, 6))
    control.mujoco.ctrl = rng.uniform(-1, 1, len(control.mujoco.ctrl))
    return state, control


def assert_close(ours, theirs):
    for key in FIELDS:
        got, expected = ours.get_field(key).numpy(), theirs.get_field(key).numpy()
        np.testing.assert_allclose(got, expected, atol=2e-3 if key.endswith("qd") else 1e-4, err_msg=key)


def assert_same(ours, theirs, worlds=slice(None)):
    for key in FIELDS:
        got, expected = (each.get_field(key).numpy().reshape(3, -1)[worlds] for each in (ours, theirs))
        if ours.joint_q.device.is_cuda:  # MuJoCo Warp adds in no fixed order there
            np.testing.assert_allclose(got, expected, atol=1e-4, err_msg=key)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=key)


def captured(model, call):
    with wp.ScopedCapture(model.device) as capture:
        call()
    return capture.graph


def test_steps_match_mujoco_and_read_one_word(solvers, host_reads):
    states = []
    for solver in solvers[::-1]:
        (state, control), other = moving(solver.model), solver.model.state()
        other.body_f = state.body_f
        host_reads.clear()
        for _ in range(5):
            solver.step(state, other, control)
            solver.step(other, state, control, substeps=3)
        states.append(state)
    assert set(host_reads) == {4}
    assert_close(*states)


def test_rollouts_outputs_and_rays_match(solvers):
    controls, results = np.random.default_rng(1).uniform(-1, 1, (6, 3, 3)), []
    for solver in solvers:
        state, control = moving(solver.model)
        given = wp.array(controls, float, device=solver.device) if solver.model.placement else controls
        found = solver.rollout(state, given, ("joint_q", "qacc", "site_q"), substeps=2)
        found |= {"end": state.body_q.numpy(), "jacobian": solver.jacobian(state, ["hand"])}
        found |= {"rays": solver.raycast(state, [0, 0, 0.5], [0, 0, -1]).distance}
        some = solver.outputs(state, control, ("contacts", "sensors", "mass_matrix"), worlds=[2, 0])
        order = np.lexsort((some.contacts.position[:, 0], some.contacts.world))
        results.append(found | {name: each[order] for name, each in some.pop("contacts").items()} | some)
    assert len(results[1]["force"]) >= 4
    for name, expected in results[1].items():
        tolerance = 2e-3 * max(1, np.abs(expected).max() / 10) if name in ("qacc", "force") else 1e-4
        np.testing.assert_allclose(results[0][name], expected, rtol=2e-3, atol=tolerance, err_msg=name)


def test_resets_match_and_leave_the_other_worlds(solvers, host_reads):
    states, mask = [], np.array([False, True, False])
    for solver in solvers:
        (state, control), model = moving(solver.model), solver.model
        solver.step(state, state, control, substeps=3)
        before = copy.deepcopy(state)
        model.view(joints="elbow").set(model, "joint_q", 0.4)
        host_reads.clear()
        solver.reset(state, wp.array(mask, device=model.device) if model.placement else mask)
        if model.placement:
            assert host_reads == [4]
            assert_same(state, before, [0, 2])
        solver.reset(state, worlds=[0], joint_qd=np.full(model.joint_dof_count // 3, 0.1))
        solver.reset(state, worlds=[2], flags=ks.StateFlags.JOINT_QD)
        states.append(state)
    assert_close(*states)
    assert states[0].mujoco.sensordata.numpy()[2] == pytest.approx(0.4)


def test_a_graph_replays_steps_and_resets(solvers, capfd):
    solver, model = solvers[0], solvers[0].model
    (state, control), (direct, _), other = moving(model), moving(model), model.state()
    mask = wp.zeros(3, wp.bool, model.device)

    def advance(state):
        solver.reset(state, mask)
        solver.step(state, other, control, substeps=2)
        state.assign(other)
        state.clear_forces()

    graph = captured(model, lambda: advance(state))
    assert not state.mujoco.time.numpy().any()
    for step in range(4):
        control.mujoco.ctrl.fill_(0.3 * step)
        mask.assign(np.arange(3) == step - 1)
        wp.capture_launch(graph)
        advance(direct)
    solver.check_graphs()
    assert_same(state, direct)
    np.testing.assert_allclose(state.mujoco.time.numpy(), [0.024, 0.016, 0.008])
    assert capfd.readouterr() == ("", "")


def test_a_graph_keeps_its_memory_alive(pair, backend):
    model, _ = pair()
    (state, control), (direct, _) = moving(model), moving(model)
    graph = captured(model, partial(SolverMuJoCo(model, backend=backend).step, state, state, control))
    gc.collect()
    SolverMuJoCo(model, backend=backend).step(direct, direct, control)
    wp.capture_launch(graph)
    assert_same(state, direct)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_diverged_world_keeps_its_state_and_is_reported(solvers, in_graph, capfd):
    solver, model = solvers[0], solvers[0].model
    (state, control), healthy, target = moving(model), model.state(), model.state()
    solver.step(state, healthy, control, substeps=2)
    control.mujoco.ctrl[3] = np.nan
    with pytest.raises(ks.SimulationError) as caught:
        if in_graph:
            wp.capture_launch(captured(model, lambda: solver.step(state, target, control, substeps=2)))
            solver.check_graphs()
        solver.step(state, target, control, substeps=2)
    assert caught.value.worlds == [1]
    ctypes.CDLL(None).fflush(None)
    assert ("world 1 failed in a Warp graph" in capfd.readouterr().out) == in_graph
    assert_same(target, healthy, [0, 2])
    assert_same(target, state, [1])
    solver.check_graphs()


def test_a_crowded_world_is_reported_in_a_graph_and_stepped_again_outside(pair, backend):
    model, plain = pair()
    free = model.view(joints=["*ball*", "*log*"])
    (state, control), expected = moving(model), moving(plain)
    free.set(model, "joint_q", free.get(model, "joint_q") + [0, 0, 1, 0, 0, 0, 0] * 2)  # they start in the air
    solver, eager = (SolverMuJoCo(model, backend=backend, nconmax=2) for _ in range(2))
    SolverMuJoCo(plain, backend="native").step(expected[0], *expected, substeps=3)

    before, graph = copy.deepcopy(state), captured(model, lambda: solver.step(state, state, control, substeps=3))
    wp.capture_launch(graph)
    with pytest.raises(ks.SimulationError, match=r"no room.*capture the step again") as caught:
        solver.check_graphs()
    assert caught.value.worlds == [0, 1, 2]
    assert_same(state, before)
    wp.capture_launch(captured(model, lambda: solver.step(state, state, control, substeps=3)))
    solver.check_graphs()
    assert_close(state, expected[0])

    eager.step(before, before, control, substeps=3)
    assert_close(before, expected[0])


def test_a_reset_whose_sensors_lack_room_is_left_out_in_a_graph_and_made_outside(pair, backend):
    model, _ = pair()
    free = model.view(joints=["*ball*", "*log*"])
    landed = free.get(model, "joint_q")
    free.set(model, "joint_q", landed + [0, 0, 1, 0, 0, 0, 0] * 2)
    solver, eager = (SolverMuJoCo(model, backend=backend, nconmax=2) for _ in range(2))
    state, _ = moving(model)
    before = copy.deepcopy(state)
    free.set(model, "joint_q", landed)
    wp.capture_launch(captured(model, lambda: solver.reset(state)))
    with pytest.raises(ks.SimulationError, match="no room"):
        solver.check_graphs()
    assert_same(state, before)
    assert state.body_f.numpy().all()
    eager.reset(state)
    np.testing.assert_array_equal(state.joint_q.numpy(), model.joint_q.numpy())


def test_a_graph_follows_edits_or_they_are_refused(solvers):
    def edit(factor):
        for each in solvers:
            each.model.body_mass[-2] = factor * each.model.body_mass.numpy()[-2]
            each.model.set_gravity([0, factor, -9], world=0)
            each.notify_model_changed()

    solver, native = solvers
    (state, control), expected = moving(solver.model), moving(native.model)
    graph = captured(solver.model, lambda: solver.step(state, state, control))
    with pytest.raises(ks.UnsupportedPhysicsError, match=r"body_mass.*Delete the graph"):
        edit(1.5)
    solver.model.body_mass = native.model.body_mass
    del graph
    edit(1.5)
    graph = captured(solver.model, lambda: solver.step(state, state, control, substeps=8))
    edit(0.5)
    wp.capture_launch(graph)
    native.step(expected[0], *expected, substeps=8)
    assert_close(state, expected[0])


def test_what_needs_the_host_is_refused_in_a_capture(pair):
    model, plain = pair()
    solver, state, host = SolverMuJoCo(model), model.state(), plain.state()
    calls = [model.state, state.joint_q.numpy, solver.notify_model_changed, solver.check_graphs]
    calls += [lambda: solver.outputs(state), lambda: solver.rollout(state, np.zeros((1, 3, 3)))]
    calls += [lambda: solver.reset(state, worlds=[0]), lambda: state.assign(host), lambda: SolverMuJoCo(model)]
    for call in [*calls, lambda: state.joint_q.assign(host.joint_q)]:
        with pytest.raises(ks.UnsupportedPhysicsError, match="cannot be captured"), wp.ScopedCapture(model.device):
            call()


def test_an_input_that_would_be_ignored_is_refused(pair, backend):
    model, _ = pair()
    solver, (state, control), target = SolverMuJoCo(model, backend=backend), moving(model), model.state()
    model.view(joints="elbow").set(control, "joint_target_q", 0.2, worlds=[2])
    with pytest.raises(ks.UnsupportedPhysicsError, match=r"joint_target_q was written for.*elbow"):
        solver.step(state, state, control)
    assert not state.mujoco.time.numpy().any()
    wp.capture_launch(graph := captured(model, lambda: solver.step(state, target, control, substeps=2)))
    with pytest.raises(ks.UnsupportedPhysicsError, match="world 2 had an input"):
        solver.check_graphs()
    assert_same(target, state, [2])
    np.testing.assert_allclose(target.mujoco.time.numpy(), [0.008, 0.008, 0])

    control.mujoco.ctrl[0] = np.nan
    wp.capture_launch(graph)
    with pytest.raises(ks.SimulationError, match=r"world 2 had an input.*world 0 diverged") as caught:
        solver.check_graphs()
    assert caught.value.worlds == [0, 2]


def test_the_first_run_on_a_gpu_is_compared_with_the_cpu(pair, backend, monkeypatch):
    model, _ = pair()
    results, runs = trial._results, []

    def spoilt(*arguments):
        found = results(*arguments)
        runs.append(arguments[1])
        if gpu[0] == "faulty" and len(runs) % 2:
            found["joint_qd"][33, 0] += 0.05
        return found

    monkeypatch.setattr(trial, "_results", spoilt)
    monkeypatch.setattr(trial, "kind_of_gpu", lambda device: gpu)
    gpu = ("sound",)
    SolverMuJoCo(model, backend=backend).outputs(model.state())
    assert runs == ["step", "step", "outputs", "outputs"]
    SolverMuJoCo(model, backend=backend).outputs(model.state())
    assert len(runs) == 4
    gpu = ("faulty",)
    for _ in range(2):
        with pytest.raises(ks.KinestageError, match=r"other results.*joint_qd differ in 1 of 34 worlds"):
            SolverMuJoCo(model, backend=backend)


def test_auto_takes_mujoco_warp_where_the_kernel_would_call_mujoco(pair, caplog, monkeypatch):
    model, _ = pair()
    assert SolverMuJoCo(model).backend == "fused"
    with pytest.raises(ks.UnsupportedPhysicsError, match="native backend cannot step"):
        SolverMuJoCo(model, backend="native")
    with pytest.raises(ks.UnsupportedPhysicsError, match="cannot be sharded"):
        ShardedSolver(model, None)
    speculative = SCENE.format(options='><flag speculative="enable"/></option><option')
    for dtype, asked in ((np.float32, "fused"), (np.float64, "auto")):
        with pytest.raises(ks.UnsupportedPhysicsError, match=r"speculative contacts.*backend='warp' in float32"):
            SolverMuJoCo(pair(speculative, dtype=dtype)[0], backend=asked)
    monkeypatch.setattr(choice, "needs_mujoco", lambda *_: "it has a height field")  # a real one compiles for long
    solver = SolverMuJoCo(model)
    assert (solver.backend, caplog.records[-1].diagnostic_code) == ("warp", "backend-warp")
    assert "height field" in solver.backend_reason


def test_unlike_worlds_shared_bodies_keyframes_and_another_dt(device):
    builder = ks.ModelBuilder()
    builder.add_articulation([builder.add_joint_fixed(-1, builder.add_link(), parent_xform=((3, 0, 0), (0, 0, 0, 1)))])
    for joint, key in (("ball", "0.8 0 0.6 0"), ("hinge", "0.3"), ("ball", "0.8 0 0.6 0")):
        world = ks.ModelBuilder()
        world.add_mjcf(f"""<mujoco><worldbody><body><joint name="j" type="{joint}" axis="0 1 0"/>
            <geom size=".1" pos=".2 0 0"/></body></worldbody><actuator><motor joint="j"/></actuator>
            <keyframe><key name="bent" qpos="{key}" ctrl=".5"/></keyframe></mujoco>""")
        builder.add_world(world)
    results = []
    for model in (builder.finalize(device), builder.finalize(dtype=np.float32)):
        model.joint_target_ke[3], model.joint_target_kd[3] = 2e3, 20  # a drive is sized for the step
        model.joint_target_mode.fill_(ks.JointTargetMode.POSITION)
        solver, state, control = (
            SolverMuJoCo(model, backend="auto" if model.placement else "native"),
            model.state(),
            model.control(),
        )
        state.body_q.zero_()
        solver.reset(state, keyframe="bent", worlds=[1, 2], control=control)
        step = partial(solver.step, state, state, control, None, 0.01)
        if model.placement:
            with pytest.raises(ks.UnsupportedPhysicsError, match="one step with this dt"), wp.ScopedCapture(device):
                step()
        step()
        replay = partial(wp.capture_launch, captured(model, step)) if model.placement else step
        model.joint_target_ke[3] = 50
        solver.notify_model_changed()
        replay()
        results.append([each.numpy() for each in (state.body_q, state.joint_qd, control.mujoco.ctrl)])
    for ours, theirs in zip(*results):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert results[0][2].tolist() == [0, 0.5, 0.5]


@pytest.mark.skipif(sys.platform == "darwin", reason="Warp has no compiler for CUDA here")
def test_the_kernels_around_a_step_compile_for_sm_90(pair, tmp_path):
    engine = SolverMuJoCo(pair()[0], backend="warp")._runtime.backend.engine
    assert engine.memory()[0].transfer.program.compile_for(90, tmp_path).stat().st_size
    names = ("device", "fused.device.launch", "solvers.device.reports", "solvers.device.inputs")
    for name in (*names, "solvers.backends.warp_guards"):
        assert wp.compile_aot_module(f"kinestage.{name}", arch=90, module_dir=tmp_path, use_ptx=True)[0].stat().st_size
