"""Tendons: their lengths, their Jacobians, and the inertia that they and the actuators add."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from mujoco import mjtTendon, mjtTrn, mjtWrap

from kinestage.fused.physics.algebra import (
    MINVAL,
    Mat,
    Matrix,
    Row,
    Vec,
    combine,
    norm,
    normalize,
    quat_to_mat,
    row_dot,
)
from kinestage.fused.physics.data import Data, Wrap
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import point_velocity
from kinestage.fused.physics.smooth.motion import bias_acceleration, point_acceleration, relative_force
from kinestage.fused.physics.smooth.wrap import wrap_cylinder, wrap_sphere
from kinestage.jit import Mask, Real, divide, is_zero, logical_not, maximum, total, where

ON_JOINT = (mjtTrn.mjTRN_JOINT, mjtTrn.mjTRN_JOINTINPARENT)
ON_TENDON = (mjtTrn.mjTRN_TENDON,)


class Span(NamedTuple):
    """A straight stretch of a spatial tendon, between two (body, world point) ends."""

    start: tuple[int, Vec]
    end: tuple[int, Vec]
    share: Real  # of the tendon's tension, after pulleys; 0 where the tendon takes another way
    arc: Real = 0.0  # the length that follows it on the surface of a geom

    @property
    def line(self) -> tuple[Vec, Real]:
        """The direction and the length."""
        return normalize(self.end[1] - self.start[1])


def tendon(m: TracedModel, d: Data, chains: Mapping[int, tuple[Real, Row]] | None = None) -> None:
    """Find the tendons' lengths, Jacobians and velocities. `chains` has the first two for those with a chain."""
    chained = chains or {}
    paths = [chained.get(t) or (_spatial if is_spatial(m, t) else _fixed)(m, d, t) for t in range(m.ntendon)]
    d.ten_length = [length for length, _ in paths]
    d.ten_J = [row for _, row in paths]
    d.ten_velocity = [row_dot(row, d.qvel) for row in d.ten_J]


def is_spatial(m: TracedModel, t: int) -> bool:
    """Return whether a tendon runs through space, as opposed to adding up joint coordinates."""
    return bool(m.tendon_type[t] == mjtTendon.mjTENDON_SPATIAL)


def _fixed(m: TracedModel, d: Data, t: int) -> tuple[Real, Row]:
    terms = [(m.wrap_prm[item], m.wrap_objid[item]) for item in m.tendon_path(t)]
    length = total(coef * d.qpos[m.jnt_qposadr[joint]] for coef, joint in terms)
    return length, combine((coef, {m.jnt_dofadr[joint]: 1.0}) for coef, joint in terms)


def _spatial(m: TracedModel, d: Data, t: int) -> tuple[Real, Row]:
    path = list(spans(m, d, t))
    length = total(span.share * (span.line[1] + span.arc) for span in path)
    return length, combine((span.share, relative_force(m, d, span.end, span.start, span.line[0])) for span in path)


def spans(m: TracedModel, d: Data, t: int) -> Iterator[Span]:
    """Yield the straight stretches of a spatial tendon."""

    def site(item: int) -> tuple[int, Vec]:
        return m.site_bodyid[m.wrap_objid[item]], d.site_xpos[m.wrap_objid[item]]

    share: Real = 1.0
    ends = [item for item in m.tendon_path(t) if m.wrap_type[item] in (mjtWrap.mjWRAP_SITE, mjtWrap.mjWRAP_PULLEY)]
    for first, last in pairwise(ends):
        if m.wrap_type[first] == mjtWrap.mjWRAP_PULLEY:
            share = divide(1.0, m.wrap_prm[first])
        elif m.wrap_type[last] == mjtWrap.mjWRAP_SITE:
            start, end = site(first), site(last)
            geoms = [
                (m.geom_bodyid[m.wrap_objid[item]], d.wraps.get(item) or _wrap(m, d, item, start[1], end[1]))
                for item in range(first + 1, last)
            ]
            yield from _between_sites(start, geoms, end, share)


def _between_sites(
    start: tuple[int, Vec], geoms: list[tuple[int, Wrap]], end: tuple[int, Vec], share: Real
) -> Iterator[Span]:
    """Every way from one site or (body, wrap) to a later one. The tendon takes those between the ones it touches."""
    first, last = ((body, Wrap(True, point, point, 0.0)) for body, point in (start, end))
    stops = [first, *geoms, last]
    for i, (body, here) in enumerate(stops):
        free: Mask = here.touches
        for j, (next_body, there) in enumerate(stops[i + 1 :], i + 1):
            taken = free & there.touches
            if i > 0 and j <= len(geoms):  # geoms that overlap pinch the tendon, and MuJoCo has no span between them
                taken &= norm(there.enter - here.leave) >= MINVAL
            yield Span((body, here.leave), (next_body, there.enter), where(taken, share, 0.0), there.arc)
            free &= logical_not(there.touches)


def _wrap(m: TracedModel, d: Data, item: int, start: Vec, end: Vec) -> Wrap:
    """The tendon's way around a geom, in the world frame, with finite numbers even where it does not touch."""
    geom, side_site = m.wrap_objid[item], round(m.mj_model.wrap_prm[item])
    centre: Vec = d.geom_xpos[geom]
    axes: Mat = d.geom_xmat[geom]
    if side_site < 0:
        side = None
    elif m.site_bodyid[side_site] == m.geom_bodyid[geom]:  # a constant, which settles whether the geom is a ring
        side = quat_to_mat(m.geom_quat[geom]).T @ (m.site_pos[side_site] - m.geom_pos[geom])
    else:
        side = axes.T @ (d.site_xpos[side_site] - centre)
    around = wrap_sphere if m.wrap_type[item] == mjtWrap.mjWRAP_SPHERE else wrap_cylinder
    wrap = around(axes.T @ (start - centre), axes.T @ (end - centre), m.geom_size[geom][0], side)
    enter, leave = (where(wrap.touches, centre + axes @ point, centre) for point in (wrap.enter, wrap.leave))
    return Wrap(wrap.touches, enter, leave, where(wrap.touches, wrap.arc, 0.0))


def actuators_on(m: TracedModel, transmissions: tuple[mjtTrn, ...], target: int) -> list[int]:
    """Return the actuators that drive a joint (`ON_JOINT`) or a tendon (`ON_TENDON`) directly."""
    return [i for i, ids in enumerate(m.actuator_trnid) if ids[0] == target and m.actuator_trntype[i] in transmissions]


def gear(m: TracedModel, actuator: int) -> Real:
    """Return the gear ratio of an actuator on a joint or a tendon."""
    return m.actuator_gear[m.actuator_outadr[actuator]][0]


def _rotor_inertia(m: TracedModel, transmissions: tuple[mjtTrn, ...], target: int) -> Real:
    return total(m.actuator_armature[i] * gear(m, i) ** 2 for i in actuators_on(m, transmissions, target))


def armature(m: TracedModel, t: int) -> Real:
    """Return the inertia [kg] that moves with a tendon's length, its actuators' included."""
    return m.tendon_armature[t] + _rotor_inertia(m, ON_TENDON, t)


def add_outer(m: TracedModel, matrix: Matrix, scale: Real, row: Row) -> None:
    """Add `scale * row' row` to the entries (i, j) in which j is i or an ancestor of it."""
    if is_zero(scale):
        return
    for i, entry in row.items():
        for j in m.dof_chain(i):
            if j in row:
                matrix[i, j] = matrix.get((i, j), 0.0) + scale * entry * row[j]


def added_inertia(m: TracedModel, d: Data) -> Matrix:
    """Return what tendon and actuator armature add to the lower triangle of the mass matrix."""
    inertia: Matrix = {}
    for joint, body in enumerate(m.jnt_bodyid):
        rotor = _rotor_inertia(m, ON_JOINT, joint)
        inertia |= {(i, i): rotor for i in m.body_dofs(body) if m.dof_jntid[i] == joint and not is_zero(rotor)}
    for t in range(m.ntendon):
        add_outer(m, inertia, armature(m, t), d.ten_J[t])
    return inertia


def tendon_bias(m: TracedModel, d: Data) -> Row:
    """Return what tendon armature adds to `qfrc_bias`."""
    heavy = [t for t in range(m.ntendon) if not is_zero(armature(m, t))]
    return combine((armature(m, t) * length_bias(m, d, t), d.ten_J[t]) for t in heavy)


def length_bias(m: TracedModel, d: Data, t: int) -> Real:
    """Return the acceleration [m/s²] of a tendon's length when `qacc` is zero. One that wraps has no armature."""
    kinds = {m.wrap_type[item] for item in m.tendon_path(t)}
    if not kinds <= {mjtWrap.mjWRAP_SITE, mjtWrap.mjWRAP_PULLEY}:
        return 0.0

    def stretch(span: Span) -> Real:
        direction, length = span.line
        velocity = point_velocity(m, d, *span.end) - point_velocity(m, d, *span.start)
        start, end = (point_acceleration(m, d, *at, bias_acceleration(m, d, at[0])) for at in (span.start, span.end))
        swing = (velocity @ velocity - (velocity @ direction) ** 2) / maximum(MINVAL, length)
        return direction @ (end - start) + where(length > MINVAL, swing, 0.0)

    return total(span.share * stretch(span) for span in spans(m, d, t) if span.start[0] != span.end[0])
