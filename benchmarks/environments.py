"""Gymnasium's MuJoCo tasks on one thread, under random actions and with their restarts. Each side has a process."""

import functools

from benchmarks import harness
from benchmarks.harness import PYTHONS, Result, Skip, add, job

WORLDS, STEPS = 256, 30


@functools.cache
def cost(library, task):
    steps = 2 if harness.QUICK else STEPS
    return job(library, "environment", f"{task}-v5", harness.sized(WORLDS), steps)["step"]


def against(peer, task):
    if peer in PYTHONS and not PYTHONS[peer].exists():
        raise Skip(f"no {peer} at {PYTHONS[peer]}; make bench creates it")
    return Result(cost("kinestage", task), cost(peer, task))


for task, ratio in (("Ant", 7), ("HalfCheetah", 7), ("Hopper", 7), ("Walker2d", 7), ("Humanoid", 3)):
    add(f"environment, {WORLDS} {task}, Gymnasium", against, "gymnasium", task, peer="SyncVectorEnv", ratio=ratio)
    add(f"environment, {WORLDS} {task}, envpool", against, "envpool", task, peer="envpool")
