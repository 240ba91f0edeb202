"""The solver's other calls, on one world and on many, beside the nearest thing that `Batch` or NumPy does."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import mujoco
import numpy as np

import kinestage
from benchmarks import harness
from benchmarks.harness import Result, add, race
from benchmarks.pairing import Ours, Peer, race_steps, random_controls, reference

ROBOT = "unitree_go1"


def paired(worlds, name=ROBOT, **options):
    ours = Ours(name, worlds, **options)
    return ours, Peer(ours)


def step_reading(field, worlds):
    ours, peer = paired(worlds)
    return race_steps(functools.partial(ours.steps, read=field), peer.steps, peer.catch_up)


def step_with_forces(worlds):
    ours, peer = paired(worlds)
    ours.state.body_f[:], ours.control.joint_f[:] = 0.01, 0.01
    peer.batch.xfrc_applied, peer.batch.qfrc_applied = 0.01, 0.01
    return race_steps(ours.steps, peer.steps, peer.catch_up)


def step_with_drives(worlds):
    def drive(model):
        hinges = model.joint_dof_type == kinestage.DofType.ANGULAR
        model.joint_target_ke[hinges], model.joint_target_kd[hinges] = 1.0, 0.01

    ours, peer = paired(worlds, edit=drive)
    return race_steps(ours.steps, peer.steps, peer.catch_up)


def step_with_edited_state(worlds):
    ours, peer = paired(worlds)

    def steps(count):
        for _ in range(count):
            ours.state.joint_qd[:] *= 0.999
            ours.steps(1)

    return race_steps(steps, peer.steps, peer.catch_up)


def reset(worlds):
    ours, peer = paired(worlds)
    mask = np.arange(ours.worlds) % 10 == 0
    ids = np.flatnonzero(mask)
    return race(lambda: ours.solver.reset(ours.state, mask), lambda: peer.batch.reset(ids))


def edit(worlds):
    """New masses and frictions for every world."""
    ours, peer = paired(worlds, "humanoid")
    model, batch, rng = ours.model, peer.batch, np.random.default_rng(0)

    def scale(*arrays):
        for array in arrays:
            array *= rng.uniform(0.99, 1.01, array.shape)

    def notify():
        scale(model.body_mass, model.shape_material_mu)
        ours.solver.notify_model_changed()

    def set_const():
        scale(batch.expand("body_mass"), batch.expand("geom_friction")[..., 0])
        batch.set_const()

    return race(notify, set_const)


def outputs(name, field, worlds):
    ours, peer = paired(worlds)
    peer.batch.bind(field)
    return race(lambda: ours.solver.outputs(ours.state, ours.control, [name]), peer.batch.forward)


def view(worlds):
    ours, peer = paired(worlds)
    legs = ours.model.view(joints=ours.model.joint_label[-4:])
    qpos, columns = peer.batch.qpos, np.arange(-4, 0)

    def index():
        qpos[:, columns] = qpos[:, columns]

    return race(lambda: legs.set(ours.state, "joint_q", legs.get(ours.state, "joint_q")), index)


def forward_kinematics(worlds):
    ours, peer = paired(worlds)
    state, model, data = ours.state, reference(ROBOT), mujoco.MjData(reference(ROBOT))

    def loop():
        for data.qpos, data.qvel in zip(peer.batch.qpos, peer.batch.qvel):
            mujoco.mj_kinematics(model, data), mujoco.mj_comPos(model, data), mujoco.mj_comVel(model, data)

    return race(lambda: kinestage.eval_fk(ours.model, state.joint_q, state.joint_qd, state), loop)


def rollout(worlds, steps):
    ours, peer = paired(worlds)
    controls = random_controls(ROBOT, harness.sized(steps), ours.worlds)
    by_world = np.ascontiguousarray(controls.swapaxes(0, 1))
    ours.solver.rollout(ours.state, controls[:1])
    return Result(
        *harness.alternate(
            lambda: peer.catch_up() or harness.seconds(lambda: ours.solver.rollout(ours.state, controls)),
            lambda: harness.seconds(lambda: peer.batch.rollout(len(controls), by_world, record=["qpos"])),
        )
    )


def sharded(worlds, steps):
    ours = Ours(ROBOT, worlds)
    controls, state = random_controls(ROBOT, harness.sized(steps), ours.worlds), ours.state
    with ProcessPoolExecutor(harness.THREADS, multiprocessing.get_context("spawn")) as executor:
        local = functools.partial(kinestage.rollout, ours.model, state, controls)
        return race(functools.partial(local, executor=executor), local)


for worlds in (1, 1024):
    size = f"{worlds} Go1s"
    for field in ("joint_q", "body_qd"):
        add(f"step with {field} read, {size}", step_reading, field, worlds, peer="Batch")
    add(f"step with forces, {size}", step_with_forces, worlds, peer="Batch")
    add(f"step with drives, {size}", step_with_drives, worlds, peer="Batch, no drives")
    add(f"step with joint_qd written, {size}", step_with_edited_state, worlds, peer="Batch")
    add(f"reset one in ten, {size}", reset, worlds, peer="Batch.reset")
    add(f"outputs actuator_force, {size}", outputs, "actuator_force", "actuator_force", worlds, peer="Batch.forward")
    add(f"outputs contacts, {size}", outputs, "contacts", "qacc", worlds, peer="Batch.forward")
    add(f"view get + set, {size}", view, worlds, peer="NumPy indexing")
for worlds, ratio in ((1, 0.2), (1024, 2)):
    add(f"eval_fk, {worlds} Go1s", forward_kinematics, worlds, peer="mj_kinematics in a loop", ratio=ratio)
for worlds, ratio in ((1, None), (4096, 1 / 1.5)):
    add(f"edit masses and frictions, {worlds} humanoids", edit, worlds, peer="expand + set_const", ratio=ratio)
for worlds, steps in ((1, 2000), (1024, 32)):
    add(f"rollout, {worlds} Go1s, {steps} steps", rollout, worlds, steps, peer="Batch.rollout")
for worlds, steps in ((64, 20), (1024, 100)):
    add(f"rollout on processes, {worlds} Go1s, {steps} steps", sharded, worlds, steps, peer="ours on threads")
