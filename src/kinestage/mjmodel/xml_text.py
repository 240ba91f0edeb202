"""A lenient look at MJCF text. MuJoCo's parser accepts much that XML forbids, so no XML library can stand in."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

COMMENT = rb"<!--.*?(?:-->|\Z)"
_TAG = re.compile(COMMENT + rb"""|<(/?)([\w:.-]++)((?:[^<>"']++|"[^"]*+"|'[^']*+')*+)>""", re.DOTALL)
_ATTRIBUTE = re.compile(rb"""([\w:.-]++)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_LEVELS_PER_FILE = 400  # MuJoCo's parser stops at 500


class Tag(NamedTuple):
    """A start tag, an end tag, or one that is both."""

    name: bytes
    opens: bool
    closes: bool
    match: re.Match[bytes]

    def attributes(self) -> dict[bytes, bytes]:
        """Return the attributes as they are written."""
        return {name: double or single for name, double, single in _ATTRIBUTE.findall(self.match[3])}

    @property
    def line(self) -> int:
        """The line that the tag starts on."""
        return self.match.string.count(b"\n", 0, self.match.start()) + 1


def tags(text: bytes) -> Iterator[Tag]:
    """Yield the tags outside comments."""
    for match in _TAG.finditer(text):
        ends, name, rest = match.groups()
        if name:
            yield Tag(name, not ends, bool(ends) or rest.endswith(b"/"), match)


def unnest(text: bytes, store: Callable[[bytes], str]) -> bytes:
    """Move elements that are too deep for MuJoCo's parser into included files. `store` keeps one, and names it."""
    if text.count(b"</") < _LEVELS_PER_FILE:
        return text
    files: list[list[bytes]] = [[]]
    depth = done = 0
    for tag in tags(text):
        if tag.opens and not tag.closes:
            depth += 1
            if depth % _LEVELS_PER_FILE == 0:
                files[-1].append(text[done : tag.match.start()])
                files.append([])
                done = tag.match.start()
        elif not tag.opens and depth:
            if depth % _LEVELS_PER_FILE == 0:
                name = store(b"".join([b"<mujoco>", *files.pop(), text[done : tag.match.end()], b"</mujoco>"]))
                files[-1].append(b'<include file="%s"/>' % name.encode())
                done = tag.match.end()
            depth -= 1
    return b"".join([*(part for file in files for part in file), text[done:]])
