"""What Gymnasium's MuJoCo tasks have in common: their files, their keywords, and MuJoCo's own coordinates."""

import inspect
import os
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from kinestage.builder import ModelBuilder
from kinestage.envs.base import ModelEnv, Verdict, checked_count
from kinestage.fused.kernels.ports import PORTS
from kinestage.model.enums import MAXVAL, StateFlags
from kinestage.model.extents import chosen_worlds
from kinestage.spatial import Arr

XmlFile: TypeAlias = str | os.PathLike[str]
Range: TypeAlias = tuple[float, float]

_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"
_OPTIONS = ("threads", "backend", "max_episode_steps", "autoreset_mode", "render_mode", "width", "height")
_CAMERAS = ("camera_name", "camera_id")


class Locomotion(ModelEnv):
    """A robot from an MJCF file, rewarded for moving along X. The annotated attributes are its keywords.

    Attributes:
        init_qpos: The coordinates that episodes start near, as MuJoCo's `qpos`.
        init_qvel: The rates, likewise.
        observation_structure: How many entries each part of an observation has.
    """

    xml_file: XmlFile
    frame_skip: int = 5
    forward_reward_weight: float = 1.0
    ctrl_cost_weight: float = 0.1
    reset_noise_scale: float = 0.1
    exclude_current_positions_from_observation: bool = True

    POSITIONS: ClassVar[int]  # how many of the first coordinates say where on the floor the robot is
    NORMAL_RATES: ClassVar[bool]  # whether the noise of the first rates is normal, not uniform

    def __init__(self, num_envs: int = 1, **keywords: Any) -> None:
        own = self.defaults()
        if unknown := keywords.keys() - {*own, *_OPTIONS, *_CAMERAS}:
            choices = ", ".join([*own, *_OPTIONS, *_CAMERAS])
            raise TypeError(f"{type(self).__name__} does not take {min(unknown)!r}; its keywords are {choices}")
        vars(self).update({name: keywords[name] for name in own if name in keywords})
        robot, scene = ModelBuilder(), ModelBuilder()
        robot.add_mjcf(_located(self.xml_file))
        scene.replicate(robot, checked_count(num_envs, "num_envs"))
        options = {name: keywords[name] for name in _OPTIONS if name in keywords}
        substeps = checked_count(self.frame_skip, "frame_skip")
        super().__init__(scene.finalize(), substeps=substeps, camera=_camera(keywords), **options)
        self._mj_model = self.solver.mj_model
        self.init_qpos, self.init_qvel = self._mj_model.qpos0.copy(), np.zeros(self._mj_model.nv)
        self._skipped = self.POSITIONS * self.exclude_current_positions_from_observation
        sizes = {name: each[0].size for name, each in self._parts().items()}
        self.observation_structure = {"skipped_qpos": self._skipped, **sizes}

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Return the keywords that it shares with Gymnasium's task, with their defaults."""
        owners = [each for each in reversed(cls.__mro__) if issubclass(each, Locomotion)]
        return {name: getattr(cls, name) for each in owners for name in inspect.get_annotations(each) if name.islower()}

    @property
    def qpos(self) -> Arr:
        """MuJoCo's coordinates after the last step or reset, (worlds, nq). To change them, call `set_state`."""
        return np.asarray(self.state.get_field(PORTS["qpos"].key)).reshape(self.num_envs, -1)

    @property
    def qvel(self) -> Arr:
        """MuJoCo's rates, likewise, (worlds, nv)."""
        return np.asarray(self.state.get_field(PORTS["qvel"].key)).reshape(self.num_envs, -1)

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike, worlds: ArrayLike | None = None) -> None:
        """Put some worlds, by default all, at MuJoCo's `qpos` and `qvel`: a row for each of them, or one for all."""
        ids = chosen_worlds(None, worlds, self.num_envs)
        for name, given, own in (("qpos", qpos, self.qpos), ("qvel", qvel, self.qvel)):
            if np.shape(given) not in (own.shape[1:], (len(ids), own.shape[1])):
                raise ValueError(f"{name} must have shape {(len(ids), own.shape[1])}, got {np.shape(given)}")
            if not (np.abs(given) <= MAXVAL).all():
                raise ValueError(f"{name} is not finite")
        self.qpos[ids], self.qvel[ids] = qpos, qvel
        for joints in (self.state.joint_q, self.state.joint_qd):
            joints.reshape(self.num_envs, -1)[ids] = np.nan  # a reset that keeps these finds them from MuJoCo's
        self.solver.reset(self.state, worlds=ids, flags=StateFlags.BODY_F)

    def start(self, worlds: Arr) -> None:
        scale, dofs = self.reset_noise_scale, len(self.init_qvel)
        offsets = self.random.uniform(worlds, -scale, scale, len(self.init_qpos))
        if self.NORMAL_RATES:
            rates = scale * self.random.normal(worlds, dofs)
        else:
            rates = self.random.uniform(worlds, -scale, scale, dofs)
        self.set_state(self.init_qpos + offsets, self.init_qvel + rates, worlds)

    def act(self, actions: Arr) -> None:
        self._before = self._position().copy()
        super().act(actions)

    def observe(self) -> Arr:
        return np.hstack([each.reshape(self.num_envs, -1) for each in self._parts().values()])

    def judge(self, actions: Arr) -> Verdict:
        velocity = (self._position() - self._before) / self.dt
        terms = {"reward_forward": self.forward_reward_weight * velocity[:, 0], **self._terms(actions)}
        return sum(terms.values()), False, dict(zip(("x_velocity", "y_velocity"), velocity.T)) | terms

    def _parts(self) -> dict[str, Arr]:
        """Return the parts of the observations, (worlds, ...) each."""
        return {"qpos": self.qpos[:, self._skipped :], "qvel": self.qvel}

    def _position(self) -> Arr:
        """Return the point whose progress is rewarded [m], (worlds, `POSITIONS`)."""
        return self.qpos[:, : self.POSITIONS]

    def _terms(self, actions: Arr) -> dict[str, Arr]:
        """Return the terms of the reward, apart from those for progress and for health, by their keys in the info."""
        return {"reward_ctrl": -self.ctrl_cost_weight * np.square(actions).sum(1)}


class Upright(Locomotion):
    """A robot that is also rewarded for not falling."""

    healthy_reward: float = 1.0
    terminate_when_unhealthy: bool = True

    def judge(self, actions: Arr) -> Verdict:
        rewards, _, info = super().judge(actions)
        healthy = self._healthy()
        bonus = healthy * self.healthy_reward
        return np.add(bonus, rewards), ~healthy & bool(self.terminate_when_unhealthy), {**info, "reward_survive": bonus}

    def _healthy(self) -> Arr:
        """Return which robots have not fallen, (worlds,)."""
        raise NotImplementedError


def inside(values: Arr, bounds: Range) -> Arr:
    """Return which values are strictly between two bounds."""
    return (bounds[0] < values) & (values < bounds[1])


def _located(xml_file: XmlFile) -> Path:
    """As in Gymnasium, text that does not start like a path names one of its own files."""
    if isinstance(xml_file, str) and not xml_file.startswith((".", "~")):
        return _ASSETS / xml_file
    return Path(xml_file).expanduser()


def _camera(keywords: dict[str, Any]) -> Any:
    given = [keywords[name] for name in _CAMERAS if keywords.get(name) is not None]
    if len(given) > 1:
        raise ValueError("give camera_name or camera_id, not both")
    return given[0] if given else "track"
