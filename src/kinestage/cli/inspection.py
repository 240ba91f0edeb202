"""`kinestage inspect`: what a scene holds, and whether it can be simulated."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kinestage.cli.memory import check_memory
from kinestage.cli.terminal import Terminal, explain
from kinestage.errors import InvalidPhysicsError, diagnose, undiagnosed
from kinestage.mjmodel.enums import EqType, TrnType
from kinestage.model.enums import MAXVAL, BodyFlags, DofType, JointType, ShapeFlags
from kinestage.model.model import Model
from kinestage.scenes.inputs import Inputs
from kinestage.scenes.loading import Scene
from kinestage.scenes.signals import dof_label
from kinestage.solvers.backends.choice import choose
from kinestage.solvers.backends.native import native_backend
from kinestage.solvers.editing import report_unsimulated
from kinestage.solvers.outputs import joined_contacts
from kinestage.solvers.states import compiled_now, ports_of

Entry = dict[str, Any]

_DEEP_OVERLAP = 0.05  # [m]
_MAX_INDENT = 24


def inspect_scene(terminal: Terminal, path: Path, options: dict[str, Any], worlds: int, *, as_json: bool) -> None:
    """Print as much of the report as can be made, then raise what stopped it."""
    report: Entry = {"scene": str(path), "ok": False, "error": None}
    try:
        scene = Scene.open(path, **options)
        single = scene.model()
        report |= describe(single)
        _try_a_step(single)
        check_memory(single, worlds)
        with undiagnosed():  # the single world has given them
            backend, reason = choose("auto", compiled_now(scene.model(worlds)), on_this_machine=False)
        report |= {"ok": True, "worlds": worlds, "backend": backend, "backend_reason": reason}
    except Exception as error:
        report["error"] = explain(error)
        raise
    finally:
        report["diagnostics"] = [each._asdict() for each in terminal.diagnostics]
        terminal.say(*(json.dumps(report, indent=2).split("\n") if as_json else _lines(report)))


def _try_a_step(model: Model) -> None:
    """Step on MuJoCo itself, with nothing compiled to machine code."""
    compiled = compiled_now(model)
    report_unsimulated(compiled, np.arange(1), None, set())
    backend = native_backend(compiled, 1, machine_code=False)
    state, control = ports_of(model.state()), ports_of(model.control())
    contacts = joined_contacts(compiled, backend.outputs(state, control, compiled.timestep, ["contacts"]), None)
    if backend.step(state, state, control, compiled.timestep, 1):
        raise InvalidPhysicsError("the scene diverges in its first step: a force is NaN or huge")
    if contacts.distance.min(initial=0) < -_DEEP_OVERLAP:
        first, second = (_label(model, "shape", int(shape)) for shape in contacts.shape[contacts.distance.argmin()])
        depth = -contacts.distance.min()
        diagnose("initial-overlap", f"{first} and {second} start {depth:.3g} m inside each other")


def describe(model: Model) -> Entry:
    """Return the contents of a one-world model as plain data, in SI units and radians."""
    read = model.tables.read
    sites = int(np.count_nonzero(read("shape_flags") & ShapeFlags.SITE))
    inputs = [{"label": each.label, "kind": each.kind, "range": [each.low, each.high]} for each in Inputs(model)]
    return {
        "timestep": float(read("mujoco:timestep")[0]),
        "gravity": (model.gravity[0] + 0.0).tolist(),
        "mass": float(read("body_mass").sum()),
        "dof_count": model.tables.count("joint_dof"),
        "shape_count": model.tables.count("shape") - sites,
        "site_count": sites,
        **_bodies_and_joints(model),
        "actuators": _actuators(model),
        "tendons": _tendons(model),
        "equalities": _equalities(model),
        "inputs": inputs,
    }


def _label(model: Model, table: str, row: int) -> str:
    if table == "joint_dof":
        return dof_label(model, row)
    return str(model.tables.get(model.tables.schema.label_keys[table], row) or f"{table.rpartition(':')[2]} {row}")


def _bodies_and_joints(model: Model) -> Entry:
    get = model.tables.get
    bodies = [
        {
            "label": _label(model, "body", body),
            "parent": None,
            "joint": None,
            "mass": get("body_mass", body),
            "kinematic": bool(get("body_flags", body) & BodyFlags.KINEMATIC),
        }
        for body in range(model.tables.count("body"))
    ]
    joints: list[Entry] = []
    for joint in range(model.tables.count("joint")):
        parent, child, first = (get(key, joint) for key in ("joint_parent", "joint_child", "joint_qd_start"))
        carries = child >= 0 and model.topology.carrier[child] == joint
        if carries:
            bodies[child] |= {"parent": parent if parent >= 0 else None, "joint": joint}
        joints.append(
            {
                "label": _label(model, "joint", joint),
                "type": JointType(get("joint_type", joint)).name.lower(),
                "parent": parent if parent >= 0 else None,
                "child": child if child >= 0 else None,
                "closes_loop": not carries,
                "enabled": get("joint_enabled", joint),
                "dofs": [_dof(model, first + axis) for axis in range(sum(get("joint_dof_dim", joint)))],
            }
        )
    return {"bodies": bodies, "joints": joints}


def _dof(model: Model, dof: int) -> Entry:
    limits = [model.tables.get(f"joint_limit_{end}", dof) for end in ("lower", "upper")]
    return {
        "label": dof_label(model, dof),
        "type": DofType(model.tables.get("joint_dof_type", dof)).name.lower(),
        "limits": [limit if abs(limit) < MAXVAL else None for limit in limits],
    }


def _actuators(model: Model) -> list[Entry]:
    tables = {TrnType.JOINT: "joint_dof", TrnType.JOINT_IN_PARENT: "joint_dof", TrnType.TENDON: "mujoco:tendon"}
    tables[TrnType.BODY] = "body"
    kinds, targets = (model.tables.read(f"mujoco:actuator_{name}").tolist() for name in ("trntype", "trnid"))
    return [
        {
            "label": _label(model, "mujoco:actuator", row),
            "type": TrnType(kind).name.lower(),
            "targets": [_label(model, tables.get(kind, "shape"), target) for target in pair if target >= 0],
        }
        for row, (kind, pair) in enumerate(zip(kinds, targets))
    ]


def _tendons(model: Model) -> list[Entry]:
    get, tendons = model.tables.get, []
    for row in range(model.tables.count("mujoco:tendon")):
        is_spatial = get("mujoco:tendon_type", row)
        part, key, table = ("wrap", "wrap_shape", "shape") if is_spatial else ("joint", "joint", "joint")
        first, count = get(f"mujoco:tendon_{part}_adr", row), get(f"mujoco:tendon_{part}_num", row)
        path = [get(f"mujoco:tendon_{key}", first + index) for index in range(count)]
        tendons.append(
            {
                "label": _label(model, "mujoco:tendon", row),
                "type": "spatial" if is_spatial else "fixed",
                "targets": [_label(model, table, each) if each >= 0 else "pulley" for each in path],
            }
        )
    return tendons


def _equalities(model: Model) -> list[Entry]:
    def get(name: str, row: int) -> Any:
        return model.tables.get(f"mujoco:equality_constraint_{name}", row)

    equalities = []
    for row in range(model.tables.count("mujoco:equality_constraint")):
        kind = EqType(get("type", row))
        role = kind.name.lower() if kind >= EqType.JOINT else "site" if get("site1", row) >= 0 else "body"
        table = {"site": "shape", "tendon": "mujoco:tendon"}.get(role, role)
        ends = [end for side in "12" if (end := get(role + side, row)) >= 0 or role == "body"]
        equalities.append(
            {
                "label": _label(model, "mujoco:equality_constraint", row),
                "type": kind.name.lower(),
                "targets": [_label(model, table, end) if end >= 0 else "world" for end in ends],
                "enabled": get("enabled", row),
            }
        )
    return equalities


def _lines(report: Entry) -> Iterator[str]:
    yield f"scene: {report['scene']}"
    sections: dict[str, list[str]] = {}
    if "bodies" in report:
        yield f"timestep: {report['timestep']:g} s"
        yield "gravity: {:g} {:g} {:g} m/s^2".format(*report["gravity"])
        yield "size: {mass:.4g} kg, {dof_count} DOFs, {shape_count} shapes, {site_count} sites".format_map(report)
        sections["bodies"] = list(_tree(report["bodies"], report["joints"]))
        sections["joints"] = [_joint_line(joint) for joint in report["joints"]]
        for name in ("actuators", "tendons", "equalities"):
            sections[name] = [f"{_title(each)}: {', '.join(each['targets'])}" for each in report[name]]
        sections["inputs"] = [
            "{}: {label}  {kind}, {:.4g} to {:.4g}".format(index, *each["range"], **each)
            for index, each in enumerate(report["inputs"])
        ]
    sections["diagnostics"] = [
        "{level} [{code}] {}{message}".format(f"{each['prim']}: " if each["prim"] else "", **each)
        for each in report["diagnostics"]
    ]
    for name, lines in sections.items():
        if lines:
            yield from ("", f"{name} ({len(lines)})", *(f"  {line}" for line in lines))
    if report["ok"]:
        yield from ("", f"backend: {report['backend']}", f"reason: {report['backend_reason']}")


def _title(entry: Entry) -> str:
    return f"{entry['label']}  {entry['type']}" + ("" if entry.get("enabled", True) else " (disabled)")


def _joint_line(joint: Entry) -> str:
    parts = [_title(joint), *(["closes a loop"] if joint["closes_loop"] else [])]
    for dof in joint["dofs"]:
        if dof["limits"] != [None, None]:
            low, high = ("any" if limit is None else f"{limit:.4g}" for limit in dof["limits"])
            name = f"{dof['label']} " if len(joint["dofs"]) > 1 else ""
            parts.append(f"{name}{low} to {high} {'m' if dof['type'] == 'linear' else 'rad'}")
    return ", ".join(parts)


def _tree(bodies: list[Entry], joints: list[Entry]) -> Iterator[str]:
    children = defaultdict(list)
    for index, body in enumerate(bodies):
        children[body["parent"]].append(index)
    pending = [(index, 0) for index in reversed(children[None])]
    while pending:
        index, depth = pending.pop()
        body = bodies[index]
        joint = "no" if body["joint"] is None else joints[body["joint"]]["type"]
        kinematic = ", kinematic" if body["kinematic"] else ""
        yield f"{'  ' * min(depth, _MAX_INDENT)}{body['label']}  {body['mass']:.4g} kg, {joint} joint{kinematic}"
        pending += [(child, depth + 1) for child in reversed(children[index])]
