"""A bounded cache of compiled code on disk. Any failure to read or write it costs time, and nothing else."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from kinestage.jit.targets.machine import Binary

LIMIT = 256 * 2**20  # bytes; the entries used longest ago go first


def folder() -> Path:
    """Return the folder of the entries: `kernels` under $KINESTAGE_CACHE, or else under the user's cache folder."""
    return Path(os.environ.get("KINESTAGE_CACHE") or platformdirs.user_cache_dir("kinestage")) / "kernels"


@functools.cache
def source_digest(*packages: Path) -> str:
    """Return a digest of the Python files of this package and of the given ones."""
    digest = hashlib.sha256()
    for package in (Path(__file__).parent, *packages):
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(key: object, build: Callable[[], Binary]) -> Binary:
    """Return the binary stored under `repr(key)`, building and storing it if it is missing or damaged."""
    path = folder() / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.kernel"
    binary = _read(path)
    if binary is None:
        binary = build()
        with contextlib.suppress(OSError):
            _write(path, binary)
            _evict(path.parent)
    return binary


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> Binary | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if data[:32] != _checksum(path, data[32:]):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return Binary(data[40:], int.from_bytes(data[32:40], "little"))


def _write(path: Path, binary: Binary) -> None:
    payload = binary.workspace.to_bytes(8, "little") + binary.code
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # entries are run as code, so only the user may write
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".kernel", delete=False) as file:
        file.write(_checksum(path, payload) + payload)
    os.replace(file.name, path)


def _evict(directory: Path) -> None:
    entries = [(path.stat(), path) for path in directory.glob("*.kernel")]
    used = 0
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        used += stat.st_size
        if used > LIMIT:
            path.unlink(missing_ok=True)
