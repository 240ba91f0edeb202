"""A spring from the mouse to a point on a body."""

import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.model.enums import JointType
from kinestage.model.kinematics import mocap_bodies
from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.spatial import Arr

_PULL = 100.0  # m/s², at a stretch of one radius of the scene


class _Drag(NamedTuple):
    """A body, and where it was caught and where the mouse is now, in its world [m]."""

    body: int
    start: Arr
    end: Arr
    client: int


class Pull:
    """Turns drags into forces, which suit the mass of the whole tree that is caught.

    Args:
        model: The model.
        radius: How large a world is [m].
    """

    def __init__(self, model: Model, radius: float) -> None:
        self._model, self._rate = model, math.sqrt(_PULL / radius)
        self._drag: _Drag | None = None
        self._caught: tuple[Arr, int, Arr, float] | None = None

    @property
    def active(self) -> bool:
        """Whether a body is held."""
        return self._drag is not None

    def on_drag(self, body: int, shift: Arr, event: Any) -> None:
        """Take an event, on any thread. In the page, the body is `shift` [m] from where it is in its world."""
        start, end, drag = np.array(event.start_position) - shift, np.array(event.end_position) - shift, self._drag
        if event.phase == "end" or body < 0 or not np.isfinite([start, end]).all():
            self._drag = None
        elif event.phase == "start":
            self._drag = _Drag(body, start, end, event.client_id)
        elif drag is not None:
            self._drag = drag._replace(end=end)

    def let_go(self, unless_by: Container[int] = ()) -> None:
        """End the drag, unless it is that of one of some pages."""
        if (drag := self._drag) is not None and drag.client not in unless_by:
            self._drag = None

    def force(self, state: State, seconds: float) -> tuple[int, Arr] | None:
        """Return a body and its share of `body_f`, (6,), to be held for `seconds` [s]. A mocap body is just moved."""
        if (drag := self._drag) is None:
            return None
        if self._caught is None or self._caught[0] is not drag.start:
            body, mass = self._carrier(drag.body)
            self._caught = (
                drag.start,
                body,
                spatial.transform_point(spatial.transform_inverse(state.body_q[body]), drag.start),
                mass,
            )
        _, body, local, mass = self._caught
        get, pose, twist = (
            self._model.tables.get,
            np.array(state.body_q[body], float),
            np.array(state.body_qd[body], float),
        )
        stretch = drag.end - spatial.transform_point(pose, local)
        if mocap_bodies(self._model)[body]:
            state.body_q[body, :3] = state.body_q[body, :3] + stretch
            return None
        if not (own_mass := get("body_mass", body)) > 0:
            return None
        turn, arm = spatial.quat_to_matrix(pose[3:]), spatial.quat_rotate(pose[3:], local - get("body_com", body))
        lever = np.cross(np.eye(3), arm)
        inertia = turn @ np.reshape(get("body_inertia", body), (3, 3)) @ turn.T
        mobility = np.eye(3) / own_mass + lever @ np.linalg.pinv(inertia) @ lever.T
        # The force is the one at the end of the step if the body were alone, so it is steady on the lightest link.
        stiffness, damping = mass * self._rate**2, mass * self._rate * (2 + self._rate * seconds)
        velocity = twist[:3] + np.cross(twist[3:], arm)
        force = np.linalg.solve(np.eye(3) + seconds * damping * mobility, stiffness * stretch - damping * velocity)
        return body, np.r_[force, np.cross(arm, force)]

    def _carrier(self, body: int) -> tuple[int, float]:
        """Return the heaviest body that one is welded to, and the mass [kg] of its tree."""
        model = self._model
        rows = model.rows_seen("joint", np.maximum(model.worlds_of("body")[[body]], 0))
        kinds, parents, children = (model.tables.read(f"joint_{name}", rows) for name in ("type", "parent", "child"))

        def joined(joints: Arr) -> Arr:
            found, ends = np.array([body]), np.stack([parents, children])[:, joints & (parents >= 0)]
            while len(more := np.union1d(found, ends[:, np.isin(ends, found).any(0)])) > len(found):
                found = more
            return found

        welded, tree = joined(kinds == JointType.FIXED), joined(kinds != JointType.FREE)
        masses = np.where(mocap_bodies(model)[welded], np.inf, model.tables.read("body_mass", welded))
        return int(welded[masses.argmax()]), float(model.tables.read("body_mass", tree).sum())
