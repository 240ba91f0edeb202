"""A URDF document, checked. MuJoCo's URDF parser checks little, and skips what it does not know."""

import math
import re
import xml.etree.ElementTree as ET
from collections import Counter, defaultdict
from typing import NamedTuple
from xml.parsers import expat

from kinestage.errors import UnsupportedPhysicsError, diagnose
from kinestage.formats.compiler import MAX_DEPTH
from kinestage.formats.source import ModelText
from kinestage.mjmodel.compile.layout import MAX_BODIES
from kinestage.mjmodel.compile.spec import unique_names
from kinestage.mjmodel.xml_text import COMMENT

SCALAR_JOINTS = ("revolute", "continuous", "prismatic")
_JOINTS = (*SCALAR_JOINTS, "fixed", "floating", "planar", "spherical")
_EXTENSIONS = ("compiler", "option", "size")
_XACRO_DEFINITIONS = ("xacro:property", "xacro:arg", "xacro:macro")
_SINGLE = ("inertial", "mass", "inertia", "origin", "geometry", "axis", "limit", "dynamics", "mimic", "parent", "child")
_SHAPES = ("box", "sphere", "cylinder", "capsule", "mesh")

# The numeric attributes of each element: how many numbers, and the lowest allowed.
_ANY, _POSITIVE, _HUGE = -math.inf, math.ulp(0.0), 1e150
_NEAR_ZERO = -1e-15  # kg·m²; CAD exporters leave rounding errors in a zero moment
_NUMBERS = {
    "origin": {"xyz": (3, _ANY), "rpy": (3, _ANY)},
    "axis": {"xyz": (3, _ANY)},
    "mass": {"value": (1, 0.0)},
    "inertia": dict.fromkeys(("ixx", "iyy", "izz"), (1, _NEAR_ZERO)) | dict.fromkeys(("ixy", "ixz", "iyz"), (1, _ANY)),
    "box": {"size": (3, _POSITIVE)},
    "sphere": {"radius": (1, _POSITIVE)},
    "cylinder": dict.fromkeys(("radius", "length"), (1, _POSITIVE)),
    "capsule": dict.fromkeys(("radius", "length"), (1, _POSITIVE)),
    "mesh": {"scale": (3, _ANY)},
    "limit": dict.fromkeys(("lower", "upper", "effort", "velocity"), (1, _ANY)),
    "dynamics": dict.fromkeys(("damping", "friction"), (1, 0.0)),
    "mimic": dict.fromkeys(("multiplier", "offset"), (1, _ANY)),
}
_COMPLETE = ("mass", "inertia", "box", "sphere", "cylinder", "capsule")  # their attributes have no defaults


class UrdfJoint(NamedTuple):
    """A joint as the file gives it.

    Attributes:
        values: The fields of `JointDofConfig` that it states, other than its range.
        leader: The joint that it mimics, or "".
        coupling: The offset [m or rad] and multiplier of that.
    """

    name: str
    kind: str
    parent: str
    child: str
    values: dict[str, float]
    leader: str
    coupling: tuple[float, float]


class Document:
    """The links and joints of a robot, which form trees."""

    def __init__(self, source: ModelText) -> None:
        self.source, self.root = source, _parse(source)
        self.links = self._named("link")
        if not self.links:
            raise source.invalid("the robot has no link")
        if len(self.links) > MAX_BODIES:
            raise UnsupportedPhysicsError(f"{source.name}: {len(self.links)} links are over the limit of {MAX_BODIES}")
        if "world" not in self.links and self.root.find("joint/parent[@link='world']") is not None:
            self.links["world"] = ET.SubElement(self.root, "link", name="world")
        self._clean_colours()
        for name, link in self.links.items():
            self._check_link(f"link {name!r}", link)
        self._rename_repeated_shapes()
        if unread := {f"<{part.tag}>" for part in self.root.findall("mujoco/*") if part.tag not in _EXTENSIONS}:
            diagnose("urdf-ignored", f"{source.name}: {', '.join(sorted(unread))} in <mujoco> has no effect in URDF")
        elements = self._named("joint")
        self.joints = [self._joint(name, element, elements) for name, element in elements.items()]
        self._check_trees()
        self._check_mimics()

    def for_mujoco(self) -> bytes:
        """Return the XML for MuJoCo's parser: it keeps fixed links and visuals, and the mimics are left to us."""
        robot = ET.Element("robot", name="robot")
        robot.extend(part for part in self.root if part.tag in ("link", "joint", "material"))
        extension = ET.SubElement(robot, "mujoco")
        extension.extend(self.root.findall("mujoco/*"))
        if extension.find("compiler") is None:
            ET.SubElement(extension, "compiler")
        for compiler in extension.findall("compiler"):
            compiler.attrib.update(discardvisual="false", fusestatic="false", strippath="false", meshdir="")
            compiler.attrib.pop("assetdir", None)
        for joint in robot.findall("joint"):
            for mimic in joint.findall("mimic"):
                joint.remove(mimic)
        return ET.tostring(robot, "unicode").encode()

    def _named(self, tag: str) -> dict[str, ET.Element]:
        found: dict[str, ET.Element] = {}
        for element in self.root.findall(tag):
            name = element.get("name")
            if not name or name in found:
                raise self.source.invalid(f"two {tag}s are named {name!r}" if name else f"a {tag} has no name")
            found[name] = element
        return found

    def _clean_colours(self) -> None:
        """A faulty colour costs nothing but the colour."""
        for material in self.root.findall("material") + self.root.findall("link/visual/material"):
            for colour in material.findall("color"):
                text = colour.get("rgba", "")
                if not _are_numbers(text, 4, 0.0, finite=True) or max(map(float, text.split())) > 1:
                    material.remove(colour)
                    problem = f'<color rgba="{text}"> must be 4 numbers from 0 to 1, and is left out'
                    diagnose("urdf-ignored", f"{self.source.name}: material {material.get('name', '')!r}: {problem}")

    def _rename_repeated_shapes(self) -> None:
        """URDF lets shapes share a name. MuJoCo would drop the repeats' names, and say so on standard output."""
        parts = self.root.findall("link/collision[@name]") + self.root.findall("link/visual[@name]")
        for part, name in zip(parts, unique_names([part.attrib["name"] for part in parts], "geom")):
            part.set("name", name)

    def _check_link(self, owner: str, link: ET.Element) -> None:
        self._check_single(owner, link)
        for part in link.findall("inertial") + link.findall("collision"):
            self._check_part(owner, part)
        for visual in link.findall("visual"):
            try:
                self._check_part(owner, visual)
            except ValueError as error:
                diagnose("visual-skipped", f"{error}; the visual is left out")
                link.remove(visual)

    def _check_single(self, owner: str, element: ET.Element) -> None:
        for tag, count in Counter(child.tag for child in element).items():
            if count > 1 and tag in _SINGLE:
                raise self.source.invalid(f"{owner}: <{element.tag}> has {count} <{tag}> elements; keep one")

    def _check_part(self, owner: str, part: ET.Element) -> None:
        if part.tag in ("visual", "collision") and not any(part.find(f"geometry/{tag}") is not None for tag in _SHAPES):
            raise self.source.invalid(f"{owner}: a <{part.tag}> needs a <geometry> with one of {', '.join(_SHAPES)}")
        if part.tag == "inertial" and (part.find("mass") is None or part.find("inertia") is None):
            raise self.source.invalid(f"{owner}: an <inertial> needs a <mass> and an <inertia>")
        self._check_single(owner, part)
        for element in part.iter():
            for name, (count, lowest) in _NUMBERS.get(element.tag, {}).items():
                text = element.get(name)
                if text is None and element.tag in _COMPLETE:
                    raise self.source.invalid(f"{owner}: <{element.tag}> needs the attribute {name}")
                if text is not None and not _are_numbers(text, count, lowest, finite=element.tag != "limit"):
                    sign = {_ANY: "finite", _POSITIVE: "positive"}.get(lowest, "non-negative")
                    wanted = f"a {sign} number" if count == 1 else f"{count} {sign} numbers"
                    hint = "; expand the file with xacro first" if "$" in text else ""
                    raise self.source.invalid(f'{owner}: <{element.tag} {name}="{text}"> must be {wanted}{hint}')

    def _joint(self, name: str, element: ET.Element, others: dict[str, ET.Element]) -> UrdfJoint:
        def number(tag: str, attribute: str, default: float) -> float:
            return float(_attribute(element, tag, attribute) or default)

        owner, kind = f"joint {name!r}", element.get("type", "")
        self._check_part(owner, element)
        if kind not in _JOINTS:
            raise self.source.invalid(f"{owner} has type {kind!r}; the types are {', '.join(_JOINTS)}")
        parent, child = (_attribute(element, end, "link") for end in ("parent", "child"))
        for end, link in (("parent", parent), ("child", child)):
            if link not in self.links:
                raise self.source.invalid(f"{owner} has the {end} {link!r}, which is no link of the robot")
        limit = element.find("limit")
        if kind in ("planar", "floating") and limit is not None:
            element.remove(limit)  # MuJoCo would apply it to the first axis alone
            diagnose("urdf-ignored", f"{self.source.name}: {owner}: <limit> has no meaning on a {kind} joint")
        if kind in ("revolute", "prismatic") and limit is not None and limit.attrib.keys() & {"lower", "upper"}:
            limit.attrib = {"lower": "0", "upper": "0"} | limit.attrib  # MuJoCo would ignore a lone bound
            if number("limit", "lower", 0) > number("limit", "upper", 0):
                raise self.source.invalid(f"{owner}: its lower limit is above its upper limit; for none, omit both")

        # Exporters write a zero or negative effort or velocity where there is no limit.
        values = {f"{key}_limit": value for key in ("effort", "velocity") if (value := number("limit", key, 0)) > 0}
        values |= {key: value for key in ("damping", "friction") if (value := number("dynamics", key, -1)) >= 0}
        leader = _attribute(element, "mimic", "joint")
        if element.find("mimic") is not None and kind == "fixed":
            leader = ""
        elif element.find("mimic") is not None:
            if leader not in others:
                raise self.source.invalid(f"{owner} mimics {leader!r}, which is no joint of the robot")
            if {kind, others[leader].get("type")} - set(SCALAR_JOINTS):
                raise self.source.invalid(f"{owner} mimics {leader!r}; each must be {' or '.join(SCALAR_JOINTS)}")
        coupling = number("mimic", "offset", 0), number("mimic", "multiplier", 1)
        return UrdfJoint(name, kind, parent, child, values, leader, coupling)

    def _check_trees(self) -> None:
        carrier: dict[str, UrdfJoint] = {}
        children = defaultdict(list)
        for joint in self.joints:
            if carrier.setdefault(joint.child, joint) is not joint:
                raise self.source.invalid(
                    f"link {joint.child!r} is the child of both {carrier[joint.child].name!r} and {joint.name!r}. "
                    "URDF holds only trees; remove one, and close the loop with add_joint after the import."
                )
            children[joint.parent].append(joint.child)
        if "world" in carrier:
            raise self.source.invalid(f"the link 'world' must be a root, but {carrier['world'].name!r} carries it")
        level, reached = [name for name in self.links if name not in carrier], set()
        for _ in range(MAX_DEPTH):
            reached.update(level)
            level = [child for name in level for child in children[name]]
        if level:
            raise UnsupportedPhysicsError(
                f"{self.source.name}: link {level[0]!r} is over {MAX_DEPTH} links deep, which MuJoCo cannot compile"
            )
        if cut_off := [name for name in self.links if name not in reached]:
            cycle = _cycle(cut_off[0], {child: joint.parent for child, joint in carrier.items()})
            raise self.source.invalid(f"the joints form a cycle through the links {cycle}; URDF holds only trees")

    def _check_mimics(self) -> None:
        leaders = {joint.name: joint.leader for joint in self.joints if joint.leader}
        for name in leaders:
            if cycle := _cycle(name, leaders):
                raise self.source.invalid(f"joints mimic each other in a cycle: {cycle}")


def _parse(source: ModelText) -> ET.Element:
    """Parse without namespaces or comments, since real files leave prefixes undeclared and put `--` in comments."""
    builder, parser = ET.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    text = re.sub(COMMENT, lambda comment: b"\n" * comment[0].count(b"\n"), source.text, flags=re.DOTALL)
    try:
        parser.Parse(text.lstrip(), True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise source.invalid(f"it is not well-formed XML: {error}") from None
    root = builder.close()
    if root.tag != "robot":
        hint = "; use add_mjcf" if root.tag == "mujoco" else ""
        raise source.invalid(f"the root element of URDF is <robot>, not <{root.tag}>{hint}")
    # A leftover definition changes nothing, and neither does xacro inside a part that is not read.
    parts = [part for part in root if part.tag not in _XACRO_DEFINITIONS]
    for element in (*parts, *root.findall("link//*"), *root.findall("joint//*")):
        if element.tag.startswith("xacro:"):
            raise source.invalid(f"it has <{element.tag}>; expand it with xacro first")
    return root


def _attribute(element: ET.Element, tag: str, name: str) -> str:
    found = element.find(tag)
    return "" if found is None else found.get(name, "")


def _are_numbers(text: str, count: int, lowest: float, *, finite: bool) -> bool:
    try:
        values = [float(word) for word in text.split()]
    except ValueError:
        return False
    return len(values) == count and all(value >= lowest and (abs(value) < _HUGE or not finite) for value in values)


def _cycle(start: str, successors: dict[str, str]) -> str:
    """Return the cycle that is reached from `start`, as text, or "" if the path ends."""
    seen: dict[str, int] = {}
    while start in successors and start not in seen:
        seen[start], start = len(seen), successors[start]
    return " -> ".join([*list(seen)[seen[start] :], start]) if start in seen else ""
