"""Quantities that are computed on request: contacts, forces, lengths and sensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kinestage.solvers.backends.base import Backend, Buffers
from kinestage.solvers.group import Group
from kinestage.spatial import Arr

OUTPUTS = {
    "contacts": "contacts",
    "sensors": "sensordata",
    "sensordata": "sensordata",
    "actuator_force": "actuator_force",
    "tendon_length": "ten_length",
    "tendon_velocity": "ten_velocity",
    "qacc": "qacc",
    "qfrc_actuator": "qfrc_actuator",
    "qfrc_bias": "qfrc_bias",
    "qfrc_constraint": "qfrc_constraint",
}
"""The backend's name for each output."""


class Outputs(dict[str, Any]):
    """Results by name, which are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no {name!r} here; there are: {', '.join(self)}") from None


def evaluate(
    groups: Sequence[Group], backends: Sequence[Backend], sources: Sequence[Buffers], dt: float, names: Sequence[str]
) -> Outputs:
    """Evaluate each group, and join the results in the order of the worlds."""
    fields = sorted({OUTPUTS[name] for name in names})
    results = [backend.forward(source, dt, fields) for backend, source in zip(backends, sources)]
    out = Outputs()
    for name in names:
        field = OUTPUTS[name]
        if field == "contacts":
            parts = [_contacts(group, result[field]) for group, result in zip(groups, results)]
            order = np.argsort(np.concatenate([part["world"] for part in parts]), kind="stable")
            out[name] = Outputs({key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]})
            continue
        values = [_users_entries(group, field, result[field]) for group, result in zip(groups, results)]
        flat = np.concatenate([each.ravel() for each in values]).astype(groups[0].engine.dtype)
        if len(groups) > 1:
            worlds = np.concatenate([group.ids.repeat(each.shape[1]) for group, each in zip(groups, values)])
            flat = flat[np.argsort(worlds, kind="stable")]
        out[name] = flat
    return out


def _users_entries(group: Group, field: str, values: Arr) -> Arr:
    """Leave out the elements that lowering added, and put DOFs in the model's order."""
    rows, base = group.translation.cohort.rows, group.engine.compiled.base
    if field == "actuator_force":
        return values[:, : base.actuator_outnum[: rows["mujoco:actuator"].index.shape[1]].sum()]
    if field.startswith("ten_"):
        return values[:, : rows["mujoco:tendon"].index.shape[1]]
    if field == "sensordata":
        return values
    ordered = np.zeros(rows["joint_dof"].index.shape)
    ordered[:, group.coordinates.dofs] = values
    return ordered


def _contacts(group: Group, found: dict[str, Arr]) -> dict[str, Arr]:
    worlds, local = group.translation.cohort, found["world"][:, None]
    shapes = group.translation.layout.rows["geom"][found["geom"]]
    bodies = np.append(worlds.rows["body"].index, np.full((len(group.ids), 1), -1), axis=1)
    frame, wrench = found["frame"].reshape(-1, 3, 3), found["force"]
    return {
        "world": group.ids[found["world"]],
        "shape": worlds.rows["shape"].index[local, shapes],
        "body": bodies[local, worlds["shape_body"][0, shapes]],
        "distance": found["dist"],
        "position": found["pos"],
        "normal": frame[:, 0],
        "force": np.einsum("nij,ni->nj", frame, wrench[:, :3]),
        "torque": np.einsum("nij,ni->nj", frame, wrench[:, 3:]),
    }
