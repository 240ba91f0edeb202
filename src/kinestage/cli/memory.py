"""Refuse a job that cannot fit in memory, before it starts."""

import os
import sys
from pathlib import Path

from kinestage.model.model import Model

# What a world costs in the model, the solver and a state, by table: measured, and rounded up.
_BYTES_PER_ROW = {"world": 600, "body": 500, "joint_dof": 350, "shape": 60, "mujoco:control": 100}
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def check_memory(single: Model, worlds: int, recorded: float = 0) -> None:
    """Raise MemoryError unless `worlds` copies of a one-world model fit, beside `recorded` bytes."""
    stepped = worlds * sum(single.tables.count(table) * size for table, size in _BYTES_PER_ROW.items())
    limit = _memory_limit()
    if stepped > limit:
        raise MemoryError(f"{worlds:,} worlds take about {size_text(stepped)}, of {size_text(limit)}; lower --worlds")
    if stepped + recorded > limit:
        raise MemoryError(
            f"this run and its recording take about {size_text(stepped + recorded)}, of {size_text(limit)}; "
            "lower --worlds, --seconds or --fps"
        )


def size_text(size: float) -> str:
    """Return a number of bytes as people read it."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{min(size, 1e30) / scale:,.1f} {unit}"
    return f"{size / 1000:.1f} kB"


def _memory_limit() -> float:
    if sys.platform == "win32":
        return float("inf")  # Windows refuses an allocation that it cannot back, so the job still fails at its start
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    limits += [int(text) for path in _CGROUP_LIMITS if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min(limit for limit in limits if limit > 0)
