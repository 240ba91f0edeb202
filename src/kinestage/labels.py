"""Newton's way to choose rows: by glob, by regular expression or by index."""

import difflib
import fnmatch
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from kinestage.spatial import Arr

Selector: TypeAlias = str | re.Pattern[str] | Iterable[str] | Iterable[int]
"""A glob, several globs, a compiled regular expression that must match a whole label, or indices."""


def matching(labels: list[str], selector: Selector, argument: str) -> Arr:
    """Return the indices of the labels that match, ascending, or the given indices as they are.

    Labels from MJCF and URDF are no paths here, as they are in Newton. So that its patterns work, "*/a" matches "a".
    """
    given: list[Any] = [selector] if isinstance(selector, str | re.Pattern) else list(selector)
    if all(isinstance(each, int | np.integer) and not isinstance(each, bool) for each in given):
        rows = np.array(given, np.int64)
        if len(outside := rows[(rows < 0) | (rows >= len(labels))]):
            raise ValueError(f"{argument} has {outside[0]}; indices must be in range [0, {len(labels)})")
        return rows
    if not all(isinstance(each, str | re.Pattern) for each in given):
        raise TypeError(f"{argument} takes globs, a compiled regular expression or indices; got {selector!r}")
    names, found = set(labels), set[str]()
    for each in given:
        match = re.compile(fnmatch.translate(each)).match if isinstance(each, str) else each.fullmatch
        root = "/" if isinstance(each, str) and each.startswith("*/") else ""
        found |= {name for name in names if match(root + name)}
    return np.flatnonzero(np.fromiter(map(found.__contains__, labels), bool, len(labels)))


def nearest(labels: Iterable[str], selector: Selector) -> str:
    """Return the end of a message about a selector that matches nothing."""
    return f"{selector!r}; the nearest are {difflib.get_close_matches(str(selector), sorted(set(labels)), 8, 0.0)}"
