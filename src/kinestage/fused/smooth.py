"""The mass matrix and the bias forces."""

from mujoco import mjtDisableBit

from kinestage.fused.algebra import ZERO3, Matrix, Vec, cross, cross_force, inertia_mul, vec, zeros
from kinestage.fused.data import Data
from kinestage.fused.model import Model
from kinestage.jit import Real


def mass_matrix(m: Model, d: Data) -> Matrix:
    """Return the entries i >= j of the bodies' and the DOF armatures' inertia, by composite rigid bodies."""
    composite, mass = list(d.cinert), {}
    for body in reversed(range(1, m.nbody)):
        composite[m.body_parentid[body]] += composite[body]
        for i in m.body_dofs(body):
            momentum = inertia_mul(composite[body], d.cdof[i])
            mass.update({(i, j): d.cdof[j] @ momentum for j in m.dof_chain(i)})
            mass[i, i] += m.dof_armature[i]
    return mass


def bias_force(m: Model, d: Data) -> list[Real]:
    """Return the joint forces that hold the acceleration at zero against gravity and the velocity terms."""
    gravity = ZERO3 if m.disabled(mjtDisableBit.mjDSBL_GRAVITY) else m.opt.gravity
    acceleration, force = [vec(*ZERO3, *-gravity)], [zeros(6)]
    for body in range(1, m.nbody):
        acceleration.append(acceleration[m.body_parentid[body]])
        for dof in m.body_dofs(body):
            acceleration[body] += d.cdof_dot[dof] * d.qvel[dof]
        inertia, velocity = d.cinert[body], d.cvel[body]
        force.append(inertia_mul(inertia, acceleration[body]) + cross_force(velocity, inertia_mul(inertia, velocity)))
    return _project(m, d, force)


def applied_force(m: Model, d: Data) -> list[Real]:
    """Return the joint forces due to `xfrc_applied`."""
    wrenches = []
    for body, applied in enumerate(d.xfrc_applied):
        force, arm = applied[:3], d.xipos[body] - d.subtree_com[m.body_rootid[body]]
        wrenches.append(vec(*(applied[3:] + cross(arm, force)), *force))
    return _project(m, d, wrenches)


def _project(m: Model, d: Data, force: list[Vec]) -> list[Real]:
    joint_force: list[Real] = [0.0] * m.nv
    for body in reversed(range(1, m.nbody)):
        force[m.body_parentid[body]] += force[body]
        for dof in m.body_dofs(body):
            joint_force[dof] = d.cdof[dof] @ force[body]
    return joint_force
