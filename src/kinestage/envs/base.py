"""`ModelEnv`: the worlds of a model as a Gymnasium vector environment."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from kinestage.envs.draws import Draws
from kinestage.envs.infos import Info, add_info, final_info
from kinestage.errors import SimulationError, diagnose
from kinestage.model.model import Model
from kinestage.model.state import Control
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.rays.viewpoint import Camera
from kinestage.spatial import Arr

Verdict: TypeAlias = tuple[ArrayLike, ArrayLike, Mapping[str, Arr]]
"""A step's rewards and terminations, each (worlds,) or one for all, and its entries for the info, (worlds, ...)."""

_INPUTS = {
    "joint_dof": ("joint_f", "joint_act", "joint_target_qd"),
    "joint_coord": ("joint_target_q",),
    "mujoco:control": ("mujoco:ctrl",),
}


class ModelEnv(VectorEnv[Arr, Arr, Arr]):
    """Each world of a model is one environment. A task overrides any of the six methods from `act` to `start`.

    A world that diverges is truncated, with no reward, its last observation and "diverged" in the info.

    Args:
        model: The model. Its worlds must have equally many inputs and coordinates.
        substeps: Steps of the physics for each action.
        max_episode_steps: After so many actions an episode is truncated; None or -1: never.
        autoreset_mode: When a world whose episode has ended starts again: an `AutoresetMode`, or its value.
        action_space: That of one world. By default, the ranges of its actuators' inputs.
        render_mode: "rgb_array", or None.
        camera: What `render` looks through, as for `SolverMuJoCo.render`.
        width: Pixels of its images.
        height: Likewise.
        **solver_options: For `SolverMuJoCo`, such as `threads`.

    Attributes:
        model: The model.
        solver: Its solver.
        state: The state of all worlds.
        control: Their inputs. Each episode starts with those that it had at the first reset.
        dt: The time that one action lasts [s].
        random: A stream of random numbers for each world.
        episode_steps: How many actions each world's episode has had, (worlds,).
        ended: Which worlds wait for a new episode, (worlds,).
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012
    solver_class = SolverMuJoCo

    def __init__(
        self,
        model: Model,
        *,
        substeps: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        action_space: Box | None = None,
        render_mode: str | None = None,
        camera: Camera = 0,
        width: int = 480,
        height: int = 480,
        **solver_options: Any,
    ) -> None:
        self.substeps = checked_count(substeps, "substeps")
        unlimited = max_episode_steps is None or max_episode_steps == -1
        self.max_episode_steps = None if unlimited else checked_count(max_episode_steps, "max_episode_steps")
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be 'rgb_array' or None, got {render_mode!r}")
        self.autoreset_mode, self.render_mode = _mode(autoreset_mode), render_mode
        self.model, self.solver = model, self.solver_class(model, **solver_options)
        self.state, self.control = model.state(), model.control()
        if not isinstance(self.state.joint_q, np.ndarray):
            raise ValueError("an environment works on NumPy's arrays; finalize the model without a device")
        self.num_envs, self.dt = model.world_count, self.solver.timestep * substeps
        self.metadata = self.metadata | {
            "autoreset_mode": self.autoreset_mode,
            "render_fps": max(1, round(1 / self.dt)),
        }
        self.single_action_space: Box = _input_ranges(model) if action_space is None else action_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.random, self.episode_steps = Draws(self.num_envs), np.zeros(self.num_envs, int)
        self._lens, self._warned = (camera, width, height), False
        self.ended, self._observations = np.ones(self.num_envs, bool), np.zeros(0)

    # The task

    def act(self, actions: Arr) -> None:
        """Turn actions, (worlds, ...), into the inputs of a step. By default they are the actuators' inputs."""
        self.control.mujoco.ctrl.assign(actions.ravel())

    def observe(self) -> Arr:
        """Return the observations, (worlds, ...), and change nothing. By default, `joint_q` and then `joint_qd`."""
        return np.hstack([each.reshape(self.num_envs, -1) for each in (self.state.joint_q, self.state.joint_qd)])

    def judge(self, actions: Arr) -> Verdict:
        """Return the rewards, the terminations and the info of the step just taken. By default there are none."""
        return 0.0, False, {}

    def report(self) -> Mapping[str, Arr]:
        """Return entries for the info of both steps and resets, (worlds, ...) each."""
        return {}

    def randomize(self, worlds: Arr) -> None:
        """Edit the model for some worlds that are about to start, given as indices. The solver is then notified."""

    def start(self, worlds: Arr) -> None:
        """Choose how some worlds start, once they have been randomised. By default, as the model says."""
        self.solver.reset(self.state, worlds=worlds)

    # Gymnasium's side

    @cached_property
    def single_observation_space(self) -> Box:  # type: ignore[override]
        """One world's observations: unless a task assigns it, unbounded, with the shape and type of `observe`."""
        sample = self._observation_rows()
        return Box(-np.inf, np.inf, sample.shape[1:], sample.dtype.type)

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        """The observations of all worlds."""
        return batch_space(self.single_observation_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Arr, Info]:
        """Start new episodes, and return the observations and the info.

        Args:
            seed: World k gets `seed + k`, or its entry of a list; None: the streams go on.
            options: "reset_mask", (worlds,) booleans, chooses the worlds; by default, all.
        """
        chosen = self._reset_mask(options or {})
        if not len(self._observations) and not chosen.all():
            raise ResetNeeded("the first reset must be of all worlds, without a reset_mask")
        if seed is not None:
            self.random.seed(seed, np.flatnonzero(chosen))
            self._np_random = self.random.generators[chosen.argmax()].spawn(1)[0]
            self._np_random_seed = int(seed) if isinstance(seed, int | np.integer) else -1
        info: Info = {}
        self._restart(chosen, info)
        return self._observed().copy(), info

    def step(self, actions: ArrayLike) -> tuple[Arr, Arr, Arr, Arr, Info]:
        """Take an action in each world, and return observations, rewards, terminations, truncations and the info."""
        actions, waiting, info = self._checked(actions), self.ended.copy(), Info()
        self.act(actions)
        diverged = self._advance() & ~waiting
        self.episode_steps += 1
        rewards, terminated, terms = self.judge(actions)
        sound = ~(waiting | diverged)
        rewards = np.where(sound, self._per_world(rewards, "rewards"), 0.0).astype(float, copy=False)
        terminated = sound & self._per_world(terminated, "terminations").astype(bool)
        truncated = diverged | (sound & (self.episode_steps >= (self.max_episode_steps or np.inf)))
        add_info(info, {**self.report(), **terms}, sound)
        add_info(info, {"diverged": diverged}, diverged)
        self.ended = terminated | truncated
        if self.autoreset_mode == AutoresetMode.SAME_STEP and self.ended.any():
            info = final_info(info, self._observed(diverged), self.ended)
            waiting, diverged = self.ended.copy(), np.zeros_like(diverged)
        if waiting.any():
            self._restart(waiting, info)
        return self._observed(diverged).copy(), rewards, terminated, truncated, info

    def render(self) -> tuple[Arr, ...] | None:
        """Return each world's picture, (height, width, 3) bytes; None without a `render_mode`."""
        return tuple(self.solver.render(self.state, *self._lens, ("rgb",)).rgb) if self.render_mode else None

    def _reset_mask(self, options: Mapping[str, Any]) -> Arr:
        if unknown := options.keys() - {"reset_mask"}:
            raise ValueError(f"options has {min(unknown)!r}; the only one is 'reset_mask'")
        mask = np.asarray(options.get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, got shape {mask.shape} of {mask.dtype}")
        return mask

    def _checked(self, given: ArrayLike) -> Arr:
        actions = np.array(given)  # a task may keep or scale them, and the caller may reuse its array
        if not len(self._observations):
            raise ResetNeeded("call reset before the first step")
        if self.autoreset_mode == AutoresetMode.DISABLED and self.ended.any():
            raise ResetNeeded(f"world {self.ended.argmax()} has ended; reset it, with options={{'reset_mask': ended}}")
        if actions.shape != self.action_space.shape:
            raise ValueError(f"actions must have shape {self.action_space.shape}, got {actions.shape}")
        if not np.isfinite(actions).all():
            raise ValueError(f"the action of world {np.argwhere(~np.isfinite(actions))[0, 0]} is not finite")
        return actions

    def _per_world(self, given: ArrayLike, name: str) -> Arr:
        values = np.asarray(given)
        if values.shape not in ((), (self.num_envs,)):
            raise ValueError(f"the {name} from judge must have shape ({self.num_envs},), got {values.shape}")
        return values

    def _advance(self) -> Arr:
        """Step the physics, and return which worlds diverged."""
        diverged = np.zeros(self.num_envs, bool)
        try:
            self.solver.step(self.state, self.state, self.control, substeps=self.substeps)
        except SimulationError as error:
            diverged[error.worlds] = True
            if not self._warned:
                way_out = f" If it is frequent, use {error.advice}." if error.advice else ""
                text = f"World {error.worlds[0]} diverged: {error.cause}. Such episodes are truncated, with 'diverged'"
                diagnose("episode-diverged", f"{text} in the info, and not logged again.{way_out}")
                self._warned = True
        return diverged

    def _restart(self, chosen: Arr, info: Info) -> None:
        worlds = np.flatnonzero(chosen)
        self._restore_inputs(worlds)
        if type(self).randomize is not ModelEnv.randomize:
            self.randomize(worlds)
            self.solver.notify_model_changed(worlds=worlds)
        self.episode_steps[worlds], self.ended[worlds] = 0, False
        self.start(worlds)
        add_info(info, self.report(), chosen)

    @cached_property
    def _first_control(self) -> Control:
        return copy.deepcopy(self.control)

    def _restore_inputs(self, worlds: Arr) -> None:
        """Or a task that moves its targets a little with each action would carry them into the next episode."""
        for table, keys in _INPUTS.items():
            rows = self.model.extent(table).rows(worlds)
            for key in keys:
                self.control.get_field(key).put(rows, self._first_control.get_field(key).take(rows))

    def _observed(self, diverged: Arr | None = None) -> Arr:
        """Observe, but let the worlds that diverged keep what they saw last, as their numbers may be wild."""
        observations, space = self._observation_rows(), self.single_observation_space
        if observations.shape[1:] != space.shape:
            raise ValueError(f"observe returned rows of shape {observations.shape[1:]}, but the space is {space}")
        if diverged is not None:
            observations[diverged] = self._observations[diverged]
        self._observations = observations.astype(space.dtype, copy=False)
        return self._observations

    def _observation_rows(self) -> Arr:
        rows = np.array(given := self.observe())
        if rows.shape[:1] != (self.num_envs,):
            found = rows.shape or f"a {type(given).__name__}"
            raise ValueError(
                f"observe must return one array with a row for each of {self.num_envs} worlds, got {found}"
            )
        return rows


def checked_count(count: object, name: str) -> int:
    """Return an argument that counts something, or raise an error that names it."""
    if not isinstance(count, int | np.integer) or count < 1:
        raise ValueError(f"{name} must be an integer of at least 1, got {count!r}")
    return int(count)


def _mode(given: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(given)
    except ValueError:
        choices = ", ".join(repr(mode.value) for mode in AutoresetMode)
        raise ValueError(f"autoreset_mode must be an AutoresetMode or one of {choices}; got {given!r}") from None


def _input_ranges(model: Model) -> Box:
    sizes = model.extent("mujoco:control").sizes
    if not sizes.min() or sizes.min() != sizes.max():
        problem = "differ in their actuators' inputs" if sizes.max() else "have no actuators"
        raise ValueError(f"the worlds {problem}; give an action_space, and override act to apply it")
    ranges = model.tables.read("mujoco:actuator_ctrlrange", np.arange(sizes[0]))
    low, high = np.where(ranges[:, :1] < ranges[:, 1:], ranges, (-np.inf, np.inf)).astype(np.float32).T
    return Box(low, high)
