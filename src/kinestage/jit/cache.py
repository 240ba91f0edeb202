"""Compiled kernels in the cache on disk."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kinestage.cache import cached_bytes


class Binary(NamedTuple):
    """An object file or a source for Warp, and the size [bytes] of the workspace that its code needs."""

    code: bytes
    workspace: int


@functools.cache
def source_digest(*packages: Path) -> str:
    """Return a digest of the Python files of this package, and of the given packages and modules."""
    digest = hashlib.sha256()
    for package in (Path(__file__).parent, *packages):
        for path in sorted(package.rglob("*.py")) if package.is_dir() else [package]:
            digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(key: object, build: Callable[[], Binary]) -> Binary:
    """Return the binary stored under `repr(key)`, building and storing it if it is missing or damaged."""

    def packed() -> bytes:
        binary = build()
        return binary.workspace.to_bytes(8, "little") + binary.code

    payload = cached_bytes("kernel", key, packed)
    return Binary(payload[8:], int.from_bytes(payload[:8], "little"))
