"""Names from a file, made safe to show, and times."""

import math
from collections import Counter
from collections.abc import Sequence


def printable(text: object) -> str:
    """Return text on one line, with control and direction characters spelled out as escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def short_names(labels: Sequence[str]) -> list[str]:
    """Return printable names that all differ: the last part of a path where that is enough, or numbered."""
    tails = [label.rpartition("/")[2] for label in labels]
    repeats = Counter(tails)
    names = (tail if tail and repeats[tail] == 1 else label for label, tail in zip(labels, tails))
    return numbered([printable(name or index) for index, name in enumerate(names)])


def numbered(names: Sequence[str]) -> list[str]:
    """Return names with a number after each that repeats an earlier one."""
    found = dict[str, None]()
    for index, name in enumerate(names):
        while name in found:
            name += f" #{index}"
        found[name] = None
    return list(found)


def time_text(seconds: float, timestep: float) -> str:
    """Return a time with the digits that it takes to see one step."""
    least = max(3, math.ceil(-math.log10(timestep) - 1e-6))
    digits = next(
        (each for each in (least, least + 1) if math.isclose(round(timestep, each), timestep, rel_tol=1e-6)), least
    )
    return f"{seconds:.{digits}f} s"
