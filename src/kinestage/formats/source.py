"""The text of a model, and where it came from."""

import codecs
import os
import re
from pathlib import Path
from typing import NamedTuple

from kinestage.errors import InvalidPhysicsError

PathOrText = str | os.PathLike[str]

# A declaration that can be read byte by byte is in no wide encoding, whatever it says.
_ENCODING = re.compile(
    rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["'](?!utf|unicode|(?:us-)?ascii)([\w.:-]+)""", re.IGNORECASE
)


def require_utf8(path: Path) -> None:
    """Refuse a path that MuJoCo and OpenUSD cannot be given, as they take only UTF-8."""
    try:
        str(path).encode()
    except UnicodeEncodeError:
        raise InvalidPhysicsError(f"the path {path} is not UTF-8; rename it, or use a UTF-8 locale") from None


class ModelText(NamedTuple):
    """A model's XML, in UTF-8.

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
            read = cls(Path(source).read_bytes(), os.fspath(source), Path(source).absolute().parent)._in_utf8()
        else:
            raise TypeError(f"source must be a path or {kind} text, got {type(source).__name__}")
        require_utf8(read.folder)
        if not read.text.strip():
            raise read.invalid("it is empty")
        return read

    def _in_utf8(self) -> "ModelText":
        """XML states its encoding, by UTF-16's byte order mark or in its declaration."""
        declared = _ENCODING.match(self.text)
        encoding = "utf-16" if self.text[:2] in (codecs.BOM_LE, codecs.BOM_BE) else declared and declared[1].decode()
        try:
            return self._replace(text=self.text.decode(encoding).encode()) if encoding else self
        except (LookupError, UnicodeError) as error:
            raise self.invalid(f"it cannot be read as {encoding}, the encoding that it declares: {error}") from None

    def invalid(self, problem: str) -> InvalidPhysicsError:
        """Return the error for a fault in this model."""
        return InvalidPhysicsError(f"{self.name}: {problem}")
