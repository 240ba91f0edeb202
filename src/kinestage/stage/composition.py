"""Open a source with OpenUSD: layers, variant choices, and the errors that OpenUSD would only print."""

import codecs
import dataclasses
import errno
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pxr import Pcp, Sdf, Tf, Usd, UsdGeom, UsdPhysics, UsdUtils

from kinestage.errors import InvalidPhysicsError, diagnose
from kinestage.stage import limits, relevance
from kinestage.stage.records import SUFFIXES, Desc, Source, StageInfo

# Isaac Sim's URDF importer references these on every link, whether or not the link has any.
_OPTIONAL_REFERENCES = ("visuals", "collisions")


@contextmanager
def usd_errors(source: Source) -> Iterator[None]:
    """Turn OpenUSD's exceptions into ours, and keep its warnings, which repeat them, off the terminal."""
    delegate = UsdUtils.CoalescingDiagnosticDelegate()
    try:
        yield
    except Tf.ErrorException as error:
        raise InvalidPhysicsError(f"cannot read {_name(source)} as USD: {cause_of(error)}") from None
    except UnicodeError as error:
        raise InvalidPhysicsError(f"cannot read {_name(source)} as USD: it holds text that is not UTF-8") from error
    finally:
        delegate.TakeUncoalescedDiagnostics()
        del delegate  # a traceback would keep it alive, and swallowing warnings


def cause_of(error: Exception) -> str:
    """Return the message of an error, which OpenUSD's own have among the details of its source code."""
    text = error.args[0].commentary if isinstance(error, Tf.ErrorException) else str(error)
    return _without_addresses(" ".join(text.split())[:400])


def compose(source: Source, variants: Mapping[str, Any] | None = None) -> tuple[Any, Source]:
    """Open `source` as a `Usd.Stage` with all payloads, its variant choices in a session layer of its own.

    Returns the stage, and the source with every choice filed under its prim's path.
    """
    choices = dict(source.variants) if variants is None else variants
    if source.usd_stage is not None and not isinstance(source.usd_stage, Usd.Stage):
        raise TypeError(f"expected a file path or a Usd.Stage, got {type(source.usd_stage).__name__}")
    root = _root_layer(source)
    session = Sdf.Layer.CreateAnonymous("session.usda")
    held: list[Any] = []  # a layer stays in memory only while something refers to it
    if source.usd_stage is None:
        if _may_have_arcs(source):
            held.append(limits.ReferenceCensus(root))
        usd_stage = Usd.Stage.Open(root, session)
        # OpenUSD hands out a layer that someone still holds as it was, even if its file has changed since.
        for layer in usd_stage.GetUsedLayers():
            if not (layer.anonymous or layer.dirty):
                layer.Reload()
    else:
        own = source.usd_stage
        if own.GetSessionLayer():
            session.TransferContent(own.GetSessionLayer())
        usd_stage = Usd.Stage.OpenMasked(root, session, own.GetPathResolverContext(), own.GetPopulationMask())
        usd_stage.MuteAndUnmuteLayers(own.GetMutedLayers(), [])

    while True:
        chosen, unmet = _select_variants(usd_stage, choices)
        errors = usd_stage.GetCompositionErrors()
        marked = _marked_dependencies(usd_stage) if errors else []
        if not marked:
            break
        held += marked
        usd_stage = Usd.Stage.Open(root, session)
    _report(usd_stage, errors, source)
    if unmet:
        raise InvalidPhysicsError(f"{_name(source)}: " + " ".join(unmet))
    return usd_stage, dataclasses.replace(source, variants=chosen)


def stage_info(usd_stage: Any, source: Source, desc: Desc) -> StageInfo:
    """Read the stage's metadata."""
    default = usd_stage.GetDefaultPrim()
    return StageInfo(
        meters_per_unit=UsdGeom.GetStageMetersPerUnit(usd_stage),
        kilograms_per_unit=UsdPhysics.GetStageKilogramsPerUnit(usd_stage),
        up_axis=UsdGeom.GetStageUpAxis(usd_stage),
        units_authored=UsdGeom.StageHasAuthoredMetersPerUnit(usd_stage),
        time_codes_per_second=usd_stage.GetTimeCodesPerSecond(),
        frames_per_second=usd_stage.GetFramesPerSecond(),
        start_time_code=usd_stage.GetStartTimeCode(),
        end_time_code=usd_stage.GetEndTimeCode(),
        default_prim=str(default.GetPath()) if default else None,
        source=source,
        desc=desc,
    )


def _name(source: Source) -> str:
    return str(source.path or ("the USD text" if source.text is not None else "the Usd.Stage"))


def _without_addresses(message: str) -> str:
    return re.sub(r"anon:\w+:", "", re.sub(r",@anon:\w+:session.usda@", "", message))


def _root_layer(source: Source) -> Any:
    if source.usd_stage is not None:
        return source.usd_stage.GetRootLayer()
    if source.path is None:
        return _with_text(Sdf.Layer.CreateAnonymous("text.usda"), source.text or "", _name(source))
    if not source.path.is_file():
        raise FileNotFoundError(errno.ENOENT, "No such USD file", str(source.path))
    if source.path.suffix.lower() not in SUFFIXES:
        raise InvalidPhysicsError(f"{source.path} is not a USD file: its name must end in {', '.join(SUFFIXES)}")
    head = _head(source.path)
    if not head:
        raise InvalidPhysicsError(f"cannot read {source.path} as USD: the file is empty")
    if head.startswith(codecs.BOM_UTF8):
        return _marked_layer(source.path)
    if head.startswith(b"#usda"):
        limits.check_depth(source.path.read_bytes(), str(source.path))
    layer = Sdf.Layer.FindOrOpen(str(source.path))
    if not layer:
        raise InvalidPhysicsError(f"cannot read {source.path} as USD")
    return layer


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _may_have_arcs(source: Source) -> bool:
    """Searching text is far quicker than visiting its prims."""
    if source.path is not None and not _head(source.path).startswith(b"#usda"):
        return True
    text = source.path.read_bytes() if source.path is not None else (source.text or "").encode()
    return any(word in text for word in (b"references", b"payload", b"inherits", b"specializes", b"subLayers"))


def _with_text(layer: Any, text: str, name: str) -> Any:
    limits.check_depth(text.encode(), name)
    if not layer.ImportFromString(text):
        raise InvalidPhysicsError(f"cannot read {name} as USD")
    return layer


def _marked_layer(path: Path) -> Any:
    """OpenUSD refuses a byte-order mark, so such a file is held in memory under its own name."""
    layer = Sdf.Layer.Find(str(path)) or Sdf.Layer.New(Sdf.FileFormat.FindByExtension("usda"), str(path))
    return _with_text(layer, path.read_text(encoding="utf-8-sig"), str(path))


def _marked_dependencies(usd_stage: Any) -> list[Any]:
    """Load the layers that the stage failed to open because of a byte-order mark."""
    paths = {
        Path(layer.ComputeAbsolutePath(asset))
        for layer in usd_stage.GetUsedLayers()
        for asset in layer.GetCompositionAssetDependencies()
    }
    failed = [path for path in sorted(paths) if path.is_file() and not Sdf.Layer.Find(str(path))]
    return [_marked_layer(path) for path in failed if _head(path).startswith(codecs.BOM_UTF8)]


def _report(usd_stage: Any, errors: list[Any], source: Source) -> None:
    """Raise for the composition errors that could have cost the scene some of its physics."""
    causes: dict[str, None] = {}
    bound = relevance.bound_materials(usd_stage) if errors else set()
    for error in errors:
        text, path = _without_addresses(" ".join(str(error).split())), error.rootSite.path
        prim = usd_stage.GetPrimAtPath(path.StripAllVariantSelections().GetAbsoluteRootOrPrimPath())
        asset = "".join(text.split("@")[1:2])  # the first that OpenUSD's message names is the one that failed
        if prim and relevance.is_left_out(prim, source.subset):
            diagnose("broken-prim-ignored", text, str(path), logging.INFO)
        elif prim and relevance.holds_only_looks(asset, prim, bound):
            diagnose("look-missing", text, None if prim.IsPseudoRoot() else str(path))
        elif error.errorType == Pcp.ErrorType_UnresolvedPrimPath and path.name in _OPTIONAL_REFERENCES:
            diagnose("reference-target-missing", text, str(path))
        else:
            causes[text.removesuffix("; skipping.")] = None
    if causes:
        lines = [f"cannot compose {_name(source)}:", *list(causes)[:50]]
        if any(error.rootSite.path.IsPrimPath() for error in errors):
            lines.append("If a prim that is named here is only scenery, leave it out with ignore_paths.")
        raise InvalidPhysicsError("\n  ".join(lines))


def _select_variants(usd_stage: Any, choices: Mapping[str, Any]) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Apply the choices. Returns those made, by prim, and a sentence for each that could not be."""
    if not isinstance(choices, Mapping) or not all(
        isinstance(value, Mapping if str(key).startswith("/") else str) for key, value in choices.items()
    ):
        raise TypeError(f"variants must be {{set: variant}} or {{prim path: {{set: variant}}}}, got {choices!r}")
    if not choices:
        return {}, []
    everywhere = {key: value for key, value in choices.items() if isinstance(value, str)}
    chosen: dict[str, dict[str, str]] = {}
    # A choice can bring in prims and sets of its own, so go round until nothing more is chosen.
    while True:
        offered = {
            (str(prim.GetPath()), name): prim.GetVariantSet(name).GetVariantNames()
            for prim in usd_stage.Traverse()
            if prim.HasVariantSets()
            for name in prim.GetVariantSets().GetNames()
        }
        wanted = {(path, name): choices.get(path, {}).get(name, everywhere.get(name)) for path, name in offered}
        new = [key for key in offered if wanted[key] in offered[key] and key[1] not in chosen.get(key[0], {})]
        if not new:
            break
        with Sdf.ChangeBlock():
            for path, name in new:
                Sdf.CreatePrimInLayer(usd_stage.GetSessionLayer(), path).variantSelections[name] = wanted[path, name]
                chosen.setdefault(path, {})[name] = wanted[path, name]

    unmet = [
        f"{path} has no variant {wanted[path, name]!r} in its set {name!r}; choose from {names}."
        for (path, name), names in offered.items()
        if wanted[path, name] not in (None, *names)
    ]
    asked = [(path, name) for path, sets in choices.items() if path not in everywhere for name in sets]
    unknown = [f"{name!r} on {path}" for path, name in asked if (path, name) not in offered]
    unknown += [repr(name) for name in everywhere if all(name != offer for _, offer in offered)]
    sets = ", ".join(f"{name!r} on {path}" for path, name in list(offered)[:20]) or "none"
    return chosen, unmet[:20] + [f"There is no variant set {what}; the stage has {sets}." for what in unknown]
