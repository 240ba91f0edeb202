"""What must be refused before MuJoCo parses an MJCF file, since MuJoCo would crash, hang or fill the memory on it.

Flexes and plugins are refused here too, where their lines are known.
"""

import html
import math
import os
import re
from collections import Counter
from pathlib import Path

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.compiler import MAX_DEPTH
from kinestage.formats.source import ModelText
from kinestage.mjmodel.compile.layout import MAX_BODIES
from kinestage.mjmodel.xml_text import Tag, tags

LIMITS = {"bodies": MAX_BODIES, "elements": 200_000, "keyframes": 100_000, "array entries": 50_000_000}
"""The most that a file may expand to."""

_MAX_FILE_DEPTH = 100
_FLEXES = (b"flexcomp", b"flex")
_ARRAY_SIZES = (b"nrow", b"ncol", b"nsample", b"dim", b"num", b"nuserdata")
_HAS_SIZES = re.compile(rb"\b(?:nkey|%s)\b" % b"|".join(_ARRAY_SIZES))
_HUGE = rb"e\+?(?:1[5-9]\d|[2-9]\d\d)"  # its square overflows
_NOT_FINITE = re.compile(rb"(?:^|\s)[+-]?(?:nan|inf|infinity|[\d.]+%s)(?:\s|$)" % _HUGE, re.IGNORECASE)
_MAY_BE_NOT_FINITE = re.compile(rb"nan|inf|%s" % _HUGE, re.IGNORECASE)
_NAMING = re.compile(
    rb".*(name|class|site|file|dir)|(body|geom|joint|tendon|site|subtree)[12]?|jointinparent|data|prefix|sep"
    rb"|model|mesh|hfield|material|texture|camera|actuator|target|frame"
)
"""The attributes that hold words, such as a body called "nan"."""

Tally = Counter[str]


def survey(source: ModelText) -> dict[Path, bytes]:
    """Check a model with the files that it includes and attaches, and return the text of those, in UTF-8."""
    root = next(tags(source.text), None)
    if root is None:
        raise source.invalid("it is not XML")
    if root.name != b"mujoco":
        hint = "; use add_urdf" if root.name == b"robot" else ""
        raise source.invalid(f"the root element of MJCF is <mujoco>, not <{root.name.decode()}>{hint}")
    model = _Model(source.folder, {}, {})
    model.walk(source, (), 0)
    return model.texts


class _Model:
    """One model, which may span included files."""

    def __init__(self, folder: Path, known: dict[Path, "_Model"], texts: dict[Path, bytes]) -> None:
        self.folder, self.known, self.texts = folder, known, texts
        self.total: Tally = Counter()
        self.parts: dict[bytes, Tally] = {}  # what each named body or frame expands to
        self.children: dict[bytes, _Model] = {}
        self.included: set[Path] = set()
        self.plugins: list[str] = []
        self.name = b""

    def walk(self, source: ModelText, trail: tuple[Path, ...], depth: int) -> None:
        """Add one file's elements to `total`."""
        opened: list[tuple[Tag, Tally | None]] = []
        for tag in tags(source.text):
            if tag.opens:
                depth += tag.name == b"body"
                groups = tag.name in (b"body", b"frame", b"replicate")
                opened.append((tag, self.total.copy() if groups else None))
                self._enter(source, tag, trail, depth, opened[-2][0].name if len(opened) > 1 else b"")
            if tag.closes and opened:
                start, before = opened.pop()
                depth -= start.name == b"body"
                if before is not None:
                    self._leave(source, start, self.total - before)

    def _enter(self, source: ModelText, tag: Tag, trail: tuple[Path, ...], depth: int, parent: bytes) -> None:
        if depth > MAX_DEPTH:
            raise _refusal(source, tag, f"bodies are nested more than {MAX_DEPTH} deep, which MuJoCo cannot compile")
        if tag.name in _FLEXES and parent != b"default":
            name = _text(tag.attributes().get(b"name", b""))
            raise _refusal(source, tag, f"flex {name!r} is not supported; only rigid bodies are simulated")
        if tag.name == b"plugin":
            self._check_plugin(source, tag, parent)
        if _MAY_BE_NOT_FINITE.search(tag.match[3]):
            _check_finite(source, tag)
        self._add(source, tag, {"elements": 1, "bodies": tag.name == b"body"})
        if tag.name == b"mujoco" and not self.name:
            self.name = tag.attributes().get(b"model", b"MuJoCo Model")
        elif tag.name == b"include":
            path = _find(source, tag, (self.folder, source.folder), trail)
            if path not in self.included:  # MuJoCo refuses the repeat
                self.included.add(path)
                self.walk(self._open(path), (*trail, path), depth)
        elif tag.name == b"model":
            path = _find(source, tag, (self.folder, source.folder), trail)
            if path not in self.known:
                child = _Model(path.parent, self.known, self.texts)
                child.walk(self._open(path), (*trail, path), 0)
                self.known[path] = child
            self.children[tag.attributes().get(b"name", self.known[path].name)] = self.known[path]
        elif tag.name == b"attach":
            given = tag.attributes()
            model = self.children.get(given.get(b"model", b""), self)
            self._add(source, tag, model.parts.get(given.get(b"body") or given.get(b"frame", b""), model.total).copy())
        elif _HAS_SIZES.search(tag.match[3]):
            self._add(source, tag, {"array entries": _product(tag, *_ARRAY_SIZES), "keyframes": _product(tag, b"nkey")})

    def _open(self, path: Path) -> ModelText:
        source = ModelText.of(path, "MJCF")
        self.texts[path] = source.text
        return source

    def _check_plugin(self, source: ModelText, tag: Tag, parent: bytes) -> None:
        """A plugin may be declared, as long as nothing uses it."""
        name = _text(tag.attributes().get(b"plugin", b""))
        if parent != b"extension":
            name = name or " or ".join(self.plugins) or _text(tag.attributes().get(b"instance", b""))
            raise _refusal(source, tag, f"the plugin {name} is not supported; use MuJoCo's own elements instead")
        self.plugins.append(name)

    def _leave(self, source: ModelText, tag: Tag, inside: Tally) -> None:
        if tag.name == b"replicate":
            more = _product(tag, b"count") - 1
            self._add(source, tag, {what: count * more for what, count in inside.items()})
        elif name := tag.attributes().get(b"name"):
            self.parts[name] = inside

    def _add(self, source: ModelText, tag: Tag, counts: dict[str, int]) -> None:
        for what, count in counts.items():
            self.total[what] += count
            if self.total[what] > LIMITS[what]:
                problem = f"the model grows to {self.total[what]} {what}, and the limit is {LIMITS[what]}"
                raise _refusal(source, tag, f"{problem}; for many copies, use ModelBuilder.replicate")


def file_name(tag: Tag) -> str:
    """Return the path in a tag's `file` attribute, as MuJoCo reads it."""
    return _text(tag.attributes().get(b"file", b"")).replace("\\", "/")


def _text(value: bytes) -> str:
    return html.unescape(os.fsdecode(value))


def _where(tag: Tag) -> str:
    return f"line {tag.line}, <{tag.name.decode()}>"


def _refusal(source: ModelText, tag: Tag, problem: str) -> UnsupportedPhysicsError:
    return UnsupportedPhysicsError(f"{source.name}: {_where(tag)}: {problem}")


def _product(tag: Tag, *names: bytes) -> int:
    """Multiply the whole numbers in some attributes. What is no such number is left for MuJoCo to refuse."""
    given = tag.attributes()
    words = b" ".join(given.get(name, b"") for name in names).split()
    return math.prod(int(word[:30]) for word in words if word.removeprefix(b"+").isdigit())


def _check_finite(source: ModelText, tag: Tag) -> None:
    for name, value in tag.attributes().items():
        open_range = name.endswith(b"range") and b"nan" not in value.lower()
        if _NOT_FINITE.search(value) and not (open_range or _NAMING.fullmatch(name)):
            raise source.invalid(
                f'{_where(tag)}: {name.decode()}="{_text(value[:80])}" must be finite, and below 1e150'
            )


def _find(source: ModelText, tag: Tag, folders: tuple[Path, ...], trail: tuple[Path, ...]) -> Path:
    name = file_name(tag)
    path = next((folder / name for folder in folders if os.path.isfile(folder / name)), None)
    if path is None:
        raise FileNotFoundError(f"{source.name}: {_where(tag)}: there is no file {name!r} in {folders[0]}")
    path = Path(os.path.realpath(path.parent), path.name)
    if path in trail:
        cycle = " -> ".join(each.name for each in (*trail[trail.index(path) :], path))
        raise source.invalid(f"{_where(tag)}: the files refer to each other in a cycle: {cycle}")
    if len(trail) > _MAX_FILE_DEPTH:
        raise _refusal(source, tag, f"files refer to each other more than {_MAX_FILE_DEPTH} deep")
    return path
