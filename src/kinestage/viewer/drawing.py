"""A model's shapes, sites, tendons and contacts as nodes of a viser scene."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.model.kinematics import poses_of
from kinestage.model.model import Model
from kinestage.scenes.framing import shown
from kinestage.spatial import Arr
from kinestage.viewer.arrangement import Arrangement
from kinestage.viewer.meshes import Form, form_of
from kinestage.viewer.textures.patches import as_glb, tiled

LAYERS = ("Shapes", "Textures", "See through", "Hidden colliders", "Sites", "Tendons", "Contacts")

_TO_WXYZ = [6, 3, 4, 5]
_CONTACT_COLOR, _SITE_COLOR = (230, 10, 20), (0, 235, 0)
_SEE_THROUGH = 0.3
_INSIDE = ("See through", "Sites", "Contacts")  # shapes would hide these


@dataclass
class _Batch:
    """Shapes that look the same. Their nodes, flat or textured, are made when they are first on show."""

    layer: str
    form: Form
    opacity: float
    skin: bytes | None
    rows: Arr
    factors: Arr
    nodes: dict[bool, Any] = field(default_factory=dict)


class Drawing:
    """The nodes of a model's shapes.

    Args:
        scene: viser's.
        model: The model.
        arrangement: What to draw, and where.
        radius: How large one world is [m], which sizes dots and lines.
        skins: The glTF file for some of a world's shapes, by their index there.
        on_drag: Takes a body, how far it is moved aside in the page [m], and the event of a drag on it.

    Attributes:
        origin: The point [m] that is drawn at the page's origin, (3,).
    """

    def __init__(
        self,
        scene: Any,
        model: Model,
        arrangement: Arrangement,
        radius: float,
        skins: Mapping[int, bytes],
        on_drag: Callable[[int, Arr, Any], None],
    ) -> None:
        self._model, self._tables = model, model.tables
        self._scene, self._shapes, self._radius = scene, arrangement.shapes, radius
        worlds = model.worlds_of("shape")[self._shapes]
        self._shifts, self._on_drag, self.origin = arrangement.shifts[worlds], on_drag, np.zeros(3)
        self._bodies, self._frames = self._read("shape_body"), self._read("shape_transform")
        self._root, self._colors = scene.add_frame("/drawn", show_axes=False), np.array(self._read("shape_color"))
        flags, kinds = self._read("shape_flags"), self._read("shape_type")
        self._sites = np.flatnonzero(flags & ShapeFlags.SITE)
        kept = [flags & ShapeFlags.SITE != 0, shown(model, self._shapes), flags & ShapeFlags.COLLIDE_SHAPES != 0]
        layers = np.select(kept, ["Sites", "Shapes", "Hidden colliders"], "")
        drawn = (layers != "") & (kinds != GeoType.PLANE)
        poses = self._shape_poses(model.tables.read("body_q"))
        carriers = np.where(self._bodies < 0, -1, self._bodies - model.extent("body").starts[worlds])
        drawn[_distinct_planes(np.flatnonzero((layers != "") & (kinds == GeoType.PLANE)), poses, carriers)] = True
        numbers = self._shapes - model.extent("shape").starts[worlds]
        self._batches = self._group(np.flatnonzero(drawn), layers, [skins.get(each) for each in numbers.tolist()])
        self._tendons: dict[float, Any] = {}
        self._site_dots = self._add_dots("/drawn/sites", _SITE_COLOR)
        self._contact_dots = self._add_dots("/drawn/contacts", _CONTACT_COLOR)
        self._contact_forces = add_lines(scene, "/drawn/forces", radius / 100)

    def remove(self) -> None:
        """Take it out of the scene."""
        self._root.remove()

    def _read(self, key: str) -> Arr:
        return self._tables.read(key, self._shapes)

    def _group(self, rows: Arr, layers: Arr, skins: list[bytes | None]) -> list[_Batch]:
        kinds, sizes, sources, opacities = (
            self._read(f"shape_{name}") for name in ("type", "scale", "source", "opacity")
        )
        groups = defaultdict(list)
        for row in rows.tolist():
            form, factors = form_of(GeoType(kinds[row]), tuple(sizes[row].tolist()), sources[row], self._radius)
            opacity = 0.5 if layers[row] == "Hidden colliders" or opacities[row] == 0 else float(opacities[row])
            apart = (row if kinds[row] == GeoType.PLANE else None), self._bodies[row] < 0
            groups[str(layers[row]), form, opacity, skins[row], apart].append((row, factors))
        return [
            _Batch(*key[:4], np.array([each[0] for each in members]), np.array([each[1] for each in members]))
            for key, members in groups.items()
        ]

    def _shape_poses(self, body_q: Arr) -> Arr:
        poses = spatial.transform_multiply(poses_of(body_q, self._bodies), self._frames)
        poses[:, :3] += self._shifts - self.origin
        return poses

    def _add_node(self, name: str, batch: _Batch, textured: bool, poses: Arr) -> Any:
        places = poses[batch.rows][:, _TO_WXYZ], poses[batch.rows, :3]
        is_plane, moves = batch.form.kind == GeoType.PLANE, bool(self._bodies[batch.rows[0]] >= 0)
        casts = moves and not is_plane  # a large floor would shade itself in bands
        if textured or is_plane:
            skin = batch.skin if textured else as_glb([tiled(self._model, self._shapes[batch.rows[0]], self._radius)])
            node = self._scene.add_batched_glb(name, skin, *places, lod="off", cast_shadow=casts)
        else:
            triangles = batch.form.triangles()
            node = self._scene.add_batched_meshes_simple(
                name,
                triangles.vertices,
                triangles.faces,
                *places,
                batched_scales=batch.factors,
                batched_colors=linear_colors(self._colors[batch.rows]),
                flat_shading=not triangles.smooth,
                side="double" if batch.form.source is not None else "front",
                lod="off",
                cast_shadow=casts,
            )

        async def dragged(event: Any) -> None:  # unlike threads, coroutines keep the events in order
            row = batch.rows[event.instance_index]
            self._on_drag(int(self._bodies[row]), self._shifts[row] - self.origin, event)

        if moves:
            node.on_drag("left", modifier="cmd/ctrl")(dragged)
        return node

    def _add_dots(self, name: str, color: tuple[int, int, int]) -> Any:
        size = self._radius / 35
        return self._scene.add_point_cloud(
            name, np.zeros((0, 3)), color, point_size=size, point_shape="circle", precision="float32"
        )

    def show_shapes(self, body_q: Arr, layers: Collection[str]) -> None:
        """Move the shapes to their bodies' poses, (bodies, 7), and hide those outside `layers`."""
        poses, colors = self._shape_poses(body_q), np.array(self._read("shape_color"))
        repainted, self._colors = (colors != self._colors).any(1), colors
        ghostly = any(name in layers for name in _INSIDE)
        for index, batch in enumerate(self._batches):
            rows, is_plane = batch.rows, batch.form.kind == GeoType.PLANE
            faded = ghostly and batch.layer != "Sites" and not is_plane
            textured = batch.skin is not None and "Textures" in layers and not faded
            if batch.layer in layers and textured not in batch.nodes:
                batch.nodes[textured] = self._add_node(f"/drawn/{index}{'t' * textured}", batch, textured, poses)
            if False in batch.nodes and not is_plane:
                opacity = min(batch.opacity, _SEE_THROUGH if faded else 1.0)
                batch.nodes[False].opacity = opacity if opacity < 1 else None
                if repainted[rows].any():
                    batch.nodes[False].batched_colors = linear_colors(colors[rows])
            for kind, node in batch.nodes.items():
                node.visible = batch.layer in layers and kind == textured
                if node.visible:
                    node.batched_positions = poses[rows, :3].astype(np.float32)
                    node.batched_wxyzs = poses[rows][:, _TO_WXYZ].astype(np.float32)
        self._site_dots.points = poses[self._sites if "Sites" in layers else self._sites[:0], :3].astype(np.float32)

    def show_tendons(self, tendons: Arr, lines: Arr) -> None:
        """Draw straight pieces [m], (n, 2, 3), each of the tendon in `tendons`, (n,)."""
        widths, rgba = (self._tables.read(f"mujoco:tendon_{name}", tendons) for name in ("width", "rgba"))
        for width in {*widths.tolist(), *self._tendons}:
            if width not in self._tendons:
                self._tendons[width] = add_lines(self._scene, f"/drawn/tendons {len(self._tendons)}", 2 * width)
            chosen = (widths == width) & (rgba[:, 3] > 0)
            set_lines(self._tendons[width], lines[chosen] - self.origin, linear_colors(rgba[chosen, None, :3]))

    def show_contacts(self, positions: Arr, forces: Arr) -> None:
        """Draw a dot at each position [m], (n, 3), and a line along its force [N], the longest for the largest."""
        positions = positions - self.origin
        self._contact_dots.points = positions.astype(np.float32)
        largest = max(np.linalg.norm(forces, axis=1).max(initial=0), 1e-9)
        lines = np.stack([positions, positions + forces * (0.4 * self._radius / largest)], 1)
        set_lines(self._contact_forces, lines[forces.any(1)], _CONTACT_COLOR)


def _distinct_planes(rows: Arr, poses: Arr, carriers: Arr) -> Arr:
    """Planes are drawn without end, so the floors of worlds that stand side by side are one."""
    normals = spatial.quat_rotate(poses[rows, 3:], (0.0, 0.0, 1.0))
    traits = np.column_stack([normals, (normals * poses[rows, :3]).sum(1), carriers[rows]]).round(6)
    return np.asarray(rows[np.unique(traits, axis=0, return_index=True)[1]])


def add_lines(scene: Any, name: str, thickness: float) -> Any:
    """Return a node for `set_lines`."""
    nothing = np.zeros((0, 2, 3))  # lines that start with one colour stay white when given one per end
    return scene.add_line_segments(name, nothing, nothing, thickness=thickness)


def set_lines(node: Any, lines: Arr, colors: Any) -> None:
    """Give a node lines, (n, 2, 3), and their colours."""
    node.visible = len(lines) > 0
    if len(lines):
        node.points, node.colors = lines.astype(np.float32), np.full(lines.shape, colors, np.uint8)


def linear_colors(colors: Arr) -> Arr:
    """viser takes arrays of colours as linear light, from 0 to 255."""
    return np.asarray(np.rint(255 * colors.clip(0, 1) ** 2.2), np.uint8)
