"""Robots that were made for PhysX: whether their drives are steady, and what those cost."""

import functools
import itertools

import mujoco
import numpy as np
from mujoco.batch import Batch

import kinestage
from benchmarks import harness, models
from benchmarks.harness import Result, Skip, add
from benchmarks.pairing import contacts_note, race_steps
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.solvers import SolverMuJoCo

ARMS = ("A1X", "rm65", "Rizon4_with_Grav")
ROBOTS = (*ARMS, "Inspire_EG2_4C2", "Robotiq_85")

_HELD = 8  # steps for which a target stays, as under a policy at 60 Hz
_SOFT = 1.0  # N·m/rad; a drive below this gives way to its links' weight


@functools.cache
def scene(name):
    if models.CORPUS is None:
        raise Skip("it needs the corpus; set KINESTAGE_CORPUS")
    return Scene.open(next((models.CORPUS / "usd-physx").rglob(f"{name}.usd")))


def _settles(name):
    """Whether each drive, moved by 0.2 rad or 1 cm, is steady after 2 s, and within 2% of that unless it is soft."""
    model = scene(name).model()
    moves = np.where(model.joint_dof_type == kinestage.DofType.LINEAR, 0.01, 0.2) * (model.joint_target_ke > 0)
    model.joint_target_q[:] += np.where(model.joint_target_q + moves <= model.joint_limit_upper, moves, -moves)
    state = model.state()
    rates = SolverMuJoCo(model, threads=1).rollout(state, np.zeros((1000, 1, 0)), ["joint_qd"]).joint_qd
    there = np.abs(state.joint_q - model.joint_target_q) < 0.02 * moves
    return np.abs(rates[-50:]).max() < 0.05 and there[model.joint_target_ke > _SOFT].all()


def _survives(name, backend):
    """Whether targets that jump over the whole range leave it finite. "auto" must choose the fused backend."""
    model, inputs = scene(name).model(16), Inputs(scene(name).model())
    solver, state, control = SolverMuJoCo(model, backend=backend, threads=1), model.state(), model.control()
    try:
        for targets in np.random.default_rng(0).uniform(inputs.low, inputs.high, (harness.sized(250), 16, len(inputs))):
            inputs.write(control, targets)
            solver.step(state, state, control, substeps=_HELD)
    except kinestage.SimulationError:
        return False
    return backend != "auto" or solver.backend == "fused"


def failures(test, *arguments):
    failed = [name for name in ROBOTS if not test(name, *arguments)]
    return Result(len(failed), unit="robots", note=" ".join(failed))


def against_actuators(name, backend, spread):
    """Targets are drawn from a share `spread` of each range. The peer's servos have gains that MuJoCo can follow."""
    single, worlds = scene(name).model(), harness.sized(256)
    model, inputs = scene(name).model(worlds), Inputs(single)
    solver, state, control = SolverMuJoCo(model, backend=backend, threads=1), model.state(), model.control()
    middle, reach = (inputs.low + inputs.high) / 2, (inputs.high - inputs.low) / 2 * spread
    targets = middle + reach * np.random.default_rng(0).uniform(-1, 1, (16, worlds, len(inputs)))
    plain = SolverMuJoCo(single, backend="native", drive_constraints=False).mj_model
    batch = Batch(plain, worlds, 1)

    def stepper(write, step):
        clock = itertools.count()

        def steps(count):
            for index in itertools.islice(clock, count):
                if index % _HELD == 0:
                    write(targets[index // _HELD % len(targets)])
                step()

        steps(harness.sized(500))
        return steps

    ours = stepper(functools.partial(inputs.write, control), lambda: solver.step(state, state, control))
    peer = stepper(functools.partial(np.copyto, batch.bind("ctrl")), batch.step)
    assert not batch.warning[:, mujoco.mjtWarning.mjWARN_BADQACC.value].any()
    return race_steps(ours, peer)._replace(note=contacts_note(batch, plain))


def edit(backend, keys):
    """Four of 1,024 arms get new values, as at a reset."""
    model, rng = scene("rm65").model(harness.sized(1024)), np.random.default_rng(0)
    solver = SolverMuJoCo(model, backend=backend, threads=1)
    arrays = [getattr(model, key).reshape(model.world_count, -1) for key in keys]
    nominal = [each[0].copy() for each in arrays]

    def call():
        worlds = rng.choice(model.world_count, 4, replace=False)
        for array, values in zip(arrays, nominal):
            array[worlds] = values * rng.uniform(0.8, 1.2, (4, 1))
        solver.notify_model_changed(worlds=worlds)

    return harness.race(call)


add("drives: PhysX robots that do not settle", failures, _settles, limit=0)
for backend in ("auto", "native"):
    add(f"drives: PhysX robots that random targets break, {backend}", failures, _survives, backend, limit=0)
for name in ARMS:
    for label, spread in (("whole range", 1.0), ("tenth of the range", 0.1)):
        add(
            f"drives: fused {name}, 256 worlds, {label}",
            against_actuators,
            name,
            "fused",
            spread,
            peer="Batch",
            ratio=3,
        )
add("drives: native rm65, 256 worlds, whole range", against_actuators, "rm65", "native", 1.0, peer="Batch")
for label, keys in (("gains", ("joint_target_ke", "joint_target_kd")), ("masses", ("body_mass",))):
    add(f"drives: fused, new {label} for 4 worlds", edit, "fused", keys, limit=1e-3)
    add(f"drives: native, new {label} for 4 worlds", edit, "native", keys)
