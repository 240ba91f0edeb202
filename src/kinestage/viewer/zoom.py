"""How far each page's camera is from the middle of the picture.

To follow something, the drawing moves and the cameras stay, which never gets in the way of a hand that turns one.
"""

import collections
import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinestage.scenes.framing import FOVY
from kinestage.spatial import Arr, normalize

_QUIET = 0.7  # seconds after a turn of the camera
_CLOSE = 2e-3
_UNSET = math.sqrt(27)  # the distance that a page reports until it has taken up the initial camera


@dataclass
class _Page:
    back: Arr
    sent: collections.deque[float] = field(default_factory=lambda: collections.deque(maxlen=300))
    turned: float = -math.inf
    taken_over: bool = False


class Zoom:
    """Sets the distance of each page's camera, until someone there zooms or pans."""

    def __init__(self, server: Any, up_axis: int) -> None:
        self._server, self._pages, self._first = server, dict[int, _Page](), True
        server.scene.set_up_direction("+" + "xyz"[up_axis])
        server.initial_camera.up, server.initial_camera.fov = np.eye(3)[up_axis], math.radians(FOVY)

    @property
    def aspect(self) -> float:
        """The width per height of the narrowest page."""
        aspects = (client.camera.aspect for client in self._server.get_clients().values())
        return float(min((each for each in aspects if 0.1 < each < 10), default=1.0))

    def set_range(self, near: float, far: float) -> None:
        """Set the distances [m] between which things are drawn."""
        for camera in self.cameras():
            camera.near, camera.far = near, far

    def cameras(self) -> list[Any]:
        """Return the camera that a new page gets, and those of the open ones."""
        return [self._server.initial_camera, *(client.camera for client in self._server.get_clients().values())]

    def resume(self) -> None:
        """Take the cameras back."""
        self._pages.clear()

    def set_position(self, position: Arr) -> None:
        """Move each camera along its own line of sight, to as far from the page's origin as `position` [m] is."""
        distance, clients = float(np.linalg.norm(position)), self._server.get_clients()
        if self._first or not clients:
            initial, self._first = self._server.initial_camera, False
            initial.position, initial.look_at = position, np.zeros(3)
        self._pages = {number: page for number, page in self._pages.items() if number in clients}
        for number, client in clients.items():
            camera = client.camera
            offset = camera.position - camera.look_at
            back, now = normalize(offset), float(np.linalg.norm(offset))
            if number not in self._pages and math.isclose(now, _UNSET, rel_tol=1e-6):
                continue
            page, centred = self._pages.setdefault(number, _Page(back)), np.linalg.norm(camera.look_at) < _CLOSE * now
            if np.linalg.norm(back - page.back) > _CLOSE:
                page.back, page.turned = back, time.monotonic()
            if not page.sent:
                page.sent.append(now)
            elif not centred or min(abs(now / each - 1) for each in page.sent) > _CLOSE:
                page.taken_over = True
            moves = abs(now / distance - 1) > _CLOSE or not centred
            if moves and not page.taken_over and time.monotonic() > page.turned + _QUIET:
                with client.atomic():
                    camera.position, camera.look_at = back * distance, np.zeros(3)
                page.sent.append(distance)
