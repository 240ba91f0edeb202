"""MuJoCo's own objects, for programs to look at. An edit to one would not be simulated, so it must not go unnoticed."""

import zlib
from importlib.util import find_spec
from typing import Any

import mujoco
import numpy as np

from kinestage.errors import diagnose


def mujoco_modules() -> tuple[Any, Any]:
    """Return `mujoco`, and `mujoco_warp` or None."""
    if find_spec("mujoco_warp") is None:
        return mujoco, None
    import mujoco_warp

    return mujoco, mujoco_warp


def watched(model: Any, shown: list[tuple[Any, int]]) -> Any:
    """Return an `MjModel`, and keep it in `shown` for `report_edits`."""
    report_edits(shown)
    shown.append((model, _checksum(model)))
    return model


def report_edits(shown: list[tuple[Any, int]]) -> None:
    """Diagnose the models that have been edited since they were handed out, and forget them all."""
    while shown:
        model, checksum = shown.pop()
        if _checksum(model) != checksum:
            diagnose(
                "mj-model-edited",
                "solver.mj_model is a copy, so an edit of it is not simulated; edit the Model and call "
                "notify_model_changed, or give SolverMuJoCo the option",
            )


def _checksum(model: Any) -> int:
    mujoco.mj_saveModel(model, None, saved := np.zeros(mujoco.mj_sizeModel(model), np.uint8))
    return zlib.crc32(saved.data)
