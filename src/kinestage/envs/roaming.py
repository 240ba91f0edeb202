"""Gymnasium's robots that move in space: Ant and Humanoid. They observe what a step leaves in MuJoCo's `mjData`."""

from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from kinestage.envs.locomotion import Range, Upright, XmlFile, inside
from kinestage.model.extents import chosen_worlds
from kinestage.solvers.leftovers import LeftoverSolver
from kinestage.spatial import Arr


class Roamer(Upright):
    """A robot on a free joint."""

    include_cfrc_ext_in_observation: bool = True

    POSITIONS = 2
    solver_class = LeftoverSolver

    def __init__(self, num_envs: int = 1, **keywords: Any) -> None:
        super().__init__(num_envs, **keywords)
        data = mujoco.MjData(self._mj_model)
        mujoco.mj_forward(self._mj_model, data)
        self._senses_loads = bool(data.flg_rnepost)

    @property
    def _data(self) -> dict[str, Arr]:
        assert isinstance(self.solver, LeftoverSolver)
        return self.solver.leftovers

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike, worlds: ArrayLike | None = None) -> None:
        data = self._data  # read first, so that the reset fills it also after an edit
        super().set_state(qpos, qvel, worlds)
        if not self._senses_loads:  # only a sensor has MuJoCo find these at a reset
            data["cfrc_ext"][chosen_worlds(None, worlds, self.num_envs)] = 0.0

    def report(self) -> dict[str, Arr]:
        x, y = self.qpos[:, :2].T
        return {"x_position": x, "y_position": y, "distance_from_origin": np.hypot(x, y)}


class Ant(Roamer):
    """Gymnasium's Ant-v5."""

    xml_file: XmlFile = "ant.xml"
    ctrl_cost_weight: float = 0.5
    contact_cost_weight: float = 5e-4
    contact_force_range: Range = (-1.0, 1.0)
    healthy_z_range: Range = (0.2, 1.0)
    main_body: int | str = 1

    NORMAL_RATES = True

    def __init__(self, num_envs: int = 1, **keywords: Any) -> None:
        super().__init__(num_envs, **keywords)
        labels = self.model.tables.read("body_label", self.solver.mjc_body_to_newton[0, 1:])
        names = ["world", *(label.rpartition("/")[2] for label in labels)]
        if self.main_body not in (*names, *range(len(names))):
            raise ValueError(f"main_body must be one of {names} or its index, got {self.main_body!r}")
        self._main = names.index(self.main_body) if isinstance(self.main_body, str) else self.main_body

    def _forces(self) -> Arr:
        return self._data["cfrc_ext"].clip(*self.contact_force_range)

    def _parts(self) -> dict[str, Arr]:
        return super()._parts() | {"cfrc_ext": _if(self.include_cfrc_ext_in_observation, self._forces()[:, 1:])}

    def _position(self) -> Arr:
        return self._data["xpos"][:, self._main, :2]

    def _terms(self, actions: Arr) -> dict[str, Arr]:
        return super()._terms(actions) | {"reward_contact": -self.contact_cost_weight * _squared(self._forces())}

    def _healthy(self) -> Arr:
        (low, high), height = self.healthy_z_range, self.qpos[:, 2]
        return (low <= height) & (height <= high)


class Humanoid(Roamer):
    """Gymnasium's Humanoid-v5."""

    xml_file: XmlFile = "humanoid.xml"
    forward_reward_weight: float = 1.25
    reset_noise_scale: float = 1e-2
    healthy_reward: float = 5.0
    healthy_z_range: Range = (1.0, 2.0)
    contact_cost_weight: float = 5e-7
    contact_cost_range: Range = (-np.inf, 10.0)
    include_cinert_in_observation: bool = True
    include_cvel_in_observation: bool = True
    include_qfrc_actuator_in_observation: bool = True

    NORMAL_RATES = False

    def report(self) -> dict[str, Arr]:
        data = self._data
        return super().report() | {"tendon_length": data["ten_length"], "tendon_velocity": data["ten_velocity"]}

    def _parts(self) -> dict[str, Arr]:
        data = self._data
        return super()._parts() | {
            "cinert": _if(self.include_cinert_in_observation, data["cinert"][:, 1:]),
            "cvel": _if(self.include_cvel_in_observation, data["cvel"][:, 1:]),
            "qfrc_actuator": _if(self.include_qfrc_actuator_in_observation, data["qfrc_actuator"][:, 6:]),
            "cfrc_ext": _if(self.include_cfrc_ext_in_observation, data["cfrc_ext"][:, 1:]),
            **{name: _if(False, data[name]) for name in ("ten_length", "ten_velocity")},  # listed, but never seen
        }

    def _position(self) -> Arr:
        return self._data["subtree_com"][:, 0, :2]

    def _terms(self, actions: Arr) -> dict[str, Arr]:
        cost = np.clip(self.contact_cost_weight * _squared(self._data["cfrc_ext"]), *self.contact_cost_range)
        return super()._terms(actions.astype(float)) | {"reward_contact": -cost}

    def _healthy(self) -> Arr:
        return inside(self.qpos[:, 2], self.healthy_z_range)


def _if(included: bool, part: Arr) -> Arr:
    return part if included else part[:, :0]


def _squared(forces: Arr) -> Arr:
    return np.asarray(np.einsum("wbi,wbi->w", forces, forces))
