"""The meshes and height fields of all a cohort's worlds in one `MjModel`, and how each world picks its own."""

from typing import Any, NamedTuple

import numpy as np

from kinestage.mjmodel.compile.assets import Assets, AssetUse
from kinestage.mjmodel.compile.cohort import Cohort, at_places, spread
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import Layout
from kinestage.mjmodel.compile.structure import ASSET_TYPES
from kinestage.model.enums import GeoType
from kinestage.model.geometry import Heightfield, Mesh
from kinestage.spatial import IDENTITY, POSE_FROM_MUJOCO, POSE_TO_MUJOCO, Arr, join, split, transform_multiply

_FACTS = ("dataid", "size", "aabb", "rbound")

ASSET_FIELDS = tuple(f"geom_{name}" for name in ("pos", "quat", *_FACTS))
"""The fields that follow from a geom's asset."""


class NotInPoolError(LookupError):
    """A shape needs an asset that the model was not compiled with."""


class Picks(NamedTuple):
    """The assets of the geoms, or of the sites, of some worlds.

    Attributes:
        elements: The ids of those that have one, (n,).
        uses: The distinct ones.
        choice: Each element's place in `uses`, (1 or worlds, n).
    """

    elements: Arr
    uses: list[AssetUse]
    choice: Arr

    @classmethod
    def of(cls, cohort: Cohort, layout: Layout, element: str = "geom") -> "Picks":
        """Read them from lowered worlds."""
        elements = np.flatnonzero(np.isin(cohort["shape_type"][0, layout.rows[element]], ASSET_TYPES))
        if not len(elements):
            return cls(elements, [], np.zeros((1, 0), int))
        rows = layout.rows[element][elements]
        kinds, sources, scales = cohort["shape_type"][0, rows], cohort["shape_source"], cohort["shape_scale"][:, rows]
        masks = cohort["mujoco:contype"][0, rows] | cohort["mujoco:conaffinity"][0, rows]
        collides, sources = (masks != 0) & (element == "geom"), sources[:, rows]
        identities = np.fromiter(map(id, sources.flat), np.int64).reshape(sources.shape)
        fresh = (identities != identities[0]) | (scales != scales[0]).any(-1)
        fresh[0] = True
        sources, scales, identities = (spread(each, len(fresh)) for each in (sources, scales, identities))
        worlds, columns = np.nonzero(fresh)
        traits = np.column_stack([columns, identities[fresh], scales[fresh].view(np.int64)])
        _, first, numbers = np.unique(traits, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(first)  # by world, so that the ids do not depend on addresses
        index = np.zeros(fresh.shape, int)
        index[fresh] = np.argsort(order)[numbers.ravel()]
        at = worlds[first[order]], columns[first[order]]
        parts = kinds[at[1]].tolist(), sources[at], map(tuple, scales[at].tolist()), collides[at[1]].tolist()
        picks = cls(elements, list(map(AssetUse, *parts)), np.where(fresh, index, index[0]))
        suitable = np.ones((len(fresh), cohort.counts["shape"]), bool)
        suitable[:, rows] = np.array(list(map(_suits, picks.uses)))[picks.choice]
        cohort.require(
            suitable, "shape", "shape_source must be a Mesh for a mesh, and a Heightfield for a height field"
        )
        return picks

    def part(self, places: Arr) -> "Picks":
        """Return those of some of the worlds."""
        choice = at_places(self.choice, places)
        kept, numbers = np.unique(choice, return_inverse=True)
        return Picks(self.elements, [self.uses[each] for each in kept], numbers.reshape(choice.shape))


def _suits(use: AssetUse) -> bool:
    return use.kind == GeoType.CONE or isinstance(use.source, Heightfield if use.kind == GeoType.HFIELD else Mesh)


def add_to_pool(assets: Assets, picks: Picks, paired: Arr) -> None:
    """Add assets that no geom of the spec may refer to. `paired` has the ids of the geoms in explicit pairs."""
    count, in_pair = len(assets.added), set(picks.choice[:, np.isin(picks.elements, paired)].ravel().tolist())
    for number, use in enumerate(picks.uses):
        element = assets.add(use)
        if use.kind != GeoType.HFIELD and (use.collides or number in in_pair):
            element.needhull = True
    if len(assets.added) > count:
        assets.spec.assets = assets.files
        assets.spec.visual.global_.bvactive = False  # or every step clears a flag for each triangle of every mesh


class AssetPool:
    """The assets of a model that has just been compiled, with what MuJoCo's compiler gives a geom that has each."""

    def __init__(self, assets: Assets, model: Any) -> None:
        self._numbers = {key: number for number, key in enumerate(assets.added)}
        self._compiled = {f"geom_{name}": getattr(model, f"geom_{name}").astype(float) for name in _FACTS}
        self._compiled["site_size"] = model.site_size.copy()
        uses = [use for use, _ in assets.added.values()]
        ids = np.array([element.id for _, element in assets.added.values()], int)
        is_field = np.array([use.kind == GeoType.HFIELD for use in uses], bool)
        bounds = np.zeros((len(uses), 10))
        bounds[is_field], bounds[~is_field] = _field_bounds(model)[ids[is_field]], _mesh_bounds(model)[ids[~is_field]]
        self._facts = dict(zip(_FACTS, (ids, bounds[:, :3], bounds[:, 3:9], bounds[:, 9])))
        # MuJoCo moves a mesh to its centre of mass, and a height field starts at its lowest point.
        self._offsets = np.tile(np.array(IDENTITY), (len(uses), 1))
        moved = ~is_field & np.array([use.exact is None for use in uses], bool)
        self._offsets[moved] = np.hstack([model.mesh_pos, model.mesh_quat])[ids[moved]][:, POSE_FROM_MUJOCO]
        self._offsets[is_field, 2] = [use.source.min_z * use.scale[2] for use in uses if use.kind == GeoType.HFIELD]
        self._hulled = np.ones(len(uses), bool)
        self._hulled[~is_field] = model.mesh_graphadr[ids[~is_field]] >= 0
        # A mesh that is only looked at has no hull, and cannot serve a geom that touches things.
        self._touches = (model.geom_contype | model.geom_conaffinity) != 0
        self._touches[model.pair_geom1] = self._touches[model.pair_geom2] = True

    def __len__(self) -> int:
        return len(self._numbers)

    def _find(self, picks: Picks, element: str = "geom") -> Arr:
        """Return the number of each element's asset, or -1, (1 or worlds, n)."""
        numbers = np.array([self._numbers.get(use.key, -1) for use in picks.uses], int)[picks.choice]
        return (
            np.where(self._hulled[numbers] | ~self._touches[picks.elements], numbers, -1)
            if element == "geom"
            else numbers
        )

    def holds(self, picks: Picks) -> Arr:
        """Return which worlds find all their assets here, (1 or worlds,)."""
        return np.asarray((self._find(picks) >= 0).all(1))

    def fitted(self, fields: Fields, cohort: Cohort, layout: Layout) -> Fields:
        """Return `fields`, all or some, with what follows from the assets of some lowered worlds.

        Raises:
            NotInPoolError: They have an asset that is not here.
        """
        out = dict(fields)
        for element in ("geom", "site"):
            if f"{element}_pos" in out and len((picks := Picks.of(cohort, layout, element)).elements):
                out |= self._placed(element, fields, picks)
        return out

    def _placed(self, element: str, fields: Fields, picks: Picks) -> Fields:
        numbers, pos, quat, size = (
            self._find(picks, element),
            *(f"{element}_{name}" for name in ("pos", "quat", "size")),
        )
        if (numbers < 0).any():
            raise NotInPoolError
        offsets = np.tile(np.array(IDENTITY), (len(numbers), fields[pos].shape[1], 1))
        offsets[:, picks.elements] = self._offsets[numbers]
        poses = np.concatenate([fields[pos], fields[quat]], axis=-1)[..., POSE_FROM_MUJOCO]
        poses = transform_multiply(poses, offsets)[..., POSE_TO_MUJOCO]
        out = {pos: poses[..., :3], quat: poses[..., 3:]}
        for name in _FACTS if element == "geom" else ("size",):
            field = f"{element}_{name}"
            compiled = self._compiled[field]
            given = fields[size] if name == "size" else compiled[None]
            out[field] = values = spread(given, max(len(given), len(numbers))).copy()
            values[:, picks.elements] = compiled[picks.elements]
            if element == "geom":  # where the compiler has seen the asset on this geom, its last bits are kept
                seen = self._facts["dataid"][numbers] == self._compiled["geom_dataid"][picks.elements]
                seen = seen.reshape(*seen.shape, *[1] * (compiled.ndim - 1))
                values[:, picks.elements] = np.where(seen, compiled[picks.elements], self._facts[name][numbers])
        return out


def _field_bounds(model: Any) -> Arr:
    """Return `geom_size`, `geom_aabb` and `geom_rbound` side by side, for each height field."""
    x, y, top, base = split(model.hfield_size)
    radius = np.sqrt(x * x + y * y + np.maximum(top, base) ** 2)
    return join((x, y, top / 4 + base / 2, 0.0, 0.0, (top - base) / 2, x, y, (top + base) / 2, radius))


def _mesh_bounds(model: Any) -> Arr:
    """The same for each mesh."""
    if not model.nmesh:
        return np.zeros((0, 10))
    low, high = (each.reduceat(model.mesh_vert, model.mesh_vertadr).astype(float) for each in (np.minimum, np.maximum))
    boxes = np.hstack([high + low, high - low]) / 2
    # The vertices have been rounded to float32. The root of a mesh's tree has not, but it covers only the triangles.
    rooted = np.flatnonzero(model.mesh_bvhadr >= 0)
    roots = model.bvh_aabb[model.mesh_bvhadr[rooted]]
    agree = np.abs(roots - boxes[rooted]).max(1) <= np.finfo(np.float32).eps * np.abs(roots).max(1) * 2
    boxes[rooted[agree]] = roots[agree]
    sizes = np.abs(boxes[:, :3]) + boxes[:, 3:]
    return np.column_stack([sizes, boxes, np.linalg.norm(sizes, axis=1)])
