"""What a contact between two materials is in MuJoCo's terms: combine modes, restitution and springs.

The functions take two arrays of shape rows, `a` and `b`, and give one contact for each entry, in every world.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.mjmodel.columns import FIELDS, HARD_SOLIMP, HARD_SOLREF, RIGID_SOLIMP, SOLIMP
from kinestage.mjmodel.compile.cohort import Cohort, spread, with_rows
from kinestage.mjmodel.enums import mjtEnableBit
from kinestage.mjmodel.options import CHOICES
from kinestage.mjmodel.springs import MOST_IMPEDANCE, implicit_spring
from kinestage.model.columns import SOLREF
from kinestage.model.enums import CombineMode, GeoType
from kinestage.spatial import Arr, join

COMBINE_MODES = tuple(f"shape_material_{name}_combine" for name in ("friction", "restitution", "damping"))
FRICTIONS = tuple(f"shape_material_mu{name}" for name in ("", "_torsional", "_rolling"))
NUMBERS = (
    *FRICTIONS,
    *("shape_material_restitution", "shape_material_stiffness", "shape_material_damping"),
    *("mujoco:solref", "mujoco:geom_solimp", "mujoco:geom_adhesion"),
)
"""The real columns that make up a material."""

SOFTNESS_FIELDS = ("geom_solref", "geom_solimp", "pair_solref", "pair_solimp", "pair_solreffriction")
MIXED_FIELDS = (*SOFTNESS_FIELDS, "pair_friction", "pair_margin", "pair_gap", "pair_adhesion")
"""The fields that are not plain copies of their columns where materials are blended."""

LOOSE = "loose materials"
"""The key in `Cohort.decided` that has materials blended as after an edit, so that their numbers may move."""

STATIC, FREE, LINK = range(3)
"""The roles of shapes: forces cannot move it; it is on a free body; it hangs from another kind of joint."""

_GRIP_SOLREF = (HARD_SOLREF[0], 2.0)  # stops a link within one step; overdamped, or it would rebound
_RECOVERY = 0.02  # the share of a bouncing contact's depth that one step removes
_NEVER, _LATE = 1e3, (0.9, 6.0)  # a depth [m], and the midpoint and power of an impedance that changes only near it
_POINTS = 8  # of contact, that a body on springs may stand on
# Friction that stops a slip quickly also lifts a sliding body, but slow friction keeps a lively, tumbling one going.
_LIVELY_BALL, _LIVELY, _LIVELIEST = 0.6, 0.72, 0.82  # restitutions


class Blends(NamedTuple):
    """How a cohort's materials are put to MuJoCo, and what that takes for granted.

    Attributes:
        shapes, partners: The geom of each of `shapes` holds the values of its contacts with its partner.
        pairs: (n, 2) the shapes of the contact pairs that follow the user's.
        priority, condim, role: Of each shape, as they were before blending.
        needs: (3, shapes) the most that `special_needs` may give.
        like: For each shape, one whose `NUMBERS` it must have.
        numbers: The `NUMBERS` that all shapes must have, or None if they may be edited.
    """

    shapes: Arr
    partners: Arr
    pairs: Arr
    priority: Arr
    condim: Arr
    role: Arr
    needs: Arr
    like: Arr
    numbers: Arr | None


def swept(cohort: Cohort) -> Arr:
    """Return which shapes must be stopped within one step: a speculative contact only brings them to the surface."""
    return np.asarray(np.append(cohort["mujoco:wants_ccd"][0], False)[cohort["shape_body"][0]])


def special_needs(cohort: Cohort) -> Arr:
    """Return which shapes have a friction mode, bounce or are swept, or are springs, in any world: (3, shapes)."""
    restitution, stiffness = cohort["shape_material_restitution"], cohort["shape_material_stiffness"]
    needs = (cohort[COMBINE_MODES[0]] > 0, (restitution > 0) | swept(cohort), stiffness >= 0)
    return np.array([each.any(0) for each in needs])


def side_by_side(columns: list[Arr]) -> Arr:
    """Return columns of one table as one array, (1 or worlds, rows, n)."""
    worlds = max(map(len, columns))
    return np.concatenate([spread(np.atleast_3d(each), worlds) for each in columns], axis=-1)


def blends_hold(cohort: Cohort) -> bool:
    """Return whether what was decided for a cohort still fits its materials. It does if nothing has been."""
    needs, blends = special_needs(cohort), cohort.decided.get(Blends)
    numbers = [cohort[key] for key in NUMBERS] if needs.any() or blends else []  # read in any case, to be watched
    if blends is None:
        return Blends not in cohort.decided or not needs.any()
    if blends.numbers is not None:
        return bool((side_by_side(numbers) == blends.numbers).all())
    alike = np.flatnonzero(blends.like != np.arange(len(blends.like)))
    lifted = (blends.shapes != blends.partners).any() and cohort["mujoco:geom_adhesion"].any()
    same = not len(alike) or all((each[:, alike] == each[:, blends.like[alike]]).all() for each in numbers)
    return bool(same and not lifted and (needs <= blends.needs).all())


def _combined(mode: Arr, x: Arr, y: Arr) -> Arr:
    rules = {CombineMode.MIN: np.minimum(x, y), CombineMode.MULTIPLY: x * y, CombineMode.MAX: np.maximum(x, y)}
    return np.select([mode == each for each in rules], list(rules.values()), (x + y) / 2)


def _mode(cohort: Cohort, key: str, a: Arr, b: Arr) -> Arr:
    return np.asarray(np.maximum(cohort[key][0, a], cohort[key][0, b]))


def by_rank(lead: Arr, x: Arr, y: Arr, tied: Arr) -> Arr:
    """Return `x` where `lead`, (..., n), is positive, and `y` where it is negative. The values are (..., n, width)."""
    return np.where(lead[..., None] > 0, x, np.where(lead[..., None] < 0, y, tied))


def mujoco_friction(cohort: Cohort, x: Arr, y: Arr) -> Arr:
    """Return MuJoCo's own mix of the frictions of two geoms of one priority."""
    rule = CHOICES["fricmix"][cohort["mujoco:fricmix"].item()]
    return np.asarray(np.sqrt(x * y) if rule == "geometric" else (np.maximum if rule == "max" else np.minimum)(x, y))


def mujoco_solref(x: Arr, y: Arr) -> Arr:
    """Return MuJoCo's default mix of the solrefs of two geoms of one priority."""
    return np.where((x[..., :1] > 0) & (y[..., :1] > 0), (x + y) / 2, np.minimum(x, y))


def friction(cohort: Cohort, blends: Blends, a: Arr, b: Arr) -> Arr:
    """Return sliding, torsional [m] and rolling [m] friction, (worlds, n, 3)."""
    own, mode = join(tuple(cohort[key] for key in FRICTIONS)), _mode(cohort, COMBINE_MODES[0], a, b)
    x, y = own[:, a], own[:, b]
    mixed = mujoco_friction(cohort, x, y)
    mixed[..., 0] = np.where(mode > 0, _combined(mode, x[..., 0], y[..., 0]), mixed[..., 0])
    return by_rank(blends.priority[a] - blends.priority[b], x, y, mixed)


def dimensions(blends: Blends, a: Arr, b: Arr) -> Arr:
    """Return MuJoCo's condim, (n,)."""
    x, y = blends.condim[a, None], blends.condim[b, None]
    return by_rank(blends.priority[a] - blends.priority[b], x, y, np.maximum(x, y))[:, 0]


def grips(cohort: Cohort, blends: Blends, a: Arr, b: Arr) -> Arr:
    """Return where a link meets a free body under a friction mode, which marks a format with rigid contacts."""
    return np.asarray((blends.role[a] + blends.role[b] == FREE + LINK) & (_mode(cohort, COMBINE_MODES[0], a, b) > 0))


def _near(values: Arr, usual: tuple[float, ...]) -> Arr:
    return np.asarray((np.abs(values - usual) <= 1e-6 * np.abs(usual)).all(-1))


def softness(cohort: Cohort, blends: Blends, a: Arr, b: Arr, mobility: Arr, *, paired: bool) -> tuple[Arr, Arr, Arr]:
    """Return solref, solimp and solreffriction, for contact pairs or else for geoms, which have none of the last.

    `mobility` is the inverse of the mass [1/kg] that moves with each shape, (worlds, shapes).
    """
    refs, imps, lead = cohort["mujoco:solref"], cohort["mujoco:geom_solimp"], blends.priority[a] - blends.priority[b]
    solref = by_rank(lead, refs[:, a], refs[:, b], mujoco_solref(refs[:, a], refs[:, b]))
    # An average with MuJoCo's default impedance is soft. So that yields to a rigid one, and both to a stated softness.
    stated = np.select([~_near(refs, SOLREF), _near(imps, SOLIMP), _near(imps, RIGID_SOLIMP)], [2, 0, 1], 2)
    lead = np.where(lead != 0, lead, (stated[:, a] - stated[:, b]) * (_mode(cohort, COMBINE_MODES[0], a, b) > 0))
    solimp = by_rank(lead, imps[:, a], imps[:, b], (imps[:, a] + imps[:, b]) / 2)

    gripping = paired & grips(cohort, blends, a, b) & (stated[:, a] < 2) & (stated[:, b] < 2)
    # MuJoCo lifts a sliding body at the rate of its friction, so that keeps the gentle default.
    law = _overridden((solref, solimp, np.zeros(2)), gripping, (_GRIP_SOLREF, HARD_SOLIMP, SOLREF))
    if blends.needs[1].any():
        law = _overridden(law, *_bounce(cohort, a, b))
    if blends.needs[2].any():
        law = _overridden(law, *_spring(cohort, blends, a, b, mobility[:, a] + mobility[:, b]))
    return law


def _overridden(law: tuple[Arr, ...], where: Arr, other: tuple[ArrayLike, ...]) -> tuple[Arr, Arr, Arr]:
    solref, solimp, solreffriction = (np.where(where[..., None], new, old) for new, old in zip(other, law))
    return solref, solimp, solreffriction


def _bounce(cohort: Cohort, a: Arr, b: Arr) -> tuple[Arr, tuple[Arr, ...]]:
    """A damper of (1 + e) / h turns a speed v into -e v in one step of h.

    MuJoCo raises a short time constant to 2 h, which makes the damper 1 / (h d) for any h, where d is the impedance at
    full depth. So d is 1 / (1 + e), at a depth that is never reached.
    """
    own, mode = cohort["shape_material_restitution"].clip(max=1.0), _mode(cohort, COMBINE_MODES[1], a, b)
    restitution = _combined(mode, own[:, a], own[:, b])
    far = np.minimum(1 / (1 + restitution - _RECOVERY / 2), MOST_IMPEDANCE)  # the spring adds that much on average
    # A speculative contact is given a made-up distance of some hundred times its gap, which must count as full depth.
    depth = 0.3 if cohort["mujoco:enableflags"].item() & mjtEnableBit.mjENBL_SPECULATIVE else _NEVER
    solref, solimp = join((1e-6, 1 / (2 * far * _RECOVERY**0.5))), join((MOST_IMPEDANCE, far, depth, *_LATE))
    balls = cohort["shape_type"][0] == GeoType.SPHERE
    round_, sticking = balls[a] | balls[b], 2 * cohort["mujoco:timestep"].item() / far  # stops a slip in one step
    lively = restitution > np.where(round_, _LIVELY_BALL, _LIVELY)
    gentle = np.maximum(np.where(round_, 1, 2) * sticking, SOLREF[0])
    solreffriction = join((np.where(lively, sticking, gentle), 1.0))
    solreffriction[(restitution > _LIVELIEST) & ~round_] = 0.0
    fast = swept(cohort)
    return (restitution > 0) | fast[a] | fast[b], (solref, solimp, solreffriction)


def _spring(cohort: Cohort, blends: Blends, a: Arr, b: Arr, mobility: Arr) -> tuple[Arr, tuple[Arr, ...]]:
    """As in PhysX, a spring decides a contact with any other shape, and two are combined as negative restitutions."""
    stiffness, damping, per_mass = (cohort[f"shape_material_{name}"] for name in ("stiffness", "damping", "per_mass"))
    mobility, springs, gains = np.maximum(mobility, 1e-12), (stiffness[:, a] >= 0, stiffness[:, b] >= 0), []
    for side in (a, b):
        scale = np.where(per_mass[:, side], 1 / mobility, 1.0)
        k = stiffness[:, side].clip(0) * scale
        gains.append(join((k, np.where(damping[:, side] < 0, 2 * np.sqrt(k / mobility), damping[:, side] * scale))))
    x, y = gains
    k = np.abs(_combined(_mode(cohort, COMBINE_MODES[1], a, b), -x[..., 0], -y[..., 0]))
    c = _combined(_mode(cohort, COMBINE_MODES[2], a, b), x[..., 1], y[..., 1])
    mixed = by_rank(springs[0].astype(int) - springs[1], x, y, join((k, c)))

    if CHOICES["cone"][cohort["mujoco:cone"].item()] == "pyramidal":  # its edges share the load, and soften with mu
        mu, edges = friction(cohort, blends, a, b)[..., 0].clip(1e-5), 2 * (dimensions(blends, a, b) - 1)
        softer = 2 * mu**2 * (1 + mu**2) / (cohort["mujoco:impratio"] * edges.clip(1))
        mobility = mobility * np.where(edges > 0, softer, 1.0)
    step = cohort["mujoco:timestep"].item()
    solref, solimp = implicit_spring(mixed[..., 0], mixed[..., 1], mobility, step)
    # The same row, in a form that MuJoCo softens as soon as a longer step would let several such points overshoot.
    near = solimp[..., 0]
    far = _POINTS * near / (1 + (_POINTS - 1) * near)
    solref, solimp = join((solref[..., 0] * near / far, solref[..., 1])), join((near, far, _NEVER, *_LATE))
    return springs[0] | springs[1], (solref, solimp, join((max(SOLREF[0], 2 * step) / far, 1.0)))


def _with_pairs(cohort: Cohort, field: str, added: Arr) -> Arr:
    return with_rows(cohort[FIELDS[field]], slice(cohort.counts["mujoco:pair"] - added.shape[1], None), added)


def friction_rows(cohort: Cohort) -> dict[str, Arr]:
    """Return `geom_friction` by shape row, and `pair_friction` by pair row."""
    own, blends = join(tuple(cohort[key] for key in FRICTIONS)), cohort.decided[Blends]
    if blends is None:
        return {"geom_friction": own, "pair_friction": cohort["mujoco:pair_friction"]}
    added = friction(cohort, blends, *blends.pairs.T)[..., [0, 0, 1, 2, 2]]
    return {
        "geom_friction": with_rows(own, blends.shapes, friction(cohort, blends, blends.shapes, blends.partners)),
        "pair_friction": _with_pairs(cohort, "pair_friction", added),
    }


def softness_rows(cohort: Cohort, mobility: Arr) -> dict[str, Arr]:
    """Return the `SOFTNESS_FIELDS` by shape row and by pair row. `mobility` is as in `softness`."""
    rows, blends = {field: cohort[FIELDS[field]] for field in SOFTNESS_FIELDS}, cohort.decided[Blends]
    if blends is not None:
        of_geoms = softness(cohort, blends, blends.shapes, blends.partners, mobility, paired=False)
        of_pairs = softness(cohort, blends, blends.pairs[:, 0], blends.pairs[:, 1], mobility, paired=True)
        rows |= {name: with_rows(rows[name], blends.shapes, each) for name, each in zip(SOFTNESS_FIELDS, of_geoms[:2])}
        rows |= {name: _with_pairs(cohort, name, each) for name, each in zip(SOFTNESS_FIELDS[2:], of_pairs)}
    return rows


def reach_rows(cohort: Cohort) -> dict[str, Arr]:
    """Return the margins, gaps and adhesions by pair row. The added pairs have what MuJoCo would give their geoms."""
    blends, rows = cohort.decided[Blends], {}
    for name in ("margin", "gap", "adhesion"):
        field = f"pair_{name}"
        rows[field] = cohort[FIELDS[field]]
        if blends is not None and len(blends.pairs):
            a, b = blends.pairs.T
            x, y = (cohort[FIELDS[f"geom_{name}"]][:, side, None] for side in (a, b))
            lead = (blends.priority[a] - blends.priority[b]) * (name == "adhesion")
            rows[field] = _with_pairs(cohort, field, by_rank(lead, x, y, x + y)[..., 0])
    return rows
