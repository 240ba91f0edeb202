"""Telling Newton's objects from ours, without importing Newton."""

import sys


def is_newtons(value: object, class_name: str) -> bool:
    """Return whether `value` is of a class of Newton's. A program that has one has imported Newton."""
    kind = getattr(sys.modules.get("newton"), class_name, None)
    return isinstance(kind, type) and isinstance(value, kind) and not kind.__module__.startswith("kinestage")
