"""Joint state and drive targets, one value per axis: degrees or stage units there, radians or metres here."""

from typing import NamedTuple

import numpy as np

from kinestage.bridge.importer.reader import DEGREE
from kinestage.bridge.sync.matching import Match
from kinestage.bridge.sync.values import Edit, largest, rounding, sample_numbers, settled
from kinestage.model.enums import DofType
from kinestage.model.model import Model
from kinestage.spatial import Arr, normalize, quat_from_rotvec, quat_rotate, quat_to_rotvec
from kinestage.stage import Query, Stage

POSITION = ("state:{}:physics:position", "newton:{}:position")
VELOCITY = ("state:{}:physics:velocity", "newton:{}:velocity")
POSITION_TARGET = ("drive:{}:physics:targetPosition",)
VELOCITY_TARGET = ("drive:{}:physics:targetVelocity",)


class AxisValues(NamedTuple):
    """One quantity of the D bound DOFs: values [m or rad], whether the stage has each, and its ordinal; all (D,)."""

    values: Arr
    present: Arr
    ordinal: Arr


class AxisChannel:
    """The D bound DOFs. The three positions of a ball are a rotation vector, and its rates are in body0's frame.

    Attributes:
        dofs: (D,) their rows in the model.
    """

    def __init__(self, model: Model, stage: Stage, match: Match) -> None:
        self._stage, self._paths, self.dofs = stage, match.dof_paths, match.dofs
        kinds, coords = (model.tables.read(key, match.dofs) for key in ("joint_dof_type", "joint_dof_coord"))
        self._unit = np.where(kinds == DofType.LINEAR, stage.info.meters_per_unit, DEGREE) * match.signs
        self._scalars = np.flatnonzero(kinds != DofType.BALL)
        self._balls = np.flatnonzero(kinds == DofType.BALL).reshape(-1, 3)
        self._coords, self._quats = coords[self._scalars], coords[self._balls[:, :1]] + np.arange(4)
        self._reversed = self._balls[match.signs[self._balls[:, 0]] < 0]
        self._initial = self.positions(model.tables.read("joint_q"))
        members = {instance: np.flatnonzero(match.instances == instance) for instance in sorted(set(match.instances))}
        self._groups = [(name, rows, stage.query(match.dof_paths[rows])) for name, rows in members.items()]
        self._drives = {
            name: stage.prims.with_schema(f"PhysicsDriveAPI:{name}")[prims.rows] for name, _, prims in self._groups
        }

    def positions(self, joint_q: Arr) -> Arr:
        """Return the (D,) positions [m or rad] in the model's flat coordinates."""
        positions = np.empty(len(self.dofs))
        positions[self._scalars] = joint_q[self._coords]
        if len(self._balls):
            positions[self._balls] = quat_to_rotvec(normalize(joint_q[self._quats]))
        return positions

    def to_stage(self, joint_q: Arr, joint_qd: Arr) -> list[tuple[Query, str, Arr]]:
        """Return the writes that publish the joints' positions and rates."""
        values, balls = np.array([self.positions(joint_q), joint_qd[self.dofs]]), self._reversed
        if len(balls):
            values[1, balls] = quat_rotate(quat_from_rotvec(-values[0, balls]), values[1, balls])
        values /= self._unit
        if not np.isfinite(values).all():
            path = self._paths[np.isfinite(values).all(axis=0).argmin()]
            raise ValueError(f"cannot publish {path}: its position or rate is not finite, or its quaternion is zero")
        return [
            (prims, names[0].format(instance), part[rows])
            for instance, rows, prims in self._groups
            for names, part in zip((POSITION, VELOCITY), values)
        ]

    def read(self, names: tuple[str, ...], at: int) -> AxisValues:
        """Return a quantity from the first of its spellings that each prim has. A later one must be authored."""
        count = len(self.dofs)
        values, present, ordinal = np.zeros(count), np.zeros(count, bool), np.zeros(count, np.int64)
        for instance, rows, prims in self._groups:
            for name in names:
                if present[rows].all():
                    break
                sample = sample_numbers(self._stage, prims, name.format(instance), at)
                found = (sample.present if name is names[0] else sample.authored) & ~present[rows]
                if name.startswith("drive:"):  # as on import, the file's value needs its schema
                    found &= self._drives[instance] | (sample.ordinal > self._stage.population_ordinal)
                own = rows[found]
                values[own], present[own], ordinal[own] = sample.values[found], True, sample.ordinal[found]
        return AxisValues(values * self._unit, present, ordinal)

    def read_positions(self, at: int) -> AxisValues:
        """Return the stage's positions. A joint of which it has none is as it started."""
        given = self.read(POSITION, at)
        return given._replace(values=np.where(given.present, given.values, self._initial))

    def read_rates(self, names: tuple[str, ...], at: int) -> AxisValues:
        """Return rates, with those of a ball whose body0 is the child turned by the position that the stage has."""
        given, balls = self.read(names, at), self._reversed
        if len(balls):
            turns = quat_from_rotvec(self.read_positions(at).values[balls])
            given.values[balls] = quat_rotate(turns, given.values[balls])
            given.present[balls] = given.present[balls].any(axis=1, keepdims=True)
        return given

    def position_edits(self, coordinates: Arr, given: AxisValues) -> list[Edit]:
        """Return the edits that put the positions which are present into `joint_q` or `joint_target_q`."""
        tolerance, present = rounding(coordinates.dtype, 4), given.present[self._scalars]
        coords, new = self._coords[present], given.values[self._scalars[present]]
        edits = [Edit(coordinates, coords, settled(new, coordinates[coords], tolerance * np.abs(new)))]
        balls = given.present[self._balls].any(axis=1)
        if balls.any():
            quats, new = self._quats[balls], quat_from_rotvec(given.values[self._balls[balls]])
            edits.append(Edit(coordinates, quats, settle_quats(new, coordinates[quats], 16 * tolerance)))
        return edits

    def rate_edits(self, rates: Arr, given: AxisValues) -> list[Edit]:
        """Return the edits that put the rates which are present into `joint_qd` or `joint_target_qd`."""
        dofs, new = self.dofs[given.present], given.values[given.present]
        scale = np.abs(given.values)
        scale[self._reversed] = 16 * scale[self._reversed].sum(axis=1, keepdims=True)  # a turn mixes their errors
        return [Edit(rates, dofs, settled(new, rates[dofs], rounding(rates.dtype, 4) * scale[given.present]))]


def settle_quats(new: Arr, old: Arr, tolerance: float) -> Arr:
    """Return (n, 4) quaternions, with the old one where both are the same rotation within `tolerance`."""
    gap = np.minimum(largest(new - old), largest(new + old))
    return np.where((gap <= tolerance)[:, None], old, new)
