"""A sharded rollout must equal the local one bit for bit, so every comparison here is exact."""

import multiprocessing
import os
import pickle
import signal
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import mujoco
import numpy as np
import pytest

import kinestage
from kinestage.mjmodel.compile import template
from kinestage.solvers import SolverMuJoCo, shard, sharding
from kinestage.solvers.sharding import ShardedSolver

RECORD = ("joint_q", "joint_qd", "body_q", "body_qd", "time", "act", "sensordata")
SCENE = """
<mujoco>
  <worldbody>
    <geom type="plane" size="0 0 1" euler="2 3 0"/>
    <body name="ball" pos="0.1 0 0.099"><freejoint/><geom size="0.1"/></body>
    <body name="arm" pos="-0.2 0 0.25" euler="5 10 15">
      <joint name="hinge" axis="0 1 0" range="-40 40"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
    </body>
    {more}
  </worldbody>
  <actuator><general joint="hinge" dyntype="filter" dynprm="0.02" gear="3"/></actuator>
  <sensor><jointvel joint="hinge"/></sensor>
</mujoco>
"""


def scene(more=""):
    builder = kinestage.ModelBuilder()
    builder.add_mjcf(SCENE.format(more=more))
    return builder


def build(worlds, dtype=np.float64, one=None):
    """Worlds that differ only in the last, so that most shards see no difference among their own."""
    builder = kinestage.ModelBuilder()
    builder.replicate(one or scene(), worlds)
    model = builder.finalize(dtype=dtype)
    model.body_mass[-1] *= 1.7
    model.mujoco.gravcomp[-1] = 0.5
    model.shape_material_mu.reshape(worlds, -1)[-1] = 0.2
    return model


def moving(model):
    state = model.state()
    state.joint_qd[:] = np.random.default_rng(0).uniform(-1, 1, state.joint_qd.shape)
    return state


def controls(model, steps=12):
    return np.random.default_rng(1).uniform(-1, 1, (steps, model.world_count, 1))


def assert_same(got, expected):
    assert got.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(got[name], expected[name], err_msg=name, strict=True)


def fields(state):
    return {key: np.array(state.get_field(key)) for key in state.field_keys()}


def assert_equals_local(model, executor, shards=None, backend="auto", steps=12, **arguments):
    local, sharded, inputs = moving(model), moving(model), controls(model, steps)
    expected = SolverMuJoCo(model, backend=backend).rollout(local, inputs, RECORD, **arguments)
    got = kinestage.rollout(
        model, sharded, inputs, RECORD, executor=executor, shards=shards, backend=backend, **arguments
    )
    assert_same(got, expected)
    assert_same(fields(sharded), fields(local))


class Inline(Executor):
    """Runs a pickled copy of each task at once, and keeps the tasks. It fails at task number `breaks_at`."""

    def __init__(self, breaks_at=None):
        self.tasks, self.breaks_at = [], breaks_at

    def submit(self, function, *task):
        future = Future()
        try:
            if len(self.tasks) == self.breaks_at:
                raise ConnectionError("no more workers")
            self.tasks.append(task[-1])
            future.set_result(function(*pickle.loads(pickle.dumps(task))))
        except Exception as error:
            future.set_exception(error)
        return future


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.mark.parametrize("shards", [1, 2, 5, 99])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_any_number_of_shards_gives_the_local_result(threads, shards, dtype):
    assert_equals_local(build(7, dtype), threads, shards, substeps=2, dt=0.003)


@pytest.mark.parametrize("backend", ["auto", "native"])
def test_small_shards_keep_the_kernels_that_the_whole_model_gets(threads, backend):
    model = build(37)
    assert ShardedSolver(model, threads, backend=backend).backend == {"auto": "fused", "native": "native"}[backend]
    assert_equals_local(model, threads, 8, backend)


def test_without_an_executor_it_runs_here():
    assert_equals_local(build(3), None)


def test_on_processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_equals_local(build(5), executor)


def test_drives_forces_and_mocap_bodies_reach_the_workers(threads):
    model = build(5, one=scene('<body mocap="true" pos="0.1 0.14 0.1"><geom size="0.05"/></body>'))
    model.joint_target_ke[6::7] = 4.0
    control = model.control()
    control.joint_target_q[7::8] = np.linspace(-0.3, 0.3, 5)
    control.joint_f[:] = np.linspace(-1, 1, len(control.joint_f))
    assert_equals_local(model, threads, 3, control=control)


def mixed():
    builder = kinestage.ModelBuilder()
    for world in range(6):
        builder.add_world(scene('<body pos="1 0 1"><freejoint/><geom size="0.1"/></body>' * (world % 2)))
    return builder.finalize()


def with_kinematic_body():
    one = scene()
    one.add_shape_sphere(one.add_body(xform=(0.1, 0.19, 0.1, 0, 0, 0, 1), is_kinematic=True), radius=0.1)
    return build(4, one=one)


@pytest.mark.parametrize("make", [mixed, with_kinematic_body])
def test_several_structures_and_kinematic_bodies(threads, make):
    assert_equals_local(make(), threads, 2)


@pytest.mark.parametrize("make", [mixed, with_kinematic_body])
def test_a_failing_executor_leaves_the_state_as_it_was(make):
    model = make()
    state, untouched = moving(model), moving(model)
    with pytest.raises(ConnectionError):
        kinestage.rollout(model, state, controls(model), executor=Inline(breaks_at=1), shards=2)
    assert_same(fields(state), fields(untouched))
    for each in (state, untouched):
        kinestage.rollout(model, each, controls(model))
    assert_same(fields(state), fields(untouched))


def test_diverged_worlds_are_reported_as_they_are_locally(threads):
    model, outcomes = build(6), []
    inputs = controls(model)
    inputs[5, [1, 4]] = np.nan
    for executor in (None, threads):
        state = moving(model)
        with pytest.raises(kinestage.SimulationError) as caught:
            kinestage.rollout(model, state, inputs, RECORD, executor=executor, shards=executor and 3)
        assert caught.value.worlds == [1, 4]
        outcomes.append(caught.value.records | fields(state))
    assert_same(*outcomes)


def test_a_worker_gets_only_its_own_worlds():
    model, executor = build(8), Inline()
    kinestage.rollout(model, moving(model), controls(model), executor=executor, shards=4)
    assert len(executor.tasks) == 4
    for task in executor.tasks:
        arrays = [*task.values.values(), task.state["time"]]
        assert {len(each) for each in arrays} == {2}
        assert "body_mass" in task.values
        assert (len(task.state["joint_q"]), task.schedule.controls.shape) == (2 * 8, (12, 2))


def test_workers_keep_their_backends_between_calls_and_still_see_edits(monkeypatch):
    model = build(4)
    assert_equals_local(model, Inline(), 2)
    monkeypatch.setattr(shard, "_Runner", None)
    model.body_mass[-1] *= 3
    assert_equals_local(model, Inline(), 2)


def test_a_sharded_solver_steps_and_takes_edits_like_a_local_one(threads):
    model, results = build(4), []
    solvers = SolverMuJoCo(model), ShardedSolver(model, threads, 3)
    model.joint_armature[6::7] = (0.0, 0.1, 0.2, 0.3)
    for solver in solvers:
        state = moving(model)
        solver.notify_model_changed()
        solver.step(state, state, substeps=3)
        results.append(fields(state) | solver.outputs(state, names=["qacc"]))
    assert_same(*results)


def test_a_worker_that_runs_out_of_room_for_contacts_gets_more(threads, monkeypatch):
    roomy = build(3)
    expected = SolverMuJoCo(roomy, backend="native").rollout(moving(roomy), controls(roomy), RECORD)
    monkeypatch.setattr(template, "_first_arena", lambda *_: 2048)
    with mock.patch.object(sharding, "native_plan", wraps=sharding.native_plan) as enlarged:
        model = build(3)
        got = ShardedSolver(model, threads, 2, backend="native").rollout(moving(model), controls(model), RECORD)
    assert any(call.args[2] for call in enlarged.call_args_list)
    assert_same(got, expected)


def test_worlds_that_sleep(threads):
    model = build(4)
    model.mujoco.enableflags = int(mujoco.mjtEnableBit.mjENBL_SLEEP)
    model.mujoco.sleep_tolerance = 50.0
    assert_equals_local(model, threads, 3, steps=40)
    state = moving(model)
    kinestage.rollout(model, state, controls(model, 40), executor=threads)
    assert (state.mujoco.tree_asleep >= 0).any()


@pytest.mark.parametrize("package", [kinestage, mujoco], ids=["Kinestage", "MuJoCo"])
def test_a_worker_with_another_version_is_refused(package):
    class Older(Inline):
        def submit(self, function, *task):
            with mock.patch.object(package, "__version__", "0.0.1"):
                return super().submit(function, *task)

    model = build(2)
    with pytest.raises(kinestage.KinestageError, match=rf"(?i){package.__name__} 0\.0\.1, and the caller"):
        kinestage.rollout(model, model.state(), controls(model), executor=Older())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"executor": "tcp://127.0.0.1:1"}, TypeError, "Executor or a Dask Client"),
        ({"executor": Inline(), "shards": 0}, ValueError, "shards must be at least 1"),
        ({"shards": 2}, ValueError, "needs an executor"),
        ({"executor": Inline(), "dt": 0}, ValueError, "dt must be"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    model = build(2)
    with pytest.raises(error, match=message):
        kinestage.rollout(model, model.state(), controls(model), **arguments)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.xdist_group("dask")
def test_on_a_dask_cluster(client):
    assert_equals_local(build(37), client)
    assert_equals_local(build(5, np.float32), client.get_executor(), 3)


@pytest.mark.xdist_group("dask")
def test_a_dask_cluster_with_another_version_is_refused_at_once(client, monkeypatch):
    monkeypatch.setattr(mujoco, "__version__", "0.0.1")
    with pytest.raises(kinestage.KinestageError, match=r"the worker at .* has MuJoCo"):
        ShardedSolver(build(2), client)


@pytest.mark.xdist_group("dask")
def test_on_a_dask_cluster_that_loses_a_worker_half_way(client, tmp_path):
    marker, executor = tmp_path / "killed", client.get_executor(pure=False)

    def die_once(function, *task):
        result = function(*task)
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    class Unlucky(Executor):
        submitted = 0

        def submit(self, function, *task):
            self.submitted += 1
            return (
                executor.submit(die_once, function, *task) if self.submitted == 4 else executor.submit(function, *task)
            )

    assert_equals_local(build(16), Unlucky(), 8, "native", steps=50)
    assert marker.exists()
