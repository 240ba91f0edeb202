"""Speculative contacts, which stop a geom that would pass through another within the step.

Which ones MuJoCo makes hangs on its broad phase and on every other geom in the way. So the kernel only finds the
worlds in which some pair is fast and near, and has MuJoCo detect the collisions of those, once per evaluation.
"""

import math

from mujoco import mjtDisableBit, mjtEnableBit

from kinestage.fused.physics.algebra import ZERO3, Vec, norm
from kinestage.fused.physics.collision.primitives import PLANE
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import point_velocity
from kinestage.fused.physics.untraced import WORLD_CONTACT, Untraced
from kinestage.jit import Mask, Real, Records, Var, equal, logical_not, loop, minimum, stage, when, where

_SLACK = 1.001  # so that rounding hides no pair that MuJoCo takes to be fast


def is_speculative(m: TracedModel) -> bool:
    """Return whether the model has speculative contacts."""
    enabled = m.opt.enableflags & int(mjtEnableBit.mjENBL_SPECULATIVE)
    return bool(enabled) and not m.disabled(mjtDisableBit.mjDSBL_NATIVECCD)


def travel(m: TracedModel, d: Data, geom: int) -> Real:
    """Return a bound [m] on how far a geom's surface moves in a step, or 0 without speculative contacts."""
    body = m.geom_bodyid[geom]
    if not is_speculative(m) or m.body_treeid[body] < 0:
        return 0.0
    speed = norm(point_velocity(m, d, body, d.geom_xpos[geom])) + norm(d.cvel[body][:3]) * m.geom_rbound[geom]
    return speed * (m.opt.timestep * _SLACK)


def half_thickness(kind: int, aabb: Vec) -> Real:
    """Return the travel [m] from which a pair with a geom of some type and box counts as fast."""
    return where(equal(kind, PLANE), math.inf, minimum(aabb[3], minimum(aabb[4], aabb[5])))


class Speculation:
    """MuJoCo's own active contacts, in the lanes that have needed them. There is room for `capacity`."""

    def __init__(self, m: TracedModel, d: Data, untraced: Untraced, capacity: int) -> None:
        self._m, self._d, self._untraced, self._capacity = m, d, untraced, capacity
        self._known, self._contacts, self._count = Var(False), Records(capacity, WORLD_CONTACT), Var(0)

    def amend(self, fast: Mask, geoms: Vec, margin: Real, points: Records, count: Var) -> Mask:
        """Where a pair is fast and has no point within `margin`, put its speculative ones, if any, in their place.

        Return the lanes that now have those. They are active at any distance.
        """
        apart, replaced, swept = Var(fast), Var(False), Var(False)
        with when(fast):
            for index in loop(count.get()):
                apart.set(apart.get() & logical_not(points[index]["dist"] < margin))
        with when(apart.get()), stage("speculate"):
            with when(unknown := apart.get() & logical_not(self._known.get())):
                self._untraced.collide_world(self._m, self._d, unknown, self._contacts, self._count, self._capacity)
                self._known.set(self._known.get() | unknown)
            discrete = count.get()
            for index in loop(self._count.get()):
                contact = self._contacts[index]
                own = apart.get() & (contact["dist"] < math.inf)
                own &= equal(contact["geom"][0], geoms[0]) & equal(contact["geom"][1], geoms[1])
                with when(own):
                    point = points[count.get()]
                    point["dist"] = where(own, contact["dist"], math.inf)
                    point["pos"], point["normal"], point["tangent"] = contact["pos"], contact["frame"], ZERO3
                    count.add(1)
                    replaced.set(replaced.get() | own)
                    bridged = (abs(contact["adhesion"]) > 0) & (contact["dim"] < 2)  # active without being swept
                    swept.set(swept.get() | (own & logical_not(bridged)))
            for index in loop(discrete):
                points[index]["dist"] = where(replaced.get(), math.inf, points[index]["dist"])
        return swept.get()
