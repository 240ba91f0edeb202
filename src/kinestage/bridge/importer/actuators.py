"""MuJoCo's actuators, with every transmission.

A control keeps the meaning that it has on the stage. So on a stage in other units, an actuator's length keeps its
numbers, through the gear, and its force is scaled to give the same work.
"""

import numpy as np
from mujoco import mjtBias, mjtDyn, mjtGain

from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.joints import Joints
from kinestage.bridge.importer.materials import INTEGER
from kinestage.bridge.importer.reader import NON_NEGATIVE, Reader, Rule
from kinestage.bridge.importer.shapes import ShapeIndex
from kinestage.mjmodel.enums import Limited, TrnType
from kinestage.model.base import BuilderBase
from kinestage.model.enums import DofType
from kinestage.spatial import Arr

_DYNAMICS = ("none", "integrator", "filter", "filterexact", "muscle")
_GAINS = ("fixed", "affine", "muscle")
_BIASES = ("none", "affine", "muscle")
_ON_JOINT = {False: TrnType.JOINT, True: TrnType.JOINT_IN_PARENT}  # by mjc:jointInParent
_STATELESS, _INTEGRATOR = mjtDyn.mjDYN_NONE.value, mjtDyn.mjDYN_INTEGRATOR.value


def add_actuators(
    reader: Reader,
    scene: BuilderBase,
    bodies: Bodies,
    joints: Joints,
    shapes: ShapeIndex,
    tendons: dict[int, tuple[int, float]],
) -> None:
    """Add the `MjcActuator` prims in file order, each with one control."""
    rows = np.flatnonzero(reader.prims.of_type("MjcActuator"))
    targets = reader.target(rows, "mjc:target")
    kind, ids, unit, target_range = _transmissions(reader, bodies, joints, shapes, tendons, rows, targets)
    dynamics, gain_type, bias_type = (
        _type(reader, rows, f"mjc:{name}Type", choices)
        for name, choices in (("dyn", _DYNAMICS), ("gain", _GAINS), ("bias", _BIASES))
    )
    gain, bias, dyn = (
        reader.padded(rows, f"mjc:{name}Prm", (first, *[0.0] * 9))
        for name, first in (("gain", 1), ("bias", 0), ("dyn", 1))
    )
    # Adhesion has no gear to absorb the unit of length.
    force = np.where(kind == TrnType.BODY, reader.energy / reader.length, reader.energy)
    servo = (bias_type == mjtBias.mjBIAS_AFFINE.value) & (gain[:, 0] == -bias[:, 1])
    damping_ratio = servo & (bias[:, 2] > 0)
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
    spans = {}
    for name, own in (("ctrl", inherits & (dynamics != _INTEGRATOR)), ("act", inherits & (dynamics == _INTEGRATOR))):
        span, limited = inherited.copy(), reader.limited(rows, f"mjc:{name}Limited")
        span[~own] = reader.span(rows[~own], f"mjc:{name}Range", f"mjc:{name}Limited")[0]
        spans[name] = span, limited
    stateless = (dynamics == _STATELESS) & (spans["act"][1] != Limited.FALSE) & spans["act"][0].any(axis=1)
    reader.invalid(rows[stateless], "mjc:actRange needs an mjc:dynType other than none")
    dimension = reader.numbers(rows, "mjc:actDim", -1, Rule("-1, 0 or 1", -1, 1))
    reader.invalid(
        rows[(dimension >= 0) & (dimension != (dynamics != _STATELESS))], "mjc:actDim does not fit mjc:dynType"
    )
    force_range, force_limited = reader.span(rows, "mjc:forceRange", "mjc:forceLimited", force)
    crank = reader.numbers(rows, "mjc:crankLength", 0.0, NON_NEGATIVE) * reader.length
    reader.invalid(
        rows[(kind == TrnType.SLIDERCRANK) & (crank == 0)], "a slider-crank needs a positive mjc:crankLength"
    )

    controls = {"mujoco:actuator_ctrlrange": spans["ctrl"][0], "mujoco:actuator_ctrllimited": spans["ctrl"][1]}
    columns = {
        "label": [reader.paths[row] for row in rows],
        "trntype": kind,
        "trnid": ids,
        "ctrladr": scene.tables.extend("mujoco:control", controls),
        "gear": reader.padded(rows, "mjc:gear", (1, 0, 0, 0, 0, 0)) / unit,
        "cranklength": crank,
        "lengthrange": np.stack(
            [reader.numbers(rows, f"mjc:lengthRange:{end}", 0.0) for end in ("min", "max")], axis=1
        ),
        "dyntype": dynamics,
        "gaintype": gain_type,
        "biastype": bias_type,
        "dynprm": dyn,
        "gainprm": gain,
        "biasprm": bias,
        "forcerange": force_range,
        "forcelimited": force_limited,
        "actrange": spans["act"][0],
        "actlimited": spans["act"][1],
        "actearly": reader.flags(rows, "mjc:actEarly"),
        "group": reader.numbers(rows, "mjc:group", 0, INTEGER),
    }
    scene.tables.extend("mujoco:actuator", {f"mujoco:actuator_{name}": values for name, values in columns.items()})


def _type(reader: Reader, rows: Arr, name: str, choices: tuple[str, ...]) -> Arr:
    found = reader.choice(rows, name, choices[0], (*choices, "user"))
    reader.unsupported(rows[found == len(choices)], f"{name} 'user' needs a callback in C; use {', '.join(choices)}")
    return found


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
