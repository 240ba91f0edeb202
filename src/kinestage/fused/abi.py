"""What generated code assumes about the C interface of MuJoCo's narrow phase, and the check that it is so."""

import ctypes
import functools
import itertools
import re
from pathlib import Path

import mujoco

PRECONTACT = {"dist": 1, "pos": 3, "normal": 3, "tangent": 3}  # the doubles of an mjPreContact, in order
_ARGUMENTS = ["const mjModel*", "mjData*", "mjPreContact*", "int", "int", "mjtNum"]  # of an mjfCollision


@functools.cache
def interface_mismatch() -> str | None:
    """Return how the installed MuJoCo differs from the assumptions, or None if it does not."""
    # `mujoco.introspect` has the struct too, but takes 10 ms to import.
    path = Path(mujoco.HEADERS_DIR, "mjdata.h")
    if not path.is_file():
        return f"a MuJoCo that lacks the header {path}, which describes its contacts"
    header = re.sub(r"//.*", "", path.read_text(encoding="utf-8"))
    members = [f"mjtNum {name}" + (f"[{size}]" if size > 1 else "") for name, size in PRECONTACT.items()]
    if _declarations(header, r"struct mjPreContact_\s*\{([^}]*)\}", ";") != members:
        return "a MuJoCo whose mjPreContact has an unknown layout"
    arguments = _declarations(header, r"typedef int \(\*mjfCollision\)\(([^)]*)\)", ",")
    if [argument.rpartition(" ")[0] for argument in arguments] != _ARGUMENTS:
        return "a MuJoCo whose mjfCollision has an unknown signature"
    return None if model_words() else "a MuJoCo whose mjModel has an unknown layout"


@functools.cache
def model_words() -> list[str]:
    """Return the members of an `mjModel` from `qpos0` to its end, or none unless all have 8 bytes."""
    path = Path(mujoco.HEADERS_DIR, "mjmodel.h")
    header = re.sub(r"//.*", "", path.read_text(encoding="utf-8")) if path.is_file() else ""
    members = [each.rpartition(" ") for each in _declarations(header, r"(mjtNum\*\s+qpos0;[^}]*)\} mjModel;", ";")]
    wide = all(kind.endswith(("*", "uint64_t")) for kind, _, _ in members)
    return [name for _, _, name in members] if wide else []


def offset_of(address: int, cell: type, value: float) -> int:
    """Return the offset in bytes at which a struct first holds a value, which it must."""
    cells = ctypes.cast(address, ctypes.POINTER(cell))  # type: ignore[var-annotated]
    return next(i for i in itertools.count() if cells[i] == value) * ctypes.sizeof(cell)


def _declarations(header: str, pattern: str, separator: str) -> list[str]:
    found = re.search(pattern, header)
    return [" ".join(part.split()) for part in found[1].split(separator) if part.strip()] if found else []
