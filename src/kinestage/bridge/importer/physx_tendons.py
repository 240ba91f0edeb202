"""PhysX's fixed tendons: springs and limits on a sum of joint positions, which it solves at the end of the step."""

import posixpath
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.links import Links
from kinestage.bridge.importer.reader import ANY, DEGREE, NON_NEGATIVE, Reader
from kinestage.mjmodel.enums import EqType, Limited
from kinestage.mjmodel.frames import EQ
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import MAXVAL, DofType
from kinestage.spatial import Arr

_ROOT, _AXIS = "PhysxTendonAxisRootAPI", "PhysxTendonAxisAPI"
_PLAY = (1e-4, 0.25 * DEGREE)  # of a slide and of a hinge, to either side, that counts as none


class PhysxTendon(NamedTuple):
    """One tendon. Its length [m] is `gearing` times the positions of `dofs`; its offset is in `rest` and `span`.

    Attributes:
        dofs, gearing: (n,) its DOFs, and [m/m or m/rad] for each.
        stiffness, limit_stiffness, damping: [N/m] and [N·s/m] along the length.
    """

    label: str
    dofs: Arr
    gearing: Arr
    rest: float
    span: tuple[float, float]
    stiffness: float
    limit_stiffness: float
    damping: float


def read_physx_tendons(reader: Reader, links: Links, joints: Joints) -> list[PhysxTendon]:
    """Return the enabled tendons."""
    found = (_read(reader, joints, root, name, rows) for (root, name), rows in _members(reader, links, joints).items())
    return [tendon for tendon in found if tendon]


def _members(reader: Reader, links: Links, joints: Joints) -> dict[tuple[int, str], list[int]]:
    """Return the joint prims of each tendon, by its root prim and instance name, which other tendons may have too."""
    roots, axes_of = defaultdict[str, list[int]](list), dict[tuple[int, str], None]()
    for row in np.flatnonzero(reader.prims.with_schema(_ROOT, _AXIS)).tolist():
        for schema, _, name in (each.partition(":") for each in reader.prims.api_schemas[row]):
            if schema in (_ROOT, _AXIS):
                axes_of[row, name] = None
                roots[name] += [row] * (schema == _ROOT)
    if not axes_of:
        return {}
    joint_of = dict(zip(links.rows.tolist(), joints.of_link.tolist()))
    carrying = {joints.child[joint]: joint for joint in np.flatnonzero(joints.articulation >= 0).tolist()}

    def root_of(row: int, name: str) -> int:
        """The nearest root up the tree, or else the nearest on the stage."""
        on_joint, joint = {joint_of.get(root): root for root in roots[name]}, joint_of.get(row, -1)
        while joint >= 0 and joint not in on_joint:
            joint = carrying.get(joints.parent[joint], -1)
        shared = [len(posixpath.commonpath([reader.paths[row], reader.paths[root]])) for root in roots[name]]
        return on_joint[joint] if joint >= 0 else int(roots[name][np.argmax(shared)])

    members = defaultdict(list)
    for row, name in axes_of:
        if roots[name]:
            members[root_of(row, name), name].append(row)
        else:
            reader.note("tendon-skipped", [row], f"no joint has {_ROOT}:{name}, so there is no such tendon")
    return members


def _read(reader: Reader, joints: Joints, root: int, name: str, members: list[int]) -> PhysxTendon | None:
    prefix, row = f"physxTendon:{name}:", np.array([root])
    terms = [term for member in members for term in _terms(reader, joints, member, prefix)]
    gains = [
        min(reader.numbers(row, prefix + gain, 0.0, NON_NEGATIVE)[0] * reader.mass, MAXVAL)
        for gain in ("stiffness", "limitStiffness", "damping")
    ]
    offset, rest = (reader.numbers(row, prefix + key, 0.0)[0] for key in ("offset", "restLength"))
    lower, upper = (
        np.clip((reader.numbers(row, prefix + key, default, ANY)[0] - offset) * reader.length, -MAXVAL, MAXVAL)
        for key, default in (("lowerLimit", -np.inf), ("upperLimit", np.inf))
    )
    if lower > upper and gains[1]:
        reader.invalid(row, f"{prefix}lowerLimit is above {prefix}upperLimit")
    dofs, gearing, levers = np.array(terms).reshape(-1, 3).T
    acts = (gearing != 0) & (levers != 0)
    if not reader.flags(row, prefix + "tendonEnabled", True)[0] or not acts.any():
        reader.note("tendon-skipped", row, f"the tendon {name} is disabled, or acts on no joint")
        return None
    # MuJoCo applies a tendon's force through its gearing, so the force coefficients can only scale the gains.
    scale = np.abs(gearing * levers).sum() / (gearing[acts] ** 2).sum()
    if not np.allclose(levers, scale * gearing, rtol=1e-3, atol=0):
        text = f"the force coefficients of the tendon {name} became the nearest multiple of its gearings"
        reader.note("tendon-forces-approximated", row, text)
    dofs, gearing = dofs[gearing != 0].astype(int), gearing[gearing != 0]
    rest = (rest - offset) * reader.length
    tendon = PhysxTendon(f"{reader.paths[root]}:{name}", dofs, gearing, rest, (lower, upper), *scale * np.array(gains))
    play = np.abs(gearing) * np.where(joints.dofs.kind[dofs] == DofType.LINEAR, *_PLAY)
    return _without_play(tendon) if tendon.limit_stiffness and upper - lower <= 2 * play.min() else tendon


def _without_play(tendon: PhysxTendon) -> PhysxTendon:
    """Limits that nearly meet are how assets couple joints. A light link would rattle in the gap, so it is closed."""
    stiffness = tendon.stiffness + tendon.limit_stiffness
    rest = (tendon.stiffness * tendon.rest + tendon.limit_stiffness * sum(tendon.span) / 2) / stiffness
    return tendon._replace(rest=rest, stiffness=stiffness, limit_stiffness=0.0)


def _terms(reader: Reader, joints: Joints, row: int, prefix: str) -> list[tuple[int, float, float]]:
    """Return a joint prim's DOFs in one tendon, each with its gearing and its force coefficient in SI units."""
    dofs, own = joints.dofs, joints.dofs.of_prim.get(row, [])
    gearings, levers = (reader.array(row, prefix + key) for key in ("gearing", "forceCoefficient"))
    names = reader.sample(prefix + "jointAxis").values[row] if reader.authored(row, prefix + "jointAxis") else ()
    if not own:  # a fixed or disabled joint, as at the root of a tendon that branches
        return []
    picked = own if len(own) == 1 else [dofs.named(row, str(name)) for name in np.atleast_1d(names)]
    if not picked or min(picked) < 0 or len(set(picked)) < len(picked) or not dofs.in_tree[own[0]]:
        text = f"a tendon takes hinges and slides that close no loop; on a D6 joint, {prefix}jointAxis names them"
        reader.unsupported([row], text)
        return []
    if len(own) > 1 and not {len(gearings), len(levers)} <= {0, len(picked)}:
        reader.invalid([row], f"{prefix}gearing and forceCoefficient need one entry for each of {prefix}jointAxis")
        return []
    gearings = gearings[: len(picked)] if len(gearings) else np.ones(len(picked))
    # The fallback of 1 would drive a joint of negative gearing away from the rest length, so it takes that sign.
    levers = levers[: len(picked)] if len(levers) else np.sign(gearings)
    gearings = gearings * reader.length / dofs.stage_unit(reader)[picked]
    return list(zip(picked, gearings, levers * np.where(dofs.kind[picked] == DofType.LINEAR, 1.0, reader.length)))


def add_physx_tendons(scene: CoreBuilder, joints: Joints, tendons: list[PhysxTendon]) -> None:
    """Add a fixed tendon for each. Its spring is an equality, since MuJoCo's own is a force that is held for a step."""
    tables, dofs = scene.tables, joints.dofs
    for tendon in tendons:
        start = tables.count("mujoco:tendon_joint")
        terms = {"joint": dofs.joint[tendon.dofs], "joint_axis": dofs.local[tendon.dofs], "coef": tendon.gearing}
        tables.extend("mujoco:tendon_joint", {f"mujoco:tendon_{name}": values for name, values in terms.items()})
        row: dict[str, Any] = {"label": tendon.label, "joint_adr": start, "joint_num": len(tendon.dofs)}
        row["springlength"] = (0.0, 0.0)  # or MuJoCo would be asked for it after each edit
        lower, upper = tendon.span
        if tendon.limit_stiffness and (lower > -MAXVAL or upper < MAXVAL):
            row |= {"limited": Limited.TRUE, "range": tendon.span, "limit_stiffness": tendon.limit_stiffness}
        index = tables.append("mujoco:tendon", {f"mujoco:tendon_{name}": value for name, value in row.items()})
        if tendon.stiffness or tendon.damping:
            stretch = tendon.rest - tendon.gearing @ tables.read("mujoco:dof_ref")[tendon.dofs]
            row = {"label": tendon.label, "type": EqType.TENDON, "tendon1": index, "polycoef": (stretch, 0, 0, 0, 0)}
            row = {EQ + name: value for name, value in row.items()}
            tables.append("mujoco:equality_constraint", row | {"mujoco:eq_spring": (tendon.stiffness, tendon.damping)})
