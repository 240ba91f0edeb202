"""A model's shapes, sites, tendons and contacts as nodes of a viser scene."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from kinestage import spatial
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.kinematics import poses_of
from kinestage.model.model import Model
from kinestage.spatial import Arr
from kinestage.viewer.meshes import Form, form_of

LAYERS = ("Shapes", "Hidden colliders", "Sites", "Tendons", "Contacts")

_TO_WXYZ = [6, 3, 4, 5]
_CONTACT_COLOR = (230, 10, 20)
_FIRST_HIDDEN_GROUP = 3  # as in MuJoCo's own viewer


class _Batch(NamedTuple):
    layer: str
    rows: Arr
    node: Any


class Drawing:
    """The nodes of a model's shapes. All positions are in its world frame [m].

    Args:
        scene: viser's.
        model: The model.
        body_q: Where the bodies are at first, (bodies, 7).
        shapes: The rows to draw; None: all.
        shifts: How far each world is moved aside, (worlds + 1, 3); None: not at all.

    Attributes:
        centre: The middle of what is worth looking at, (3,).
        radius: How far that reaches from the centre [m].
    """

    def __init__(
        self, scene: Any, model: Model, body_q: Arr, shapes: Arr | None = None, shifts: Arr | None = None
    ) -> None:
        self._scene, self._tables, self._shapes = scene, model.tables, shapes
        self._shifts = 0.0 if shifts is None else shifts[model.worlds_of("shape")[shapes]]
        self._bodies, self._frames = self._read("shape_body"), self._read("shape_transform")
        self._colors, opacities = np.array(self._read("shape_color")), self._read("shape_opacity").tolist()
        self._batches: list[_Batch] = []
        self._planes: list[_Batch] = []
        poses, reach = self._shape_poses(body_q), np.zeros(len(self._bodies))
        kinds, layers = self._read("shape_type"), self._layers()
        groups = defaultdict(list)
        for row, (sizes, source) in enumerate(zip(self._read("shape_scale").tolist(), self._read("shape_source"))):
            if kinds[row] != GeoType.PLANE and layers[row]:
                form, factors = form_of(GeoType(kinds[row]), tuple(sizes), source)
                groups[layers[row], form, opacities[row]].append((row, factors))
        middles = poses[:, :3].copy()
        for (layer, form, opacity), members in groups.items():
            rows, factors_of_rows = (np.array(each) for each in zip(*members))
            low, high = self._add_batch(layer, form, opacity, rows, factors_of_rows, poses)
            middles[rows] = spatial.transform_point(poses[rows], (low + high) / 2 * factors_of_rows)
            reach[rows] = np.linalg.norm((high - low) / 2 * factors_of_rows, axis=1)
        self.centre, self.radius = _bounds(middles, reach, self._bodies >= 0)
        for row in _distinct_planes(np.flatnonzero(kinds == GeoType.PLANE), poses, self._bodies):
            self._add_plane(row)
        self._tendons: dict[float, Any] = {}
        self._contact_points = scene.add_point_cloud(
            "/contacts/points",
            np.zeros((0, 3)),
            _CONTACT_COLOR,
            point_size=self.radius / 50,
            point_shape="circle",
            precision="float32",
        )
        self._contact_forces = self._add_lines("/contacts/forces", self.radius / 150)

    def _read(self, key: str) -> Arr:
        return self._tables.read(key, self._shapes)

    def _layers(self) -> list[str]:
        flags = self._read("shape_flags")
        visible = (flags & ShapeFlags.VISIBLE != 0) & (self._read("shape_opacity") > 0)
        visible &= self._read("mujoco:geom_group") < _FIRST_HIDDEN_GROUP
        collides = flags & ShapeFlags.COLLIDE_SHAPES != 0
        # A body that has only hidden colliders would otherwise not be seen at all.
        is_site = flags & ShapeFlags.SITE != 0
        visible |= collides & ~np.isin(self._bodies, self._bodies[visible & ~is_site])
        return list(np.select([is_site, visible, collides], ["Sites", "Shapes", "Hidden colliders"], "").tolist())

    def _shape_poses(self, body_q: Arr) -> Arr:
        poses = spatial.transform_multiply(poses_of(body_q, self._bodies), self._frames)
        poses[:, :3] += self._shifts
        return poses

    def _add_batch(
        self, layer: str, form: Form, opacity: float, rows: Arr, factors: Arr, poses: Arr
    ) -> tuple[Arr, Arr]:
        """Add shapes of one form, and return the corners of the form's bounding box."""
        triangles = form.triangles()
        opacity = 0.5 if layer == "Hidden colliders" or opacity == 0 else opacity
        node = self._scene.add_batched_meshes_simple(
            f"/shapes/{len(self._batches)}",
            triangles.vertices,
            triangles.faces,
            poses[rows][:, _TO_WXYZ],
            poses[rows, :3],
            batched_scales=factors,
            batched_colors=linear_colors(self._colors[rows]),
            opacity=opacity if opacity < 1 else None,
            flat_shading=not triangles.smooth,
            side="double" if form.source is not None else "front",
            lod="off",
        )
        self._batches.append(_Batch(layer, rows, node))
        return triangles.vertices.min(0), triangles.vertices.max(0)

    def _add_plane(self, row: int) -> None:
        cell = 10.0 ** np.floor(np.log10(self.radius / 2))
        color = np.rint(255 * self._colors[row].clip(0, 1)).astype(int)
        lines = tuple((color + (np.where(color.mean() > 110, -28, 40))).clip(0, 255).tolist())
        node = self._scene.add_grid(
            f"/planes/{row}",
            infinite_grid=True,
            cell_size=cell,
            section_size=10 * cell,
            cell_color=lines,
            section_color=lines,
            plane_color=tuple(color.tolist()),
            plane_opacity=float(self._read("shape_opacity")[row]),
            fade_distance=25 * self.radius,
            shadow_opacity=0.25,
        )
        self._planes.append(_Batch("Shapes", np.array([row]), node))

    def _add_lines(self, name: str, thickness: float) -> Any:
        nothing = np.zeros((0, 2, 3))  # lines that start with one colour stay white when given one per end
        return self._scene.add_line_segments(name, nothing, nothing, thickness=thickness)

    def show_shapes(self, body_q: Arr, layers: set[str]) -> None:
        """Move the shapes to their bodies' poses, (bodies, 7), and hide those outside `layers`."""
        poses, colors = self._shape_poses(body_q), np.array(self._read("shape_color"))
        repainted, self._colors = (colors != self._colors).any(1), colors
        for layer, rows, node in self._batches:
            if repainted[rows].any():
                node.batched_colors = linear_colors(colors[rows])
            node.visible = layer in layers
            if node.visible:
                node.batched_positions = poses[rows, :3].astype(np.float32)
                node.batched_wxyzs = poses[rows][:, _TO_WXYZ].astype(np.float32)
        for layer, (row,), node in self._planes:
            node.visible, node.position, node.wxyz = layer in layers, poses[row, :3], poses[row, _TO_WXYZ]

    def show_tendons(self, tendons: Arr, lines: Arr) -> None:
        """Draw straight pieces, (n, 2, 3), each of the tendon in `tendons`, (n,)."""
        widths, rgba = self._tables.read("mujoco:tendon_width"), self._tables.read("mujoco:tendon_rgba")
        for width in set(widths.tolist()):
            if width not in self._tendons:
                self._tendons[width] = self._add_lines(f"/tendons/{len(self._tendons)}", 2 * width)
            chosen = (widths[tendons] == width) & (rgba[tendons, 3] > 0)
            set_lines(self._tendons[width], lines[chosen], linear_colors(rgba[tendons[chosen], None, :3]))

    def show_contacts(self, positions: Arr, forces: Arr) -> None:
        """Draw a dot at each position, (n, 3), and a line along its force [N], the longest for the largest."""
        self._contact_points.points = positions.astype(np.float32)
        largest = max(np.linalg.norm(forces, axis=1).max(initial=0), 1e-9)
        lines = np.stack([positions, positions + forces * (0.3 * self.radius / largest)], 1)
        set_lines(self._contact_forces, lines, _CONTACT_COLOR)


def _distinct_planes(rows: Arr, poses: Arr, bodies: Arr) -> list[int]:
    """Planes are drawn without end, so the floors of worlds that stand side by side are one."""
    normals = spatial.quat_rotate(poses[rows, 3:], (0.0, 0.0, 1.0))
    traits = np.column_stack([normals, (normals * poses[rows, :3]).sum(1), bodies[rows]]).round(6)
    return list(rows[np.unique(traits, axis=0, return_index=True)[1]].tolist())


def set_lines(node: Any, lines: Arr, colors: Any) -> None:
    node.visible = len(lines) > 0
    if len(lines):
        node.points, node.colors = lines.astype(np.float32), np.full(lines.shape, colors, np.uint8)


def linear_colors(colors: Arr) -> Arr:
    """viser takes arrays of colours as linear light, from 0 to 255."""
    return np.asarray(np.rint(255 * colors.clip(0, 1) ** 2.2), np.uint8)


def _bounds(middles: Arr, reach: Arr, moves: Arr) -> tuple[Arr, float]:
    """Return a sphere round the moving shapes, and the static ones that are not much larger, such as a floor."""
    drawn = reach > 0
    if not drawn.any():
        return np.zeros(3), 1.0

    def sphere(chosen: Arr) -> tuple[Arr, float]:
        centre = ((middles - reach[:, None])[chosen].min(0) + (middles + reach[:, None])[chosen].max(0)) / 2
        return centre, float((np.linalg.norm(middles - centre, axis=1) + reach)[chosen].max())

    centre, radius = sphere(drawn & moves if (drawn & moves).any() else drawn)
    return sphere(drawn & (np.linalg.norm(middles - centre, axis=1) + reach <= 4 * radius))
