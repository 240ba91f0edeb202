"""MuJoCo's equalities and the mimic joints of Newton and PhysX."""

from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.links import Links, bare_equalities
from kinestage.bridge.importer.reader import NON_NEGATIVE, Reader
from kinestage.bridge.importer.shapes import ShapeIndex
from kinestage.bridge.importer.softness import joint_softness
from kinestage.mjmodel.columns import SOLIMP
from kinestage.mjmodel.enums import EqFrames, EqType
from kinestage.mjmodel.frames import EQ
from kinestage.model.base import BuilderBase
from kinestage.model.columns import SOLREF
from kinestage.model.enums import DofType, JointType
from kinestage.spatial import IDENTITY, Arr

_SCALAR = (JointType.REVOLUTE, JointType.PRISMATIC)


def add_equalities(
    reader: Reader, scene: BuilderBase, links: Links, joints: Joints, shapes: ShapeIndex
) -> dict[str, Arr]:
    """Add the equality rows, and return the joint columns of loop joints and mimics."""
    count = len(joints.kind)
    columns: dict[str, Arr] = {
        key: np.full(count, -1) for key in ("mujoco:loop_equality", "mujoco:mimic_equality", "joint_mimic_joint")
    }
    columns["joint_mimic_coeffs"] = np.tile((0.0, 1.0), (count, 1))
    closing = np.flatnonzero((joints.link >= 0) & ((joints.articulation < 0) | (joints.kind == JointType.DISTANCE)))
    solref, solimp = np.tile(SOLREF, (count, 1)), np.tile(SOLIMP, (count, 1))
    solref[closing], solimp[closing] = joint_softness(reader, links.rows[joints.link[closing]], "", reader.length)
    columns |= {"mujoco:joint_solref": solref, "mujoco:joint_solimp": solimp}
    mimics = reader.prims.with_schema("NewtonMimicAPI", "PhysxMimicJointAPI")[links.rows]
    for link in np.flatnonzero(
        (links.equality | mimics) & (joints.of_link >= 0) | bare_equalities(reader, links)
    ).tolist():
        row, joint = links.rows[[link]], joints.of_link[link]
        if links.equality[link]:
            values = _between_bodies(reader, links, link, shapes)
            equality = _add(reader, scene, row, values, reader.length)
            if joint >= 0:
                columns["mujoco:loop_equality"][joint] = equality
            continue
        for follower, leader, polycoef, enabled in _couplings(reader, joints, row):
            dofs = joints.dofs
            other = dofs.joint[leader] if leader >= 0 else -1
            plain = leader >= 0 and joints.kind[joint] in _SCALAR and joints.kind[other] in _SCALAR
            if plain:
                columns["joint_mimic_joint"][joint], columns["joint_mimic_coeffs"][joint] = other, polycoef[:2]
            extended = reader.prims.with_schema("MjcEqualityJointAPI")[row[0]] or polycoef[2:].any()
            if extended or not (plain and enabled):
                values = {
                    "type": EqType.JOINT,
                    "polycoef": tuple(polycoef),
                    "enabled": enabled,
                    "joint1": joint,
                    "joint2": other,
                }
                values |= {"axis1": dofs.local[follower], "axis2": dofs.local[leader] if leader >= 0 else 0}
                equality = _add(reader, scene, row, values, dofs.mujoco_unit(reader)[follower])
                if plain:
                    columns["mujoco:mimic_equality"][joint] = equality
    return columns


def _add(reader: Reader, scene: BuilderBase, row: Arr, values: dict[str, Any], length: float) -> int:
    columns = {EQ + name: value for name, value in values.items()} | {EQ + "label": reader.paths[row[0]]}
    solref, solimp = joint_softness(reader, row, "", length)
    columns |= {"mujoco:eq_solref": tuple(solref[0]), "mujoco:eq_solimp": tuple(solimp[0])}
    return scene.tables.append("mujoco:equality_constraint", columns)


def _between_bodies(reader: Reader, links: Links, link: int, shapes: ShapeIndex) -> dict[str, Any]:
    first, second = links.frames[link].tolist()
    values: dict[str, Any] = {"body1": links.bodies[link, 0], "body2": links.bodies[link, 1], "frames": EqFrames.GIVEN}
    row = links.rows[[link]]
    values["enabled"] = reader.flags(row, "physics:jointEnabled", True)[0]
    if links.kind[link] == JointType.BALL:
        values |= {"type": EqType.CONNECT, "anchor": first[:3], "relpose": (*second[:3], *IDENTITY.q)}
    else:
        turn = spatial.qmul(first[3:], spatial.conj(second[3:]))
        values |= {"type": EqType.WELD, "anchor": second[:3], "relpose": (*first[:3], *turn)}
        values["torquescale"] = np.nan_to_num(
            reader.numbers(row, "mjc:torqueScale", rule=NON_NEGATIVE)[0] * reader.length, nan=1
        )
    ends = np.append(shapes.first, [-1])[links.ends[link]]
    offsets = [
        reader.numbers(row, f"physics:local{part}{side}", 0.0, width=width)[0, :3]
        for side in "01"
        for part, width in (("Pos", 3), ("Rot", 4))
    ]
    if np.append(shapes.site, False)[ends].all() and not np.any(offsets):
        values |= {"site1": ends[0], "site2": ends[1]}
    return values


def _couplings(reader: Reader, joints: Joints, row: Arr) -> list[tuple[int, int, Arr, bool]]:
    """Return each coupling on a joint prim: the follower's DOF, the leader's or -1, the polynomial, and its switch."""
    dofs, schemas = joints.dofs, reader.prims.api_schemas[row[0]]
    stage_unit, mujoco_unit = (np.append(unit, [1.0]) for unit in (dofs.stage_unit(reader), dofs.mujoco_unit(reader)))
    found = []
    if "NewtonMimicAPI" in schemas:
        names = ("newton:mimicJoint", "mjc:target")
        targets = {name: np.where((t := reader.target(row, name)) >= 0, t, np.nan) for name in names}
        target = int(reader.first(row, targets, -1)[0])
        enabled = bool(reader.flags(row, "newton:mimicEnabled", True)[0])
        if target < 0 and "MjcEqualityJointAPI" not in schemas:
            if not enabled:
                return []
            reader.invalid(row, "NewtonMimicAPI needs a newton:mimicJoint to follow")
        for follower, leader in _paired(reader, joints, row, target):
            constant = {"newton:mimicCoef0": stage_unit[follower], "mjc:coef0": mujoco_unit[follower]}
            offset = reader.first(row, {name: reader.numbers(row, name) * unit for name, unit in constant.items()}, 0)
            ratio = reader.first(
                row, {name: reader.numbers(row, name) for name in ("newton:mimicCoef1", "mjc:coef1")}, 1
            )
            higher = np.concatenate([ratio, *(reader.numbers(row, f"mjc:coef{power}", 0.0) for power in (2, 3, 4))])
            polycoef = np.append(offset, higher * mujoco_unit[follower] / mujoco_unit[leader] ** np.arange(1, 5))
            found.append((follower, leader, polycoef, enabled))
        return found
    for instance in (schema.partition(":")[2] for schema in schemas if schema.startswith("PhysxMimicJointAPI:")):
        prefix = f"physxMimicJoint:{instance}:"
        target = reader.target(row, prefix + "referenceJoint")[0]
        axis = reader.tokens(row, prefix + "referenceJointAxis", "rotX")[0]
        follower, leader = dofs.named(row[0], instance), dofs.named(target, axis)
        if min(follower, leader) < 0 or follower == leader:
            reader.invalid(row, f"{prefix}referenceJoint must couple a free axis to one of another enabled joint")
            continue
        # PhysX holds q + gearing * q_reference + offset at zero, in degrees.
        offset, gearing = (
            reader.numbers(row, prefix + "offset", 0.0)[0],
            reader.numbers(row, prefix + "gearing", 1.0)[0],
        )
        polycoef = 0.0 - stage_unit[follower] * np.array([offset, gearing / stage_unit[leader], 0, 0, 0])
        found.append((follower, leader, polycoef, True))
    return found


def _paired(reader: Reader, joints: Joints, row: Arr, target: int) -> list[tuple[int, int]]:
    """Pair a follower's DOFs with its leader's, in the order of their instance names."""
    dofs = joints.dofs
    own, other = (sorted(dofs.of_prim.get(prim, []), key=lambda dof: dofs.instance[dof]) for prim in (row[0], target))
    other = other if target >= 0 else [-1] * len(own)
    if target == row[0] or not own or len(own) != len(other):
        reader.invalid(row, "a joint can follow only another enabled joint that has as many axes, at least one")
    elif (dofs.kind[[dof for dof in own + other if dof >= 0]] == DofType.BALL).any():
        reader.unsupported(row, "a spherical joint cannot follow or lead another; use revolute or D6 joints")
    else:
        return list(zip(own, other))
    return []
