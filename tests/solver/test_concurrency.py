"""Threads, signals, processes, and failures that must not end one."""

import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scenes import copies, cube_mesh, dropped, random_tree

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

backends = pytest.mark.parametrize("backend", ["native", "fused"])
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def trees(count=64):
    return copies(random_tree(1), count).finalize()


def script(code, folder):
    """Run code in a process of its own. It must succeed, and leave no file. Returns all that it printed."""
    start = (
        "import os, numpy as np, kinestage as ks\nfrom kinestage.solvers import SolverMuJoCo\nfrom scenes import *\n"
    )
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command = [sys.executable, "-c", start + textwrap.dedent(code)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, os.listdir(folder)) == (0, []), done.stderr
    return done.stdout + done.stderr


@backends
def test_threads_share_a_solver_while_another_reads(backend):
    model, done = trees(), threading.Event()
    solver, states = SolverMuJoCo(model, backend=backend, threads=2), [model.state() for _ in range(4)]

    def run(index):
        state = states[index]
        state.joint_qd *= 1 + index % 2
        for step in range(100):
            solver.step(state, state)
            solver.reset(state, worlds=[step % 64])
        return np.array(state.joint_q)

    def read():
        while not done.wait(1e-4):
            states[0].joint_q.sum(), states[1].body_q.sum()

    with ThreadPoolExecutor(3) as pool:
        reader = pool.submit(read)
        try:
            together = list(pool.map(run, (0, 1)))
        finally:
            done.set()
        reader.result()
    np.testing.assert_array_equal(together, [run(2), run(3)])


@posix
@backends
def test_a_state_after_ctrl_c_is_one_that_the_run_went_through(backend):
    model, before = trees(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    solver = SolverMuJoCo(model, backend=backend)
    try:
        for trial in range(10):
            state, whole = model.state(), model.state()
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.005 + trial * 7e-4)
                while True:
                    solver.step(state, state, substeps=2)
            saved = pickle.loads(pickle.dumps(state))
            solver.step(whole, whole, substeps=round(saved.mujoco.time[0] / solver.timestep) + 5)
            solver.step(saved, saved, substeps=5)
            np.testing.assert_array_equal(saved.joint_q, whole.joint_q)
    finally:
        signal.signal(signal.SIGALRM, before)


@posix
@backends
def test_every_call_works_after_fork(backend, tmp_path):
    code = f"""
    import gc, signal
    model = copies(random_tree(1), 64).finalize()
    solver, state = SolverMuJoCo(model, backend={backend!r}, threads=2), model.state()

    def work(solver):
        model.body_mass[0] *= 2
        solver.notify_model_changed(worlds=[0])
        solver.reset(state)
        solver.step(state, state)
        solver.rollout(state, np.zeros((2, 64, 0)))
        ks.eval_fk(model, state.joint_q, state.joint_qd, state)
        print(solver.outputs(state, names="qacc").qacc.sum(), flush=True)

    work(solver)
    if not os.fork():
        signal.alarm(100)
        work(solver)
        solver = SolverMuJoCo(model, backend={backend!r}, threads=2)
        gc.collect()
        work(solver)
        os._exit(0)
    assert os.wait()[1] == 0
    work(solver)
    work(solver)"""
    _, *results = script(code, tmp_path).split()
    assert len(results) == 4 and results[:2] == results[2:]


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@backends
def test_threads_do_not_multiply_with_structures(backend):
    scene = ks.ModelBuilder()
    for index in range(24):
        mesh = cube_mesh(0.1 + index / 100)
        scene.replicate(dropped(lambda builder, body, mesh=mesh: builder.add_shape_mesh(body, mesh=mesh)), 8)
    model, before = scene.finalize(), len(os.listdir("/proc/self/task"))
    solver, state = SolverMuJoCo(model, backend=backend, threads=4), model.state()
    solver.step(state, state)
    assert len(os.listdir("/proc/self/task")) - before <= 8


@backends
def test_a_rollout_needs_little_more_than_its_record(backend):
    model = trees()
    solver, state = SolverMuJoCo(model, backend=backend), model.state()
    tracemalloc.start()
    try:
        size, peak = solver.rollout(state, np.zeros((400, 64, 0))).joint_q.nbytes, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * size


@backends
def test_a_divergence_prints_nothing(backend, tmp_path):
    code = f"""
    model = copies(slider(stiffness=1e12), 4).finalize()
    state = model.state()
    state.joint_q[2] = 1.0
    try:
        SolverMuJoCo(model, backend={backend!r}).step(state, state, substeps=100)
    except ks.SimulationError as error:
        print(error.worlds)"""
    assert script(code, tmp_path) == "[2]\n"


def test_an_error_inside_mujoco_fails_its_worlds_and_not_the_process(tmp_path):
    code = """
    from kinestage.mjmodel.compile import template
    template._first_arena = lambda *_: 1 << 15  # too small for MuJoCo's convex collider
    scene = ks.ModelBuilder()
    for height in (5.0, 0.55, 5.0):
        scene.begin_world()
        scene.add_shape_box(-1)
        scene.add_shape_ellipsoid(scene.add_body(xform=ks.transform((0, 0, height))), rx=0.1, ry=0.2, rz=0.3)
        scene.end_world()
    model = scene.finalize()
    state = model.state()
    try:
        SolverMuJoCo(model, backend="fused", ccd_iterations=1000, threads=2).step(state, state)
    except ks.SimulationError as error:
        print(state.mujoco.time[1], error)"""
    printed = script(code, tmp_path)
    assert printed.startswith("0.0 ") and "stack" in printed and printed.count("\n") == 1


def test_without_llvm_auto_steps_natively_and_says_why(tmp_path):
    code = """
    import sys
    sys.modules["llvmlite"] = None
    model = copies(random_tree(1), 3).finalize()
    solver, state = SolverMuJoCo(model), model.state()
    solver.step(state, state, substeps=20)
    solver.reset(state, worlds=[1])
    ks.eval_fk(model, state.joint_q, state.joint_qd, state)
    print(*state.body_q.ravel().tolist(), flush=True)"""
    numbers, said = script(code, tmp_path).splitlines()
    model = trees(3)
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    solver.step(state, state, substeps=20)
    solver.reset(state, worlds=[1])
    np.testing.assert_allclose(np.array(numbers.split(), float), state.body_q.ravel(), atol=1e-12)
    assert "LLVM cannot run" in said
