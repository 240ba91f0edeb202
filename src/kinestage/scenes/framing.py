"""Where a camera must be to keep a moving scene in view."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage import spatial
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.model.kinematics import poses_of
from kinestage.model.model import Model
from kinestage.solvers.rays.scene import drawn
from kinestage.solvers.rays.viewpoint import Viewpoint, level_axes
from kinestage.spatial import Arr

FOVY = 40.0
"""Of the camera that keeps a scene in view [degrees]."""

_MARGIN, _LEAST_MARGIN = 1.2, 1.07
_GLIDE, _CLOSE_IN = 0.25, 1.5  # seconds
# In radii: of the moving shapes now, and then twice of the scene at its start.
_NEARBY, _FALLEN, _STRAYED = 3.0, 3.0, 12.0


class Balls(NamedTuple):
    """A ball about each of some shapes: centres [m], (n, 3), and radii [m], (n,)."""

    centres: Arr
    radii: Arr

    def take(self, chosen: Arr) -> "Balls":
        """Return some of them."""
        return Balls(self.centres[chosen], self.radii[chosen])

    def reach_from(self, point: Arr) -> Arr:
        """Return how far [m] the far side of each is from a point."""
        return np.asarray(np.linalg.norm(self.centres - point, axis=1) + self.radii)

    def hull(self) -> tuple[Arr, float]:
        """Return the centre and the radius of a ball about them all."""
        if not len(self.radii):
            return np.zeros(3), 1.0
        centre = ((self.centres - self.radii[:, None]).min(0) + (self.centres + self.radii[:, None]).max(0)) / 2
        return centre, float(self.reach_from(centre).max())


class Subject:
    """What is worth looking at among some shapes: those on bodies, and the scenery that is small and near them.

    Args:
        model: The model.
        shapes: Its rows.
        body_q: Where all its bodies are at first, (bodies, 7).
        shifts: How far each shape is moved aside [m], (shapes, 3).

    Attributes:
        radius: How large it is at first [m].
    """

    def __init__(self, model: Model, shapes: Arr, body_q: Arr, shifts: Arr | None = None) -> None:
        read = model.tables.read
        kept = shown(model, shapes) & (read("shape_type", shapes) != GeoType.PLANE)
        self._shifts, rows = 0.0 if shifts is None else shifts[kept], shapes[kept]
        self._bodies, self._up = read("shape_body", rows), int(model.up_axis)
        centres, self._radii = _local_balls(model, rows)
        self._centres = spatial.transform_point(read("shape_transform", rows), centres)
        self._moves = self._bodies >= 0 if (self._bodies >= 0).any() else np.ones(len(rows), bool)
        self.radius, self._floor = math.inf, -math.inf
        self.radius = self.balls(body_q)[1].hull()[1]
        lowest = (self._placed(body_q).centres[:, self._up] - self._radii).min(initial=0.0)
        self._floor = lowest - _FALLEN * self.radius

    def _placed(self, body_q: Arr) -> Balls:
        return Balls(spatial.transform_point(poses_of(body_q, self._bodies), self._centres) + self._shifts, self._radii)

    def balls(self, body_q: Arr) -> tuple[Balls, Balls]:
        """Return the moving shapes, and those with their scenery. What falls or flies far from the rest is let go."""
        every = self._placed(body_q)
        moving = every.take(self._moves & np.isfinite(every.centres).all(1))
        if (aloft := moving.centres[:, self._up] > self._floor).any():
            moving = moving.take(aloft)
        if len(moving.radii):
            middle = moving.centres[moving.reach_from(np.median(moving.centres, 0)).argmin()]
            moving = moving.take(np.linalg.norm(moving.centres - middle, axis=1) <= _STRAYED * self.radius)
        centre, radius = moving.hull()
        scenery = every.take(~self._moves & (every.reach_from(centre) <= _NEARBY * radius))
        return moving, Balls(*map(np.concatenate, zip(moving, scenery)))


class Framing:
    """A camera that glides after a subject, and backs away at once where a moving shape would leave the picture.

    Args:
        subject: What it looks at.
        up_axis: The model's.
        direction: From the subject toward the camera, (3,); None: from the front, a little to the right and above.
        slack: How far, in its radii, the subject may be from the middle without the camera moving.
    """

    def __init__(self, subject: Subject, up_axis: int, direction: ArrayLike | None = None, slack: float = 0.0) -> None:
        back = np.roll((0.42, -0.8, 0.42), up_axis + 1) if direction is None else direction
        self._subject, self._axes = subject, level_axes(spatial.as_direction(back, "direction"), up_axis)
        self._slack, self._target, self._distance = slack, np.full(3, np.nan), math.nan

    def viewpoint(self, body_q: Arr, aspect: float, seconds: float = math.inf) -> Viewpoint:
        """Return the camera `seconds` [s] after the last, for a picture `aspect` times as wide as it is high."""
        moving, whole = self._subject.balls(body_q)
        centre, radius = whole.hull()
        if seconds == math.inf or math.isnan(self._distance):
            self._target, self._distance = centre, 0.0
        lag, allowed = float(np.linalg.norm(self._target - centre)), self._slack * radius
        if lag > allowed:
            left = min(allowed + (lag - allowed) * math.exp(-seconds / _GLIDE), radius / 2)
            self._target = centre + (self._target - centre) * (left / lag)
        roomy = _MARGIN * self._fit(whole, aspect)
        roomy = min(max(self._distance, roomy), roomy * (1 + 2 * self._slack))
        eased = roomy + (self._distance - roomy) * math.exp(
            -seconds / (_CLOSE_IN if roomy < self._distance else _GLIDE)
        )
        self._distance = max(eased, _LEAST_MARGIN * self._fit(moving, aspect)) if self._distance else roomy
        return Viewpoint(self._target + self._axes[:, 2] * self._distance, self._target, FOVY)

    def _fit(self, balls: Balls, aspect: float) -> float:
        """Return the least distance [m] from the target at which some balls are wholly in the picture."""
        if not len(balls.radii):
            return 3.0
        seen, slopes = (balls.centres - self._target) @ self._axes, math.tan(math.radians(FOVY / 2)) * np.r_[aspect, 1]
        return float((seen[:, 2:] + (np.abs(seen[:, :2]) + balls.radii[:, None] * np.hypot(1, slopes)) / slopes).max())


def shown(model: Model, shapes: Arr) -> Arr:
    """Return which of some shapes a picture has."""
    flags, groups, bodies, opacities = (
        model.tables.read(key, shapes) for key in ("shape_flags", "mujoco:geom_group", "shape_body", "shape_opacity")
    )
    return np.asarray(drawn(flags[None], groups[None], bodies[None], model.tables.count("body"))[0] & (opacities > 0))


def _local_balls(model: Model, shapes: Arr) -> Balls:
    """Return a ball about each shape, in its own frame."""
    kinds, sizes, sources = (model.tables.read(f"shape_{name}", shapes) for name in ("type", "scale", "source"))
    centres, halves = np.zeros((len(shapes), 3)), np.array(sizes, float)
    for source in {each for each in sources if isinstance(each, Mesh | Heightfield)}:
        rows, low, high = sources == source, source.vertices.min(0), source.vertices.max(0)
        centres[rows], halves[rows] = (high + low) / 2 * sizes[rows], (high - low) / 2 * sizes[rows]
    rules = {
        GeoType.SPHERE: halves[:, 0],
        GeoType.ELLIPSOID: halves.max(1, initial=0),
        GeoType.CAPSULE: halves[:, 0] + halves[:, 1],
        GeoType.CYLINDER: np.hypot(halves[:, 0], halves[:, 1]),
        GeoType.CONE: np.hypot(halves[:, 0], halves[:, 1]),
    }
    return Balls(
        centres, np.select([kinds == kind for kind in rules], list(rules.values()), np.linalg.norm(halves, axis=1))
    )
