"""Touch sensors: the normal forces of the contacts that lie in a site's zone, or whose normals point into it."""

from kinestage.fused.physics.data import Contact, Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.rays.primitives import FAR, PRIMITIVES, Ray
from kinestage.jit import Mask, Real, Var, equal, if_any, where


def touch(m: TracedModel, d: Data, site: int) -> Real:
    """Return the sum of the normal forces [N] that a site senses on its body."""
    body, centre, to_local = m.site_bodyid[site], d.site_xpos[site], d.site_xmat[site].T
    pressed = Var(0.0)
    for contact in d.contacts if any(body in pair for pair in d.contact_bodies) else ():
        on_second = equal(contact.body2, body)
        pushes = contact.active & (equal(contact.body1, body) | on_second) & (contact.force[0] > 0)

        def sensed(contact: Contact = contact, on_second: Mask = on_second) -> list[Real]:
            outward = to_local @ where(on_second, -contact.frame[0], contact.frame[0])
            hit = PRIMITIVES[m.site_type[site]](Ray(to_local @ (contact.pos - centre), outward), m.site_size[site])
            return [where(hit.distance < FAR, contact.force[0], 0.0)]

        pressed.add(if_any(pushes, sensed, [0.0])[0])
    return pressed.get()
