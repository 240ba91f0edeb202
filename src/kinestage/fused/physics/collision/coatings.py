"""What a contact's geoms add to it beyond their shapes and materials: adhesion, and the motion of their surfaces.

Few models have either, so they are looked up for each contact, and do not split the classes of pairs.
"""

import numpy as np

from kinestage.fused.physics.algebra import Mat, Vec, cross, quat_to_mat, vec
from kinestage.fused.physics.data import Contact, Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.jit import Kind, Lookup, Real, equal, to_index, where


def _in_use(m: TracedModel, field: str) -> bool:
    return field in m.varying or bool(getattr(m.mj_model, field).any())


def has_adhesion(m: TracedModel) -> bool:
    """Return whether some world may have an adhesive geom or pair."""
    return _in_use(m, "geom_adhesion") or _in_use(m, "pair_adhesion")


def adhesion(m: TracedModel, geom1: Real, geom2: Real, explicit: Real) -> Real:
    """Return the force [N] with which a contact can pull. `explicit` is the index of its listed pair, or -1."""
    if not has_adhesion(m):
        return 0.0
    geoms = [to_index(geom, m.ngeom - 1) for geom in (geom1, geom2)]
    first, second = (m.gather("geom_adhesion", geom) for geom in geoms)
    one, other = (m.array("geom_priority")[geom] for geom in geoms)
    mixed = where(equal(one, other), first + second, where(one > other, first, second))
    return where(explicit >= 0, m.gather("pair_adhesion", to_index(explicit, m.npair - 1)), mixed) if m.npair else mixed


class MovingSurfaces:
    """The geoms whose surfaces move, such as a conveyor's."""

    def __init__(self, m: TracedModel, d: Data) -> None:
        self._m, self._in_use = m, _in_use(m, "geom_surfacevel")
        if self._in_use:
            moving = m.mj_model.geom_surfacevel.any(axis=1) | ("geom_surfacevel" in m.varying)
            bodies = np.unique(m.mj_model.geom_bodyid[moving])
            self._place = Lookup(np.searchsorted(bodies[:-1], m.mj_model.geom_bodyid).tolist(), Kind.INT)
            self._pos, self._quat = FieldLookup(d.xpos, bodies.tolist()), FieldLookup(d.xquat, bodies.tolist())

    def slip(self, contact: Contact) -> Vec:
        """Return how the second surface slides [m/s] and spins [rad/s] on the first, for each row of a contact."""
        if not self._in_use:
            return vec(*[0.0] * 6)
        twist = self._twist(contact.geom2, contact.pos) - self._twist(contact.geom1, contact.pos)
        normal, *tangents = contact.frame
        return vec(0.0, *(axis @ twist[3:] for axis in tangents), normal @ twist[:3], 0.0, 0.0)

    def _twist(self, label: Real, point: Vec) -> Vec:
        m, geom = self._m, to_index(label, self._m.ngeom - 1)
        body, own = self._place[geom], m.gather("geom_surfacevel", geom)
        body_frame = quat_to_mat(self._quat[body])
        centre = self._pos[body] + body_frame @ m.gather("geom_pos", geom)
        frame = Mat(body_frame @ quat_to_mat(m.gather("geom_quat", geom)))
        spin = frame @ own[3:]
        return vec(*spin, *(frame @ own[:3] + cross(spin, point - centre)))
