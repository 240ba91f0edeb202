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
from fused.rollouts import STATE, check_steps, varying_fields, vigorous_controls
from fused.scenes import crawler, scattered, source_of

from kinestage.fused import Kinematics, Simulator, worthwhile
from kinestage.fused.kernels.ports import Shape
from kinestage.fused.kernels.step import trace_step
from kinestage.jit import Program
from kinestage.jit.targets import machine

DT, WORLDS = 0.004, 37
MODEL = crawler()
BODIES = [3, 1, 7, 6]


def make(worlds=WORLDS, dtype=np.float64, threads=1, model=MODEL, varying=None):
    return Simulator(model, worlds, varying=varying or {}, bodies=BODIES, dtype=dtype, threads=threads)


@pytest.fixture(scope="module")
def worlds():
    return scattered(MODEL, WORLDS)


def with_outputs(source):
    count, dtype = len(source["qpos"]), source["qpos"].dtype
    widths = {"body_pose": 7 * len(BODIES), "body_twist": 6 * len(BODIES), "sensordata": MODEL.nsensordata}
    return copy.deepcopy(source) | {name: np.zeros((count, width), dtype) for name, width in widths.items()}


def stepped(simulator, source, steps=30, substeps=1):
    state = with_outputs(source)
    for _ in range(steps):
        assert not simulator.step(state, state, DT, substeps)
    return state


def assert_same(a, b, rows=slice(None)):
    for name, values in b.items():
        np.testing.assert_array_equal(a[name][rows], values, err_msg=name)


def expected_bodies(model, data):
    mujoco.mj_forward(model, data)
    twists = np.zeros((len(BODIES), 6))
    for body, twist in zip(BODIES, twists):
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_BODY, body, twist, 0)
    return np.hstack([data.xpos, np.roll(data.xquat, -1, 1)])[BODIES].ravel(), np.roll(twists, 3, 1).ravel()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_results_do_not_depend_on_threads_neighbours_or_position(worlds, dtype):
    source = source_of(worlds, dtype)
    together = stepped(make(dtype=dtype), source, steps=100)
    assert_same(together, stepped(make(dtype=dtype, threads=3), source, steps=100))
    for rows in (np.random.default_rng(0).permutation(WORLDS)[:21], [5], [36]):
        chosen = {name: values[rows] for name, values in source.items()}
        assert_same(together, stepped(make(len(rows), dtype), chosen, steps=100), rows)


def test_substeps_and_rollouts_equal_repeated_steps(worlds):
    simulator, source = make(threads=2), source_of(worlds)
    assert_same(stepped(simulator, source, 6), stepped(simulator, source, 2, substeps=3))

    controls, state, target = vigorous_controls(MODEL, 25, WORLDS), with_outputs(source), with_outputs(source)
    records = {name: np.zeros((25, *state[name].shape)) for name in ("time", "qpos", "body_twist", "sensordata")}
    assert not simulator.rollout(source, target, DT, controls, records, substeps=2)
    for step, ctrl in enumerate(controls):
        simulator.step(state | {"ctrl": ctrl}, state, DT, 2)
        assert_same(state, {name: values[step] for name, values in records.items()})
    assert_same(state, target)
    assert_same(source, source_of(worlds))


def test_poses_and_twists_are_those_of_the_new_state(worlds):
    state = stepped(make(), source_of(worlds), 1)
    for world, data in enumerate(map(copy.copy, worlds)):
        mujoco.mj_step(MODEL, data)
        pose, twist = expected_bodies(MODEL, data)
        np.testing.assert_allclose(state["body_pose"][world], pose, atol=1e-9)
        np.testing.assert_allclose(state["body_twist"][world], twist, atol=1e-7)


def test_kinematics_serves_an_unsupported_model_with_offsets_per_world(worlds):
    models = [crawler(solver=mujoco.mjtSolver.mjSOL_PGS) for _ in worlds]
    for world, model in enumerate(models):
        model.body_pos[2:4] += 0.01 * world
        model.geom_friction += world
    state = with_outputs(source_of(worlds))
    target = {name: state[name] for name in ("body_pose", "body_twist")}
    Kinematics(models[0], WORLDS, varying=varying_fields(models), bodies=BODIES, dtype=np.float64)(state, target)
    poses, twists = zip(*map(expected_bodies, models, map(copy.copy, worlds)))
    np.testing.assert_allclose(target["body_pose"], poses, atol=1e-13)
    np.testing.assert_allclose(target["body_twist"], twists, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "value"),
    [("qpos", np.nan), ("qvel", 1e11), ("ctrl", np.inf), ("qfrc_applied", 1e30), ("mocap_pos", np.nan)],
)
def test_a_diverged_world_keeps_its_state_and_disturbs_no_other(worlds, name, value):
    simulator, source = make(), source_of(worlds)
    healthy, others = stepped(simulator, source, 1, substeps=2), np.setdiff1d(range(WORLDS), [2, 36])
    source[name][[2, 36], 0] = value
    target = with_outputs(source_of(worlds[::-1]))
    assert list(simulator.step(source, target, DT, 2)) == [2, 36]
    assert_same(target, {field: source[field][[2, 36]] for field in STATE}, [2, 36])
    assert_same(target, {field: healthy[field][others] for field in (*STATE, "body_pose", "sensordata")}, others)
    assert_same(healthy, stepped(simulator, source_of(worlds), 1, substeps=2))


def test_applied_forces_do_not_linger_once_they_are_left_out(worlds):
    simulator, source = make(), source_of(worlds)
    plain = {name: values for name, values in source.items() if "applied" not in name}
    before = stepped(simulator, plain, 1)
    pushed = stepped(simulator, plain | {name: source[name] + 1 for name in source.keys() - plain.keys()}, 1)
    assert np.abs(pushed["qvel"] - before["qvel"]).max(axis=1).min() > 1e-3
    assert_same(before, stepped(simulator, plain, 1))


def test_an_interrupted_rollout_leaves_the_target_alone(worlds):
    simulator, source = make(threads=2), source_of(worlds)
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        simulator.rollout(source, source, DT, np.zeros((20_000, WORLDS, MODEL.nu)), {}, substeps=50)
    assert_same(source, source_of(worlds))
    assert_same(stepped(simulator, source), stepped(make(), source))


def test_only_a_change_to_the_code_compiles_again(worlds, caplog):
    def randomised(seed):
        models, rng = [crawler() for _ in range(3)], np.random.default_rng(seed)
        for model in models:
            model.opt.timestep = DT / (1 + seed)
            model.geom_size *= rng.uniform(0.9, 1.0)
            model.geom_friction *= rng.uniform(0.5, 1.5)
            model.dof_frictionloss = rng.uniform(0, 0.1, model.nv) * (rng.random(model.nv) < 0.5)
            model.opt.gravity[0] = rng.normal()
        return models

    def compilations():
        return [record.diagnostic_code for record in caplog.records].count("fused-compile")

    caplog.set_level(logging.INFO, "kinestage")
    simulator = make(3, model=(models := randomised(0))[0], varying=varying_fields(models))
    simulator.update((models := randomised(1))[0], varying_fields(models))
    make(3, model=models[0], varying=varying_fields(models))
    assert compilations() == 1
    check_steps(simulator, models, worlds[:3], vigorous_controls(MODEL, 20, 3))
    for model in models:
        model.dof_armature[6] = 0.1
    simulator.update(models[0], varying_fields(models))
    assert compilations() == 2
    check_steps(simulator, models, worlds[:3], vigorous_controls(MODEL, 20, 3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("qvel"), "lacks qvel"),
        (lambda state: state.update(qpos=state["qpos"][:-1]), "qpos must be"),
        (lambda state: state.update(ctrl=state["ctrl"].astype(np.float32)), "ctrl must be"),
        (lambda state: state.update(qvel=np.asfortranarray(state["qvel"])), "qvel must be a C-contiguous"),
        (lambda state: state["qpos"].setflags(write=False), "writable"),
    ],
)
def test_arrays_that_the_kernel_could_overrun_are_refused(worlds, change, message):
    change(state := source_of(worlds))
    with pytest.raises(ValueError, match=message):
        make().step(state, state, DT)


@pytest.mark.parametrize("features", ["+avx,+avx2,+fma", "+sse2"])
def test_narrower_x86_vectors_match_mujoco(worlds, monkeypatch, features):
    if "+avx2" not in machine.host().features.split(","):
        pytest.skip("this processor cannot run the code")
    target = machine.host()._replace(cpu="x86-64", features=features)
    monkeypatch.setattr(machine, "host", lambda: target)
    check_steps(make(7), [MODEL] * 7, worlds[:7], vigorous_controls(MODEL, 20, 7))


def test_the_step_compiles_for_arm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = machine.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    program = Program(np.float32, target.lanes(np.float32))
    with program.entry() as arguments:
        trace_step(Shape(MODEL, [], BODIES), *arguments)
    elf_machine = int.from_bytes(machine.build(program, target).code[18:20], "little")
    assert elf_machine == 183  # EM_AARCH64


def test_choosing_a_backend_does_not_load_llvm():
    code = "import sys, kinestage.fused.support, kinestage.fused.sizing; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_very_large_models_are_left_to_the_native_backend():
    def balls(count, geoms='<geom size="0.1"/>'):
        bodies = f"<body><freejoint/>{geoms}</body>" * count
        return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")

    assert worthwhile(MODEL) is worthwhile(balls(33)) is None
    assert "360 DOFs" in worthwhile(balls(60))
    assert "contacts could occur" in worthwhile(balls(20, '<geom type="box" size=".1 .1 .1"/>' * 8))


def test_helper_threads_wake_from_sleep_and_end_with_their_simulator(worlds):
    before, source = set(threading.enumerate()), source_of(worlds)
    simulator = make(threads=3)
    helpers = set(threading.enumerate()) - before
    expected = stepped(simulator, source, 3)
    time.sleep(0.05)
    assert_same(expected, stepped(simulator, source, 3))
    del simulator
    for helper in helpers:
        helper.join(10)
    assert helpers and not any(helper.is_alive() for helper in helpers)
