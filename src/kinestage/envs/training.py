"""Training with the PPO of `rsl-rl-lib`, which needs the `train` extra."""

import contextlib
import io
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from kinestage.errors import MissingExtraError

if find_spec("rsl_rl") is None:
    raise MissingExtraError.of("Training", "train")

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import ArrayLike
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from kinestage.envs.base import ModelEnv, checked_count
from kinestage.spatial import Arr

__all__ = ["Policy", "RslEnv", "train"]

_LINES = 20  # of progress in one training


class RslEnv(VecEnv):  # type: ignore[misc]
    """An environment for the runners of `rsl_rl`. Its observations are the group "policy", and actions are clipped.

    Args:
        env: A `ModelEnv`, or vector wrappers around one, in any autoreset mode. It is reset here, and a world restarts
            in the step that ends it.
        seed: For that first reset.

    Attributes:
        bounds: The space of one world's actions.
        totals: The sum of the rewards, the actions taken, and the episodes that terminated, since it was last zeroed.
    """

    device = "cpu"

    def __init__(self, env: VectorEnv[Arr, Arr, Arr], seed: int | None = None) -> None:
        space, task = env.single_action_space, env.unwrapped
        if not isinstance(task, ModelEnv):
            raise TypeError(f"env must be a ModelEnv, or vector wrappers around one; got {env}")
        if not isinstance(space, Box) or len(space.shape) != 1:
            raise ValueError(f"rsl_rl needs actions in a Box with one axis, not in {space}")
        self.env, self.cfg, self.totals, self._task, self.bounds = env, dict[str, Any](), np.zeros(3), task, space
        self.num_envs, self.num_actions = env.num_envs, space.shape[0]
        self.max_episode_length = task.max_episode_steps or 1
        self._observations = self._grouped(env.reset(seed=seed)[0])

    @property
    def episode_length_buf(self) -> torch.Tensor:
        """`episode_steps`, which a runner sets so that the worlds do not all reach their time limit together."""
        return torch.from_numpy(self._task.episode_steps)

    @episode_length_buf.setter
    def episode_length_buf(self, steps: torch.Tensor) -> None:
        self._task.episode_steps[:] = steps.numpy()

    def get_observations(self) -> TensorDict:
        """Return the latest observations."""
        return self._observations

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """Take an action in each world, and return observations, rewards, which episodes ended, and extras."""
        env, space = self.env, self.bounds
        observations, rewards, terminated, truncated, info = env.step(actions.numpy().clip(space.low, space.high))
        ended, final = terminated | truncated, observations.copy()
        if ended.any() and self._task.autoreset_mode == AutoresetMode.SAME_STEP:
            final[ended] = np.stack(info["final_obs"][ended])
        elif ended.any():
            observations = env.reset(options={"reset_mask": ended})[0]
        self.totals += rewards.sum(), self.num_envs, terminated.sum()
        self._observations = self._grouped(observations)
        extras = {"time_outs": torch.from_numpy(truncated & ~terminated), "final_obs": self._grouped(final)}
        return self._observations, _tensor(rewards), torch.from_numpy(ended), extras

    def _grouped(self, observations: Arr) -> TensorDict:
        return TensorDict({"policy": _tensor(observations).flatten(1)}, [self.num_envs])


class Policy(torch.nn.Module):  # type: ignore[misc]
    """A trained policy: a PyTorch module from float32 observations to the likeliest actions, within their ranges."""

    def __init__(self, network: torch.nn.Module, low: Arr, high: Arr) -> None:
        super().__init__()
        self.network, self.low, self.high = network, torch.nn.Buffer(_tensor(low)), torch.nn.Buffer(_tensor(high))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """Return the actions, (worlds, n), for observations, (worlds, ...)."""
        return torch.clamp(self.network(observations.flatten(1)), self.low, self.high)

    def act(self, observations: ArrayLike) -> Arr:
        """Do the same for NumPy's arrays. One flat observation, (m,), gives one action, (n,)."""
        given = _tensor(observations)
        with torch.inference_mode():
            return np.asarray(self(given[None])[0] if given.ndim == 1 else self(given))


def train(
    env: VectorEnv[Arr, Arr, Arr],
    iterations: int,
    *,
    seed: int = 0,
    steps: int = 24,
    layers: Sequence[int] = (128, 128),
    noise: float = 0.5,
    threads: int = 1,
    show: Callable[[str], object] | None = print,
    **ppo: Any,
) -> Policy:
    """Train a policy with PPO on the CPU, and return it.

    Args:
        env: A `ModelEnv`, or vector wrappers around one. It is reset first.
        iterations: How often to gather experience and learn from it.
        seed: For the environment, the networks and the exploration.
        steps: Actions of each world in one iteration.
        layers: The widths of the hidden layers, of both the policy and the critic.
        noise: The standard deviation of the actions at first.
        threads: PyTorch's, meanwhile. Small networks gain little from more, and those spin while the physics runs.
        show: Gets about 20 lines of progress; None: nothing does.
        **ppo: Keywords of `rsl_rl.algorithms.PPO`, such as `gamma` or `entropy_coef`.
    """
    iterations, steps = checked_count(iterations, "iterations"), checked_count(steps, "steps")
    network = {"class_name": "MLPModel", "hidden_dims": list(layers), "obs_normalization": True}
    configuration = {
        "num_steps_per_env": steps,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": noise}},
        "critic": network,
        "algorithm": {"class_name": "PPO", **ppo},
    }
    with torch.random.fork_rng(devices=[]), contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        torch.manual_seed(seed)
        adapted = RslEnv(env, seed)
        with contextlib.redirect_stdout(io.StringIO()):  # it prints its networks
            runner = OnPolicyRunner(adapted, configuration)
        runner.iteration_callbacks += [_progress(adapted, iterations, show)] if show else []
        runner.learn(iterations, init_at_random_ep_len=True)
    return Policy(runner.get_inference_policy().as_jit(), adapted.bounds.low, adapted.bounds.high)


def _progress(env: RslEnv, iterations: int, show: Callable[[str], object]) -> Callable[..., None]:
    """Return a runner's callback."""
    start, every = time.perf_counter(), max(1, iterations // _LINES)

    def after(runner: OnPolicyRunner, index: int, *_: object) -> None:
        if (index + 1) % every == 0 or index + 1 == iterations:
            (rewards, actions, terminations), env.totals = env.totals, np.zeros(3)
            show(
                f"iteration {index + 1:{len(str(iterations))}}/{iterations} {time.perf_counter() - start:5.0f} s   "
                f"reward per step {rewards / actions:8.4f}   "
                f"terminations per 1,000 steps {1e3 * terminations / actions:5.1f}"
            )

    return after


def _tensor(values: ArrayLike) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))
