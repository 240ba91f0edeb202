"""The kernels on a GPU. Their registers are counted without one; timings need that which $KINESTAGE_DEVICE names."""

import functools
import importlib.metadata
import itertools
import os
import re
import tempfile

import mujoco
import numpy as np

import kinestage
from benchmarks import harness, models
from benchmarks.harness import Result, Skip, add
from kinestage.fused.cpu.sharing import shared_blueprints
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.solvers import SolverMuJoCo

_SETTLING_STEPS, _HOLD = 200, 10


def cuda_resources(model):
    """Compile a model's step kernel for sm_90, and return what cuobjdump says of it, such as "REG" and "STACK"."""
    try:
        tool = next(each for each in importlib.metadata.files("nvidia-cuda-cuobjdump") if each.stem == "cuobjdump")
        from kinestage.fused.device.runtime import FIRST_ROOM, physics_program
    except ImportError:
        raise Skip("it needs the dev extra, on Linux or Windows") from None
    blueprint = shared_blueprints(CompiledModel(model, {}).plans())[0]
    program = physics_program("step", blueprint, model.dtype, FIRST_ROOM)
    with tempfile.TemporaryDirectory() as folder:
        usage = harness.command(tool.locate(), "-res-usage", program.compile_for(90, folder))
    found = {name: int(number) for name, number in re.findall(r"(\w+):(\d+)", usage.rpartition("Function")[2])}
    return found | {"workspace": program.workspace_bytes}


def spills(name):
    """Registers spill to the stack, for which the kernel has no other use."""
    used = cuda_resources(models.replicated(name, 1, np.float32))
    return Result(used["STACK"], unit="B", note=f"{used['REG']} registers, {used['workspace'] / 1e3:.0f} kB a world")


def against_mujoco_warp(backend, name, worlds):
    """Both replay graphs of ten steps from the same state, under random controls that are held for one graph."""
    if not os.environ.get("KINESTAGE_DEVICE"):
        raise Skip("it needs a GPU; run make gpu")
    from kinestage.device import find_device, using, wp
    from kinestage.solvers.backends.warp_model import mjw

    device, worlds, builder = (
        find_device(os.environ["KINESTAGE_DEVICE"]),
        harness.sized(worlds),
        kinestage.ModelBuilder(),
    )
    builder.replicate(models.robot(name), worlds)
    model, reference = builder.finalize(device), mujoco.MjModel.from_xml_path(str(models.mjcf(name)))
    solver, state, control = SolverMuJoCo(model, backend=backend, nconmax=64, njmax=256), model.state(), model.control()
    low, high = np.where(reference.actuator_ctrllimited[:, None], reference.actuator_ctrlrange, [-1, 1]).T
    draws = np.random.default_rng(0).uniform(low, high, (8, worlds, reference.nu)).astype(np.float32)

    with using(device):
        inputs = [wp.array(each) for each in draws]
        for index in range(1 if harness.QUICK else _SETTLING_STEPS // _HOLD):
            wp.copy(control.mujoco.ctrl, inputs[index % len(inputs)])
            solver.step(state, state, control, substeps=_HOLD)
        theirs, data = mjw.put_model(reference), mjw.make_data(reference, worlds, nconmax=64, njmax=256)
        theirs.opt.warn_overflow = 0
        for field, key in (("qpos", "_qpos"), ("qvel", "_qvel"), ("qacc_warmstart", "mujoco:qacc_warmstart")):
            wp.copy(getattr(data, field), state.get_field(key))
        mjw.forward(theirs, data)

        def timed(step, ctrl):
            with wp.ScopedCapture() as capture:
                for _ in range(_HOLD):
                    step()

            def replay():
                for each in inputs[: 1 if harness.QUICK else None]:
                    wp.copy(ctrl, each)
                    wp.capture_launch(capture.graph)
                wp.synchronize_device()

            replay()
            return lambda: harness.seconds(replay) / (_HOLD * (1 if harness.QUICK else len(inputs)))

        ours = timed(functools.partial(solver.step, state, state, control), control.mujoco.ctrl)
        costs = harness.alternate(ours, timed(functools.partial(mjw.step, theirs, data), data.ctrl))
        solver.check_graphs()
    return Result(*costs, note=f"{worlds / costs[0] / 1e6:.3g} million steps a second on {device.name}")


for robot in ("humanoid", "unitree_go1", "unitree_g1"):
    add(f"GPU spills for sm_90, {robot}", spills, robot, limit=0)
for (kind, ratio), robot, count in itertools.product(
    (("fused", 2), ("warp", 0.95)), ("humanoid", "unitree_g1"), (4096, 8192, 16384, 65536)
):
    add(
        f"GPU {kind} {robot}, {count} worlds",
        against_mujoco_warp,
        kind,
        robot,
        count,
        peer="mujoco_warp.step",
        ratio=ratio,
    )
