"""A bounded cache of bytes on disk, which processes can share. Any failure to read or write it only costs time."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

LIMIT = 256 * 2**20  # bytes of each kind; the entries used longest ago go first


def folder(kind: str) -> Path:
    """Return the folder of one kind of entry: under $KINESTAGE_CACHE, or else under the user's cache folder."""
    return Path(os.environ.get("KINESTAGE_CACHE") or platformdirs.user_cache_dir("kinestage")) / f"{kind}s"


def cached_bytes(kind: str, key: object, build: Callable[[], bytes]) -> bytes:
    """Return the bytes stored under `repr(key)`, building and storing them if they are missing or damaged."""
    path = folder(kind) / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.{kind}"
    payload = _read(path)
    if payload is None:
        payload = build()
        with contextlib.suppress(OSError):
            _write(path, payload)
            _evict(kind)
    return payload


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if data[:32] != _checksum(path, data[32:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data[32:]


def _write(path: Path, payload: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # kernels are run as code, so only the user may write
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=path.suffix, delete=False) as file:
        file.write(_checksum(path, payload) + payload)
    os.replace(file.name, path)


def _evict(kind: str) -> None:
    entries = [(path.stat(), path) for path in folder(kind).glob(f"*.{kind}")]
    used = 0
    for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        used += stat.st_size
        if used > LIMIT:
            path.unlink(missing_ok=True)
