"""Refuse a job that cannot fit in memory, before it starts."""

import os
import sys
from pathlib import Path

from kinestage.model.model import Model

# What a world costs in the model, the solver and a state, by table: measured, and rounded up.
_BYTES_PER_ROW = {"world": 800, "body": 700, "joint_dof": 480, "shape": 80, "mujoco:control": 140}
_PAGES_IN_USE = Path("/proc/self/statm")
_CGROUP_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def check_memory(single: Model, worlds: int, recorded: float = 0) -> None:
    """Raise MemoryError unless `worlds` copies of a one-world model fit, beside `recorded` bytes."""
    limit, used = _tightest_limit()
    stepped = used + worlds * sum(single.tables.count(table) * size for table, size in _BYTES_PER_ROW.items())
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


def _tightest_limit() -> tuple[float, float]:
    """Return the limit [bytes] that leaves the least room, and how much of it this process has taken."""
    if sys.platform == "win32":
        return float("inf"), 0  # Windows refuses an allocation that it cannot back, so the job still fails at its start
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    pages = _PAGES_IN_USE.read_text().split()[:2] if _PAGES_IN_USE.exists() else ("0", "0")
    mapped, resident = (int(count) * page for count in pages)
    limits = [(os.sysconf("SC_PHYS_PAGES") * page, resident), (resource.getrlimit(resource.RLIMIT_AS)[0], mapped)]
    texts = (path.read_text().strip() for path in _CGROUP_LIMITS if path.exists())
    limits += [(int(text), resident) for text in texts if text.isdigit()]
    return min((pair for pair in limits if pair[0] > 0), key=lambda pair: pair[0] - pair[1])
