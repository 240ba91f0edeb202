"""Fixed and spatial tendons."""

import itertools
from typing import Any

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.exporter.joints import SCALAR
from kinestage.bridge.exporter.ledger import Ledger, differ
from kinestage.mjmodel.enums import WrapType, mjtTendon
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.spatial import Arr

_Path = dict[str, tuple[str, list[Any]]]
"""The form and value of each property that gives a tendon's path."""


def write_tendons(ledger: Ledger, instances: Arr) -> None:
    """Add an `MjcTendon` for each tendon whose path the schema can say."""
    plan = ledger.plan

    def get(name: str) -> Arr:
        return ledger.get(f"mujoco:tendon_{name}")

    def run(kind: str, row: int) -> Arr:
        return np.asarray(get(f"{kind}_adr")[row] + np.arange(get(f"{kind}_num")[row]))

    fixed = get("type") == mjtTendon.mjTENDON_FIXED
    paths = [
        _joint_path(ledger, run("joint", row), instances) if is_fixed else _wrap_path(ledger, run("wrap", row))
        for row, is_fixed in enumerate(fixed)
    ]
    rows = ledger.add_rows("mujoco:tendon", "Tendons", "MjcTendon", np.array(list(map(bool, paths)), bool))
    prims = ledger.prims["mujoco:tendon"][rows]
    for row, prim in zip(rows.tolist(), prims.tolist()):
        for name, (form, value) in paths[row].items():
            plan.set(prim, name, form, [value])
        ledger.told(*(f"mujoco:tendon_{name}" for name in ("joint", "joint_axis", "coef")), rows=run("joint", row))
        ledger.told(*(f"mujoco:tendon_wrap_{n}" for n in ("type", "shape", "sidesite", "prm")), rows=run("wrap", row))
    plan.set(prims, "mjc:type", "token", np.where(fixed[rows], "fixed", "spatial"))
    rest = get("springlength")[rows]
    stated = differ(rest, -1.0) & (rest[:, 0] <= rest[:, 1]) & (rest[:, 1] != -1)
    plan.set(prims, "mjc:springlength", "double[]", rest, stated)
    ledger.told("mujoco:tendon_springlength", rows=rows[stated])
    ledger.told("mujoco:tendon_type", rows=rows)
    ledger.write(attributes.TENDONS, rows)


def _joint_path(ledger: Ledger, terms: Arr, instances: Arr) -> _Path:
    get = ledger.get
    dofs = get("joint_qd_start")[get("mujoco:tendon_joint")[terms]] + get("mujoco:tendon_joint_axis")[terms]
    if not len(dofs) or len(set(dofs)) < len(dofs) or not np.isin(instances[dofs], SCALAR).all():
        return {}
    return {
        "mjc:path": ("rel", ledger.prims["joint_dof"][dofs].tolist()),
        "mjc:path:coef": ("double[]", get("mujoco:tendon_coef")[terms].tolist()),
    }


def _wrap_path(ledger: Ledger, wraps: Arr) -> _Path:
    """Each pulley starts a segment. An import gives the first segment a pulley only if it divides."""
    kind, shape, side, value = (
        ledger.get(f"mujoco:tendon_wrap_{n}")[wraps] for n in ("type", "shape", "sidesite", "prm")
    )
    pulley = kind == WrapType.PULLEY
    if not len(wraps) or (kind == WrapType.SPOOL).any() or (value[pulley] <= 0).any() or (pulley[0] and value[0] == 1):
        return {}
    segments = (np.cumsum(pulley) - pulley[0])[~pulley]
    divisors = [1.0] * (not pulley[0]) + value[pulley].tolist()
    shape, side, is_site = shape[~pulley], side[~pulley], kind[~pulley] == WrapType.SITE
    flagged = ledger.get("shape_flags")[shape] & ShapeFlags.SITE != 0
    wrappable = np.isin(ledger.get("shape_type")[shape], (GeoType.SPHERE, GeoType.CYLINDER))
    repeats = any(a == b for a, b in itertools.pairwise(zip(segments, shape)))
    if repeats or (flagged != is_site).any() or not (is_site | wrappable).all() or value[~pulley].any():
        return {}
    path = _indexed("mjc:path", ledger.prims["shape"][shape])
    if pulley.any():
        path |= {"mjc:path:segments": ("int[]", segments.tolist()), "mjc:path:divisors": ("double[]", divisors)}
    return path | (_indexed("mjc:sideSites", ledger.prim_of("shape", side)) if (side >= 0).any() else {})


def _indexed(name: str, prims: Arr) -> _Path:
    """A relationship lists each prim once, so indices give their order, and -1 none."""
    targets = [prim for prim in dict.fromkeys(prims.tolist()) if prim >= 0]
    indices = [targets.index(prim) if prim >= 0 else -1 for prim in prims.tolist()]
    return {name: ("rel", targets), f"{name}:indices": ("int[]", indices)}
