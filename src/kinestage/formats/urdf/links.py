"""Reading a `<link>`, and what `<gazebo>` adds to it."""

import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence

from kinestage import spatial
from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError, diagnose
from kinestage.formats.urdf.elements import POSITIVE, Elements
from kinestage.formats.urdf.robot import Inertial, LinkShape, UrdfLink
from kinestage.model.enums import GeoType

Colours = Mapping[str, Sequence[float]]

_SHAPES = ("box", "sphere", "cylinder", "capsule", "mesh", "plane")
_DISTANCE_FIELDS = ("cdf", "sdf")
_NEAR_ZERO = -1e-15  # kg·m²; CAD exporters leave rounding errors in a zero moment
_BULLET_SURFACE = {
    "lateral_friction": "mu",
    "spinning_friction": "mu_torsional",
    "rolling_friction": "mu_rolling",
    "restitution": "restitution",
    "stiffness": "stiffness",
    "damping": "damping",
}


def read_colours(xml: Elements, root: ET.Element) -> Colours:
    """Return the RGBA of each named material, wherever in the file it is defined."""
    colours = {}
    for material in root.findall("link/visual/material") + root.findall("material"):
        if rgba := _colour(xml, material):
            colours[material.get("name", "")] = rgba
    return colours


def _colour(xml: Elements, material: ET.Element) -> Sequence[float] | None:
    """A faulty colour costs nothing but the colour."""
    colour = material.find("color")
    if colour is None:
        return None
    try:
        rgba = xml.numbers(ET.Element("color", colour.attrib), "rgba", 4, 0.0)
    except InvalidPhysicsError:
        rgba = None
    if rgba and max(rgba) <= 1:
        return rgba
    material.remove(colour)
    problem = f'<color rgba="{colour.get("rgba", "")}"> must be 4 numbers from 0 to 1, and is left out'
    diagnose("urdf-ignored", f"{xml.source.name}: material {material.get('name', '')!r}: {problem}")
    return None


def read_link(xml: Elements, name: str, element: ET.Element, colours: Colours) -> UrdfLink:
    """Return a link. A visual that cannot be read is left out."""
    xml.owner, shapes = f"link {name!r}", []
    for part in xml.every(element, "collision", "visual"):
        try:
            shapes.append(_shape(xml, part, colours))
        except (InvalidPhysicsError, UnsupportedPhysicsError) as error:
            if part.tag == "collision":
                raise
            diagnose("visual-skipped", f"{error}; the visual is left out")
    link = UrdfLink(name, _inertial(xml, xml.first(element, "inertial")), shapes)
    if (contact := xml.first(element, "contact")) is not None:
        stated = {field: xml.value(contact, tag) for tag, field in _BULLET_SURFACE.items()}
        link.surface = {field: value for field, value in stated.items() if value is not None}
    return link


def read_gazebo(xml: Elements, element: ET.Element, link: UrdfLink) -> dict[str, float]:
    """Return the surface that a `<gazebo reference>` gives a link, in its short form or in SDFormat's."""
    xml.owner = f"link {link.name!r}"
    surface = xml.first(xml.first(element, "collision"), "surface")
    ode, contact = (xml.first(xml.first(surface, tag), "ode") for tag in ("friction", "contact"))
    places = ((element, "mu1"), (ode, "mu"), (element, "mu2"), (ode, "mu2"))
    stated = [value for parent, tag in places if (value := xml.value(parent, tag)) is not None]
    if len(set(stated)) > 1 and link.colliders:
        xml.ignored(f"friction is the same in every direction, so of {stated} the first counts")
    gains = {
        field: value
        for parent in (contact, element)
        for tag, field in (("kp", "stiffness"), ("kd", "damping"))
        if (value := xml.value(parent, tag)) is not None
    }
    return gains | ({"mu": stated[0]} if stated else {})


def _inertial(xml: Elements, element: ET.Element | None) -> Inertial:
    if element is None:
        return Inertial()
    inertia, entries = xml.first(element, "inertia"), None
    if inertia is not None and inertia.attrib:
        entries = [xml.required(inertia, name, 1, _NEAR_ZERO)[0] for name in ("ixx", "iyy", "izz")]
        entries += [xml.number(inertia, name) or 0.0 for name in ("ixy", "ixz", "iyz")]
    mass = xml.value(element, "mass")
    return Inertial(xml.origin(element), mass, xml.value(element, "density") if mass is None else None, entries)


def _shape(xml: Elements, part: ET.Element, colours: Colours) -> LinkShape:
    geometry = xml.first(part, "geometry")
    tags = [] if geometry is None else [child.tag for child in geometry]
    form = xml.first(geometry, next((tag for tag in tags if tag in _SHAPES), "box"))
    if form is None and set(tags).intersection(_DISTANCE_FIELDS):
        raise UnsupportedPhysicsError(
            f"{xml.source.name}: {xml.owner}: Bullet's distance fields are not read; use a mesh"
        )
    if form is None:
        raise xml.invalid(f"a <{part.tag}> needs a <geometry> with one of {', '.join(_SHAPES)}")
    pose = xml.origin(part) or spatial.IDENTITY
    shape = LinkShape(part.get("name", ""), part.tag == "collision", GeoType[form.tag.upper()], pose, _scale(xml, form))
    if shape.kind == GeoType.MESH:
        shape.filename = xml.word(form, "filename").strip()
    elif shape.kind == GeoType.PLANE:
        normal = xml.direction(xml.numbers(form, "normal", 3) or (0, 0, 1), "the normal of a <plane>")
        shape.pose = spatial.compose(pose, (0.0, 0.0, 0.0, *spatial.quat_between((0, 0, 1), normal)))
    if "0" in (part.get("group"), part.get("mask")):  # Bullet's filter, set to match nothing
        shape.collides = False
        part.attrib.clear()
    if (material := part.find("material")) is not None:
        shape.rgba = _colour(xml, material) or colours.get(material.get("name", ""))
        shape.material = material.get("name", "")
        shape.texture = next((each.get("filename", "") for each in material.findall("texture")), "")
    return shape


def _scale(xml: Elements, form: ET.Element) -> Sequence[float]:
    if form.tag == "box":
        return [size / 2 for size in xml.required(form, "size", 3, POSITIVE)]
    if form.tag == "plane":
        return 0.0, 0.0, 1.0
    if form.tag == "mesh":
        uniform = len(form.get("scale", "").replace(",", " ").split()) == 1
        factors = xml.required(form, "scale", 1) * 3 if uniform else xml.numbers(form, "scale", 3) or [1.0] * 3
        if not all(factors):
            raise xml.invalid(f"the scale of a <mesh> must have no zero, got {factors}")
        return factors
    length = 0.0 if form.tag == "sphere" else xml.required(form, "length", 1, POSITIVE)[0]
    return xml.required(form, "radius", 1, POSITIVE)[0], length / 2, 0.0
