"""Output files that appear whole or not at all."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, sources: Iterable[PathLike] = ()) -> Path:
    """Return the file that writing to `path` would replace, refusing a folder and any of `sources`."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "The output is a folder", str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The output's folder does not exist", str(target.parent))
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "The output cannot be written", str(path))
    if target.exists() and any(Path(source).exists() and target.samefile(source) for source in sources):
        raise ValueError(f"cannot write {path}: the scene is read from that file. Choose another name.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path of the same name, in a temporary folder, to write to. It replaces `path` if the block ends well."""
    target = check_output(path)
    with tempfile.TemporaryDirectory(prefix=".kinestage-", dir=target.parent) as folder:
        draft = Path(folder, Path(path).name)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # some file systems report a full disk only now
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
