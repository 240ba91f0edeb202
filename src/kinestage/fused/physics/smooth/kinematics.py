"""Frames and velocities of the bodies, and the Jacobians of points on them."""

from mujoco import mjtJoint

from kinestage.fused.physics.algebra import (
    IDENTITY,
    MINVAL,
    ZERO3,
    Mat,
    Row,
    Vec,
    cross,
    cross_motion,
    linear_at,
    normalize,
    quat_mul,
    quat_to_mat,
    rotate,
    vec,
    zeros,
)
from kinestage.fused.physics.data import Data, OnDemand
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Buffer, Real, is_zero, loop, maximum, sincos, where, with_slope, without_slope

FREE, BALL, SLIDE, HINGE = (int(getattr(mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "BALL", "SLIDE", "HINGE"))


def kinematics(m: TracedModel, d: Data) -> None:
    """Place the bodies, joints, geoms and sites in the world."""
    d.xpos, d.xquat, d.xmat, d.xipos = [ZERO3], [IDENTITY], [quat_to_mat(IDENTITY)], [ZERO3]
    d.xanchor, d.xaxis, turns = [], [], _hinge_rotations(m, d)
    for body in range(1, m.nbody):
        parent, mocap = m.body_parentid[body], m.body_mocapid[body]
        pos, quat = m.body_pos[body], m.body_quat[body]
        if mocap >= 0:
            pos, quat = d.mocap_pos[mocap], normalize(d.mocap_quat[mocap])[0]
        pos, quat = d.xpos[parent] + d.xmat[parent] @ pos, quat_mul(d.xquat[parent], quat)
        for joint in m.body_joints(body):
            pos, quat = _move_by_joint(m, d, joint, pos, quat, turns)
        d.xpos.append(pos)
        d.xquat.append(quat)
        d.xmat.append(quat_to_mat(quat))
        d.xipos.append(pos + d.xmat[body] @ m.body_ipos[body])

    def point(body: int, offset: Vec) -> Vec:
        return Vec(d.xpos[body] + d.xmat[body] @ offset)

    def axes(body: int, quat: Vec) -> Mat:
        return Mat(d.xmat[body] @ quat_to_mat(quat))

    d.ximat = OnDemand(lambda body: axes(body, m.body_iquat[body]))
    d.geom_xpos = OnDemand(lambda geom: point(m.geom_bodyid[geom], m.geom_pos[geom]))
    d.geom_xmat = OnDemand(lambda geom: axes(m.geom_bodyid[geom], m.geom_quat[geom]))
    d.site_xpos = OnDemand(lambda site: point(m.site_bodyid[site], m.site_pos[site]))
    d.site_xmat = OnDemand(lambda site: axes(m.site_bodyid[site], m.site_quat[site]))


def _hinge_rotations(m: TracedModel, d: Data) -> OnDemand[Vec]:
    """Return the quaternion of each hinge. One loop over them all is smaller and quicker than a series for each."""
    hinges = {joint: i for i, joint in enumerate(j for j, kind in enumerate(m.jnt_type) if kind == HINGE)}
    angles = [d.qpos[at] - m.qpos0[at] for at in (m.jnt_qposadr[joint] for joint in hinges)]
    if all(map(is_zero, angles)):  # so that the pose at qpos0 folds
        return OnDemand(lambda joint: IDENTITY)
    sines, cosines = Buffer.of([0.5 * angle for angle in angles]), Buffer(len(hinges))
    for i in loop(len(hinges)):
        sines[i], cosines[i] = sincos(sines[i])
    return OnDemand(lambda joint: vec(cosines[hinges[joint]], *(m.jnt_axis[joint] * sines[hinges[joint]])))


def _move_by_joint(m: TracedModel, d: Data, joint: int, pos: Vec, quat: Vec, turns: OnDemand[Vec]) -> tuple[Vec, Vec]:
    kind, at = m.jnt_type[joint], m.jnt_qposadr[joint]
    if kind == FREE:
        d.xanchor.append(d.qpos[at : at + 3])
        d.xaxis.append(m.jnt_axis[joint])
        return d.qpos[at : at + 3], normalize(d.qpos[at + 3 : at + 7])[0]
    anchor, axis = pos + rotate(quat, m.jnt_pos[joint]), rotate(quat, m.jnt_axis[joint])
    d.xanchor.append(anchor)
    d.xaxis.append(axis)
    if kind == SLIDE:
        return pos + axis * (d.qpos[at] - m.qpos0[at]), quat
    quat = quat_mul(quat, normalize(d.qpos[at : at + 4])[0] if kind == BALL else turns[joint])
    return anchor - rotate(quat, m.jnt_pos[joint]), quat


def com_pos(m: TracedModel, d: Data) -> None:
    """Find the subtrees' centres of mass, and express inertias and joint motions about those of the roots."""
    moment = [d.xipos[body] * m.body_mass[body] for body in range(m.nbody)]
    for body in reversed(range(1, m.nbody)):
        moment[m.body_parentid[body]] += moment[body]
    masses = m.body_subtreemass[:]
    d.subtree_com = [
        where(mass < MINVAL, d.xipos[body], moment[body] / maximum(MINVAL, mass)) for body, mass in enumerate(masses)
    ]
    d.cinert = [zeros(10)] + [
        spatial_inertia(m.body_mass[body], m.body_inertia[body], d.ximat[body], d.xipos[body] - origin(m, d, body))
        for body in range(1, m.nbody)
    ]
    for body in range(1, m.nbody) if m.body_products else ():
        assert m.body_products
        d.cinert[body] = with_slope(
            d.cinert[body], d.cinert[body] + _skew(m.body_products.read(3, 3 * body), d.ximat[body])
        )
    d.cdof = joint_motions(m, d, [d.subtree_com[root] for root in m.body_rootid])


def spatial_inertia(mass: Real, moments: Vec, axes: Mat, offset: Vec) -> Vec:
    """Return a body's `cinert`, given its principal moments and axes, and where its centre of mass is."""
    (first, second, third), moment = moments, offset * mass
    # The axes are orthonormal, so the third moment can be spread over all of them, and its axis is not needed.
    u, v = axes.column(0), axes.column(1)
    scaled_u, scaled_v = u * (first - third), v * (second - third)
    diagonal = [
        third + scaled_u[i] * u[i] + scaled_v[i] * v[i] + moment[j] * offset[j] + moment[k] * offset[k]
        for i, j, k in ((0, 1, 2), (1, 0, 2), (2, 0, 1))
    ]
    products = [scaled_u[i] * u[j] + scaled_v[i] * v[j] - moment[i] * offset[j] for i, j in ((0, 1), (0, 2), (1, 2))]
    return vec(*diagonal, *products, *moment, mass)


def _skew(products: list[Real], axes: Mat) -> Vec:
    """Return what products of inertia in the principal axes would add to `cinert`."""
    xy, xz, yz = products
    axes = Mat(map(without_slope, axes))  # the products are zero
    tensor = axes @ Mat((vec(0.0, xy, xz), vec(xy, 0.0, yz), vec(xz, yz, 0.0))) @ axes.T
    return vec(*(tensor[i][j] for i, j in ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))), *zeros(4))


def joint_motions(m: TracedModel, d: Data, origins: list[Vec]) -> list[Vec]:
    """Return the spatial motion of each DOF at unit speed, about the origin given for its body."""
    motions = []
    for joint, (kind, body) in enumerate(zip(m.jnt_type, m.jnt_bodyid)):
        if kind in (FREE, SLIDE):
            motions += [vec(*ZERO3, *axis) for axis in (quat_to_mat(IDENTITY) if kind == FREE else [d.xaxis[joint]])]
        if kind != SLIDE:
            offset = origins[body] - d.xanchor[joint]
            axes = [d.xaxis[joint]] if kind == HINGE else d.xmat[body].T
            motions += [vec(*axis, *cross(axis, offset)) for axis in axes]
    return motions


def com_vel(m: TracedModel, d: Data) -> None:
    """Find the bodies' spatial velocities, and the rates of change of the joint motions."""
    d.cvel, d.cdof_dot = [zeros(6)], []
    for body in range(1, m.nbody):
        velocity = d.cvel[m.body_parentid[body]]
        for joint in m.body_joints(body):
            dof = m.jnt_dofadr[joint]
            # The three axes of a rotation turn together, so none of them carries another along.
            for count in {FREE: (3, 3), BALL: (3,)}.get(m.jnt_type[joint], (1,)):
                d.cdof_dot += [cross_motion(velocity, d.cdof[i]) for i in range(dof, dof + count)]
                for i in range(dof, dof + count):
                    velocity += d.cdof[i] * d.qvel[i]
                dof += count
        d.cvel.append(velocity)


def origin(m: TracedModel, d: Data, body: int) -> Vec:
    """Return the point about which the spatial quantities of a body are expressed."""
    return d.subtree_com[int(m.body_rootid[body])]


def wrench_at(m: TracedModel, d: Data, body: int, point: Vec, force: Vec, torque: Vec = ZERO3) -> Vec:
    """Return the spatial force on a body due to a world force at `point` and a torque."""
    return vec(*(torque + cross(point - origin(m, d, body), force)), *force)


def point_velocity(m: TracedModel, d: Data, body: int, point: Vec) -> Vec:
    """Return the world velocity [m/s] of the point of `body` that is at `point`."""
    return linear_at(d.cvel[body], point - origin(m, d, body))


def project_force(m: TracedModel, d: Data, body: int, point: Vec, force: Vec, torque: Vec = ZERO3) -> Row:
    """Return the joint forces due to a world force at `point` and a torque: also a row of the point's Jacobian."""
    wrench = wrench_at(m, d, body, point, force, torque)
    row = {dof: d.cdof[dof] @ wrench for dof in m.body_chain(body)}
    return {dof: entry for dof, entry in row.items() if not is_zero(entry)}
