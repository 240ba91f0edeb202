"""`UsdGeom.Camera` prims, as rows of the camera table. USD's cameras look along -Z with Y up, as MuJoCo's do."""

import logging

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.importer.bodies import Bodies
from kinestage.bridge.importer.reader import POSITIVE, Reader
from kinestage.bridge.importer.stated import read_stated
from kinestage.mjmodel.enums import Projection
from kinestage.mjmodel.frames import field_of_view
from kinestage.model.base import BuilderBase
from kinestage.spatial import Arr, transform_point

# A camera has no counterpart of these. The first kind changes what is in the picture, the second how it looks.
_GEOMETRIC = ("clippingPlanes", "cameraProjectionType", "omni:lensdistortion:model")
_PHOTOGRAPHIC = ("clippingRange", "fStop", "exposure", "shutter:close", "stereoRole")
_NEUTRAL = ("pinhole", "mono")
ATTRIBUTES = ("projection", "focalLength", "horizontalAperture*", "verticalAperture*", *_GEOMETRIC, *_PHOTOGRAPHIC)
"""The patterns of the attributes that are read here."""

_APERTURE = {"horizontal": 20.955, "vertical": 15.2908}


def add_cameras(reader: Reader, scene: BuilderBase, bodies: Bodies) -> None:
    """Add each camera to the body that carries it. One that is malformed is left out, with a diagnostic."""
    rows = np.flatnonzero(reader.prims.of_type("Camera"))
    if not len(rows):
        return
    with reader.forgiving(rows, "camera-skipped") as skipped:
        reader.invalid(rows[np.linalg.det(bodies.stretch[rows]) == 0], "its transform is not finite, or has no scale")
        columns = {f"mujoco:cam_{name}": values for name, values in _columns(reader, bodies, rows).items()}
        columns |= read_stated(reader, scene.tables.schema, rows, attributes.CAMERAS, {"length": reader.length})
    kept = ~np.isin(rows, skipped)
    scene.tables.extend("mujoco:camera", {key: values[kept] for key, values in columns.items()})
    _note_left_out(reader, rows[kept])


def _columns(reader: Reader, bodies: Bodies, rows: Arr) -> dict[str, Arr]:
    unit = reader.length / 10  # USD gives a lens in tenths of the stage's unit
    size = np.column_stack([reader.numbers(rows, f"{way}Aperture", x, POSITIVE) for way, x in _APERTURE.items()]) * unit
    right, up = (reader.numbers(rows, f"{way}ApertureOffset", 0.0) * unit for way in _APERTURE)
    focal = reader.numbers(rows, "focalLength", 50.0, POSITIVE) * unit
    flat = reader.tokens(rows, "projection", "perspective", ("perspective", "orthographic")) == "orthographic"
    model = reader.tokens(rows, "mjc:projection", "auto", ("auto", "perspective", "orthographic", "fisheye"))
    flat = np.where(model == "auto", flat, model == "orthographic")
    pose = bodies.local_pose(rows)
    pose[flat, :3] = transform_point(pose, np.column_stack([right, up, np.zeros(len(rows))]))[flat]
    return {
        "label": np.array(reader.paths, object)[rows],
        "body": bodies.owner[rows],
        "transform": pose,
        "projection": np.select([flat, model == "fisheye"], [Projection.ORTHOGRAPHIC, Projection.FISHEYE]),
        "target": np.append(bodies.owner, [-1])[reader.target(rows, "mjc:target")],
        "fovy": np.where(flat, size[:, 1], field_of_view(size[:, 1], focal)),
        "sensorsize": size * ~flat[:, None],
        "intrinsic": np.column_stack([focal, focal, right, -up]) * ~flat[:, None],
    }


def _note_left_out(reader: Reader, rows: Arr) -> None:
    for names, level in ((_GEOMETRIC, logging.WARNING), (_PHOTOGRAPHIC, logging.INFO)):
        for name in names:
            values = reader.sample(name).values
            in_use = [row for row in rows[reader.authored(rows, name)] if _is_in_use(values[row])]
            reader.note("camera-attribute-ignored", in_use, f"{name} has no effect on its images", level)
    animated = reader.prims.nearest(reader.sample("source:animated").present)[rows] >= 0
    reader.note("animation-ignored", rows[animated], "the camera's time samples are not played", logging.INFO)


def _is_in_use(value: object) -> bool:
    return value not in _NEUTRAL if isinstance(value, str) else bool(np.asarray(value).any())
