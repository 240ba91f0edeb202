"""Expanding xacro with ROS's own library, which is lent our ways to find files and to read XML."""

import ast
import contextlib
import glob
import io
import os
import threading
import xml.etree.ElementTree as ET
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kinestage.errors import InvalidPhysicsError, diagnose
from kinestage.formats.source import ModelText
from kinestage.formats.urdf.elements import XACRO_DEFINITIONS, well_formed
from kinestage.formats.urdf.paths import Finder

XacroArgs = Mapping[str, str | float | bool]

_EXPANDING = threading.Lock()  # the library keeps its state in globals
_INTERNALS = ("__", "gi_", "ag_", "cr_")  # how the attributes start that lead from a value into the interpreter


def needs_expansion(source: ModelText, root: ET.Element) -> bool:
    """Return whether a file is xacro. Definitions and parts that are not read may be left over in plain URDF."""
    if ".xacro" in Path(source.name.lower()).suffixes:
        return True
    if b"xacro:" not in source.text and b"$" not in source.text:
        return False
    read = [element for part in root if part.tag in ("link", "joint") for element in part.iter()]
    if any(part.tag.startswith("xacro:") for part in (*read, *(p for p in root if p.tag not in XACRO_DEFINITIONS))):
        return True
    defines = any(part.tag in XACRO_DEFINITIONS for part in root)
    values = (value for element in read for name, value in element.items() if defines or name not in ("name", "link"))
    return any("${" in value or "$(" in value.replace("$(find ", "") for value in values)


class _Arguments(dict[str, str]):
    """The values of `$(arg name)`, which remember the names that the file asks for."""

    def __init__(self, given: XacroArgs) -> None:
        super().__init__(
            {name: str(each).lower() if isinstance(each, bool) else str(each) for name, each in given.items()}
        )
        self.asked: set[object] = set()

    def __contains__(self, name: object) -> bool:
        self.asked.add(name)
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise ValueError(f"the argument {name!r} has no default; pass xacro_args={{{name!r}: VALUE}}")
        return super().__getitem__(name)


def expand(source: ModelText, finder: Finder, given: XacroArgs) -> ModelText:
    """Return the URDF that a xacro file stands for."""
    import xacro

    arguments, printed = _Arguments(given), io.StringIO()
    with _EXPANDING, _adapted(finder), contextlib.redirect_stderr(printed):
        xacro.init_stacks(str(source.folder / Path(source.name).name))
        try:
            document = _dom(source)
            xacro.process_doc(document, mappings=arguments)
        except Exception as error:  # an expression may fail in any way
            raise _translated(source, finder, error, xacro.filestack[1:]) from None
    if said := " ".join(printed.getvalue().split()):
        diagnose("xacro-warning", f"{source.name}: {said}")
    if unused := given.keys() - arguments.asked:
        known = ", ".join(sorted(map(str, arguments.asked))) or "none"
        diagnose("xacro-warning", f"{source.name} does not use the argument(s) {sorted(unused)}; it has {known}")
    return source._replace(text=document.documentElement.toxml().encode())


def _dom(source: ModelText) -> Any:
    from xml.dom import expatbuilder

    return expatbuilder.parseString(well_formed(source), namespaces=False)


def _translated(source: ModelText, finder: Finder, error: BaseException, included: list[str]) -> Exception:
    problem = " ".join(str(error).split()) + (f" (in {included[-1]})" if included else "")
    while isinstance(inner := getattr(error, "exc", None), BaseException):
        error = inner
    if isinstance(error, FileNotFoundError):
        return finder.missing(f"{source.name}: xacro: the file", str(error.filename).removeprefix(os.curdir + os.sep))
    return InvalidPhysicsError(f"{source.name}: xacro: {problem.removeprefix(f'{ValueError}: ')}")


@contextlib.contextmanager
def _adapted(finder: Finder) -> Iterator[None]:
    """Replace the library's functions that need ROS, read text in the locale's encoding, or run any Python."""
    import xacro
    from xacro import substitution_args

    def locate(filename: str) -> str:
        places = finder.candidates(filename, Path(xacro.filestack[-1]).parent)
        return next((str(path) for path in places if os.path.exists(path) or glob.glob(str(path))), filename)

    def parse(_: None, filename: str) -> Any:
        if not (os.path.isabs(filename) and os.path.isfile(filename)):
            xacro.filestack.pop()
            raise xacro.XacroException(exc=FileNotFoundError(0, "", filename))  # the form that `optional` knows
        return _dom(ModelText.of(Path(filename), "xacro"))

    def find(package: str) -> str:
        return f"package://{package}"  # looked for only if a file in it is opened

    replacements = (
        (vars(xacro), {"abs_filename_spec": locate, "parse": parse, "safe_eval": _guarded(xacro.safe_eval)}),
        (vars(substitution_args), {"_eval_find": find, "_eval": _guarded(substitution_args._eval)}),
        (substitution_args._eval_dict, {"find": find}),
        (xacro._global_symbols["python"], {"vars": None}),
    )
    with contextlib.ExitStack() as undo:
        for names, new in replacements:
            undo.callback(names.update, {name: names[name] for name in new})
            names.update(new)
        yield


def _guarded(evaluate: Callable[..., Any]) -> Callable[..., Any]:
    def checked(expression: str, *context: Any) -> Any:
        for node in ast.walk(ast.parse(expression.strip(), mode="eval")):
            if isinstance(node, ast.Attribute) and node.attr.startswith(_INTERNALS):
                raise ValueError(f"an expression may not use the attribute {node.attr}")
            if isinstance(node, ast.Name) and node.id.startswith("__"):
                raise ValueError(f"an expression may not use the name {node.id}")
        return evaluate(expression, *context)

    return checked
