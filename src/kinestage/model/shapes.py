"""Adding shapes and sites."""

import functools
from collections.abc import Iterable
from typing import Any, TypedDict, Unpack

import numpy as np

from kinestage import spatial
from kinestage.errors import UnsupportedPhysicsError
from kinestage.model.base import BuilderBase, Custom
from kinestage.model.columns import condim_of_friction_mode, solref_of_gains
from kinestage.model.configs import ShapeConfig, label_or, non_negative
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.filters import FilterPairs, set_filtered_pairs
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.model.mass import MassProperties, shape_mass
from kinestage.spatial import as_transform, as_vector

_SIZE_NAMES = {
    GeoType.SPHERE: ("radius",),
    GeoType.BOX: ("hx", "hy", "hz"),
    GeoType.ELLIPSOID: ("rx", "ry", "rz"),
    GeoType.CAPSULE: ("radius", "half_height"),
    GeoType.CYLINDER: ("radius", "half_height"),
    GeoType.CONE: ("radius", "half_height"),
    GeoType.HFIELD: ("scale x", "scale y", "scale z"),
}
_SOURCES = {GeoType.MESH: Mesh, GeoType.CONVEX_MESH: Mesh, GeoType.SDF: Mesh, GeoType.HFIELD: Heightfield}
_SITE, _VISIBLE, _COLLIDES = int(ShapeFlags.SITE), int(ShapeFlags.VISIBLE), int(ShapeFlags.COLLIDE_SHAPES)


class ShapeOptions(TypedDict, total=False):
    """The keywords that every shape takes; see `add_shape`."""

    xform: Any
    cfg: ShapeConfig | None
    as_site: bool
    color: Iterable[float] | None
    opacity: float | None
    label: str | None
    custom_attributes: Custom


class ShapeBuilder(BuilderBase):
    """Shapes and sites. Each call returns the new shape's index; `body` is -1 for the world."""

    def add_shape(
        self,
        *,
        body: int,
        type: GeoType,
        xform: Any = None,
        scale: Iterable[float] | None = None,
        src: Mesh | Heightfield | None = None,
        is_static: bool = False,
        cfg: ShapeConfig | None = None,
        as_site: bool = False,
        color: Iterable[float] | None = None,
        opacity: float | None = None,
        label: str | None = None,
        custom_attributes: Custom = None,
    ) -> int:
        """Add a shape of any type, and its mass to its body.

        Args:
            body: The body that carries it, or -1 for the world.
            type: The geometry.
            xform: Pose in the body's frame.
            scale: Sizes [m], (3,): radius and half height, or half extents. For a mesh or height field, factors.
            src: The mesh or height field.
            is_static: Whether to leave the body's mass as it is.
            cfg: Material and collision settings; None: `default_shape_cfg`.
            as_site: Whether it is a site: a marker with no mass and no collisions.
            color: RGB from 0 to 1.
            opacity: From 0 to 1.
            label: The shape's name.
            custom_attributes: Values of declared shape attributes, by key.
        """
        body = self.check_index("body", body, "body", world_ok=True, any_world=self.current_world < 0)
        kind, cfg = GeoType(type), cfg or self.default_shape_cfg
        pose, sizes = as_transform(xform), _check_geometry(kind, scale, src)
        site = as_site or cfg.is_site
        row = _material(cfg, site, self.rigid_gap)
        row["shape_label"] = label_or(label, f"shape_{self.tables['shape'].count}")
        row.update(shape_body=body, shape_type=int(kind), shape_transform=pose, shape_scale=sizes, shape_source=src)
        color = getattr(src, "color", None) if color is None else color
        if color is not None:
            row["shape_color"] = as_vector(color, 3, "color")
        if opacity is not None:
            row["shape_opacity"] = non_negative(opacity, "opacity")
        custom = self.check_custom(custom_attributes, "shape")
        if body >= 0 and self.world_settings and self.current_world < 0:
            row["shape_world"] = self.tables.get("body_world", body)
        if body >= 0 and cfg.density and not (site or is_static) and getattr(src, "compute_inertia", True):
            solid = cfg.is_solid and getattr(src, "is_solid", True)
            self._add_mass(body, shape_mass(kind, sizes, cfg.density, src, None if solid else cfg.margin).moved(pose))
        return self.add_row("shape", row, custom)

    def _add_mass(self, body: int, added: MassProperties) -> None:
        get, put = self.tables.get, self.tables.set
        if added.mass > 0 and not get("body_lock_inertia", body):
            total = MassProperties(get("body_mass", body), get("body_com", body), get("body_inertia", body)).plus(added)
            put("body_mass", body, total.mass)
            put("body_com", body, total.com)
            put("body_inertia", body, total.inertia)

    def add_shape_sphere(self, body: int, *, radius: float = 1.0, **options: Unpack[ShapeOptions]) -> int:
        """Add a sphere [m]. It takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.SPHERE, scale=(radius, 0.0, 0.0), **options)

    def add_shape_box(
        self, body: int, *, hx: float = 0.5, hy: float = 0.5, hz: float = 0.5, **options: Unpack[ShapeOptions]
    ) -> int:
        """Add a box with half extents [m]. It takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.BOX, scale=(hx, hy, hz), **options)

    def add_shape_ellipsoid(
        self, body: int, *, rx: float = 1.0, ry: float = 0.75, rz: float = 0.5, **options: Unpack[ShapeOptions]
    ) -> int:
        """Add an ellipsoid with radii [m]. It takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.ELLIPSOID, scale=(rx, ry, rz), **options)

    def add_shape_capsule(
        self, body: int, *, radius: float = 1.0, half_height: float = 0.5, **options: Unpack[ShapeOptions]
    ) -> int:
        """Add a capsule [m] along local Z; `half_height` leaves out the caps. It takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.CAPSULE, scale=(radius, half_height, 0.0), **options)

    def add_shape_cylinder(
        self,
        body: int,
        *,
        radius: float = 1.0,
        half_height: float = 0.5,
        barrel_radius: float = 0.0,
        **options: Unpack[ShapeOptions],
    ) -> int:
        """Add a cylinder [m] along local Z. It takes the keywords of `add_shape`."""
        if barrel_radius:
            raise UnsupportedPhysicsError(f"barrel_radius={barrel_radius!r}: MuJoCo has no barrel; use a convex hull")
        return self.add_shape(body=body, type=GeoType.CYLINDER, scale=(radius, half_height, 0.0), **options)

    def add_shape_cone(
        self, body: int, *, radius: float = 1.0, half_height: float = 0.5, **options: Unpack[ShapeOptions]
    ) -> int:
        """Add a cone [m] with its apex on local +Z. It takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.CONE, scale=(radius, half_height, 0.0), **options)

    def add_shape_mesh(
        self,
        body: int,
        *,
        mesh: Mesh | None = None,
        scale: Iterable[float] | None = None,
        **options: Unpack[ShapeOptions],
    ) -> int:
        """Add a mesh, scaled by factors (3,). It collides as its convex hull, and takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.MESH, scale=scale, src=mesh, **options)

    def add_shape_convex_hull(
        self,
        body: int,
        *,
        mesh: Mesh | None = None,
        scale: Iterable[float] | None = None,
        **options: Unpack[ShapeOptions],
    ) -> int:
        """Add the convex hull of a mesh, scaled by factors (3,). It takes the keywords of `add_shape`."""
        return self.add_shape(body=body, type=GeoType.CONVEX_MESH, scale=scale, src=mesh, **options)

    def add_shape_heightfield(
        self,
        *,
        heightfield: Heightfield | None = None,
        scale: Iterable[float] | None = None,
        **options: Unpack[ShapeOptions],
    ) -> int:
        """Add a height field to the world, scaled by factors (3,). It takes the keywords of `add_shape`."""
        return self.add_shape(body=-1, type=GeoType.HFIELD, scale=scale, src=heightfield, **options)

    def add_shape_plane(
        self,
        plane: Iterable[float] = (0.0, 0.0, 1.0, 0.0),
        *,
        width: float = 10.0,
        length: float = 10.0,
        body: int = -1,
        **options: Unpack[ShapeOptions],
    ) -> int:
        """Add the plane `a x + b y + c z + d = 0` [m], or the XY plane of `xform`.

        It collides everywhere; `width` and `length` [m] are for display. It takes the keywords of `add_shape`.
        """
        if options.get("xform") is None:
            *normal, offset = as_vector(plane, 4, "plane")
            turn = spatial.quat_between((0.0, 0.0, 1.0), spatial.as_direction(normal, "the plane's normal"))
            options["xform"] = np.multiply(normal, -offset / np.dot(normal, normal)), turn
        return self.add_shape(body=body, type=GeoType.PLANE, scale=(width, length, 0.0), **options)

    def add_ground_plane(self, *, height: float = 0.0, **options: Unpack[ShapeOptions]) -> int:
        """Add an endless floor at `height` [m] along the up axis. It takes the keywords of `add_shape`."""
        options.setdefault("color", (0.125, 0.125, 0.15))
        options["label"] = options.get("label") or "ground_plane"
        return self.add_shape_plane((*self.up_vector, -height), width=0.0, length=0.0, **options)

    def add_site(
        self,
        body: int,
        *,
        xform: Any = None,
        type: GeoType = GeoType.SPHERE,
        scale: Iterable[float] = (0.01, 0.01, 0.01),
        label: str | None = None,
        visible: bool = False,
        custom_attributes: Custom = None,
    ) -> int:
        """Add a frame, `xform` in the body's, for tendons, actuators, equalities and sensors to refer to."""
        cfg = ShapeConfig(is_site=True, is_visible=visible)
        return self.add_shape(
            body=body, type=type, xform=xform, scale=scale, cfg=cfg, label=label, custom_attributes=custom_attributes
        )

    def add_shape_collision_filter_pair(self, shape_a: int, shape_b: int) -> None:
        """Keep two shapes from colliding."""
        self.add_filter("shape", (shape_a, shape_b))

    def add_body_collision_filter_pair(self, body_a: int, body_b: int) -> None:
        """Keep the shapes of two bodies from colliding; -1 is the world."""
        self.add_filter("body", (body_a, body_b))

    @property
    def shape_collision_filter_pairs(self) -> FilterPairs:
        """The pairs of shapes that a joint or a filter keeps from colliding. Editing or replacing the list counts."""
        return FilterPairs(self)

    @shape_collision_filter_pairs.setter
    def shape_collision_filter_pairs(self, pairs: Iterable[Iterable[int]]) -> None:
        set_filtered_pairs(self, pairs)


def _check_geometry(kind: GeoType, scale: Iterable[float] | None, source: Any) -> tuple[float, ...]:
    names = _SIZE_NAMES.get(kind, ())
    sizes = (1.0, 1.0, 1.0) if scale is None else as_vector(scale, 3, ", ".join(names) or "scale")
    for name, size in zip(names, sizes):
        if size <= 0 and not (size == 0 and kind == GeoType.CAPSULE and name == "half_height"):
            raise ValueError(f"{name} must be positive, got {size!r}")
    wanted = _SOURCES.get(kind)
    if kind == GeoType.NONE:
        raise ValueError("type must be a geometry, got GeoType.NONE")
    if wanted and not isinstance(source, wanted):
        raise TypeError(f"a {kind.name} shape needs a kinestage.{wanted.__name__}, got {source!r}")
    if wanted and 0.0 in sizes:
        raise ValueError(f"scale must not contain zero, got {sizes}")
    return sizes


@functools.lru_cache(maxsize=256)
def _solref(ke: float, kd: float) -> tuple[float, ...]:
    return tuple(solref_of_gains(np.asarray(ke), np.asarray(kd)).tolist())


def _material(cfg: ShapeConfig, site: bool, default_gap: float) -> dict[str, Any]:
    cfg.validate()
    flags = _VISIBLE if cfg.is_visible else 0
    if site:
        return {"shape_flags": flags | _SITE, "shape_collision_group": 0}
    return {
        "shape_flags": flags | (_COLLIDES if cfg.has_shape_collision else 0),
        "shape_collision_group": cfg.collision_group,
        "shape_collision_filter_parent": cfg.collision_filter_parent,
        "shape_margin": cfg.margin,
        "shape_gap": default_gap if cfg.gap is None else cfg.gap,
        "shape_material_mu": cfg.mu,
        "shape_material_mu_torsional": cfg.mu_torsional,
        "shape_material_mu_rolling": cfg.mu_rolling,
        "shape_material_mu_static": -1.0 if cfg.mu_static is None else cfg.mu_static,
        "shape_material_restitution": cfg.restitution,
        "shape_material_kf": cfg.kf,
        "shape_material_ka": cfg.ka,
        "mujoco:solref": _solref(cfg.ke, cfg.kd),
        "mujoco:condim": condim_of_friction_mode(cfg.friction_mode),
    }
