"""Quantities that are computed on request: contacts, forces, lengths, sensors, site poses and mass matrices."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kinestage.fused.kernels.ports import Addresses
from kinestage.fused.kernels.queries import RESULTS
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.translation import Translation
from kinestage.model.extents import Extent
from kinestage.model.outputs import OUTPUT_TABLES, Origin, Outputs
from kinestage.solvers.posture import PostureQueries
from kinestage.solvers.runtime import Runtime
from kinestage.spatial import Arr

__all__ = [
    "OF_POSITIONS",
    "OUTPUTS",
    "Outputs",
    "backend_field",
    "evaluate",
    "in_backend_layout",
    "joined_contacts",
    "output_sizes",
]

OUTPUTS = ("contacts", *OUTPUT_TABLES)

OF_POSITIONS = {"site_q": PostureQueries.site_poses, "mass_matrix": PostureQueries.mass_matrices}
"""The outputs that need no collisions and no forces."""

_FIELDS = {"sensors": "sensordata", "tendon_length": "ten_length", "tendon_velocity": "ten_velocity"}


def backend_field(name: str) -> str:
    """Return the `mjData` field that an output comes from."""
    return _FIELDS.get(name, name)


def evaluate(
    runtime: Runtime, source: Addresses, control: Addresses, dt: float, names: Sequence[str], worlds: Arr | None
) -> Outputs:
    """Return some outputs at a state, of some worlds in the order given, or of all."""
    compiled, found = runtime.compiled, Outputs()
    fields = sorted({backend_field(name) for name in names if name not in OF_POSITIONS})
    if fields:
        # With no worlds, one is evaluated for the shapes of the results, and then left out.
        chosen = None if worlds is None else compiled.choose(np.sort(worlds) if len(worlds) else np.zeros(1, int))
        results = runtime.backend.outputs(source, control, dt, fields, chosen)
        places: Mapping[int, Arr | slice] = chosen or dict.fromkeys(results, slice(None))
        ids = {index: compiled.cohorts[index].ids[places[index]] for index in results}
    for name in names:
        if name in OF_POSITIONS:
            found[name] = OF_POSITIONS[name](runtime.posture, source.address, worlds)
        elif name == "contacts":
            found[name] = joined_contacts(compiled, results, worlds)
        else:
            found[name] = _joined(compiled, backend_field(name), results, ids, worlds)
    return found.with_origin(Origin(compiled.model.identity, worlds, stepped=False))


def output_sizes(runtime: Runtime, name: str) -> Arr:
    """Return how many entries each world has in a flat output, (worlds,)."""
    return runtime.posture.site_counts if name == "site_q" else _widths(runtime.compiled, backend_field(name))


def _widths(compiled: CompiledModel, field: str) -> Arr:
    sizes = np.zeros(compiled.model.world_count, int)
    for each in compiled.cohorts:
        sizes[each.ids] = _width(each, field)
    return sizes


def _joined(
    compiled: CompiledModel, field: str, results: Mapping[int, Any], ids: Mapping[int, Arr], worlds: Arr | None
) -> Arr:
    """Put a backend's results for each cohort in the model's terms, and in the order of the worlds."""
    values = [_users_entries(compiled.cohorts[index], field, each[field]) for index, each in results.items()]
    flat = np.concatenate([each.ravel() for each in values]).astype(compiled.model.dtype, copy=False)
    if len(values) == 1 and worlds is None:
        return flat
    owners = np.concatenate([own.repeat(each.shape[1]) for own, each in zip(ids.values(), values)])
    return np.asarray(flat[_in_order(owners, worlds)])


def in_backend_layout(
    compiled: CompiledModel, outputs: Mapping[str, Arr], fields: Iterable[str]
) -> list[dict[str, Arr]]:
    """Return flat outputs of all worlds as each cohort's `fields`, (worlds, n), with zeros for the rest."""
    cohorts, fields = compiled.cohorts, list(fields)
    found = [
        {name: np.zeros((len(each.ids), getattr(each.mj_model, RESULTS[name]))) for name in fields} for each in cohorts
    ]
    for name, flat in outputs.items():
        field = backend_field(name)
        extent = Extent.packed(_widths(compiled, field))
        for each, arrays in zip(cohorts, found):
            own = flat[extent.rows(each.ids)].reshape(len(each.ids), -1)
            own = own[:, each.translation.layout.rows["dof"]] if OUTPUT_TABLES.get(field) == "joint_dof" else own
            arrays[field][:, : own.shape[1]] = own
    return found


def joined_contacts(compiled: CompiledModel, results: Mapping[int, Any], worlds: Arr | None) -> Outputs:
    """Put a backend's contacts in the model's terms, and in the order of some worlds or of all."""
    parts = [_contacts(compiled.cohorts[index].translation, each["contacts"]) for index, each in results.items()]
    order = _in_order(np.concatenate([part["world"] for part in parts]), worlds)
    return Outputs({key: np.concatenate([part[key] for part in parts])[order] for key in parts[0]})


def _in_order(owners: Arr, worlds: Arr | None) -> Arr:
    """Return the indices that put entries in the order of some worlds, or of all, given the world of each."""
    if worlds is None:
        return np.argsort(owners, kind="stable")
    order = np.argsort(worlds)
    return np.argsort(order[np.searchsorted(worlds[order], owners)], kind="stable") if len(worlds) else order


def _width(compiled: CompiledCohort, field: str) -> int:
    """Return how many entries a world has, without those of the elements that lowering added."""
    rows = compiled.translation.cohort.rows
    if field == "actuator_force":
        return int(compiled.mj_model.actuator_outnum[: rows["mujoco:actuator"].count].sum())
    if field == "sensordata":
        return int(compiled.mj_model.nsensordata)
    return int(rows["mujoco:tendon" if field.startswith("ten_") else "joint_dof"].count)


def _users_entries(compiled: CompiledCohort, field: str, values: Arr) -> Arr:
    """Leave out the elements that lowering added, and put DOFs in the model's order."""
    if OUTPUT_TABLES.get(field) != "joint_dof":
        return values[:, : _width(compiled, field)]
    ordered = np.zeros((len(values), _width(compiled, field)))
    ordered[:, compiled.translation.layout.rows["dof"]] = values
    return ordered


def _contacts(translation: Translation, found: dict[str, Arr]) -> dict[str, Arr]:
    cohort, local = translation.cohort, found["world"][:, None]
    shapes = translation.layout.rows["geom"][found["geom"]]
    bodies = cohort["shape_body"][0, shapes]
    frame, wrench = found["frame"].reshape(-1, 3, 3), found["force"]
    return {
        "world": cohort.ids[found["world"]],
        "shape": cohort.rows["shape"].at(local, shapes),
        "body": np.where(bodies < 0, -1, cohort.rows["body"].at(local, np.maximum(bodies, 0))),
        "distance": found["dist"],
        "position": found["pos"],
        "normal": frame[:, 0],
        "force": np.einsum("nij,ni->nj", frame, wrench[:, :3]),
        "torque": np.einsum("nij,ni->nj", frame, wrench[:, 3:]),
    }
