"""Moves `mjData.history` between the worlds' arrays and the workspace. The arrays are float64 in any model."""

from collections.abc import Callable

from kinestage.fused.physics.history import TIMING, Double, History
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import Buffer, Int, Kind, loop, when
from kinestage.jit.foreign import peek, poke


def load_history(m: TracedModel, time: Buffer, timestep: Double, row_of: Callable[[str, Int, int], Int]) -> History:
    """Read the history of each lane's world.

    Args:
        m: The model.
        time: A double for each lane [s], which the kernel advances after each step.
        timestep: The length of a step [s].
        row_of: Given a name, a lane and the row's length, returns the address of that world's row. The names are
            "history", and those of `TIMING` that vary between worlds.
    """
    lanes = time.storage.size

    def load(name: str, width: int) -> Buffer:
        rows = Buffer(lanes * width, Kind.DOUBLE)
        for lane in loop(lanes if width else 0):
            address = row_of(name, lane, width)
            for i in loop(width):
                rows[lane * width + i] = peek(address + 8 * i, "double")
        return rows

    timing = {name: load(name, getattr(m.mj_model, name).size) for name in TIMING if name in m.varying}
    return History(m, load("history", m.nhistory), time, timestep, timing)


def store_history(history: History, row_of: Callable[[Int], Int]) -> None:
    """Write each lane's history at the address that `row_of` gives for the lane, unless that is 0."""
    width = history.m.nhistory
    for lane in loop(history.time.storage.size if width else 0):
        address = row_of(lane)
        with when(address > 0):
            for i in loop(width):
                poke(address + 8 * i, history.rows[lane * width + i], "double")
