"""One world as a plain Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from kinestage.envs.base import ModelEnv
from kinestage.envs.infos import Info, only_world
from kinestage.spatial import Arr


class SingleEnv(gymnasium.Env[Arr, Arr]):
    """A `gymnasium.Env`, for the tools that take no vector, such as `check_env`.

    Args:
        vector: An environment of one world. From now on it restarts only when it is reset.

    Attributes:
        vector: That environment, with the model, the solver and the state.
        dt: The time that one action lasts [s].
    """

    metadata: dict[str, Any] = {"render_modes": ModelEnv.metadata["render_modes"]}  # noqa: RUF012

    def __init__(self, vector: ModelEnv) -> None:
        if vector.num_envs != 1:
            raise ValueError(f"a SingleEnv needs an environment of one world, not of {vector.num_envs}")
        vector.autoreset_mode = vector.metadata["autoreset_mode"] = AutoresetMode.DISABLED
        self.vector, self.render_mode, self.dt = vector, vector.render_mode, vector.dt
        self.metadata = self.metadata | {"render_fps": vector.metadata["render_fps"]}
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Arr, Info]:
        """Start an episode, and return the observation and the info. The world draws from `np_random`."""
        super().reset(seed=seed)
        self.vector.random.generators[0] = self.np_random
        if seed is not None:
            self.vector.np_random = self.np_random.spawn(1)[0]
        observations, info = self.vector.reset(options=options)
        return observations[0], only_world(info)

    def step(self, action: ArrayLike) -> tuple[Arr, float, bool, bool, Info]:
        """Take an action, and return the observation, the reward, whether it terminated or truncated, and the info."""
        self.vector.ended[0] = False  # a plain environment may be stepped beyond its end
        observations, rewards, terminated, truncated, info = self.vector.step(np.asarray(action)[None])
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), only_world(info)

    def render(self) -> Any:
        """Return the picture, (height, width, 3) bytes; None without a `render_mode`."""
        pictures = self.vector.render()
        return pictures and pictures[0]
