"""Site poses, Jacobians and mass matrices of a compiled model, beside any backend."""

import math
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kinestage.fused.cpu.launch import Chosen
from kinestage.fused.cpu.posture import JACOBIANS, MASS_MATRICES, SITE_POSES, PostureKernel, PostureLauncher, Routes
from kinestage.fused.kernels.posture import Numbering
from kinestage.jit.pool import Pool
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.compile.translation import Translation
from kinestage.model.enums import ShapeFlags
from kinestage.model.model import Model
from kinestage.spatial import Arr

Targets: TypeAlias = str | int | Iterable[str] | Iterable[int]

MAX_RESULT_BYTES = 1 << 33
"""The most that one array of Jacobians or mass matrices takes."""

_KEPT_SELECTIONS = 64


class _Selection(NamedTuple):
    """Some targets in every world. Worlds of one cohort take a call each for the places that they have them in.

    Attributes:
        targets: How many a world has.
        rounds: The routes of each call.
        round_of: Each world's call, (worlds,).
    """

    targets: int
    rounds: list[Routes]
    round_of: Arr


class PostureQueries:
    """Each kernel is loaded when it is first needed. `source` is always the address of a state's ports.

    Attributes:
        width: The most DOFs that a world has.
    """

    def __init__(self, compiled: CompiledModel, pool: Pool) -> None:
        self._compiled, self._model, self._pool = compiled, compiled.model, pool
        self._translations = [each.translation for each in compiled.cohorts]
        self._launchers: dict[PostureKernel, PostureLauncher] = {}
        self._selections: dict[tuple[object, ...], _Selection] = {}
        self.width = int(compiled.extents["joint_dof"].sizes.max())

    def update(self, chosen: Chosen, names: Collection[str]) -> None:
        """Take up new values of some fields in some worlds."""
        for launcher in self._launchers.values():
            launcher.update(chosen, names)

    def jacobians(self, source: int, bodies: Targets | None, sites: Targets | None, worlds: Arr | None) -> Arr:
        """Return (worlds, targets, 6, DOFs)."""
        targets, rounds, round_of = self._selection(bodies, sites)
        result = self._blank(worlds, (targets, 6, self.width))
        if len(rounds) == 1:
            self._fill(JACOBIANS, self.width, result, source, rounds[0], worlds)
        elif result.size:
            worlds = np.arange(len(result)) if worlds is None else worlds
            for index, routes in enumerate(rounds):
                chosen = self._compiled.choose(worlds[round_of[worlds] == index])
                self._launcher(JACOBIANS, self.width).fill(result, source, routes, worlds, chosen)
        return result

    def mass_matrices(self, source: int, worlds: Arr | None) -> Arr:
        """Return (worlds, DOFs, DOFs)."""
        result = self._blank(worlds, (self.width, self.width))
        self._fill(MASS_MATRICES, self.width, result, source, self._body_routes, worlds)
        return result

    def site_poses(self, source: int, worlds: Arr | None) -> Arr:
        """Return (sites of one world after another, 7)."""
        width, alike, routes = self._sites
        result = self._blank(worlds, (width, 7))
        self._fill(SITE_POSES, width, result, source, routes, worlds)
        if alike:
            return result.reshape(-1, 7)
        return np.asarray(result[np.arange(width) < self.site_counts[slice(None) if worlds is None else worlds, None]])

    def _blank(self, worlds: Arr | None, block: tuple[int, ...]) -> Arr:
        shape, dtype = (self._model.world_count if worlds is None else len(worlds), *block), self._model.dtype
        if math.prod(shape) * dtype.itemsize > MAX_RESULT_BYTES:
            raise ValueError(
                f"a result of shape {shape} is beyond the limit of {MAX_RESULT_BYTES >> 30} GiB; ask for some worlds="
            )
        return np.empty(shape, dtype)

    def _fill(
        self, kernel: PostureKernel, width: int, result: Arr, source: int, routes: Routes, worlds: Arr | None
    ) -> None:
        if result.size:
            chosen = None if worlds is None else self._compiled.choose(worlds)
            (self._launchers.get(kernel) or self._launcher(kernel, width)).fill(result, source, routes, worlds, chosen)

    def _launcher(self, kernel: PostureKernel, width: int) -> PostureLauncher:
        if kernel not in self._launchers:
            numberings = [
                Numbering(tuple(each.layout.ids["body"].tolist()), tuple(each.layout.rows["dof"].tolist()), width)
                for each in self._translations
            ]
            plans = self._compiled.plans()
            self._launchers[kernel] = PostureLauncher(kernel, plans, numberings, self._model.dtype, self._pool)
        return self._launchers[kernel]

    @cached_property
    def _body_routes(self) -> Routes:
        routes = []
        for each in self._compiled.cohorts:
            moving = each.translation.layout.rows["body"][each.mj_model.body_treeid >= 0]
            routes.append((_joints_above(each.translation, moving), np.zeros((0, 2), int)))
        return Routes(routes)

    @cached_property
    def site_counts(self) -> Arr:
        """How many sites each world has, with those that all share, (worlds,)."""
        counts = np.zeros(self._model.world_count, int)
        for each in self._translations:
            counts[each.cohort.ids] = len(_site_rows(each))
        return counts

    @cached_property
    def _sites(self) -> tuple[int, bool, Routes]:
        """The most sites that a world has, whether all have as many, and the routes to them."""
        routes = Routes([_route(each, "shape", _site_rows(each)) for each in self._translations])
        return int(self.site_counts.max()), not np.ptp(self.site_counts), routes

    def _selection(self, bodies: Targets | None, sites: Targets | None) -> _Selection:
        given = bodies if sites is None else sites
        if given is None or not (bodies is None or sites is None):
            raise ValueError("give either bodies= or sites=")
        key = ("bodies" if sites is None else "sites", given if isinstance(given, str) else _listed(given))
        found = self._selections.get(key)
        if found is None:
            found = self._selections[key] = self._select("body" if sites is None else "shape", _rows(self._model, *key))
            for old in list(self._selections)[:-_KEPT_SELECTIONS]:
                del self._selections[old]
        return found

    def _select(self, table: str, rows: Arr) -> _Selection:
        round_of, variants = np.zeros(self._model.world_count, int), []
        for each in self._translations:
            own = rows[each.cohort.ids]
            places = each.cohort.rows[table].places(np.indices(own.shape)[0].ravel(), own.ravel()).reshape(own.shape)
            distinct = places[:1]
            if (places != distinct).any():
                distinct, round_of[each.cohort.ids] = np.unique(places, axis=0, return_inverse=True)
            variants.append([_route(each, table, targets) for targets in distinct])
        rounds = [Routes([each[index % len(each)] for each in variants]) for index in range(max(map(len, variants)))]
        return _Selection(rows.shape[1], rounds, round_of)


def _listed(given: Any) -> tuple[Any, ...]:
    listed = tuple(given) if isinstance(given, Iterable) else (given,)
    kinds = {str if isinstance(each, str) else int if isinstance(each, np.integer) else type(each) for each in listed}
    if kinds not in ({str}, {int}):
        raise TypeError(f"bodies and sites take one or more labels, or indices within a world; got {given!r}")
    return listed


def _rows(model: Model, argument: str, given: str | tuple[Any, ...]) -> Arr:
    """Return the model's rows of some "bodies" or "sites", (worlds, targets)."""
    table = "body" if argument == "bodies" else "shape"
    if isinstance(given, str) or isinstance(given[0], str):
        return model.view(**{argument: given}).rows(table)
    starts, sizes = model.own_extent(table)
    if outside := [each for each in given if not 0 <= each < sizes.min()]:
        raise IndexError(f"{argument} has {outside[0]}, but world {sizes.argmin()} has {sizes.min()} rows of {table}")
    rows = np.add.outer(starts, given).ravel()
    solid = rows[model.tables.read("shape_flags", rows) & ShapeFlags.SITE == 0] if table == "shape" else rows[:0]
    if len(solid):
        raise ValueError(f"sites has {model.describe('shape', int(solid[0]))}, which is no site")
    return np.asarray(rows.reshape(len(starts), -1))


def _site_rows(translation: Translation) -> Arr:
    """Return a world's sites, without those that lowering added."""
    cohort = translation.cohort
    return np.flatnonzero(cohort["shape_flags"][0, : cohort.rows["shape"].count] & ShapeFlags.SITE)


def _route(translation: Translation, table: str, rows: Arr) -> tuple[Arr, Arr]:
    """Return the joints that place some of a world's bodies or sites, and those as targets."""
    if table == "body":
        return _joints_above(translation, rows), np.column_stack([rows, np.full(len(rows), -1)])
    bodies = translation.cohort["shape_body"][0, rows]
    return _joints_above(translation, bodies), np.column_stack([bodies, translation.layout.ids["site"][rows]])


def _joints_above(translation: Translation, bodies: Arr) -> Arr:
    """Return the joints between some bodies and the world or a mocap body, parents first."""
    lowered, order = translation.layout.lowered, translation.layout.rows["body"][1:].tolist()
    parents, needed = translation.cohort["joint_parent"][0, lowered.carrier].tolist(), set(bodies.tolist())
    for body in reversed(order):
        if body in needed:
            needed.add(parents[body])
    return np.asarray(lowered.carrier[[body for body in order if body in needed and not lowered.mocap[body]]])
