"""Stepping on terrain and in grasps, on one thread with default settings."""

import functools

from benchmarks import harness
from benchmarks.harness import Result, add
from benchmarks.workloads import MAKERS, Running, go1_on_stairs


def against_batch(name):
    return Running(MAKERS[name]).race()


def many_boxes():
    sides = [Running(go1_on_stairs(harness.sized(pyramids)), 64) for pyramids in (1190, 12)]
    return Result(*harness.alternate(*(functools.partial(side.cost, side.our_steps) for side in sides)))


for name in MAKERS:
    add(f"scene {name}, 256 worlds", against_batch, name, peer="Batch", ratio=4)
add("scene with 24990 boxes, 64 Go1s", many_boxes, peer="the same with 252", ratio=0.8)
