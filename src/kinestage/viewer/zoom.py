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
    """A camera's direction, the distances that it was given, and when and whether a person last turned or moved it."""

    back: Arr
    sent: collections.deque[float] = field(default_factory=lambda: collections.deque(maxlen=300))
    turned: float = -math.inf
    taken_over: bool = False
    wanted_back: bool = False

    def is_due(self, camera: Any, distance: float) -> bool:
        """Note what a person has done to the camera, and return whether to move it to a distance [m] now."""
        offset = camera.position - camera.look_at
        back, now = normalize(offset), float(np.linalg.norm(offset))
        centred = np.linalg.norm(camera.look_at) < _CLOSE * now
        if np.linalg.norm(back - self.back) > _CLOSE:
            self.back, self.turned = back, time.monotonic()
        if not self.wanted_back and not (centred and min(abs(now / each - 1) for each in self.sent) < _CLOSE):
            self.taken_over = True
        differs = self.wanted_back or abs(now / distance - 1) > _CLOSE
        return differs and not self.taken_over and time.monotonic() > self.turned + _QUIET

    def move(self, client: Any, distance: float) -> None:
        """Put the camera at a distance [m] from the origin, looking at it."""
        with client.atomic():
            client.camera.position, client.camera.look_at = self.back * distance, np.zeros(3)
        self.sent.append(distance)
        self.wanted_back = False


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
        for page in self._pages.values():
            page.taken_over, page.wanted_back = False, True

    def set_position(self, position: Arr) -> None:
        """Move each camera along its own line of sight, to as far from the page's origin as `position` [m] is."""
        distance, clients = float(np.linalg.norm(position)), self._server.get_clients()
        initial = self._server.initial_camera
        if self._first or not clients:
            initial.position, initial.look_at, self._first = position, np.zeros(3), False
        self._pages = {number: page for number, page in self._pages.items() if number in clients}
        for number, client in clients.items():
            if number not in self._pages:  # while it loads, a page reports poses that nobody chose
                self._pages[number] = page = _Page(normalize(position))
                page.sent.extend((_UNSET, float(np.linalg.norm(initial.position))))
                page.move(client, distance)
            elif self._pages[number].is_due(client.camera, distance):
                self._pages[number].move(client, distance)
