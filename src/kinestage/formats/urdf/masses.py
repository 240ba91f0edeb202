"""The masses and inertias that real URDF files give, made into ones that MuJoCo can simulate."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kinestage.errors import diagnose
from kinestage.formats.source import ModelText
from kinestage.model.inertia import DECISIONS, POINT_MOMENT, Flaw, repair_moments

_ROUNDING = 1e-9  # of the largest moment; MuJoCo finds the moments less exactly, and allows no excess
_TOKEN_MASS = 1e-6  # kg


def repair_masses(spec: Any, source: ModelText, *, balance: bool, roots_move: bool) -> None:
    """Make every link's inertia that of a solid, and give each joint some mass to move."""
    compiler = spec.compiler
    for body in spec.bodies[1:]:
        if body.explicitinertial and _moments(body)[2] < POINT_MOMENT:
            _set_moments(body, 0.0)
        elif body.explicitinertial and balance and not compiler.balanceinertia:
            _balance_inertia(body, source)
    if compiler.boundmass and compiler.boundinertia:
        return
    for body in spec.bodies[1:]:
        if body.joints or (roots_move and body.parent.name == "world"):
            links = list(_rigid_group(body))
            if not any(map(_is_solid, links)):
                _give_mass(links, source)


def _moments(body: Any) -> Any:
    if np.isnan(body.fullinertia[0]):
        return np.sort(body.inertia)
    return np.linalg.eigvalsh(body.fullinertia[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]])


def _set_moments(body: Any, moment: float) -> None:
    body.fullinertia, body.inertia = [np.nan, 0, 0, 0, 0, 0], [moment] * 3


def _report(source: ModelText, body: Any, decision: str) -> None:
    diagnose("inertia-corrected", f"{source.name}: link {body.name!r}: {decision}")


def _balance_inertia(body: Any, source: ModelText) -> None:
    """Raise all moments of an inertia that no solid has, as the solver does for any other body."""
    moments = _moments(body)
    repaired, flaw = repair_moments(body.mass, moments, keep_zeros=True)
    if flaw:
        _report(source, body, DECISIONS[Flaw.IMPOSSIBLE])
    rounding = max(repaired[2] * (1 + _ROUNDING) - repaired[1] - repaired[0], 0.0)
    body.fullinertia[:3] += repaired[2] - moments[2] + rounding


def _rigid_group(body: Any) -> Iterator[Any]:
    """Yield a link, and all that fixed joints hold to it."""
    pending = [body]
    while pending:
        yield (link := pending.pop())
        pending += [child for child in link.bodies if not child.joints]


def _has_collider(body: Any) -> bool:
    return any(geom.contype and geom.density for geom in body.geoms)


def _is_solid(body: Any) -> bool:
    return bool(body.mass and _moments(body)[2]) if body.explicitinertial else _has_collider(body)


def _give_mass(links: list[Any], source: ModelText) -> None:
    """Change as little as lets a rigid group move, whose links are all massless or points."""
    if points := [link for link in links if link.mass]:
        for link in points:
            _set_moments(link, repair_moments(link.mass, np.zeros(3)).moments[0])
            _report(source, link, DECISIONS[Flaw.POINT])
    elif any(child.joints for link in links for child in link.bodies):
        link = links[0]
        if not (link.explicitinertial and _moments(link)[2]):
            _set_moments(link, POINT_MOMENT)
        link.explicitinertial, link.mass, link.ipos = True, _TOKEN_MASS, np.nan_to_num(link.ipos)
        _report(source, link, f"it lies between two joints and has no mass; using {_TOKEN_MASS:g} kg")
    elif colliding := list(filter(_has_collider, links)):
        for link in colliding:
            _set_moments(link, 0.0)
            link.explicitinertial, link.ipos = False, [np.nan, 0, 0]
            _report(source, link, "it moves, but its mass is zero; using that of its colliders")
    else:
        raise source.invalid(
            f"link {links[0].name!r} moves, but has no mass; give it an <inertial> or a <collision>, "
            "or set the builder's bound_mass and bound_inertia"
        )
