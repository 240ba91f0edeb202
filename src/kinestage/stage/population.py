"""Fill a stage from USD. OpenUSD is loaded by the first call, not by importing this module."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from kinestage.stage.records import DEFAULT_TIME, Desc, PopulationDomain, Source
from kinestage.stage.store import Operation, Stage

__all__ = [
    "DEFAULT_TIME",
    "Desc",
    "PopulationDomain",
    "open_usd",
    "open_usd_from_string",
    "open_usd_from_string_with_desc",
    "open_usd_with_desc",
    "register_usd_schemas",
]

_EVERYTHING = Desc()

Variants = Mapping[str, str | Mapping[str, str]]
"""Variant choices: `{set: variant}` for every prim with that set, or `{prim path: {set: variant}}`."""


def register_usd_schemas() -> None:
    """Register Newton's USD schemas with OpenUSD. Safe to repeat, and population calls it itself."""
    import newton_usd_schemas  # noqa: F401


def open_usd(
    stage: Stage, path: Any, ordinal: int = 1, time: float = DEFAULT_TIME, *, variants: Variants | None = None
) -> Operation:
    """Like `open_usd_with_desc`, keeping every attribute."""
    return open_usd_with_desc(stage, path, ordinal, time, variants=variants)


def open_usd_with_desc(
    stage: Stage,
    path: Any,
    ordinal: int = 1,
    time: float = DEFAULT_TIME,
    descs: Desc | Sequence[Desc] = _EVERYTHING,
    *,
    variants: Variants | None = None,
) -> Operation:
    """Replace the contents of `stage` by those of a USD file, to appear when the floor reaches `ordinal`.

    Args:
        stage: The stage to fill. It is unchanged if the call raises.
        path: A `.usd`, `.usda`, `.usdc` or `.usdz` file, or a `Usd.Stage`, which is only read.
        ordinal: An ordinal above the stage's write floor.
        time: The USD time code at which to read values.
        descs: Which attributes to keep; several descriptions add up.
        variants: `{set: variant}` for every prim with that set, or `{prim path: {set: variant}}`.

    Raises:
        FileNotFoundError: There is no file at `path`.
        InvalidPhysicsError: The file is not USD, a layer that could hold physics is missing, or a variant is unknown.
    """
    return populate(stage, Source.of_file(path, time), ordinal, descs, variants)


def open_usd_from_string(
    stage: Stage, text: str, ordinal: int = 1, time: float = DEFAULT_TIME, *, variants: Variants | None = None
) -> Operation:
    """Like `open_usd`, from USD text."""
    return open_usd_from_string_with_desc(stage, text, ordinal, time, variants=variants)


def open_usd_from_string_with_desc(
    stage: Stage,
    text: str,
    ordinal: int = 1,
    time: float = DEFAULT_TIME,
    descs: Desc | Sequence[Desc] = _EVERYTHING,
    *,
    variants: Variants | None = None,
) -> Operation:
    """Like `open_usd_with_desc`, from USD text."""
    if not isinstance(text, str):
        raise TypeError(f"text must be USD text, got {type(text).__name__}")
    return populate(stage, Source.of_text(text, time), ordinal, descs, variants)


def populate(
    stage: Stage, source: Source, ordinal: int, descs: Desc | Sequence[Desc], variants: Variants | None
) -> Operation:
    """Like `open_usd_with_desc`, from any source."""
    if not isinstance(stage, Stage):
        raise TypeError(f"stage must be a kinestage.stage.Stage, got {type(stage).__name__}")
    descs = descs if isinstance(descs, Sequence) else [descs]
    if not all(isinstance(desc, Desc) for desc in descs):
        raise TypeError(f"descs must be a population.Desc or a sequence of them, got {descs!r}")
    register_usd_schemas()
    from kinestage.stage import columns, composition, traversal

    domains = functools.reduce(operator.or_, (desc.domains for desc in descs), PopulationDomain.NONE)
    desc = Desc([pattern for desc in descs for pattern in desc.attributes], domains=domains)
    with composition.usd_errors(source):
        usd_stage, source = composition.compose(source, variants)
        info = composition.stage_info(usd_stage, source, desc)
        prims, values = columns.tabulate(traversal.read_prims(usd_stage, desc, source))
    stage.replace_contents(prims, values, info, ordinal)
    return Operation()
