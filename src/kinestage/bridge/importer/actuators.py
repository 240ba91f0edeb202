"""MuJoCo's actuators, with every transmission.

A control keeps the meaning that it has on the stage. So on a stage in other units, an actuator's length keeps its
numbers, through the gear, and its force is scaled to give the same work.
"""

from typing import Any

import numpy as np
from mujoco import mjtBias, mjtCtrlChart, mjtCtrlInput, mjtDyn, mjtGain

from kinestage.bridge import attributes
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.reader import NON_NEGATIVE, Reader
from kinestage.bridge.importer.shapes import ShapeIndex
from kinestage.bridge.importer.stated import read_stated
from kinestage.mjmodel.enums import Limited, TrnType
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType
from kinestage.spatial import Arr

_ON_JOINT = {False: TrnType.JOINT, True: TrnType.JOINT_IN_PARENT}  # by mjc:jointInParent
_MOTOR, _SO3, _PID = mjtGain.mjGAIN_DCMOTOR.value, mjtGain.mjGAIN_SO3.value, mjtGain.mjGAIN_PID.value
_STATELESS, _INTEGRATOR = mjtDyn.mjDYN_NONE.value, mjtDyn.mjDYN_INTEGRATOR.value


def add_actuators(
    reader: Reader,
    scene: BuilderBase,
    bodies: Bodies,
    joints: Joints,
    shapes: ShapeIndex,
    tendons: dict[int, tuple[int, float]],
) -> None:
    """Add the `MjcActuator` prims in file order, each with its controls."""
    rows = np.flatnonzero(reader.prims.of_type("MjcActuator"))
    targets = reader.target(rows, "mjc:target")
    kind, ids, unit, target_range = _transmissions(reader, bodies, joints, shapes, tendons, rows, targets)
    # Adhesion has no gear to absorb the unit of length.
    force = np.where(kind == TrnType.BODY, reader.energy / reader.length, reader.energy)
    table, units = (*attributes.ACTUATORS, *attributes.CONTROLS), {"length": reader.length, "force": force}
    stated = read_stated(reader, scene.tables.schema, rows, table, units)
    columns: dict[str, Any] = {key.removeprefix("mujoco:actuator_"): values for key, values in stated.items()}
    _check_types(reader, rows, columns)
    dynamics, gain_type, bias_type = (columns[f"{name}type"] for name in ("dyn", "gain", "bias"))
    gain, bias = columns["gainprm"], columns["biasprm"]
    servo = (bias_type == mjtBias.mjBIAS_AFFINE.value) & (gain[:, 0] == -bias[:, 1])
    damping_ratio = (servo | (gain_type == _PID)) & (bias[:, 2] > 0)
    muscles = gain_type == mjtGain.mjGAIN_MUSCLE.value, bias_type == mjtBias.mjBIAS_MUSCLE.value
    for parameters, muscle in zip((gain, bias), muscles):
        text = "a muscle on a stage that is not in metres and kilograms needs its force, the third parameter"
        reader.unsupported(rows[muscle & (parameters[:, 2] < 0) & (reader.length != 1 or reader.mass != 1)], text)
        scaled = np.where(muscle[:, None], (False, False, True), (True, True, True))
        scaled[damping_ratio & (parameters is bias), 2] = False
        parameters[:, :3] *= np.where(scaled, force[:, None], 1.0)

    inherit = reader.numbers(rows, "mjc:inheritRange", 0.0, NON_NEGATIVE)
    inherits = (inherit > 0) & servo
    reader.invalid(
        rows[inherits & ~np.isfinite(target_range).all(axis=1)], "mjc:inheritRange needs a target with a range"
    )
    target_range = np.where(np.isfinite(target_range), target_range, 0.0)
    inherited = target_range.mean(axis=1)[:, None] + (np.ptp(target_range, axis=1) * inherit)[:, None] * (-0.5, 0.5)
    for name, own in (("ctrl", inherits & (dynamics != _INTEGRATOR)), ("act", inherits & (dynamics == _INTEGRATOR))):
        columns[f"{name}range"][own] = inherited[own]
    for name in ("ctrl", "act", "force"):
        ends, limited = columns[f"{name}range"], columns[f"{name}limited"]
        reader.check_span(rows, ends, limited, f"mjc:{name}Range", f"mjc:{name}Limited")
    stateless = (dynamics == _STATELESS) & (columns["actlimited"] != Limited.FALSE) & columns["actrange"].any(axis=1)
    reader.invalid(rows[stateless], "mjc:actRange needs an mjc:dynType other than none")
    crankless = (kind == TrnType.SLIDERCRANK) & (columns["cranklength"] == 0)
    reader.invalid(rows[crankless], "a slider-crank needs a positive mjc:crankLength")

    columns |= {"label": [reader.paths[row] for row in rows], "trntype": kind, "trnid": ids}
    columns["gear"] /= unit
    columns["ctrlnum"] = inputs = _input_counts(gain_type, columns["ctrlspec"])
    columns["ctrladr"] = _add_controls(
        scene, inputs, {name: columns.pop(name) for name in ("ctrlrange", "ctrllimited")}
    )
    scene.tables.extend("mujoco:actuator", {f"mujoco:actuator_{name}": values for name, values in columns.items()})


def _check_types(reader: Reader, rows: Arr, columns: dict[str, Arr]) -> None:
    for name, choices in (("dyn", attributes.DYNAMICS), ("gain", attributes.GAINS), ("bias", attributes.BIASES)):
        text = f"mjc:{name}Type 'user' needs a callback in C; use {', '.join(choices[:-1])}"
        reader.unsupported(rows[columns[f"{name}type"] == choices.index("user")], text)
    dynamics, dimension = columns["dyntype"], columns["actdim"]
    if reader.length != 1 or reader.mass != 1:
        text = "a DC motor's constants mix several units, so its stage must be in metres and kilograms"
        reader.unsupported(rows[(columns["gaintype"] == _MOTOR) | (dynamics == mjtDyn.mjDYN_DCMOTOR.value)], text)
    plain = (dynamics <= mjtDyn.mjDYN_MUSCLE.value) & (columns["gaintype"] != _SO3)
    misfit = (dimension < -1) | (plain & (dimension >= 0) & (dimension != (dynamics != _STATELESS)))
    reader.invalid(rows[misfit], "mjc:actDim does not fit mjc:dynType")


def _input_counts(gain_type: Arr, signature: Arr) -> Arr:
    """Return how many controls each actuator has. A PID's or a motor's `mjc:ctrlSpec` has a bit for each."""
    named = np.bitwise_count(signature.astype(int) & ~mjtCtrlInput.mjINPUT_NONE.value).astype(int)
    counts = np.where(np.isin(gain_type, (_PID, _MOTOR)) & (signature != 0), named, 1 + (gain_type == _PID))
    return np.asarray(np.where(gain_type == _SO3, 3 + (signature == mjtCtrlChart.mjCHART_QUAT.value), counts))


def _add_controls(scene: BuilderBase, counts: Arr, ranges: dict[str, Arr]) -> Arr:
    """Add the controls, and return each actuator's first, or -1. That one has the actuator's range."""
    starts, some, columns = np.cumsum(counts) - counts, counts > 0, {}
    for name, values in ranges.items():
        column = scene.tables.schema.columns[f"mujoco:actuator_{name}"]
        columns[column.key] = np.full((counts.sum(), *column.shape), column.default)
        columns[column.key][starts[some]] = values[some]
    scene.tables.extend("mujoco:control", columns)
    return np.asarray(np.where(some, starts, -1))


def _transmissions(
    reader: Reader,
    bodies: Bodies,
    joints: Joints,
    shapes: ShapeIndex,
    tendons: dict[int, tuple[int, float]],
    rows: Arr,
    targets: Arr,
) -> tuple[Arr, Arr, Arr, Arr]:
    """Return each actuator's `TrnType` and two ids, the unit of each gear entry, and its target's stated range."""
    dofs, count = joints.dofs, len(rows)
    kind, ids, unit, span = (
        np.zeros(count, int),
        np.full((count, 2), -1),
        np.ones((count, 6)),
        np.full((count, 2), np.inf),
    )
    first, site = np.append(shapes.first, [-1]), np.append(shapes.site, False)
    reference, slider = reader.target(rows, "mjc:refSite"), reader.target(rows, "mjc:sliderSite")
    second = np.where(slider >= 0, slider, reference)
    reader.invalid(rows[(second >= 0) & ~site[first[second]]], "mjc:refSite and mjc:sliderSite must point at sites")
    in_parent, dof_unit = reader.flags(rows, "mjc:jointInParent"), dofs.mujoco_unit(reader)
    for index, target in enumerate(targets.tolist()):
        own = dofs.of_prim.get(target, [])
        if len(own) == 1 or (len(own) == 3 and dofs.kind[own[0]] == DofType.BALL):
            dof = own[0]
            kind[index], ids[index, 0], unit[index] = _ON_JOINT[bool(in_parent[index])], dof, dof_unit[dof]
            span[index] = np.array([dofs.lower[dof], dofs.upper[dof]]) / dof_unit[dof]
            if dofs.sign[dof] < 0:  # seen from the other body, the torque is reversed and the frames change places
                kind[index], unit[index] = _ON_JOINT[not in_parent[index]], -1.0
        elif own:
            reader.unsupported(
                rows[[index]], "mjc:target has several axes; an actuator needs a joint with one, or a ball"
            )
        elif target in tendons:
            kind[index], (ids[index, 0], unit[index]) = TrnType.TENDON, tendons[target]
            ends = reader.span(targets[[index]], "mjc:range", "mjc:limited")[0][0]
            span[index] = ends if ends.any() else np.inf
        elif site[first[target]]:
            kind[index] = TrnType.SLIDERCRANK if slider[index] >= 0 else TrnType.SITE
            ids[index], unit[index, :3] = first[[target, second[index]]], reader.length
        elif target >= 0 and bodies.owner[target] >= 0 and bodies.rows[bodies.owner[target]] == target:
            kind[index], ids[index, 0] = TrnType.BODY, bodies.owner[target]
        else:
            text = "mjc:target must point at an enabled joint that moves, a tendon, a site or a body"
            reader.invalid(rows[[index]], f"{text}; deactivate the actuator or put it in ignore_paths to do without it")
    return kind, ids, unit, span
