"""A camera that is no part of the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kinestage.spatial import Arr, as_direction, as_vector, normalize


class Viewpoint(NamedTuple):
    """A level pinhole camera, in the world's frame.

    Attributes:
        position: Where it is [m], (3,).
        look_at: The point in the middle of the image [m], (3,).
        fovy: The angle from the top of the image to the bottom [degrees].
    """

    position: ArrayLike
    look_at: ArrayLike
    fovy: float = 45.0

    def frame(self, up_axis: int) -> Arr:
        """Return its axes and then its position, (3, 4)."""
        position, target = (np.array(as_vector(each, 3, name)) for each, name in zip(self, ("position", "look_at")))
        if not 0 < self.fovy < 180:
            raise ValueError(f"fovy must be between 0 and 180 degrees, got {self.fovy!r}")
        return np.column_stack([level_axes(as_direction(position - target, "position - look_at"), up_axis), position])


Camera = str | int | Viewpoint | Callable[[Arr], Viewpoint]
"""One of the model's, by label or index within a world; a `Viewpoint`; or a function from `body_q` to one."""


def level_axes(back: ArrayLike, up_axis: int) -> Arr:
    """Return the right, up and back of a camera that does not roll, as the columns of (3, 3)."""
    back = normalize(back)
    right = np.cross(np.eye(3)[up_axis], back)
    right = normalize(right) if np.linalg.norm(right) > 1e-9 else np.eye(3)[(up_axis + 1) % 3]
    return np.column_stack([right, np.cross(back, right), back])
