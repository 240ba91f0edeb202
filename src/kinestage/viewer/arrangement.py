"""Worlds side by side."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kinestage.model.enums import GeoType
from kinestage.model.kinematics import poses_of
from kinestage.model.merge import centred_grid
from kinestage.model.model import Model
from kinestage.spatial import Arr, transform_point

_PITCH = 1.5  # between worlds, in widths of one


class Arrangement(NamedTuple):
    """The rows on show, and how far each world is moved aside [m], (worlds + 1, 3). The last is the shared one."""

    bodies: Arr
    shapes: Arr
    shifts: Arr

    @classmethod
    def of(cls, model: Model, worlds: Arr, spacing: Sequence[float] | None = None) -> "Arrangement":
        """Return some worlds on a grid of a pitch [m], (3,); None: one that keeps them clear of each other."""
        shifts = np.zeros((model.world_count + 1, 3))
        if len(worlds) > 1:
            shifts[worlds] = centred_grid(len(worlds), spacing or _roomy_spacing(model))[:, :3]
        bodies, shapes = (np.flatnonzero(np.isin(model.worlds_of(table), [-1, *worlds])) for table in ("body", "shape"))
        return cls(bodies, shapes, shifts)


def _roomy_spacing(model: Model) -> tuple[float, ...]:
    """Return a level pitch at which the first world's shapes stay clear of their copies.

    Worlds that share more than a plane, such as terrain, stay where they are on it.
    """
    read, shapes = model.tables.read, model.extent("shape").rows(np.zeros(1, int))
    shapes = shapes[read("shape_type", shapes) != GeoType.PLANE]
    if not len(shapes) or (read("shape_type", model.shared_rows("shape")) != GeoType.PLANE).any():
        return (0.0, 0.0, 0.0)
    centres = transform_point(
        poses_of(model.state().body_q.numpy(), read("shape_body", shapes)), read("shape_transform", shapes)[:, :3]
    )
    reach = np.array(
        [
            np.abs(size if source is None else source.vertices * size).max()
            for size, source in zip(read("shape_scale", shapes), read("shape_source", shapes))
        ]
    )[:, None]
    width = _PITCH * ((centres + reach).max(0) - (centres - reach).min(0)).max()
    unit = min(1.0, 10.0 ** math.floor(math.log10(width or 1.0)))
    return tuple(0.0 if axis == model.up_axis else unit * math.ceil(width / unit) for axis in range(3))
