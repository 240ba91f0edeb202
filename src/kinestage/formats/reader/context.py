"""What the stages of the reader share."""

from typing import Any

import numpy as np

from kinestage.formats.source import ModelText
from kinestage.mjmodel.columns import FIELDS
from kinestage.mjmodel.compile.layout import kind_of
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import MAXVAL
from kinestage.model.geometry import Mesh
from kinestage.spatial import XYZW, Arr

Columns = dict[str, Any]

# MuJoCo compiles these with any sign, and then simulates nonsense.
_NEVER_NEGATIVE = ("body_mass", "joint_armature", "joint_friction", "shape_material_mu")


class Context:
    """A compiled model and the scene that it fills.

    Rows follow MuJoCo's order. A body's row, and its joint's, is its id less one; DOFs, coordinates and geoms keep
    their ids; sites follow the geoms.

    Attributes:
        site_rows: The shape row of each site, then -1 for site -1.
        meshes: The meshes read so far, by id.
        files: The files that were handed to the compiler in memory.
        stretched: Whether a frame scales unevenly, which may shear a mesh in a way that its source cannot say.
    """

    def __init__(self, scene: CoreBuilder, source: ModelText, spec: Any, mj: Any) -> None:
        self.scene, self.source, self.spec, self.mj = scene, source, spec, mj
        self.site_rows = np.append(mj.ngeom + np.arange(mj.nsite), [-1])
        self.meshes: dict[int, Mesh] = {}
        self.mesh_elements = {mesh.name: mesh for mesh in spec.meshes}
        self.files: dict[str, bytes] = spec.assets
        self.stretched = any(np.ptp(frame.scale) for frame in spec.frames)
        self._names = mj.names

    def copied(self, kind: str, entries: Any = slice(None)) -> Columns:
        """Return the columns that are plain copies of one kind of element's fields."""
        return {key: getattr(self.mj, field)[entries] for field, key in FIELDS.items() if kind_of(field) == kind}

    def names(self, kind: str) -> list[str]:
        """Return the names of one kind of element; "" for those that have none."""
        text, starts = self._names, getattr(self.mj, f"name_{kind}adr").tolist()
        return [text[start : text.index(0, start)].decode(errors="replace") for start in starts]

    def add(self, table: str, count: int, columns: Columns) -> None:
        """Add rows, and refuse values that cannot be simulated."""
        if not count:
            return
        ranges = {key: np.clip(values, -MAXVAL, MAXVAL) for key, values in columns.items() if key.endswith("range")}
        columns = columns | ranges
        rows = self.scene.tables.extend(table, columns, count)
        for key, values in columns.items():
            if isinstance(values, np.ndarray) and values.dtype.kind == "f":
                bad = ~np.isfinite(values) | (values < 0 if key in _NEVER_NEGATIVE else False)
                if bad.any():
                    row = np.argwhere(bad)[0, 0]
                    raise self.source.invalid(
                        f"{self.scene.describe(table, rows[row])} cannot have {key} {values[row]}"
                    )

    def joint_and_axis(self, joints: Arr) -> tuple[Arr, Arr]:
        """Return the joint row of each MuJoCo joint, and its first DOF within that."""
        body = self.mj.jnt_bodyid[joints]
        return body - 1, self.mj.jnt_dofadr[joints] - self.mj.body_dofadr[body]


def poses(position: Arr, wxyz: Arr) -> Arr:
    """Return MuJoCo's positions (n, 3) and quaternions (n, 4) as our poses, (n, 7)."""
    return np.hstack([position, wxyz[:, XYZW]])


def prefixed(prefix: str, columns: Columns) -> Columns:
    """Return columns with a prefix on each key."""
    return {prefix + name: values for name, values in columns.items()}


def starts(sizes: Arr) -> Arr:
    """Return where each of some runs starts when they are laid end to end."""
    return np.asarray(np.cumsum(sizes) - sizes)
