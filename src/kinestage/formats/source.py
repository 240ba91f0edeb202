"""The text of a model, and where it came from."""

import os
from pathlib import Path
from typing import NamedTuple

from kinestage.errors import InvalidPhysicsError

PathOrText = str | os.PathLike[str]


def require_utf8(path: Path) -> None:
    """Refuse a path that MuJoCo and OpenUSD cannot be given, as they take only UTF-8."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise InvalidPhysicsError(f"the path {path} is not UTF-8; rename it, or use a UTF-8 locale") from None


class ModelText(NamedTuple):
    """A model's XML.

    Attributes:
        name: What messages call it.
        folder: Where its relative paths start: the file's folder, or the working folder for text.
    """

    text: bytes
    name: str
    folder: Path

    @classmethod
    def of(cls, source: PathOrText, kind: str) -> "ModelText":
        """Read a path, or take a string that starts with `<` as the text. `kind` is the format's name."""
        if isinstance(source, str) and source.lstrip("\ufeff \t\r\n")[:1] in ("<", ""):
            read = cls(source.encode(), f"the {kind} text", Path.cwd())
        elif isinstance(source, str | os.PathLike):
            read = cls(Path(source).read_bytes(), os.fspath(source), Path(source).absolute().parent)
        else:
            raise TypeError(f"source must be a path or {kind} text, got {type(source).__name__}")
        require_utf8(read.folder)
        if not read.text.strip():
            raise read.invalid("it is empty")
        return read

    def invalid(self, problem: str) -> InvalidPhysicsError:
        """Return the error for a fault in this model."""
        return InvalidPhysicsError(f"{self.name}: {problem}")
