"""Each backend's speed, through `solver.step` with `body_q` read each step."""

import functools
import importlib.util
import statistics
import tempfile

import numpy as np

from benchmarks import harness, models
from benchmarks.harness import Result, Skip, add
from benchmarks.pairing import Ours, Peer, contacts_note, race_steps, reference

ROBOTS = ("unitree_go1", "franka_panda", "xarm7_gripper", "shadow_hand", "allegro_hand", "car")
UNTUNED = ("robot_arm", "humanoid_pairs", "crawler", "chain 20")


@functools.cache
def against_batch(backend, name, worlds, dtype=np.float64):
    ours = Ours(name, worlds, backend, dtype)
    peer = Peer(ours)
    return race_steps(ours.steps, peer.steps, peer.catch_up)._replace(note=contacts_note(peer.batch, reference(name)))


def geometric_mean(names):
    results = [against_batch("fused", name, 256, np.float64) for name in names]
    return Result(*(statistics.geometric_mean(result[side] for result in results) for side in (0, 1)))


def auto(dofs, worlds):
    ours, native = Ours(f"chain {dofs}", worlds), Ours(f"chain {dofs}", worlds, "native")
    if ours.solver.backend == "native":
        cost = harness.race(lambda: ours.steps(1)).ours
        return Result(cost, cost, note="(auto takes native, so there is one timing)")
    return race_steps(ours.steps, native.steps)


def two_threads(name):
    if harness.THREADS < 2:
        raise Skip("this machine has one core")
    return race_steps(*(Ours(name, 2048, "fused", threads=threads).steps for threads in (2, 1)))


@functools.cache
def _compiles(name):
    with tempfile.TemporaryDirectory() as cache:
        return [harness.job("kinestage", "kernel", models.mjcf(name), env={"KINESTAGE_CACHE": cache}) for _ in range(2)]


def compile_time(name, cached):
    return Result(_compiles(name)[cached]["seconds"])


def memory(worlds):
    figures = harness.job("kinestage", "stepping_memory", models.mjcf("humanoid"), harness.sized(worlds))
    return Result(figures["memory"], unit="MB")


def warp(name, worlds):
    if not importlib.util.find_spec("mujoco_warp"):
        raise Skip("it needs the warp extra")
    ours = Ours(name, worlds, "warp", np.float32)

    import mujoco_warp as mjw
    import warp as wp

    with wp.ScopedLogLevel(wp.LOG_ERROR), wp.ScopedDevice("cpu"):
        contacts, rows, _ = ours.solver._runtime.backend.engine.room.values()
        model = mjw.put_model(reference(name))
        data = mjw.make_data(reference(name), ours.worlds, nconmax=contacts, njmax=rows)
        model.opt.warn_overflow = 0

        def catch_up():
            for field in ("qpos", "qvel", "qacc_warmstart"):
                getattr(data, field).numpy().flat = ours.mujocos(field)

        def steps(count):
            for step in range(count):
                data.ctrl.numpy().flat = ours.inputs[step % len(ours.inputs)]
                mjw.step(model, data)

        catch_up()
        steps(1)
        return race_steps(ours.steps, steps, catch_up)


def _add(backend, name, worlds, dtype, ratio):
    label = f"{backend} {name}, {np.dtype(dtype)}, {worlds} worlds"
    add(label, against_batch, backend, name, worlds, dtype, peer="Batch", ratio=ratio)


_add("native", "humanoid", 512, np.float64, 0.85)
_add("native", "humanoid", 1, np.float64, 0.6)
for worlds in (512, 1):
    _add("native", "unitree_go1", worlds, np.float64, None)
for name, ratios in (("humanoid", (6, 10)), ("unitree_g1", (5.5, 9))):
    for dtype, ratio in zip((np.float64, np.float32), ratios):
        for worlds in (512, 4096):
            _add("fused", name, worlds, dtype, ratio)
for label, names in (("the six robots", ROBOTS), ("the four others", UNTUNED)):
    for name in names:
        _add("fused", name, 256, np.float64, 2)
    add(f"fused geometric mean of {label}", geometric_mean, names, peer="Batch", ratio=3)
for dofs, counts in {1: (1, 32, 1024, 16384), 20: (1, 32, 16384), 60: (32, 1024), 200: (1, 32, 16384)}.items():
    for worlds in counts:
        add(f"auto {dofs} DOFs, {worlds} worlds", auto, dofs, worlds, peer="our native backend", ratio=1)
add("fused on two threads, humanoid", two_threads, "humanoid", peer="one thread", ratio=1.8)
for name, limit in (("humanoid", 3), ("unitree_g1", 5)):
    add(f"fused first compile, {name}", compile_time, name, False, limit=limit)
    add(f"fused cached compile, {name}", compile_time, name, True, limit=0.1)
add("fused memory, 16384 humanoids", memory, 16384, limit=600)
for worlds in (1, 256):
    add(f"warp on the CPU, humanoid, {worlds} worlds", warp, "humanoid", worlds, peer="mujoco_warp.step")
