"""Forward dynamics: the stages of `mj_forward`, in order."""

from collections.abc import Sequence
from typing import NamedTuple

from kinestage.fused.physics.actuation.forces import actuation, controls
from kinestage.fused.physics.actuation.transmission import transmission
from kinestage.fused.physics.algebra import Vec, zeros
from kinestage.fused.physics.collision.narrow_phase import collide
from kinestage.fused.physics.collision.slots import Contacts
from kinestage.fused.physics.constraint.assembly import Constraints
from kinestage.fused.physics.constraint.equality import equalities
from kinestage.fused.physics.constraint.solvers import solve
from kinestage.fused.physics.constraint.stationary import solve_with_slopes
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.discrete import StepMetric
from kinestage.fused.physics.history import History
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.sensors.readings import sensors
from kinestage.fused.physics.smooth.inertia import MassEntries, Motions, applied_force, bias_force, mass_matrix
from kinestage.fused.physics.smooth.kinematics import com_pos, com_vel, kinematics
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.passive import passive
from kinestage.fused.physics.smooth.tendon import tendon, tendon_bias
from kinestage.fused.physics.untraced import Untraced
from kinestage.jit import Buffer, Mask, Real, differentiating, if_any, logical_not, stage

MAXVAL = 1e10  # mjMAXVAL


class Environment(NamedTuple):
    """What an evaluation needs beyond the state."""

    system: System
    untraced: Untraced
    qfrc_applied: Buffer
    has_xfrc: Mask  # a flag: whether `xfrc_applied` was given
    history: History


class Evaluation(NamedTuple):
    """What an evaluation leaves beyond the fields of `Data`."""

    contacts: Contacts
    constraints: Constraints
    diverged: Mask
    iterations: Real  # of Newton's method, or what would have cost as much
    history: History


def is_bad(*vectors: Sequence[Real]) -> Mask:
    """Return where some entry is NaN or huge."""
    good: Mask = True
    for vector in vectors:
        for entry in vector:
            good &= abs(entry) <= MAXVAL
    return logical_not(good)


def forward(m: TracedModel, d: Data, env: Environment) -> Evaluation:
    """Find `d.qacc` and `d.act_dot`."""
    with stage("kinematics"):
        kinematics(m, d)
    with stage("com_pos"):
        com_pos(m, d)
    with stage("com_vel"):
        com_vel(m, d)
    with stage("tendon"):
        tendon(m, d, env.untraced.solve_chains(m, d))
    d.contacts = contacts = collide(m, d, env.untraced)
    d.contact_bodies = {(group.body1, group.body2) for group in contacts.pairs.groups}
    d.contact_geoms = contacts.pairs.geoms_by_group()
    with stage("mass_matrix"):
        motions, d.M = Motions(d, env.system.tiling), MassEntries(m, env.system)
        mass_matrix(m, d, env.system, motions)
    with stage("bias_force"):
        d.qfrc_bias = bias_force(m, d)
        for dof, entry in tendon_bias(m, d).items():
            d.qfrc_bias[dof] += entry
    with stage("delayed_controls"):
        d.delayed_ctrl = env.history.read("actuator", controls(m, d))
    with stage("smooth_forces"):
        passive(m, d)
        transmission(m, d)
        actuation(m, d)
        applied = Vec(if_any(env.has_xfrc, lambda: applied_force(m, d), zeros(m.nv))) + env.qfrc_applied.read()
        d.qfrc_smooth = list(applied + d.qfrc_passive - d.qfrc_bias + d.qfrc_actuator)
        env.system.solution.write(env.system.tiling.pad(d.qfrc_smooth))
    with stage("equalities"):
        d.equalities = equalities(m, d)
    return _accelerate(m, d, env, contacts, motions)


def _accelerate(m: TracedModel, d: Data, env: Environment, contacts: Contacts, motions: Motions) -> Evaluation:
    system = env.system
    with stage("step_metric"):
        metric = StepMetric(m, d, system) if m.is_discrete else None
    system.make_room(system.all_tiles)
    system.solve(system.all_tiles, False)
    qacc = Buffer.of(system.solution.read())
    constraints = Constraints(m, d, system, contacts, motions, qacc)
    solved = (solve_with_slopes if differentiating() else solve)(m, d, system, constraints, qacc)
    d.qfrc_constraint, d.qacc = system.unpad(solved.qfrc), system.unpad(solved.qacc)
    if metric:
        with stage("lone_bodies"):
            metric.finish(constraints.blocks)
    return Evaluation(contacts, constraints, solved.failed | is_bad(d.qacc), solved.effort, env.history)


def sense(m: TracedModel, d: Data, evaluation: Evaluation) -> None:
    """Find the force of each constraint, and `d.sensordata`."""
    with stage("constraint_forces"):
        evaluation.constraints.report_forces()
    with stage("sensors"):
        sensors(m, d, evaluation.history)
