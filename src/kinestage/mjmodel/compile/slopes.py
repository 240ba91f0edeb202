"""How a cohort's `MjModel` fields change with one of the model's columns.

The translation is NumPy code and MuJoCo's compiler, so its slopes are measured. Most are those of a plain copy, and
come out to rounding; the others to about 1e-8.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kinestage.errors import KinestageError, UnsupportedPhysicsError, undiagnosed
from kinestage.fused.kernels.derivatives import PRODUCTS
from kinestage.mjmodel.columns import FIELDS
from kinestage.mjmodel.compile.cohort import at_places, spread
from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import kind_of
from kinestage.mjmodel.compile.materials import NUMBERS, Blends
from kinestage.spatial import Arr, quat_to_matrix

_STEP = 1e-5  # of an entry's size
_JUMP = 0.6
_ROUGH = 1e-8  # of a field: what rounding may do to one that MuJoCo's derived constants go into
_MOST_ROWS = 4096  # worlds times probes, in one translation
_TENSOR = "body_tensor"  # in place of the principal axes and moments, which have no slope where two moments are equal
_UPPER = (0, 0, 1), (1, 2, 2)
_ABSENT_AT_ZERO = FIELDS["dof_frictionloss"], FIELDS["tendon_frictionloss"]  # MuJoCo then has no constraint
_PER_JOINT = {"joint_target_ke", "joint_target_kd", *(key for field, key in FIELDS.items() if kind_of(field) == "jnt")}


class _Links(NamedTuple):
    """The entries of one field that move: which, with which unknown, and how fast, each (1 or worlds, n)."""

    entries: Arr
    unknowns: Arr
    slopes: Arr


class ColumnSlopes:
    """The slopes of all fields by a column, at its present values.

    The column's entries form unknowns. Those that must be equal, such as the two sides of an inertia, are one.

    Args:
        compiled: The cohort.
        key: The column.
        signs: The `signs` that were found before, to try first.

    Attributes:
        signs: The way in which each unknown was moved; 0 if it cannot be without a change in the model's structure.
    """

    def __init__(self, compiled: CompiledCohort, key: str, signs: Arr | None = None) -> None:
        self._compiled, self._key = compiled, key
        self._places = np.arange(len(compiled.ids))
        column = compiled.translation.cohort.subset(self._places)[key]
        self._shape, self._values = column.shape[1:], column.reshape(len(column), -1)
        self._unknown = self._tied(column[0])
        count = int(self._unknown.max(initial=-1)) + 1
        if len(column) == 1 and all((each == each[0]).all() for each in compiled.values.values()):
            self._places = self._places[:1]
        self._steps = self._step_sizes(column, count)
        self._codes = 1 + (np.arange(count) + np.random.default_rng(0).uniform(0, 0.5, count)) / max(1, count)
        # A positive third bias would be read as a damping ratio.
        first = np.where(key == "mujoco:actuator_biasprm", -1.0, np.ones(count))
        self.signs = first if signs is None else signs
        rates = self._coded_rates() if count else {}
        if rates is None and signs is None:
            self.signs = self._ways(np.arange(count), first)
            rates = self._coded_rates()
        links = None if rates is None else self._decoded(rates)
        links = self._one_by_one() if links is None else links
        if links is None:  # some can move only together with others
            self.signs = np.concatenate([self._ways(np.array([i]), first[i : i + 1]) for i in range(count)])
            links = self._one_by_one()
        if links is None:
            raise UnsupportedPhysicsError(f"{key} has no gradient: in some worlds, a small change alters the structure")
        self._links = links

    def _tied(self, column: Arr) -> Arr:
        numbers = np.arange(column.size).reshape(column.shape)
        if self._key == "body_inertia":
            numbers = np.minimum(numbers, numbers.mT)
        if self._key in _PER_JOINT:
            coords = self._compiled.translation.cohort["joint_dof_coord"][0, : len(column)]
            numbers = numbers[np.searchsorted(coords, coords)]
        blends = self._compiled.translation.cohort.decided.get(Blends)
        if blends and self._key in NUMBERS:  # many shapes of one material can only change together
            numbers = numbers[blends.like]
        return np.unique(numbers, return_inverse=True)[1].ravel()

    def _step_sizes(self, column: Arr, count: int) -> Arr:
        sizes = np.abs(column)
        if self._key in ("body_inertia", "body_com"):  # their entries have a scale in common
            sizes = np.broadcast_to(sizes.max(tuple(range(2, column.ndim)), keepdims=True), column.shape)
        steps = np.zeros((len(column), count))
        steps[:, self._unknown] = sizes.reshape(len(column), -1)
        least = 0.1 if self._key == "body_com" else 0.0
        return np.asarray(_STEP * np.maximum(least, np.where(steps > 0, steps, 1.0)))

    def _measured(self, moves: Arr, places: Arr) -> Fields | None:
        """Return the rates of the fields that change, (probes, worlds, entries), along `moves`, (probes, unknowns).

        None: some move is refused, changes the structure, or makes a field jump.
        """
        values, steps = (spread(at_places(each, places), len(places)) for each in (self._values, self._steps))
        moved = (moves[:, None] * steps)[..., self._unknown]
        probes = np.concatenate([values[None], values + moved, values + 2 * moved]).reshape(-1, *self._shape)
        try:
            with undiagnosed():
                fields = self._compiled.fields_if(np.tile(places, 1 + 2 * len(moves)), self._key, probes)
        except KinestageError:
            return None
        rates = {}
        for name, each in _with_tensor(fields or {}).items():
            if len(each) == 1 or name == "opt.tolerance":
                continue
            base, near, far = np.split(each.reshape(1 + 2 * len(moves), len(places), -1), [1, 1 + len(moves)])
            if ((near == base) & (far == base)).all():
                continue
            noise = 1e-13 * np.abs(base).max(-1, keepdims=True) * (name == _TENSOR) + 8 * np.spacing(np.abs(base))
            # A jump is the same after one step and after two. What is smooth has grown twofold at least, or is tiny.
            first, second, size = (np.abs(x).max(-1) for x in (near - base, far - base, base))
            if (first > _JUMP * second + _ROUGH * size).any():
                return None
            rates[name] = np.where(np.abs(far - base) > noise, 2 * (near - base) - 0.5 * (far - base), 0.0)
        return None if fields is None else rates

    def _ways(self, unknowns: Arr, signs: Arr) -> Arr:
        """Return `signs` for some unknowns, turned or made 0 where the first world cannot go that way."""
        for trial in (signs, -signs):
            moves = np.zeros((1, len(self.signs)))
            moves[0, unknowns] = trial
            if self._measured(moves, self._places[:1]) is not None:
                return trial
        if len(unknowns) == 1:
            return np.zeros(1)
        return np.concatenate(list(map(self._ways, np.array_split(unknowns, 2), np.array_split(signs, 2))))

    def _coded_rates(self) -> Fields | None:
        """Move all unknowns together, and again with each one's move multiplied by its code."""
        return self._measured(self.signs * np.stack([np.ones_like(self._codes), self._codes]), self._places)

    def _decoded(self, rates: Fields) -> dict[str, _Links] | None:
        """Tell from the ratio of its two rates which unknown each entry follows. None: some follow several."""
        links, codes = {}, self._codes
        for name, (plain, coded) in rates.items():
            entries = np.flatnonzero((plain != 0).any(0) | (coded != 0).any(0))
            plain, coded = plain[:, entries], coded[:, entries]
            ratio = np.divide(coded, plain, out=np.ones_like(plain), where=plain != 0)
            unknowns = np.searchsorted(codes, ratio - 0.25 / len(codes)).clip(max=len(codes) - 1)
            if (np.abs(coded - plain * codes[unknowns]) > 1e-7 * np.abs(coded)).any():
                return None
            steps = np.take_along_axis(spread(self._steps * self.signs, len(plain)), unknowns, 1)
            links[name] = _Links(entries, unknowns, np.divide(plain, steps, out=np.zeros_like(plain), where=plain != 0))
        return links

    def _one_by_one(self) -> dict[str, _Links] | None:
        parts: dict[str, list[_Links]] = {}
        movable, count = np.flatnonzero(self.signs), len(self._places)
        for unknowns in np.array_split(movable, min(len(movable), -(-2 * len(movable) * count // _MOST_ROWS)) or 1):
            moves = (unknowns[:, None] == np.arange(len(self.signs))) * self.signs
            rates = self._measured(moves, self._places)
            if rates is None:
                return None
            for name, each in rates.items():
                probes, entries = np.nonzero(each.any(1))
                steps = spread(self._steps * self.signs, count)[:, unknowns[probes]]
                parts.setdefault(name, []).append(
                    _Links(entries, unknowns[probes][None], each[probes, :, entries].T / steps)
                )
        return {name: _Links(*(np.concatenate(side, -1) for side in zip(*each))) for name, each in parts.items()}

    @property
    def fields(self) -> set[str]:
        """The fields that a gradient is needed by."""
        return set(self._links) - {_TENSOR} | ({"body_inertia", PRODUCTS} if _TENSOR in self._links else set())

    @property
    def fixed(self) -> Arr:
        """The rows that have an entry which cannot move."""
        stuck = (self.signs[self._unknown] == 0) | ((self._values == 0).any(0) & (self._key in _ABSENT_AT_ZERO))
        return np.flatnonzero(stuck.reshape(self._shape).any(tuple(range(1, len(self._shape)))))

    def pull_back(self, gradients: Mapping[str, Arr], body_iquat: Arr) -> Arr:
        """Return the gradient by the column, (worlds, rows, ...), given those by `fields`, at the axes `body_iquat`."""
        worlds, count = len(self._compiled.ids), len(self.signs)
        sums = np.zeros(worlds * count)
        for name, (entries, unknowns, slopes) in self._links.items():
            by_field = _by_tensor(gradients, body_iquat) if name == _TENSOR else gradients[name]
            weights = by_field.reshape(worlds, -1)[:, entries] * slopes
            sums += np.bincount((np.arange(worlds)[:, None] * count + unknowns).ravel(), weights.ravel(), len(sums))
        shares = sums.reshape(worlds, count) / np.bincount(self._unknown)
        return np.asarray(shares[:, self._unknown].reshape(worlds, *self._shape))


def _axes(body_iquat: Arr) -> Arr:
    return quat_to_matrix(np.roll(body_iquat, -1, -1))


def _with_tensor(fields: Fields) -> Fields:
    if "body_inertia" not in fields:
        return fields
    axes, moments = _axes(fields["body_iquat"]), fields["body_inertia"]
    others = {name: each for name, each in fields.items() if name not in ("body_iquat", "body_inertia")}
    return others | {_TENSOR: axes * moments[..., None, :] @ axes.mT}


def _by_tensor(gradients: Mapping[str, Arr], body_iquat: Arr) -> Arr:
    """Return the gradient by each body's inertia in its own frame."""
    principal, axes = gradients["body_inertia"][..., None] * np.eye(3), _axes(body_iquat)
    principal[..., *_UPPER] = principal[..., *_UPPER[::-1]] = 0.5 * gradients[PRODUCTS]
    return np.asarray(axes @ principal @ axes.mT)
