"""Export a model, import the file, and compare the two models column by column."""

import numpy as np

import kinestage as ks
from kinestage import spatial
from kinestage.bridge.exporter.scene import write_usd
from kinestage.mjmodel.enums import EqType
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import DofType, GeoType, ShapeFlags

POSES = ("joint_X_p", "joint_X_c", "shape_transform", "mujoco:cam_transform")
# Other spellings of the same physics, which the tests of motion cover.
RESPELLED = (
    *("body_q", "body_qd", "body_lock_inertia", "body_principal_axes", "body_principal_inertia"),
    *("body_filter_pair", "shape_filter_pair", EQ + "frames", EQ + "relpose", "shape_source"),
)


def imported(path, **options):
    builder = ks.ModelBuilder()
    builder.add_usd(path, **options)
    return builder.finalize()


def round_trip(model, path):
    write_usd(model, path)
    return imported(path)


def comparable(model, key):
    read = model.tables.read
    values = np.array(read(key))
    if model.tables.schema.columns[key].table == "mujoco:key_value":
        values = values[np.lexsort([read(f"mujoco:key_{name}") for name in ("target", "kind", "owner")])]
    if key in POSES:
        return np.hstack([values[:, :3], spatial.quat_to_matrix(values[:, 3:]).reshape(-1, 9)])
    if key == "shape_flags":
        return values & ~ShapeFlags.COLLIDE_PARTICLES
    if key == "shape_scale":
        values[np.isin(read("shape_type"), (GeoType.PLANE, GeoType.CAPSULE, GeoType.CYLINDER, GeoType.CONE)), 2] = 0
        values[read("shape_type") == GeoType.SPHERE, 1:] = 0
        return np.abs(values)
    if key in (EQ + "anchor", EQ + "polycoef", EQ + "torquescale"):
        pinned = read(EQ + "type") <= EqType.WELD
        values[pinned if key == EQ + "polycoef" else ~pinned | (read(EQ + "site1") >= 0)] = 0
    if key in ("joint_q", "joint_target_q", "joint_rest_q"):
        for kind, first in ((DofType.FREE, 3), (DofType.BALL, 0)):
            quats = read("joint_dof_coord")[read("joint_dof_type") == kind, None] + first + np.arange(4)
            values[quats] *= np.sign(values[quats] @ (0.31, 0.43, 0.59, 0.97))[:, None]
    if key == "body_inertia":
        return values / np.abs(values).max((1, 2), keepdims=True).clip(1e-30)
    return values


def differences(model, back):
    """The columns on which two models differ by more than single precision."""
    found = {}
    for key, column in model.tables.schema.columns.items():
        if key in RESPELLED or column.references == "world" or key.startswith(("usd:", "reported:")):
            continue
        a, b = comparable(model, key), comparable(back, key)
        if a.shape != b.shape:
            found[column.table] = f"{len(a)} rows became {len(b)}"
            continue
        same = np.isclose(a, b, rtol=2e-6, atol=2e-6) if a.dtype.kind == "f" else a == b
        if not same.all():
            row = np.argwhere(~same)[0, 0]
            found[key] = f"row {row}: {a[row]} became {b[row]}"
    return found
