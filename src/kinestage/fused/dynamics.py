"""Forward dynamics: the stages of `mj_forward`, in order."""

from collections.abc import Sequence
from typing import NamedTuple

from kinestage.fused.actuation import actuation
from kinestage.fused.algebra import Vec, zeros
from kinestage.fused.collision import Contacts, collide
from kinestage.fused.constraint import Constraints
from kinestage.fused.data import Data
from kinestage.fused.equality import equalities
from kinestage.fused.grouping import likeness
from kinestage.fused.kinematics import com_pos, com_vel, kinematics
from kinestage.fused.linalg import System
from kinestage.fused.model import Model
from kinestage.fused.newton import Newton
from kinestage.fused.passive import passive
from kinestage.fused.sensor import sensors
from kinestage.fused.smooth import MassEntries, Motions, applied_force, bias_force, mass_matrix
from kinestage.fused.tendon import added_inertia, tendon, tendon_bias
from kinestage.fused.transmission import transmission
from kinestage.jit import Array, Int, Mask, Real, if_any, logical_not, stage

MAXVAL = 1e10  # mjMAXVAL


class Environment(NamedTuple):
    """What an evaluation needs beyond the state."""

    system: System
    native: Int  # the address of this thread's row of `Native.contexts`
    qfrc_applied: Array
    has_xfrc: Mask  # a flag: whether `xfrc_applied` was given


class Evaluation(NamedTuple):
    """What an evaluation leaves beyond the fields of `Data`."""

    contacts: Contacts
    constraints: Constraints
    diverged: Mask
    likeness: Real  # see `grouping`


def is_bad(*vectors: Sequence[Real]) -> Mask:
    """Return where some entry is NaN or huge."""
    good: Mask = True
    for vector in vectors:
        for entry in vector:
            good &= abs(entry) <= MAXVAL
    return logical_not(good)


def forward(m: Model, d: Data, env: Environment) -> Evaluation:
    """Find `d.qacc` and `d.act_dot`."""
    with stage("kinematics"):
        kinematics(m, d)
    with stage("com_pos"):
        com_pos(m, d)
    with stage("com_vel"):
        com_vel(m, d)
    with stage("tendon"):
        tendon(m, d, env.native)
    d.contacts = contacts = collide(m, d, env.native)
    d.contact_bodies = {(group.body1, group.body2) for group in contacts.pairs.groups}
    with stage("mass_matrix"):
        motions, d.M = Motions(d, env.system.tiling), MassEntries(m, env.system)
        mass_matrix(m, d, env.system, motions)
        for (i, j), entry in added_inertia(m, d).items():
            env.system.add_mass(i, j, entry)
    with stage("bias_force"):
        d.qfrc_bias = bias_force(m, d)
        for dof, entry in tendon_bias(m, d).items():
            d.qfrc_bias[dof] += entry
    with stage("smooth_forces"):
        passive(m, d)
        transmission(m, d)
        actuation(m, d)
        applied = Vec(if_any(env.has_xfrc, lambda: applied_force(m, d), zeros(m.nv))) + env.qfrc_applied.read()
        d.qfrc_smooth = list(applied + d.qfrc_passive - d.qfrc_bias + d.qfrc_actuator)
        env.system.solution.write(env.system.tiling.pad(d.qfrc_smooth))
    with stage("equalities"):
        d.equalities = equalities(m, d)
    return _accelerate(m, d, env.system, contacts, motions)


def _accelerate(m: Model, d: Data, system: System, contacts: Contacts, motions: Motions) -> Evaluation:
    system.make_room(system.all_tiles)
    system.solve(system.all_tiles, False)
    qacc = Array.of(system.solution.read())
    constraints = Constraints(m, d, system, contacts, motions, qacc)
    d.qfrc_constraint, failed, iterations = list(zeros(m.nv)), False, 0.0
    if constraints.blocks:
        newton = Newton(m, d, system, constraints.blocks, qacc)
        newton.solve()
        d.qfrc_constraint, failed, iterations = system.unpad(newton.qfrc), newton.failed.get(), newton.iterations.get()
    else:
        system.multiply_and_restore(system.all_tiles)
    d.qacc = system.unpad(qacc)
    with stage("likeness"):
        key = likeness(system.tiling, constraints.blocks, iterations)
    return Evaluation(contacts, constraints, failed | is_bad(d.qacc), key)


def sense(m: Model, d: Data, evaluation: Evaluation) -> None:
    """Find the force of each constraint, and `d.sensordata`."""
    with stage("constraint_forces"):
        evaluation.constraints.report_forces()
    with stage("sensors"):
        sensors(m, d)
