"""Gymnasium's MuJoCo tasks under the namespace "kinestage". Entry points are named, so that a spec is valid JSON."""

from typing import Any

import gymnasium

from kinestage.envs.locomotion import Locomotion
from kinestage.envs.planar import HalfCheetah, Hopper, Walker2d
from kinestage.envs.roaming import Ant, Humanoid
from kinestage.envs.single import SingleEnv

_TASKS = {each.__name__: each for each in (Ant, HalfCheetah, Hopper, Humanoid, Walker2d)}


def vector_task(task: str, num_envs: int, **keywords: Any) -> Locomotion:
    """Return what `gymnasium.make_vec` makes."""
    return _TASKS[task](num_envs, **keywords)


class SingleTask(SingleEnv):
    """What `gymnasium.make` makes."""

    def __init__(self, task: str, **keywords: Any) -> None:
        super().__init__(vector_task(task, 1, **keywords))


def register_tasks() -> None:
    """Register each task with the time limit and the threshold of its original."""
    for task in _TASKS:
        original = gymnasium.spec(f"{task}-v5")
        gymnasium.register(
            f"kinestage/{task}-v5",
            entry_point=f"{__name__}:SingleTask",
            vector_entry_point=f"{__name__}:vector_task",
            max_episode_steps=original.max_episode_steps,
            reward_threshold=original.reward_threshold,
            kwargs={"task": task},
        )
