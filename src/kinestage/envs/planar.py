"""Gymnasium's robots that move in a plane: HalfCheetah, Hopper and Walker2d."""

import numpy as np

from kinestage.envs.locomotion import Locomotion, Range, Upright, XmlFile, inside
from kinestage.spatial import Arr

_FASTEST_SEEN = 10.0  # rates are clipped to this in the observations of the robots that can fall


class HalfCheetah(Locomotion):
    """Gymnasium's HalfCheetah-v5."""

    xml_file: XmlFile = "half_cheetah.xml"

    POSITIONS, NORMAL_RATES = 1, True

    def report(self) -> dict[str, Arr]:
        return {"x_position": self.qpos[:, 0]}


class Walker2d(Upright):
    """Gymnasium's Walker2d-v5."""

    xml_file: XmlFile = "walker2d_v5.xml"
    frame_skip: int = 4
    ctrl_cost_weight: float = 1e-3
    reset_noise_scale: float = 5e-3
    healthy_z_range: Range = (0.8, 2.0)
    healthy_angle_range: Range = (-1.0, 1.0)

    POSITIONS, NORMAL_RATES = 1, False

    def report(self) -> dict[str, Arr]:
        return {"x_position": self.qpos[:, 0], "z_distance_from_origin": self.qpos[:, 1] - self.init_qpos[1]}

    def _parts(self) -> dict[str, Arr]:
        return super()._parts() | {"qvel": self.qvel.clip(-_FASTEST_SEEN, _FASTEST_SEEN)}

    def _healthy(self) -> Arr:
        return inside(self.qpos[:, 1], self.healthy_z_range) & inside(self.qpos[:, 2], self.healthy_angle_range)


class Hopper(Walker2d):
    """Gymnasium's Hopper-v5."""

    xml_file: XmlFile = "hopper.xml"
    healthy_z_range: Range = (0.7, np.inf)
    healthy_angle_range: Range = (-0.2, 0.2)
    healthy_state_range: Range = (-100.0, 100.0)

    def _healthy(self) -> Arr:
        others = np.hstack([self.qpos[:, 2:], self.qvel])
        return np.asarray(super()._healthy() & inside(others, self.healthy_state_range).all(1))
