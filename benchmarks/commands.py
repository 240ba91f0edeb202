"""Each command from start to exit, beside the shortest script that has plain MuJoCo do the like."""

import sys
from pathlib import Path

from benchmarks import harness, models
from benchmarks.harness import add, race, sized

KINESTAGE = Path(sys.executable).with_name("kinestage")
LOAD = "import sys, mujoco; spec = mujoco.MjSpec.from_file(sys.argv[1]); model = spec.compile()\n"
RUN = """
import numpy as np
from mujoco.batch import Batch
batch, rng = Batch(model, int(sys.argv[2])), np.random.default_rng(0)
low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1, 1)).T
steps = round(float(sys.argv[3]) / model.opt.timestep)
for frame in range(0, steps, 4):
    batch.ctrl = rng.uniform(low, high, batch.ctrl.shape)
    batch.step(nstep=min(4, steps - frame))
"""


def both(words, script, name, *arguments):
    return race(
        lambda: harness.command(KINESTAGE, *words),
        lambda: harness.command(sys.executable, "-c", LOAD + script, models.mjcf(name), *arguments),
    )


def run(locate, worlds, suffix):
    scene = locate("humanoid") if models.CORPUS else models.mjcf("humanoid")
    worlds, duration = sized(worlds), 0.1 if harness.QUICK else 1.0
    options = ["--worlds", worlds, "--seconds", duration, "--controls", "random"]
    return both(["run", scene, *options, "--out", models.SCRATCH / f"run.{suffix}"], RUN, "humanoid", worlds, duration)


def inspect(name):
    return both(["inspect", models.mjcf(name), "--json"], "", name)


def export(name):
    return both(["export", models.mjcf(name), models.SCRATCH / "command.xml"], "spec.to_xml()", name)


for worlds in (1, 1024):
    add(f"command run, USD to USD, {worlds} worlds", run, models.usd, worlds, "usdc", peer="Batch, writing nothing")
    add(f"command run, MJCF to npz, {worlds} worlds", run, models.mjcf, worlds, "npz", peer="Batch, writing nothing")
for name in ("humanoid", "unitree_g1"):
    add(f"command inspect, {name}", inspect, name, peer="MuJoCo's compile")
    add(f"command export, {name}", export, name, peer="MjSpec.to_xml")
