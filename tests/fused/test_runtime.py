"""What the runtime promises, whatever the physics: the same bits in any batch, safe failure, few compilations."""

import _thread
import copy
import logging
import subprocess
import sys
import threading
import time

import llvmlite.binding as llvm
import mujoco
import numpy as np
import pytest
from fused.raw import RawKernel
from fused.rollouts import check_steps, vigorous_controls
from fused.scenes import CRAWLER, crawler, scattered

import kinestage as ks
from kinestage.fused import worthwhile
from kinestage.fused.cpu.host import CpuHost
from kinestage.fused.kernels.step import trace_step
from kinestage.jit import Program
from kinestage.jit.targets import machine
from kinestage.solvers import SolverMuJoCo

WORLDS = 37
MODEL = crawler()
FIELDS = ("joint_q", "joint_qd", "body_q", "body_qd", "mujoco:time", "mujoco:act", "mujoco:sensordata")


def crawlers(worlds=range(WORLDS), dtype=np.float64, threads=1):
    """A solver, a state and a control, in which each of `worlds` seeds one world's rates and inputs."""
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(CRAWLER)
    scene.replicate(robot, len(worlds))
    model = scene.finalize(dtype=dtype)
    state, control = model.state(), model.control()
    noise = np.array([np.random.default_rng(world).normal(size=MODEL.nv + MODEL.nu) for world in worlds])
    state.joint_qd.assign(noise[:, : MODEL.nv].ravel())
    control.mujoco.ctrl.assign(noise[:, MODEL.nv :].ravel())
    return SolverMuJoCo(model, backend="fused", threads=threads), state, control


def stepped(solver, start, control, steps=30, substeps=1):
    state = copy.deepcopy(start)
    for _ in range(steps):
        solver.step(state, state, control, substeps=substeps)
    return rows_of(state)


def rows_of(state):
    return {name: np.array(state.get_field(name)).reshape(len(state.mujoco.time), -1) for name in FIELDS}


def assert_same(a, b, rows=slice(None)):
    for name, values in b.items():
        np.testing.assert_array_equal(a[name][rows], values, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_results_do_not_depend_on_threads_neighbours_or_position(dtype):
    together = stepped(*crawlers(dtype=dtype), steps=100)
    assert_same(together, stepped(*crawlers(dtype=dtype, threads=3), steps=100))
    for rows in (np.random.default_rng(0).permutation(WORLDS)[:21], [5], [36]):
        assert_same(together, stepped(*crawlers(rows, dtype), steps=100), rows)


def test_substeps_and_rollouts_equal_repeated_steps():
    solver, state, control = crawlers(threads=2)
    assert_same(stepped(solver, state, control, 6), stepped(solver, state, control, 2, substeps=3))

    controls, rolled = vigorous_controls(MODEL, 25, WORLDS), copy.deepcopy(state)
    records = solver.rollout(rolled, controls, ("time", "joint_q", "body_qd", "sensordata"), substeps=2)
    for step, ctrl in enumerate(controls):
        control.mujoco.ctrl.assign(ctrl.ravel())
        solver.step(state, state, control, substeps=2)
        for name, values in records.items():
            field = state.get_field(name if name in FIELDS else f"mujoco:{name}")
            np.testing.assert_array_equal(values[step].ravel(), np.ravel(field), err_msg=name)
    assert_same(rows_of(state), rows_of(rolled))


@pytest.mark.parametrize(
    ("name", "value"), [("joint_q", np.nan), ("joint_qd", 1e11), ("body_f", 1e30), ("ctrl", np.inf)]
)
def test_a_diverged_world_keeps_its_state_and_disturbs_no_other(name, value):
    solver, state, control = crawlers()
    healthy, others = stepped(solver, state, control, 1, substeps=2), np.setdiff1d(range(WORLDS), [2, 36])
    spoilt, inputs, target = copy.deepcopy(state), copy.deepcopy(control), solver.model.state()
    field = inputs.mujoco.ctrl if name == "ctrl" else spoilt.get_field(name)
    field.numpy().reshape(WORLDS, -1)[[2, 36], 0] = value
    with pytest.raises(ks.SimulationError) as caught:
        solver.step(spoilt, target, inputs, substeps=2)
    assert list(caught.value.worlds) == [2, 36]
    assert_same(rows_of(target), {name: rows[[2, 36]] for name, rows in rows_of(spoilt).items()}, [2, 36])
    assert_same(rows_of(target), {name: rows[others] for name, rows in healthy.items()}, others)
    assert_same(healthy, stepped(solver, state, control, 1, substeps=2))


def test_applied_forces_do_not_linger_once_they_are_zero():
    solver, state, control = crawlers()
    before, pushing = stepped(solver, state, control, 1), copy.deepcopy(control)
    pushing.joint_f.fill_(1.0)
    assert np.abs(stepped(solver, state, pushing, 1)["joint_qd"] - before["joint_qd"]).max(axis=1).min() > 1e-3
    assert_same(before, stepped(solver, state, control, 1))


def test_an_interrupted_rollout_leaves_the_state_alone():
    solver, state, control = crawlers(threads=2)
    before, after = rows_of(state), stepped(solver, state, control)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        solver.rollout(state, np.zeros((20_000, WORLDS, MODEL.nu)), (), substeps=50)
    assert_same(before, rows_of(state))
    assert_same(after, stepped(solver, state, control))


def test_a_sweep_of_numbers_compiles_once(caplog):
    def compilations():
        return [record.diagnostic_code for record in caplog.records].count("fused-compile")

    solver, state, control = crawlers(range(3))
    model, rng = solver.model, np.random.default_rng(0)
    caplog.set_level(logging.INFO, "kinestage")
    for sweep in range(4):
        model.shape_scale.assign(model.shape_scale * rng.uniform(0.9, 1.0))
        model.shape_material_mu.assign(rng.uniform(0.5, 1.5, model.shape_count))
        model.joint_friction.assign(rng.uniform(0, 0.1, model.joint_dof_count) * (sweep % 2))
        model.mujoco.timestep.fill_(0.004 / (1 + sweep))
        model.mujoco.iterations.fill_(50 + sweep)
        solver.notify_model_changed()
        solver = SolverMuJoCo(model, backend="fused") if sweep == 2 else solver
        ours, theirs = (stepped(each, state, control, 5) for each in (solver, SolverMuJoCo(model, backend="native")))
        np.testing.assert_allclose(ours["joint_qd"], theirs["joint_qd"], atol=1e-7)
    assert compilations() == 1


@pytest.mark.parametrize(("features", "bits"), [("+avx,+avx2,+fma", 256), ("+sse2", 128)])
def test_narrower_x86_vectors_match_mujoco(monkeypatch, features, bits):
    if "+avx2" not in machine.host().features.split(","):
        pytest.skip("this processor cannot run the code")
    target = machine.host()._replace(cpu="x86-64", features=features, bits=bits)
    monkeypatch.setattr(machine, "host", lambda: target)
    check_steps(RawKernel([MODEL] * 7), [MODEL] * 7, scattered(MODEL, 7), vigorous_controls(MODEL, 20, 7))


def test_the_step_compiles_for_arm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = machine.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 128)
    program, (blueprint,) = Program(np.float32, target.lanes(np.float32)), crawlers([0])[0]._runtime.backend.blueprints
    with program.entry() as arguments:
        trace_step(blueprint, CpuHost(), *arguments)
    elf_machine = int.from_bytes(machine.build(program, target).code[18:20], "little")
    assert elf_machine == 183  # EM_AARCH64


def test_choosing_a_backend_does_not_load_llvm():
    code = "import sys, kinestage.fused.support, kinestage.fused.sizing; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_very_large_models_are_left_to_the_native_backend():
    def balls(count, geoms='<geom size="0.1"/>'):
        bodies = f"<body><freejoint/>{geoms}</body>" * count
        return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")

    assert worthwhile(MODEL, 64) is worthwhile(balls(33), 64) is None
    assert "one world of 198 DOFs" in worthwhile(balls(33), 1)
    assert "360 DOFs" in worthwhile(balls(60), 64)
    assert "contacts could occur" in worthwhile(balls(20, '<geom type="box" size=".1 .1 .1"/>' * 8), 64)


def test_helper_threads_wake_from_sleep_and_end_with_their_solver():
    before = set(threading.enumerate())
    solver, state, control = crawlers(threads=3)
    expected = stepped(solver, state, control, 3)
    helpers = set(threading.enumerate()) - before
    time.sleep(0.05)
    assert_same(expected, stepped(solver, state, control, 3))
    del solver
    for helper in helpers:
        helper.join(10)
    assert len(helpers) == 2 and not any(helper.is_alive() for helper in helpers)
