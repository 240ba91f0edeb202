"""Typed, checked reads of authored values, and the record of what was wrong or left out."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kinestage.bridge.attributes import STAND_IN, UP_AXIS
from kinestage.errors import InvalidPhysicsError, UnsupportedPhysicsError, diagnose
from kinestage.mjmodel.columns import SOLIMP
from kinestage.mjmodel.enums import Limited
from kinestage.model.columns import SOLREF
from kinestage.spatial import Arr
from kinestage.stage import Sample, Stage

DEGREE = np.pi / 180
UNSET = np.nan
"""The default that marks "not authored"; an authored NaN is always refused."""

_LOUD_REPEATS = 10  # further prims with the same diagnostic are logged at INFO
_SHOWN_PATHS = 200
_SCHEMAS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("mass", "centerOfMass", "diagonalInertia", "principalAxes"), ("PhysicsMassAPI",)),
    **dict.fromkeys(("dynamicFriction", "staticFriction", "restitution"), ("PhysicsMaterialAPI",)),
    "density": ("PhysicsMassAPI", "PhysicsMaterialAPI"),
    "approximation": ("PhysicsMeshCollisionAPI",),
    "filteredPairs": ("PhysicsFilteredPairsAPI",),
}


@dataclasses.dataclass(frozen=True)
class Rule:
    """The values that an attribute may take. `unset` is a sentinel that means the same as no value."""

    text: str
    low: float = -np.finfo(float).max
    high: float = np.finfo(float).max
    unset: float = np.nan


FINITE = Rule("finite")
ANY = Rule("a number", -np.inf, np.inf)
POSITIVE = Rule("positive and finite", np.finfo(float).tiny)
NON_NEGATIVE = Rule("zero or more, and finite", 0, unset=-np.inf)
NON_NEGATIVE_OR_INFINITE = Rule("zero or more", 0, np.inf, unset=-np.inf)
POSITIVE_OR_ZERO_FOR_UNSET = Rule("zero or more, and finite", 0, unset=0)


def given(values: Arr) -> Arr:
    """Return which rows of an array read with the default `UNSET` hold a value."""
    return np.asarray(~np.isnan(values).any(axis=tuple(range(1, values.ndim))))


def filled(values: Arr, default: Any) -> Arr:
    """Return `values` with `default` where they are `UNSET`."""
    return np.where(np.isnan(values), default, values)


def as_typed(values: Arr) -> Arr:
    """Return numbers of single precision as the shortest decimals that give them, so an exported 0.1 is 0.1 again."""
    distinct, which = np.unique(values, return_inverse=True)
    with np.errstate(over="ignore"):
        single = distinct.astype(np.float32)
    return np.asarray(np.where(single == distinct, single.astype(str).astype(float), distinct)[which])


class Reader:
    """Reads a stage for one import. Prims are addressed by their rows on the stage.

    Only authored values count, since the schema fallbacks that a stage holds depend on what was registered. A bad value
    is recorded and replaced by the default, so that `check` can list all of them in one error.

    Attributes:
        length, mass, energy: The stage's units in metres, kilograms and joules.
    """

    def __init__(self, stage: Stage, ordinal: int, hidden: Arr | None = None) -> None:
        """`hidden` is a mask of prims to treat as having no type, no schemas and no values."""
        self.stage, self.ordinal = stage, ordinal
        self.prims, self.paths, self.info = stage.prims, stage.prims.paths, stage.info
        self.attributes = frozenset(stage.attributes)
        if STAND_IN in self.attributes:
            marks = stage.sample(stage.query(), STAND_IN, ordinal)
            stand_ins = marks.authored & np.array([np.array_equal(mark, True) for mark in marks.values], bool)
            hidden = stand_ins if hidden is None else hidden | stand_ins
        self._hidden = hidden
        if hidden is not None:
            self.prims = dataclasses.replace(
                self.prims,
                type_names=tuple("" if hide else name for hide, name in zip(hidden, self.prims.type_names)),
                api_schemas=tuple(() if hide else names for hide, names in zip(hidden, self.prims.api_schemas)),
            )
        self.length, self.mass = self.info.meters_per_unit, self.info.kilograms_per_unit
        self.energy = self.mass * self.length**2
        self._all = stage.query()
        self._samples: dict[str, Sample] = {}
        self._unread: dict[str, Arr] = {}
        self._problems: dict[tuple[type[Exception], str], list[int]] = {}
        self._notes: dict[tuple[str, str, int], int] = {}

    def sample(self, name: str) -> Sample:
        """Return the attribute on all prims."""
        name = name if name in self.attributes else ""
        if name not in self._samples:
            self._samples[name] = sample = self.stage.sample(self._all, name, self.ordinal)
            if self._hidden is not None:
                sample.authored[self._hidden] = False
            if schemas := _schemas_of(name):
                # A variant that removes a schema leaves its attributes behind. What the application wrote counts.
                populated = sample.ordinal == self.sample("source:matrix").ordinal
                orphaned = sample.authored & populated & ~self.prims.with_schema(*schemas)
                sample.authored[orphaned] = False
                self.note(
                    "schema-not-applied", np.flatnonzero(orphaned), f"{name} needs {schemas[0]}, so it is ignored"
                )
        return self._samples[name]

    def authored(self, rows: Any, name: str) -> Arr:
        """Return which of the prims author the attribute, and count it as read on them."""
        if name in self.attributes:
            self.unread(name)[rows] = False
        return np.asarray(self.sample(name).authored[rows])

    def unread(self, name: str) -> Arr:
        """Return the mask of prims whose authored value no pass has looked at."""
        if name not in self._unread:
            self._unread[name] = self.sample(name).authored.copy()
        return self._unread[name]

    def numbers(self, rows: Arr, name: str, default: Any = UNSET, rule: Rule = FINITE, width: int = 0) -> Arr:
        """Return (n,) numbers or, given a `width`, (n, width) vectors."""
        shape = (width,) if width else ()
        result = np.array(np.broadcast_to(default, (len(rows), *shape)), float)
        where = np.flatnonzero(self.authored(rows, name))
        if not len(where):
            return result
        values = self.sample(name).values[rows[where]]
        if values.dtype == object or values.shape[1:] != shape:
            fits = np.array([_is_numeric(value) and np.shape(value) == shape for value in values])
            self._bad_values(rows[where[~fits]], name, f"{width} numbers" if width else "a number")
            where, values = where[fits], np.array(list(values[fits]), float).reshape(-1, *shape)
        if UP_AXIS in self.attributes and values.dtype.kind == "f":
            values = as_typed(values)
        entries = values.reshape(len(values), width or 1)
        is_set = ~(entries == rule.unset).all(axis=1)
        valid = ((entries >= rule.low) & (entries <= rule.high)).all(axis=1)
        self._bad_values(rows[where[is_set & ~valid]], name, rule.text)
        result[where[is_set & valid]] = values[is_set & valid]
        return result

    def flags(self, rows: Arr, name: str, default: Any = False) -> Arr:
        """Return (n,) booleans."""
        return np.asarray(self.numbers(rows, name, default) != 0)

    def padded(self, rows: Arr, name: str, default: Sequence[float]) -> Arr:
        """Return (n, len(default)) parameters; a shorter array is completed from `default`, as in MJCF."""
        result = np.tile(np.array(default, float), (len(rows), 1))
        for index in np.flatnonzero(self.authored(rows, name)):
            values = self.array(rows[index], name)
            if len(values) > len(default):
                self._bad_values(rows[[index]], name, f"at most {len(default)} numbers")
            else:
                result[index, : len(values)] = values
        return result

    def array(self, row: int, name: str, dtype: type = float, width: int = 0) -> Arr:
        """Return one prim's array of finite numbers, (k,) or (k, width); empty if it has none."""
        shape = (width,) if width else ()
        if self.authored(row, name) and np.size(value := self.sample(name).values[row]):
            whole = _is_numeric(value) and (dtype is float or np.array_equal(value, np.round(value)))
            if whole and np.ndim(value) and value.shape[1:] == shape and np.isfinite(value).all():
                return np.asarray(value, dtype)
            kind = f"{width}-vectors" if width else "numbers" if dtype is float else "integers"
            self._bad_values([row], name, f"an array of finite {kind}")
        return np.zeros((0, *shape), dtype)

    def tokens(self, rows: Arr, name: str, default: Any, choices: Sequence[str] | None = None) -> Arr:
        """Return (n,) strings, each one of `choices` if those are given."""
        result = np.array(np.broadcast_to(np.array(default, object), len(rows)))
        values = self.sample(name).values
        for index in np.flatnonzero(self.authored(rows, name)):
            value = values[rows[index]]
            if isinstance(value, str) and (choices is None or value in choices):
                result[index] = value
            else:
                self._bad_values(rows[[index]], name, f"one of {', '.join(choices)}" if choices else "text")
        return result

    def choice(self, rows: Arr, name: str, default: str, choices: Sequence[str]) -> Arr:
        """Return the (n,) position in `choices` of each prim's token."""
        tokens = self.tokens(rows, name, default, tuple(choices))
        return np.asarray(np.argmax(tokens[:, None] == np.array(tuple(choices), object), axis=1))

    def solver_pair(self, rows: Arr, name: str, default: Any = SOLREF) -> Arr:
        """Return (n, 2) values of MuJoCo's solref."""
        values = np.where(self.authored(rows, name)[:, None], self.padded(rows, name, SOLREF), default)
        self._bad_values(rows[values.prod(axis=1) < 0], name, "two positive numbers, or two that are not")
        return values

    def impedance(self, rows: Arr, name: str, length: Any) -> Arr:
        """Return (n, 5) values of MuJoCo's solimp. An authored width is in units of `length`."""
        values = self.padded(rows, name, (*SOLIMP[:2], UNSET, *SOLIMP[3:]))
        values[:, 2] = filled(values[:, 2] * length, SOLIMP[2])
        return values

    def limited(self, rows: Arr, switch: str) -> Arr:
        """Return the (n,) `Limited` that the token `switch` gives."""
        return self.choice(rows, switch, "auto", ("false", "true", "auto"))

    def span(self, rows: Arr, name: str, switch: str, unit: Any = 1.0) -> tuple[Arr, Arr]:
        """Return the (n, 2) range `name:min` to `name:max`, and the `Limited` that the token `switch` gives it."""
        ends = np.stack([self.numbers(rows, f"{name}:{end}", 0.0) * unit for end in ("min", "max")], axis=1)
        limited = self.limited(rows, switch)
        self.check_span(rows, ends, limited, name, switch)
        return ends, limited

    def check_span(self, rows: Arr, ends: Arr, limited: Arr, name: str, switch: str) -> None:
        """Refuse each of the (n, 2) ranges that is enforced but empty."""
        enforced = (limited == Limited.TRUE) | ((limited == Limited.AUTO) & ends.any(axis=1))
        empty = enforced & (ends[:, 0] >= ends[:, 1])
        self.invalid(rows[empty], f"{name}:min must be below {name}:max, unless {switch} is false")

    def targets(self, row: int, name: str, *, required: bool = True) -> list[int]:
        """Return the prims that a relationship points at. One that does not exist is an error only if `required`."""
        if not self.authored(row, name):
            return []
        paths = self.sample(name).values[row]
        paths = (paths,) if isinstance(paths, str) else paths
        if not isinstance(paths, tuple):
            self._bad_values([row], name, "a relationship")
            return []
        for path in paths:
            if path not in self.prims.rows:
                message = f"{name} points at {path}, which is not an active prim of the stage"
                if required:
                    self.invalid([row], message)
                else:
                    self.note("dangling-target-ignored", [row], message)
        return [self.prims.rows[path] for path in paths if path in self.prims.rows]

    def target(self, rows: Arr, name: str) -> Arr:
        """Return the (n,) prim that each relationship points at, or -1."""
        result = np.full(len(rows), -1)
        for index in np.flatnonzero(self.authored(rows, name)):
            targets = self.targets(rows[index], name)
            if len(targets) > 1:
                self.invalid(rows[[index]], f"{name} has {len(targets)} targets; it takes one")
            result[index] = targets[0] if targets else -1
        return result

    def referred_to(self, *names: str) -> Arr:
        """Return the mask of prims that one of these relationships points at, from any prim."""
        found = np.zeros(len(self.paths) + 1, bool)
        for sample in map(self.sample, names):
            for paths in sample.values[sample.authored]:
                if isinstance(paths, tuple):
                    found[[self.prims.rows.get(path, -1) for path in paths]] = True
        return found[:-1]

    def first(self, rows: Arr, spellings: dict[str, Arr], default: Any = UNSET) -> Arr:
        """Settle one quantity that several attributes state: the first that is authored wins.

        `spellings` maps each attribute's name to its values, in the same units and `UNSET` where not authored.
        """
        names, result = list(spellings), next(iter(spellings.values())).copy()
        winner = np.zeros(len(rows), int)
        for rank, name in enumerate(names[1:], 1):
            values, taken = spellings[name], given(result)
            agree = np.isclose(result, values, rtol=1e-5, atol=1e-12).all(axis=tuple(range(1, values.ndim)))
            for index in np.flatnonzero(taken & given(values) & ~agree):
                self.note("conflicting-values", rows[[index]], f"{names[winner[index]]} overrides a different {name}")
            result[~taken], winner[~taken] = values[~taken], rank
        return filled(result, default)

    def invalid(self, rows: Iterable[int], message: str) -> None:
        """Record that the prims are malformed."""
        for row in rows:
            self._problems.setdefault((InvalidPhysicsError, message), []).append(int(row))

    def unsupported(self, rows: Iterable[int], message: str) -> None:
        """Record that the prims have physics that cannot be simulated."""
        for row in rows:
            self._problems.setdefault((UnsupportedPhysicsError, message), []).append(int(row))

    def note(self, code: str, rows: Iterable[int], message: str, level: int = logging.WARNING) -> None:
        """Record a recoverable decision about each prim; row -1 stands for the whole stage."""
        for row in rows:
            self._notes[code, message, int(row)] = level

    @contextmanager
    def forgiving(self, rows: Arr, code: str) -> Iterator[list[int]]:
        """Turn the problems that arise inside with the prims `rows` into diagnostics; the list gets those prims."""
        lenient, forgiven, before = set(rows.tolist()), list[int](), self._problems
        self._problems = {}
        yield forgiven
        found, self._problems = self._problems, before
        for key, culprits in found.items():
            forgiven += (mild := [row for row in culprits if row in lenient])
            self.note(code, mild, key[1])
            if len(mild) < len(culprits):
                before.setdefault(key, []).extend(row for row in culprits if row not in lenient)

    def check(self) -> None:
        """Raise one error for all the problems so far: `InvalidPhysicsError` if any prim is malformed."""
        if not self._problems:
            return
        lines = []
        for (_, message), rows in self._problems.items():
            paths = [self.paths[row] if row >= 0 else "the stage" for row in dict.fromkeys(rows)]
            more = f" and {len(paths) - _SHOWN_PATHS} more" if len(paths) > _SHOWN_PATHS else ""
            lines.append(f"{', '.join(paths[:_SHOWN_PATHS])}{more}: {message}")
        if len(lines) > _SHOWN_PATHS:
            lines[_SHOWN_PATHS:] = [f"and {len(lines) - _SHOWN_PATHS} more"]
        malformed = any(kind is InvalidPhysicsError for kind, _ in self._problems)
        text = lines[0] if len(lines) == 1 else "\n  ".join(["cannot import the stage:", *lines])
        raise (InvalidPhysicsError if malformed else UnsupportedPhysicsError)(text)

    def log_notes(self) -> None:
        """Send the recorded decisions to the `kinestage` logger."""
        repeats: Counter[tuple[str, str]] = Counter()
        for (code, message, row), level in self._notes.items():
            repeats[code, message] += 1
            loud = repeats[code, message] <= _LOUD_REPEATS
            diagnose(code, message, self.paths[row] if row >= 0 else None, level if loud else logging.INFO)

    def _bad_values(self, rows: Iterable[int], name: str, expected: str) -> None:
        for row in rows:
            value = self.sample(name).values[row]
            shown = value if isinstance(value, str | tuple) else np.asarray(value).tolist()
            self.invalid([row], f"{name} is {shown!r:.100}; it must be {expected}")


def _schemas_of(name: str) -> tuple[str, ...]:
    """Return the UsdPhysics schemas of which a prim needs one for the attribute to count; none for other names."""
    namespace, _, rest = name.partition(":")
    if namespace == "drive":  # limits count regardless: files lock the axes of a D6 joint by attributes alone
        return (f"PhysicsDriveAPI:{rest.partition(':')[0]}",)
    return _SCHEMAS.get(rest, ()) if namespace == "physics" else ()


def _is_numeric(value: Any) -> bool:
    return np.asarray(value).dtype.kind in "biuf"
