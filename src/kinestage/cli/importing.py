"""The options with which every command imports its scene."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

ImportOptions = Callable[[], dict[str, Any]]
"""Returns the keywords of `Scene.open`, or raises what is wrong with them."""

# The library's errors advise its keywords; these are the same options on the command line.
_ADVICE = {
    r"packages=\{'(.*?)': FOLDER\}": r"--package \1=FOLDER",
    r"xacro_args=\{'(.*?)': VALUE\}": r"--arg \1=VALUE",
    r"\bignore_paths\b": "--ignore",
    r"\bbuilder\.bound_(mass|inertia)\b": r"--bound-\1",
    r"\bModelBuilder\.replicate\b": "--worlds",
}


def as_flags(message: str) -> str:
    """Return a message of the library with the options that it advises spelled as flags."""
    for keyword, flag in _ADVICE.items():
        message = re.sub(keyword, flag, message)
    return message


def with_import_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's keyword `options`, an `ImportOptions`, with the flags that it stands for."""
    shared, own = inspect.signature(_keywords).parameters, inspect.signature(command).parameters

    @functools.wraps(command)
    def with_flags(**given: Any) -> None:
        flags = {name: given.pop(name) for name in shared}
        command(**given, options=functools.partial(_keywords, **flags))

    parameters = [each for each in (*own.values(), *shared.values()) if each.name != "options"]
    vars(with_flags)["__signature__"] = inspect.Signature(parameters)
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags


def _repeated(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} May be repeated.")


def _keywords(
    *,
    floating: Annotated[
        bool | None, typer.Option("--floating/--fixed", help="Free or fix the base; by default as in the file.")
    ] = None,
    variants: Annotated[list[str] | None, _repeated("--variant", "[PRIM:]SET=CHOICE", "Select a USD variant.")] = None,
    ignore: Annotated[list[str] | None, _repeated("--ignore", "PATTERN", "Leave out the USD prims that match.")] = None,
    packages: Annotated[list[str] | None, _repeated("--package", "NAME=FOLDER", "Where a ROS package is.")] = None,
    arguments: Annotated[list[str] | None, _repeated("--arg", "NAME=VALUE", "Set a xacro argument.")] = None,
    bound_mass: Annotated[float | None, typer.Option(min=0, help="The least mass of a URDF link, in kg.")] = None,
    bound_inertia: Annotated[float | None, typer.Option(min=0, help="Its least moment, in kg m^2.")] = None,
) -> dict[str, Any]:
    folders = _pairs(packages or (), "--package must be NAME=FOLDER")
    return {
        "floating": floating,
        "variants": _variants(variants or ()),
        "ignore_paths": ignore,
        "packages": {name: os.path.expanduser(folder) for name, folder in folders.items()},
        "xacro_args": _pairs(arguments or (), "--arg must be NAME=VALUE"),
        "bound_mass": bound_mass,
        "bound_inertia": bound_inertia,
    }


def _pairs(given: Iterable[str], rule: str) -> dict[str, str]:
    """ROS's own NAME:=VALUE is understood too."""
    pairs = {}
    for text in given:
        if not (match := re.fullmatch(r"([^=]+?):?=(.*)", text, re.DOTALL)):
            raise ValueError(f"{rule}, got {text!r}")
        pairs[match[1]] = match[2]
    return pairs


def _variants(given: Iterable[str]) -> dict[str, str | dict[str, str]] | None:
    everywhere: dict[str, str] = {}
    by_prim: dict[str, dict[str, str]] = {}
    for text in given:
        key, _, choice = text.partition("=")
        prim, _, name = key.rpartition(":")
        if not name or not choice or name.startswith("/") or prim[:1] not in ("", "/"):
            raise ValueError(f"--variant must be SET=CHOICE or /prim/path:SET=CHOICE, got {text!r}")
        (by_prim.setdefault(prim, {}) if prim else everywhere)[name] = choice
    return {**everywhere, **by_prim} or None
