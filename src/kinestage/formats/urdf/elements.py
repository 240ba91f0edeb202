"""Reading a URDF's XML as leniently as the programs that people use it with, and noting what was not read."""

import codecs
import contextlib
import math
import re
import xml.etree.ElementTree as ET
from collections import defaultdict
from collections.abc import Iterator, Sequence
from xml.parsers import expat

from kinestage import spatial
from kinestage.errors import diagnose
from kinestage.formats.source import ModelText
from kinestage.mjmodel.xml_text import COMMENT

ANY, POSITIVE = -math.inf, math.ulp(0.0)
XACRO_DEFINITIONS = ("xacro:property", "xacro:arg", "xacro:macro")

_HUGE = 1e150  # its square overflows
_BARE_AMPERSAND = re.compile(rb"&(?!#?\w+;)")
_DECLARATION = re.compile(rb"\A\s*<\?xml[^>]*>")
_SEPARATOR, _TIGHT_COMMA = re.compile(r"[\s,;]+"), re.compile(r"\d,\d")
_STRAY_END = re.compile(r"(?<=\d)[.f]\Z")  # C's atof stops before it

# Looks, sensors, controllers and hints to other tools: what cannot change how the robot moves.
_NO_PHYSICS = frozenset(
    (
        *("visual", "material", "texture", "sensor", "transmission", "ros2_control", "safety_controller"),
        *("calibration", "verbose", "self_filter", "collision_checking", "provideFeedback", "laserRetro"),
        *("preserveFixedJoint", "disableFixedJointLumping", "implicitSpringDamper", *XACRO_DEFINITIONS),
    )
)
_NO_PHYSICS_ATTRIBUTES = ("name", "version", "dont_collapse", "reference")
_PHYSICAL_PLUGIN = re.compile(r"mimic|spring|friction|lift|drag|buoyan|hydro|thrust|motor_model|grasp", re.IGNORECASE)


def well_formed(source: ModelText) -> bytes:
    """Return the XML without its comments, which may hold `--`, and its declaration. Lines keep their numbers."""

    def blank(match: re.Match[bytes]) -> bytes:
        return b"\n" * match[0].count(b"\n")

    text = re.sub(COMMENT, blank, source.text.removeprefix(codecs.BOM_UTF8), flags=re.DOTALL)
    text = _BARE_AMPERSAND.sub(b"&amp;", _DECLARATION.sub(blank, text))
    body, end, rest = text.rpartition(b"</robot>")
    return body + end if end and b"<" not in rest else text


def parse_xml(source: ModelText) -> ET.Element:
    """Return the root element. There are no namespaces, since real files leave prefixes undeclared."""
    builder, parser = ET.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    try:
        parser.Parse(well_formed(source), True)
    except expat.ExpatError as error:
        raise source.invalid(f"it is not well-formed XML: {error}") from None
    root = builder.close()
    if root.tag != "robot":
        hint = "; use add_mjcf" if root.tag == "mujoco" else ""
        raise source.invalid(f"the root element of URDF is <robot>, not <{root.tag}>{hint}")
    return root


class Elements:
    """Hands out children and attributes. What is never asked for is left over, and `report_unread` names it.

    Attributes:
        owner: What messages call the link or joint that is being read.
    """

    def __init__(self, source: ModelText) -> None:
        self.source, self.owner = source, "the robot"
        self._read: set[ET.Element] = set()

    def invalid(self, problem: str) -> Exception:
        """Return the error for a fault in the current link or joint."""
        return self.source.invalid(f"{self.owner}: {problem}")

    def ignored(self, problem: str) -> None:
        """Report that something in the current link or joint has no effect."""
        diagnose("urdf-ignored", f"{self.source.name}: {self.owner}: {problem}")

    def first(self, parent: ET.Element | None, tag: str) -> ET.Element | None:
        """Return the child that counts, if there is one. Of several, that is the first."""
        child = None if parent is None else parent.find(tag)
        if child is not None:
            self._read.add(child)
        return child

    def every(self, parent: ET.Element, *tags: str) -> list[ET.Element]:
        """Return the children with any of some tags, in order."""
        children = [child for child in parent if child.tag in tags]
        self._read.update(children)
        return children

    def word(self, element: ET.Element | None, name: str) -> str:
        """Return an attribute, or ""."""
        return "" if element is None else element.attrib.pop(name, "")

    def number(self, element: ET.Element | None, name: str, lowest: float = ANY) -> float | None:
        """Return a numeric attribute, if it is there."""
        values = self.numbers(element, name, 1, lowest)
        return None if values is None else values[0]

    def numbers(self, element: ET.Element | None, name: str, count: int, lowest: float = ANY) -> list[float] | None:
        """Return the numbers in an attribute, if it is there. Only those of a `<limit>` may be infinite."""
        if element is None or not (text := element.attrib.pop(name, "").strip()):
            return None
        values = _floats(text)
        # Commas between digits could be decimal ones, so they pass only where the count leaves no doubt.
        if len(values) > count and not _TIGHT_COMMA.search(text):
            self.ignored(f'<{element.tag} {name}="{text}"> has numbers to spare; using the first {count}')
            del values[count:]
        bounded = element.tag != "limit"
        if len(values) != count or not all(each >= lowest and (abs(each) < _HUGE or not bounded) for each in values):
            sign = {ANY: "finite", POSITIVE: "positive"}.get(lowest, "non-negative")
            wanted = f"a {sign} number" if count == 1 else f"{count} {sign} numbers"
            hint = ", with decimal points" if _TIGHT_COMMA.search(text) else ""
            raise self.invalid(f'<{element.tag} {name}="{text}"> must be {wanted}{hint}')
        return values

    def required(self, element: ET.Element, name: str, count: int, lowest: float = ANY) -> list[float]:
        """Return the numbers in an attribute that has no default."""
        values = self.numbers(element, name, count, lowest)
        if values is None:
            raise self.invalid(f"<{element.tag}> needs the attribute {name}")
        return values

    def value(self, parent: ET.Element | None, tag: str) -> float | None:
        """Return the non-negative number of a child, written as `<tag value="1"/>` or as `<tag>1</tag>`."""
        child = self.first(parent, tag)
        if child is None:
            return None
        child.attrib.setdefault("value", child.text or "")
        return self.required(child, "value", 1, 0.0)[0]

    def origin(self, parent: ET.Element | None) -> Sequence[float] | None:
        """Return the pose in an element's `<origin>`, if it has one."""
        origin = self.first(parent, "origin")
        if origin is None:
            return None
        position = self.numbers(origin, "xyz", 3) or (0.0, 0.0, 0.0)
        angles, quat = self.numbers(origin, "rpy", 3), self.numbers(origin, "quat_xyzw", 4)
        if quat is None:
            return (*position, *_roll_pitch_yaw(*angles or (0.0, 0.0, 0.0)))
        if angles and any(angles):
            raise self.invalid("an <origin> has both rpy and quat_xyzw; keep one")
        return (*position, *self.direction(quat, "quat_xyzw"))

    def direction(self, values: Sequence[float], what: str) -> Sequence[float]:
        """Return a vector scaled to unit length."""
        try:
            return spatial.as_direction(values, what, len(values))
        except ValueError as error:
            raise self.invalid(str(error)) from None

    def report_unread(self, root: ET.Element) -> None:
        """Give one diagnostic for all that was not read and could be physics."""
        owners = defaultdict(list)
        for part in root:
            name = part.get("name") or part.get("reference")
            for what in self._unread(part, repeated=False):
                owners[what].append(name)
        listed = [
            what + (f" in {names[0]!r}" if names[0] else "") + (f" and {len(names) - 1} more" if names[1:] else "")
            for what, names in owners.items()
        ]
        if listed:
            diagnose("urdf-ignored", f"{self.source.name}: these have no effect: {'; '.join(listed)}")

    def _unread(self, element: ET.Element, *, repeated: bool) -> Iterator[str]:
        tag = element.tag
        if tag in _NO_PHYSICS:
            return
        if element in self._read:
            for name in element.attrib:
                if name not in _NO_PHYSICS_ATTRIBUTES and not name.startswith("xmlns"):
                    yield f"<{tag} {name}>"
            for child in element:
                if child.attrib or len(child) or child not in self._read:
                    for what in self._unread(child, repeated=element.find(child.tag) in self._read):
                        yield what if tag in ("link", "joint") else f"<{tag}>{what}"
        elif tag == "plugin":
            if _PHYSICAL_PLUGIN.search(filename := element.get("filename", "")):
                yield f"<plugin filename={filename!r}>"
        elif not tag.startswith(("sensor:", "controller:")):
            yield f"<{tag}> (repeated)" if repeated else f"<{tag}>"


def _floats(text: str) -> list[float]:
    with contextlib.suppress(ValueError):
        return [*map(float, text.split())]
    try:
        return [float(_STRAY_END.sub("", word)) for word in _SEPARATOR.split(text) if word]
    except ValueError:
        return []


def _roll_pitch_yaw(roll: float, pitch: float, yaw: float) -> Sequence[float]:
    """Return the turn about the fixed X, Y and Z axes, in that order, as xyzw."""
    about_x = math.sin(roll / 2), 0.0, 0.0, math.cos(roll / 2)
    about_y = 0.0, math.sin(pitch / 2), 0.0, math.cos(pitch / 2)
    about_z = 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)
    return spatial.qmul(about_z, spatial.qmul(about_y, about_x))
