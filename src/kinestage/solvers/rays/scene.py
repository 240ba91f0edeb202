"""Some of a model's shapes, laid out for the kernel that casts rays."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from kinestage.fused.kernels.rays import SCENE, room_needed
from kinestage.fused.physics.rays.targets import MESH, NOTHING, target_rows, tree_of_targets
from kinestage.mjmodel.compile.cohort import Cohort, at_places
from kinestage.mjmodel.compile.coordinates import unit_poses
from kinestage.mjmodel.compile.spec import GEOM_TYPES
from kinestage.model.enums import GeoType, ShapeFlags
from kinestage.solvers.rays.assets import SurfaceStore
from kinestage.solvers.rays.reading import TakenColumns
from kinestage.spatial import Arr, quat_to_matrix

_KINDS = np.array([(GEOM_TYPES | {GeoType.SDF: MESH}).get(kind, NOTHING) for kind in range(max(GeoType) + 1)])
_GEOMETRY = ("shape_type", "shape_source", "shape_body", "shape_transform", "shape_scale")
_FIRST_HIDDEN_GROUP = 3


class ShapeChoice(NamedTuple):
    """Which shapes rays meet: by label patterns or all, without those of some bodies, and whether an eye looks."""

    shapes: tuple[str, ...] | None
    exclude_bodies: tuple[str, ...] | None
    seen: bool

    @classmethod
    def of(
        cls, shapes: str | Iterable[str] | None, exclude_bodies: str | Iterable[str] | None, *, seen: bool = False
    ) -> "ShapeChoice":
        """Return the choice that a call's arguments make."""
        return cls(_patterns(shapes, "shapes"), _patterns(exclude_bodies, "exclude_bodies"), seen)


def _patterns(given: str | Iterable[str] | None, name: str) -> tuple[str, ...] | None:
    if given is None:
        return None
    patterns = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in patterns):
        raise TypeError(f"{name} must be a label pattern or a list of them, got {given!r}")
    return patterns


class _Layer(NamedTuple):
    """Some shapes of a group of worlds, as the kernel's rows: (1 or worlds, shapes, ...)."""

    numbers: Arr
    reals: Arr
    ints: Arr


class _LaidOut(NamedTuple):
    """What is laid out for a group of worlds."""

    fixed: _Layer
    moving: _Layer
    arrays: dict[str, Arr]  # those of `SCENE`, each with a leading axis of 1 or worlds


class RayScene:
    """The chosen shapes of all worlds. Those on the world that are alike in a group's worlds have one tree for all.

    Args:
        columns: The model.
        choice: The shapes.
        body_q: Poses, which decide how the moving shapes are grouped, and so bear on the speed alone.
        posed: The worlds in which those are known.

    Attributes:
        arguments: The kernel's arguments that describe it.
        room: The most reals that a world's moving shapes need.
    """

    def __init__(self, columns: TakenColumns, choice: ShapeChoice, body_q: Arr, posed: Arr) -> None:
        self._columns, self._choice, self._dtype = columns, choice, columns.model.dtype
        self._keys = {*_GEOMETRY, "shape_opacity", *["shape_color"] * choice.seen}
        self._store, self._allowed = SurfaceStore(), self._named()
        self._table = np.zeros((columns.model.world_count, len(SCENE)), np.int64)
        self._groups = [self._lay_out(index, body_q, posed) for index in range(len(columns.groups))]
        self._stale, self._any_stale = np.zeros(columns.model.world_count, bool), False
        self._gather()
        self._measure_room()

    def _gather(self) -> None:
        reals, ints = self._surfaces = self._store.packer.arrays(self._dtype)
        arrays = {"scenes": self._table, "surface_reals": reals, "surface_ints": ints}
        self.arguments = {name: each.ctypes.data for name, each in arrays.items()}

    def _measure_room(self) -> None:
        self.room = room_needed(*self._table[:, :2].max(0).tolist())

    def _named(self) -> list[Arr]:
        """Return for each group the shapes that the labels allow, (1 or worlds, shapes)."""
        columns, (shapes, exclude_bodies, _) = self._columns, self._choice
        allowed = [columns.of_group(group, "shape_flags") & ShapeFlags.SITE == 0 for group in columns.groups]
        if shapes is not None:
            allowed = columns.matching("shape", shapes, allowed, "shape")
        if exclude_bodies is not None:
            every = [np.ones((1, 1), bool)] * len(allowed)
            for index, bodies in enumerate(columns.matching("body", exclude_bodies, every, "body")):
                owners = columns.of_group(columns.groups[index], "shape_body")
                allowed[index] = allowed[index] & ~np.take_along_axis(np.pad(bodies, ((0, 0), (0, 1))), owners, 1)
        return allowed

    def _read(self, group: Cohort, allowed: Arr) -> dict[str, Arr]:
        """Return the columns that rays need. The shapes that they pass through have no type."""
        values = {key: self._columns.of_group(group, key) for key in self._keys}
        shown = values.pop("shape_opacity") > 0
        if self._choice.seen and self._choice.shapes is None:
            flags, layers = (self._columns.of_group(group, key) for key in ("shape_flags", "mujoco:geom_group"))
            shown = shown & drawn(flags, layers, values["shape_body"], group.counts["body"])
        return values | {"shape_type": np.where(allowed & shown, values["shape_type"], GeoType.NONE)}

    def _layer(self, values: dict[str, Arr], numbers: Arr, worlds: slice = slice(None)) -> _Layer:
        """Return the rows of some shapes."""
        taken = {key: _once_if_alike(each[worlds, numbers]) for key, each in values.items()}
        types, source, body, pose, scale = (taken[key] for key in _GEOMETRY)
        facts, pose = self._store.facts(types, source), unit_poses(pose)
        mat = quat_to_matrix(pose[..., 3:])
        pos = pose[..., :3] + mat[..., 2] * (facts[..., 4] * scale[..., 2])[..., None]
        size = np.where((types == GeoType.CONE)[..., None], scale[..., (0, 0, 1)], scale) * facts[..., 1:4]
        size = np.where((types == GeoType.PLANE)[..., None], size / 2, size)
        colour = taken.get("shape_color", np.zeros(3))
        reals, ints = target_rows(pos, mat, size, colour, facts[..., 5:], _KINDS[types], facts[..., 0], body, numbers)
        return _Layer(numbers, np.ascontiguousarray(reals, self._dtype), np.ascontiguousarray(ints))

    def _lay_out(self, index: int, body_q: Arr, posed: Arr) -> _LaidOut:
        group = self._columns.groups[index]
        values, bodies = self._read(group, self._allowed[index]), group.rows["body"].index
        present = (values["shape_type"] != GeoType.NONE).any(0)
        moves = reduce(np.logical_or, map(_differs, values.values()), values["shape_body"][0] >= 0)
        fixed = self._layer(values, np.flatnonzero(present & ~moves), slice(1))
        moving = self._layer(values, np.flatnonzero(present & moves))
        tree = tree_of_targets(fixed.reals[0].astype(float))
        sample = np.append(bodies[np.isin(group.ids, posed).argmax()], -1)
        carriers = np.nan_to_num(body_q[sample[values["shape_body"][0, moving.numbers]]], posinf=0.0, neginf=0.0)
        arrays = {
            "fixed_reals": fixed.reals,
            "fixed_ints": fixed.ints,
            "fixed_links": tree.links[None],
            "fixed_boxes": tree.boxes.astype(self._dtype)[None],
            "moving_reals": moving.reals,
            "moving_ints": moving.ints,
            "moving_links": tree_of_targets(moving.reals[0], carriers).links[None],
            **{f"{table}_rows": _row_numbers(group.rows[table].index) for table in ("shape", "body")},
        }
        self._table[group.ids, :2] = len(moving.numbers), arrays["moving_links"].shape[1]
        for name, each in arrays.items():
            steps = np.arange(len(group.ids)) * (each.strides[0] * (len(each) > 1))
            self._table[group.ids, SCENE.index(name)] = each.ctypes.data + steps
        return _LaidOut(fixed, moving, arrays)

    def note_edits(self, keys: frozenset[str], worlds: Arr) -> None:
        """Have some worlds read again before the next cast."""
        if not keys.isdisjoint(self._keys):
            self._stale[worlds] = self._any_stale = True

    def refresh(self, body_q: Arr, posed: Arr) -> None:
        """Take up the edits: at the cost of the edited worlds, if they keep to shapes that differ by world already."""
        if not self._any_stale:
            return
        surfaces = len(self._store)
        for index, group in enumerate(self._columns.groups):
            places = np.flatnonzero(self._stale[group.ids])
            if len(places) and not self._patch(index, places):
                self._groups[index] = self._lay_out(index, body_q, posed)
                self._measure_room()
        if len(self._store) > surfaces:
            self._gather()
        self._stale[:] = self._any_stale = False

    def _patch(self, index: int, places: Arr) -> bool:
        group, (fixed, moving, _) = self._columns.groups[index], self._groups[index]
        values = self._read(group.subset(places), at_places(self._allowed[index], places))
        present = np.flatnonzero((values["shape_type"] != GeoType.NONE).any(0))
        if len(np.setdiff1d(present, np.append(fixed.numbers, moving.numbers))):
            return False
        writes = []
        for layer in (fixed, moving):
            for old, new in zip(layer[1:], self._layer(values, layer.numbers)[1:]):
                if layer is moving and len(old) == len(group.ids):
                    writes.append((old, new))
                elif (old != new).any():
                    return False
        for old, new in writes:
            old[places] = new
        return True


def drawn(flags: Arr, layers: Arr, bodies: Arr, body_count: int) -> Arr:
    """Return which shapes an eye sees, (1 or worlds, shapes). A body that has no visible shape shows its colliders."""
    visible = (flags & (ShapeFlags.VISIBLE | ShapeFlags.SITE) == ShapeFlags.VISIBLE) & (layers < _FIRST_HIDDEN_GROUP)
    visible, bodies = np.broadcast_arrays(visible, bodies)
    dressed = np.zeros((len(bodies), body_count + 1), bool)
    dressed[np.nonzero(visible)[0], bodies[visible]] = True
    return np.asarray(visible | ((flags & ShapeFlags.COLLIDE_SHAPES != 0) & ~np.take_along_axis(dressed, bodies, 1)))


def _differs(values: Arr) -> Arr:
    """Return the rows in which some worlds differ."""
    return np.asarray((values[1:] != values[:1]).any((0, *range(2, values.ndim))))


def _once_if_alike(values: Arr) -> Arr:
    return values if _differs(values).any() else values[:1]


def _row_numbers(index: Arr) -> Arr:
    """The kernel reads the first entry even where it has no use for it."""
    return np.ascontiguousarray(index, np.int64) if index.size else np.zeros((1, 1), np.int64)
