"""MuJoCo's fixed and spatial tendons, and the tendons that hold a spherical joint inside its cone."""

import itertools
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.bridge import attributes
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.links import Links
from kinestage.bridge.importer.reader import Reader
from kinestage.bridge.importer.shapes import ShapeIndex
from kinestage.bridge.importer.softness import joint_softness
from kinestage.bridge.importer.stated import read_stated
from kinestage.mjmodel.enums import Limited, WrapType, mjtTendon
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType, GeoType, ShapeFlags
from kinestage.spatial import IDENTITY

Row = dict[str, Any]


def add_tendons(reader: Reader, scene: BuilderBase, joints: Joints, shapes: ShapeIndex) -> dict[int, tuple[int, float]]:
    """Add the `MjcTendon` prims. Returns, for each, its row and the size in the model of one unit of its length."""
    rows = np.flatnonzero(reader.prims.of_type("MjcTendon"))
    is_spatial = reader.choice(rows, "mjc:type", "spatial", ("fixed", "spatial"))
    unit, starts, counts = np.full(len(rows), reader.length), np.full((len(rows), 2), -1), np.zeros((len(rows), 2), int)
    for index, (row, kind) in enumerate(zip(rows.tolist(), is_spatial.tolist())):
        path = _indexed(reader, row, "mjc:path") or []
        if kind:
            entries = _wraps(reader, shapes, row, path)
        else:
            entries, unit[index] = _joint_terms(reader, joints, row, path)
        table = "mujoco:tendon_wrap" if kind else "mujoco:tendon_joint"
        starts[index, kind], counts[index, kind] = scene.tables.count(table), len(entries)
        for entry in entries:
            scene.tables.append(table, {f"mujoco:tendon_{name}": value for name, value in entry.items()})

    force = reader.energy / unit
    units = {"length": unit, "force": force, "stiffness": force / unit, "width": reader.length}
    stated = read_stated(reader, scene.tables.schema, rows, attributes.TENDONS, units)
    for part, name in (("", "mjc:"), ("actuator_force_", "mjc:actuatorfrc")):
        ends, limited = (stated[f"mujoco:tendon_{part}{each}"] for each in ("range", "limited"))
        reader.check_span(rows, ends, limited, f"{name}range", f"{name}limited")
    rest = reader.padded(rows, "mjc:springlength", (-1.0, -1.0))
    rest[:, 1] = np.where(rest[:, 1] == -1, rest[:, 0], rest[:, 1])
    reader.invalid(rows[rest[:, 0] > rest[:, 1]], "mjc:springlength must not decrease")
    columns = {
        "label": [reader.paths[row] for row in rows],
        "type": is_spatial,
        "joint_adr": starts[:, 0],
        "joint_num": counts[:, 0],
        "wrap_adr": starts[:, 1],
        "wrap_num": counts[:, 1],
        "springlength": np.where(rest == -1, -1.0, rest * unit[:, None]),
    }
    added = scene.tables.extend(
        "mujoco:tendon", {f"mujoco:tendon_{name}": values for name, values in columns.items()} | stated
    )
    return dict(zip(rows.tolist(), zip(added.tolist(), unit.tolist())))


def _indexed(reader: Reader, row: int, name: str) -> list[int] | None:
    """Return a relationship's targets in the order of its indices, where -1 means none; None if it has no indices."""
    targets, indices = reader.targets(row, name), reader.array(row, f"{name}:indices", int)
    if not len(indices):
        return targets if name == "mjc:path" else None
    if indices.max() >= len(targets) or indices.min() < (0 if name == "mjc:path" else -1):
        reader.invalid([row], f"{name}:indices must pick from the {len(targets)} targets of {name}")
        return None
    return [targets[index] if index >= 0 else -1 for index in indices.tolist()]


def _per_entry(reader: Reader, row: int, name: str, values: Any, count: int, default: Any) -> list[Any]:
    if values is not None and len(values) not in (0, count):
        reader.invalid([row], f"{name} has {len(values)} entries, but the path has {count}")
    return list(values) if values is not None and len(values) == count else [default] * count


def _joint_terms(reader: Reader, joints: Joints, row: int, path: list[int]) -> tuple[list[Row], float]:
    """A tendon over slides alone is in metres; any other keeps the numbers that it has on the stage."""
    dofs = joints.dofs
    found = [dofs.of_prim.get(prim, []) for prim in path]
    if not path or len(set(path)) < len(path) or any(len(each) != 1 for each in found):
        reader.invalid([row], "mjc:path of a fixed tendon must list different enabled joints, each with one axis")
        return [], 1.0
    members = [each[0] for each in found]
    unit = reader.length if (dofs.kind[members] == DofType.LINEAR).all() else 1.0
    coefs = _per_entry(reader, row, "mjc:path:coef", reader.array(row, "mjc:path:coef"), len(path), 1.0)
    scaled = np.array(coefs) * unit / dofs.mujoco_unit(reader)[members]
    return [
        {"joint": dofs.joint[d], "joint_axis": dofs.local[d], "coef": coef} for d, coef in zip(members, scaled)
    ], unit


def _wraps(reader: Reader, shapes: ShapeIndex, row: int, path: list[int]) -> list[Row]:
    count, first = len(path), np.append(shapes.first, [-1])
    segments = _per_entry(reader, row, "mjc:path:segments", reader.array(row, "mjc:path:segments", int), count, 0)
    sides = _per_entry(reader, row, "mjc:sideSites:indices", _indexed(reader, row, "mjc:sideSites"), count, -1)
    divisors = reader.array(row, "mjc:path:divisors") if reader.authored(row, "mjc:path:divisors") else np.ones(0)
    divisors = divisors if len(divisors) else np.ones(count)
    site = np.append(shapes.site, False)
    wrappable = np.append(np.isin(shapes.kind, (GeoType.SPHERE, GeoType.CYLINDER)), False)
    is_site = site[first[path]]
    branches = np.split(np.arange(count), np.flatnonzero(np.diff(segments)) + 1)
    problem = None
    if not (is_site | wrappable[first[path]]).all() or not all(side < 0 or site[first[side]] for side in sides):
        problem = "mjc:path takes sites, spheres and cylinders, and mjc:sideSites takes sites"
    elif any(len(branch) < 2 or not is_site[branch[[0, -1]]].all() for branch in branches):
        problem = "each segment of mjc:path must start and end at a site"
    elif any(path[a] == path[b] for branch in branches for a, b in itertools.pairwise(branch)):
        problem = "mjc:path visits one prim twice in a row"
    elif not all(0 <= segment < len(divisors) and divisors[segment] > 0 for segment in segments):
        problem = "mjc:path:divisors needs a positive number for each segment"
    if problem:
        reader.invalid([row], problem)
        return []
    entries: list[Row] = []
    for branch in branches:
        divisor = divisors[segments[branch[0]]]
        if entries or divisor != 1:
            entries.append({"wrap_type": WrapType.PULLEY, "wrap_prm": divisor})
        for at in branch:
            side = -1 if is_site[at] else first[sides[at]]
            kind = WrapType.SITE if is_site[at] else WrapType.GEOM
            entries.append({"wrap_type": kind, "wrap_shape": first[path[at]], "wrap_sidesite": side})
    return entries


def add_cone_limits(reader: Reader, scene: BuilderBase, links: Links, joints: Joints) -> None:
    """Limit the swing of spherical joints, and leave their twist free, which MuJoCo's own ball limit would not.

    The tips of the axis on the two sides, 1 m out, are 2 sin(swing / 2) apart, so a limited tendon makes the cone.
    """
    tables = scene.tables
    for link in np.flatnonzero((links.swing > 0) & (joints.of_link >= 0)):
        label, start = reader.paths[links.rows[link]] + "/cone", tables.count("mujoco:tendon_wrap")
        tips = spatial.transform_point(links.frames[link], np.eye(3)[links.axis[link]])
        for side, (body, tip) in enumerate(zip(links.bodies[link], tips)):
            marker = {"type": GeoType.SPHERE, "flags": ShapeFlags.SITE, "scale": (0.005, 0, 0), "collision_group": 0}
            marker |= {"label": f"{label}_{side}", "body": body, "transform": (*tip, *IDENTITY.q)}
            site = tables.append("shape", {f"shape_{name}": value for name, value in marker.items()})
            tables.append("mujoco:tendon_wrap", {"mujoco:tendon_wrap_shape": site})
        values = {
            "label": label,
            "type": mjtTendon.mjTENDON_SPATIAL.value,
            "wrap_adr": start,
            "wrap_num": 2,
            "limited": Limited.TRUE,
        }
        values |= {"range": (-1.0, 2 * np.sin(links.swing[link] / 2)), "rgba": (0.0,) * 4}
        solref, solimp = joint_softness(reader, links.rows[[link]], "limit")
        values |= {"solref_limit": tuple(solref[0]), "solimp_limit": tuple(solimp[0]), "springlength": (0.0, 0.0)}
        tables.append("mujoco:tendon", {f"mujoco:tendon_{name}": value for name, value in values.items()})
