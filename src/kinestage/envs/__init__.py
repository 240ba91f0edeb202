"""Gymnasium environments, which need the `envs` extra. Importing this registers Gymnasium's MuJoCo tasks as ours."""

from importlib.util import find_spec

from kinestage.errors import MissingExtraError

if find_spec("gymnasium") is None:
    raise MissingExtraError.of("kinestage.envs", "envs")

from kinestage.envs.base import ModelEnv, Verdict
from kinestage.envs.draws import Draws
from kinestage.envs.planar import HalfCheetah, Hopper, Walker2d
from kinestage.envs.registry import register_tasks
from kinestage.envs.roaming import Ant, Humanoid
from kinestage.envs.single import SingleEnv

__all__ = ["Ant", "Draws", "HalfCheetah", "Hopper", "Humanoid", "ModelEnv", "SingleEnv", "Verdict", "Walker2d"]

register_tasks()
