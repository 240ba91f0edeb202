"""Touch sensors: the normal forces of the contacts that lie in a site's zone, or whose normals point into it."""

from kinestage.fused.physics.algebra import MINVAL, Vec, vec
from kinestage.fused.physics.collision.primitives import BOX, CAPSULE, ELLIPSOID, SPHERE
from kinestage.fused.physics.data import Contact, Data
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Mask, Real, Var, equal, if_any, maximum, minimum, sqrt, where


def touch(m: TracedModel, d: Data, site: int) -> Real:
    """Return the sum of the normal forces [N] that a site senses on its body."""
    body, centre, to_local = m.site_bodyid[site], d.site_xpos[site], d.site_xmat[site].T
    pressed = Var(0.0)
    for contact in d.contacts if any(body in pair for pair in d.contact_bodies) else ():
        on_second = equal(contact.body2, body)
        pushes = contact.active & (equal(contact.body1, body) | on_second) & (contact.force[0] > 0)

        def sensed(contact: Contact = contact, on_second: Mask = on_second) -> list[Real]:
            outward = to_local @ where(on_second, -contact.frame[0], contact.frame[0])
            hit = _ray_meets(m.site_type[site], m.site_size[site], to_local @ (contact.pos - centre), outward)
            return [where(hit, contact.force[0], 0.0)]

        pressed.add(if_any(pushes, sensed, [0.0])[0])
    return pressed.get()


def _ray_meets(shape: int, size: Vec, start: Vec, direction: Vec) -> Mask:
    """Whether a ray meets a solid. Each solid is an intersection of balls in one, two or three of the coordinates."""

    def meets(*balls: tuple[slice, Vec], shift: Real = 0.0) -> Mask:
        enter, leave, real = 0.0, 1 / MINVAL, True
        for axes, radii in balls:
            point = Vec(x / r for x, r in zip((start - vec(0.0, 0.0, shift))[axes], radii))
            step = Vec(x / r for x, r in zip(direction[axes], radii))
            a, b = maximum(MINVAL, step @ step), point @ step
            square = b * b - a * (point @ point - 1)
            root = sqrt(maximum(0.0, square))
            enter, leave, real = maximum(enter, (-b - root) / a), minimum(leave, (root - b) / a), real & (square >= 0)
        return real & (enter <= leave)

    radius = size[:1]
    ball = (slice(3), vec(*radius, *radius, *radius))
    if shape in (SPHERE, ELLIPSOID):
        return meets(ball if shape == SPHERE else (slice(3), size))
    if shape == BOX:
        return meets(*((slice(k, k + 1), size[k : k + 1]) for k in range(3)))
    tube = meets((slice(2), ball[1]), (slice(2, 3), size[1:2]))
    return tube | meets(ball, shift=size[1]) | meets(ball, shift=-size[1]) if shape == CAPSULE else tube
