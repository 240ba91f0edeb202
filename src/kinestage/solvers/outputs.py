"""Quantities that are computed on request: contacts, forces, lengths and sensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.translation import Translation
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


def joined_outputs(compiled: CompiledModel, results: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Outputs:
    """Put a backend's results for each cohort in the model's terms, and in the order of the worlds."""
    translations, out = [each.translation for each in compiled.cohorts], Outputs()
    for name in names:
        field = OUTPUTS[name]
        if field == "contacts":
            parts = [_contacts(each, result[field]) for each, result in zip(translations, results)]
            order = np.argsort(np.concatenate([part["world"] for part in parts]), kind="stable")
            out[name] = Outputs({key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]})
            continue
        values = [_users_entries(each, field, result[field]) for each, result in zip(compiled.cohorts, results)]
        flat = np.concatenate([each.ravel() for each in values]).astype(compiled.model.dtype, copy=False)
        if len(values) > 1:
            worlds = np.concatenate(
                [cohort.ids.repeat(each.shape[1]) for cohort, each in zip(compiled.cohorts, values)]
            )
            flat = flat[np.argsort(worlds, kind="stable")]
        out[name] = flat
    return out


def _users_entries(compiled: CompiledCohort, field: str, values: Arr) -> Arr:
    """Leave out the elements that lowering added, and put DOFs in the model's order."""
    rows = compiled.translation.cohort.rows
    if field == "actuator_force":
        return values[:, : compiled.mj_model.actuator_outnum[: rows["mujoco:actuator"].index.shape[1]].sum()]
    if field.startswith("ten_"):
        return values[:, : rows["mujoco:tendon"].index.shape[1]]
    if field == "sensordata":
        return values
    ordered = np.zeros(rows["joint_dof"].index.shape)
    ordered[:, compiled.translation.layout.rows["dof"]] = values
    return ordered


def _contacts(translation: Translation, found: dict[str, Arr]) -> dict[str, Arr]:
    cohort, local = translation.cohort, found["world"][:, None]
    shapes = translation.layout.rows["geom"][found["geom"]]
    bodies = np.append(cohort.rows["body"].index, np.full((len(cohort.ids), 1), -1), axis=1)
    frame, wrench = found["frame"].reshape(-1, 3, 3), found["force"]
    return {
        "world": cohort.ids[found["world"]],
        "shape": cohort.rows["shape"].at(local, shapes),
        "body": bodies[local, cohort["shape_body"][0, shapes]],
        "distance": found["dist"],
        "position": found["pos"],
        "normal": frame[:, 0],
        "force": np.einsum("nij,ni->nj", frame, wrench[:, :3]),
        "torque": np.einsum("nij,ni->nj", frame, wrench[:, 3:]),
    }
