"""A URDF document as a `Robot` whose links form trees."""

import xml.etree.ElementTree as ET
from collections import defaultdict

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.compiler import MAX_DEPTH
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.elements import Elements
from kinestage.formats.urdf.joints import SCALAR_JOINTS, read_joint
from kinestage.formats.urdf.links import read_colours, read_gazebo, read_link
from kinestage.formats.urdf.robot import WORLD, Inertial, Robot, UrdfJoint, UrdfLink
from kinestage.mjmodel.compile.layout import MAX_BODIES

_EXTENSIONS = ("compiler", "option", "size")


def read_robot(source: ModelText, root: ET.Element) -> tuple[Robot, ET.Element]:
    """Return the robot, and a `<mujoco>` with the file's settings. What else could be physics gets a diagnostic."""
    xml = Elements(source)
    if root.find("deformable") is not None or root.find("reduced_deformable") is not None:
        raise UnsupportedPhysicsError(f"{source.name}: <deformable> is not supported; only rigid bodies are simulated")
    elements, colours = _named(xml, root, "link"), read_colours(xml, root)
    if not elements:
        raise source.invalid("the robot has no link")
    if len(elements) > MAX_BODIES:
        raise UnsupportedPhysicsError(f"{source.name}: {len(elements)} links are over the limit of {MAX_BODIES}")
    links = {name: read_link(xml, name, element, colours) for name, element in elements.items()}
    joints = {name: read_joint(xml, name, element) for name, element in _named(xml, root, "joint").items()}
    if any(joint.parent == WORLD for joint in joints.values()):
        links.setdefault(WORLD, UrdfLink(WORLD, Inertial(), []))
    for element in reversed(xml.every(root, "gazebo")):  # the last word counts, and Bullet's before Gazebo's
        link = links.get(element.get("reference", ""))
        if link:
            link.surface = read_gazebo(xml, element, link) | link.surface
    for link in links.values():
        if "damping" in link.surface and "stiffness" not in link.surface:
            xml.owner = f"link {link.name!r}"
            xml.ignored("a contact's damping has no effect without its stiffness")
    settings = ET.Element("mujoco")
    for extension in xml.every(root, "mujoco"):
        settings.extend(part for part in extension if part.tag in _EXTENSIONS)
        extension[:] = [part for part in extension if part.tag not in _EXTENSIONS]

    carriers = _carriers(source, links, joints)
    order = _depth_first(source, links, carriers)
    _check_mimics(source, joints)
    xml.report_unread(root)
    return Robot({name: links[name] for name in order}, carriers), settings


def _named(xml: Elements, root: ET.Element, tag: str) -> dict[str, ET.Element]:
    found: dict[str, ET.Element] = {}
    for element in xml.every(root, tag):
        name = element.get("name")
        if not name or name in found:
            raise xml.source.invalid(f"two {tag}s are named {name!r}" if name else f"a {tag} has no name")
        found[name] = element
    return found


def _carriers(source: ModelText, links: dict[str, UrdfLink], joints: dict[str, UrdfJoint]) -> dict[str, UrdfJoint]:
    carriers: dict[str, UrdfJoint] = {}
    for joint in joints.values():
        for end, link in (("parent", joint.parent), ("child", joint.child)):
            if link not in links:
                raise source.invalid(f"joint {joint.name!r} has the {end} {link!r}, which is no link of the robot")
        if carriers.setdefault(joint.child, joint) is not joint:
            raise source.invalid(
                f"link {joint.child!r} is the child of both {carriers[joint.child].name!r} and {joint.name!r}. "
                "URDF holds only trees; remove one, and close the loop with add_joint after the import."
            )
    if WORLD in carriers:
        raise source.invalid(f"the link {WORLD!r} must be a root, but {carriers[WORLD].name!r} carries it")
    return carriers


def _depth_first(source: ModelText, links: dict[str, UrdfLink], carriers: dict[str, UrdfJoint]) -> list[str]:
    children = defaultdict(list)
    for joint in carriers.values():
        children[joint.parent].append(joint.child)
    order, pending = [], [(name, 1) for name in reversed(links) if name not in carriers]
    while pending:
        name, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise UnsupportedPhysicsError(
                f"{source.name}: link {name!r} is over {MAX_DEPTH} links deep, which MuJoCo cannot compile"
            )
        order.append(name)
        pending += [(child, depth + 1) for child in reversed(children[name])]
    if cut_off := links.keys() - order:
        cycle = _cycle(min(cut_off), {child: joint.parent for child, joint in carriers.items()})
        raise source.invalid(f"the joints form a cycle through the links {cycle}; URDF holds only trees")
    return order


def _check_mimics(source: ModelText, joints: dict[str, UrdfJoint]) -> None:
    leaders = {name: joint.leader for name, joint in joints.items() if joint.leader}
    for name, leader in leaders.items():
        if leader not in joints:
            raise source.invalid(f"joint {name!r} mimics {leader!r}, which is no joint of the robot")
        if {joints[name].kind, joints[leader].kind} - set(SCALAR_JOINTS):
            raise source.invalid(f"joint {name!r} mimics {leader!r}; each must be {' or '.join(SCALAR_JOINTS)}")
        if cycle := _cycle(name, leaders):
            raise source.invalid(f"joints mimic each other in a cycle: {cycle}")


def _cycle(start: str, successors: dict[str, str]) -> str:
    """Return the cycle that is reached from `start`, as text, or "" if the path ends."""
    seen: dict[str, int] = {}
    while start in successors and start not in seen:
        seen[start], start = len(seen), successors[start]
    return " -> ".join([*list(seen)[seen[start] :], start]) if start in seen else ""
