"""Calls `mj_tendon` from generated code, one lane at a time, for the tendons that have a wrapping chain."""

from collections.abc import Iterator

from mujoco import mjtWrap

from kinestage.fused.cpu.contexts import ContextSlot, write_lane
from kinestage.fused.physics.algebra import Row, Vec, vec
from kinestage.fused.physics.data import Data, Wrap
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.support import chained_tendons
from kinestage.jit import Buffer, Int, Real, equal, where
from kinestage.jit.foreign import peek, set_lane, to_double

_ON_GEOM = (mjtWrap.mjWRAP_SPHERE, mjtWrap.mjWRAP_CYLINDER)


def solve_chains(m: TracedModel, d: Data, context: ContextSlot) -> dict[int, tuple[Real, Row]]:
    """`Untraced.solve_chains`."""
    tendons = [t for t, chained in enumerate(chained_tendons(m.mj_model)) if chained]
    if not tendons:
        return {}
    given = {(name, index): values for t in tendons for name, index, values in _inputs(m, d, t)}
    inputs = [(context[name] + 8 * len(values) * index, Buffer.of(values)) for (name, index), values in given.items()]
    lengths, jacobians = Buffer(m.ntendon), Buffer(m.nJten)
    wraps = {item: Buffer(7) for t in tendons for item in m.tendon_path(t) if m.wrap_type[item] in _ON_GEOM}
    entries = {t: range(m.ten_J_rowadr[t], m.ten_J_rowadr[t] + m.ten_J_rownnz[t]) for t in tendons}
    for lane in context.each_lane(True):
        write_lane(inputs, lane)
        context.call(context["mj_tendon"], lane)
        for t in tendons:
            set_lane(lengths, t, lane, peek(context["ten_length"] + 8 * t, "double"))
            for i in entries[t]:
                set_lane(jacobians, i, lane, peek(context["ten_J"] + 8 * i, "double"))
            _read_wraps(m, t, context, wraps, lane)
    for item, wrap in wraps.items():  # the arcs are already in the lengths
        d.wraps[item] = Wrap(wrap[0] > 0, Vec(wrap.read(3, 1)), Vec(wrap.read(3, 4)), 0.0)
    return {t: (lengths[t], {m.ten_J_colind[i]: jacobians[i] for i in entries[t]}) for t in tendons}


def _inputs(m: TracedModel, d: Data, t: int) -> Iterator[tuple[str, int, Vec]]:
    """The (field, element, values) that `mj_tendon` reads for a tendon, beyond the constants of the model."""
    for item in m.tendon_path(t):
        kind, target = m.wrap_type[item], m.wrap_objid[item]
        if kind == mjtWrap.mjWRAP_PULLEY:
            yield "wrap_prm", item, vec(m.wrap_prm[item])
            continue
        if kind in _ON_GEOM:
            yield "geom_xpos", target, d.geom_xpos[target]
            yield "geom_xmat", target, Vec(entry for row in d.geom_xmat[target] for entry in row)
            yield "geom_size", target, m.geom_size[target]
            body, site = m.geom_bodyid[target], round(m.mj_model.wrap_prm[item])
        else:
            body, site = m.site_bodyid[target], target
        if site >= 0:
            yield "site_xpos", site, d.site_xpos[site]
        yield "subtree_com", m.body_rootid[body], d.subtree_com[m.body_rootid[body]]
        yield from (("cdof", dof, d.cdof[dof]) for dof in m.body_chain(body))


def _read_wraps(m: TracedModel, t: int, context: ContextSlot, wraps: dict[int, Buffer], lane: Int) -> None:
    """Fill one lane of each geom's array: whether the tendon touches it, then where it enters and leaves."""
    # MuJoCo lists one point for a site or a pulley, two for a geom that is touched, and none for one that is not.
    point = peek(context["ten_wrapadr"] + 4 * t, "int32")
    for item in m.tendon_path(t):
        if item not in wraps:
            point += 1
            continue
        touches = where(equal(peek(context["wrap_obj"] + 4 * point, "int32"), m.wrap_objid[item]), 1, 0)
        set_lane(wraps[item], 0, lane, to_double(touches))
        for i in range(6):
            set_lane(wraps[item], 1 + i, lane, peek(context["wrap_xpos"] + 24 * point + 8 * i, "double"))
        point += 2 * touches
