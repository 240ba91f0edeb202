"""Cameras. USD gives a lens in tenths of the stage's unit."""

import numpy as np

from kinestage.bridge import attributes
from kinestage.bridge.exporter.ledger import Ledger
from kinestage.mjmodel.enums import Projection

_FILM_HEIGHT = 0.024  # m, for a camera that has only a field of view
_CLIPPING = (0.001, 1e6)  # m; the fallback would hide all within a metre


def write_cameras(ledger: Ledger) -> None:
    """Add each camera below its body."""
    plan = ledger.plan

    def get(name: str) -> np.ndarray:
        return ledger.get(f"mujoco:cam_{name}")

    parents = np.where(get("body") < 0, ledger.root, ledger.prim_of("body", get("body")))
    prims = ledger.prims["mujoco:camera"] = plan.add_each(parents, get("label"), "Camera")
    plan.apply(prims, "MjcCameraAPI")
    plan.place(prims, get("transform"))
    plan.relate(prims, "mjc:target", ledger.prim_of("body", get("target")))
    ledger.write(attributes.CAMERAS, np.arange(len(prims)))

    flat, fisheye = get("projection") == Projection.ORTHOGRAPHIC, get("projection") == Projection.FISHEYE
    sensed = (get("sensorsize") > 0).all(1) & (get("intrinsic")[:, 1] > 0) & ~flat
    height = np.where(flat, get("fovy"), _FILM_HEIGHT)
    size = np.column_stack([height * get("resolution")[:, 0] / get("resolution")[:, 1].clip(1), height])
    size = np.where(sensed[:, None], get("sensorsize"), size)
    focal = np.where(sensed, get("intrinsic")[:, 1], height / 2 / np.tan(np.radians(get("fovy").clip(max=179.0)) / 2))
    shift = get("intrinsic")[:, 2:] * sensed[:, None]
    plan.set(prims, "projection", "token", "orthographic", flat)
    plan.set(prims, "mjc:projection", "token", "fisheye", fisheye)
    plan.set(prims, "focalLength", "float", 10 * focal, ~flat)
    plan.set(prims, "clippingRange", "float2", [_CLIPPING] * len(prims))
    for way, extent, offset in zip(("horizontal", "vertical"), size.T, (shift * (1, -1)).T):
        plan.set(prims, f"{way}Aperture", "float", 10 * extent)
        plan.set(prims, f"{way}ApertureOffset", "float", 10 * offset, offset != 0)

    ledger.told(*(f"mujoco:cam_{name}" for name in ("body", "target", "transform", "projection", "fovy")))
    ledger.imported("mujoco:cam_fovy")[~flat & (get("fovy") > 179.0)] = np.nan
    ledger.imported("mujoco:cam_sensorsize")[~flat] = size[~flat]
    ledger.imported("mujoco:cam_intrinsic")[~flat] = np.column_stack([focal, focal, shift])[~flat]
