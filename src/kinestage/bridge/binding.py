"""Keep a stage and a model in step."""

import difflib
import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from kinestage.bridge.handover.classes import is_newtons
from kinestage.bridge.sync import axes
from kinestage.bridge.sync.bodies import BodyChannel, settle_twists
from kinestage.bridge.sync.matching import match
from kinestage.bridge.sync.mirror import HostArrays, Mirror
from kinestage.bridge.sync.resync import Resync
from kinestage.bridge.sync.selection import Directory, PrimQuery, Sources
from kinestage.bridge.sync.values import Edit, Fields, live_array
from kinestage.bridge.usd import add_ovstage
from kinestage.errors import StageError
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import AttributeAssignment
from kinestage.model.model import Model
from kinestage.model.state import Control, LiveFields, State
from kinestage.spatial import Arr
from kinestage.stage import Query, Stage

if TYPE_CHECKING:
    import newton

__all__ = ["SELECTORS", "PrimQuery", "StageBinding", "attach_ovstage"]

_TARGETS = ("jointPositionTarget", "jointVelocityTarget")
SELECTORS = ("body_q", "body_qd", "jointPosition", "jointVelocity", *_TARGETS, "kinematicTarget")
"""What `StageBinding.update_from_ovstage` can read by itself."""


def attach_ovstage(
    stage: Stage,
    model: "Model | newton.Model | None" = None,
    ordinal: int | None = None,
    *,
    world: int | None = None,
    label_prefix: str | None = None,
) -> "StageBinding":
    """Connect a populated stage to a model.

    The binding serves the rows that were imported from this stage, and leaves all others alone. If there are none, it
    serves the scene whose body and joint labels are all prim paths of the stage.

    Args:
        stage: A stage whose population is sealed.
        model: A finalized model, ours or Newton's; None: import the stage into a new one.
        ordinal: The ordinal to read at; None: the sealed floor.
        world: The world to serve, where several have the scene.
        label_prefix: The copy to serve, where one world has several.

    Raises:
        ValueError: A label is no prim of the stage, or the choice of copy is not clear.
        StageError: The stage is not populated and sealed at `ordinal`.
    """
    if not isinstance(stage, Stage):
        raise TypeError(f"stage must be a kinestage.stage.Stage, got {type(stage).__name__}")
    with stage.reading(ordinal) as at:
        if model is None:
            builder = CoreBuilder()
            add_ovstage(builder, stage, at)
            model = builder.finalize()
        return StageBinding(stage, model, world=world, label_prefix=label_prefix)


class StageBinding:
    """Carries values between a stage, in its own units and frame, and one copy of its scene in a model, in SI units.

    Make one with `attach_ovstage`, and again after the stage is populated anew. A call that raises changes nothing.

    Attributes:
        stage: The stage.
        model: The model.
        world: The world that it serves.
    """

    def __init__(
        self, stage: Stage, model: "Model | newton.Model", *, world: int | None = None, label_prefix: str | None = None
    ) -> None:
        self._mirror = Mirror(model) if is_newtons(model, "Model") else None
        ours = self._mirror.model if self._mirror else model
        if not isinstance(ours, Model):
            raise TypeError(f"model must be a finalized Model, got {type(model).__name__}")
        with stage.reading():
            if not stage.structure_version:
                raise StageError("the stage is empty: populate it, then call advance_write_floor with that ordinal")
            found = match(ours, stage, world, label_prefix)
            self.stage, self.model, self.world = stage, model, found.world
            self._version = stage.structure_version
            self._bodies, self._axes = BodyChannel(stage, found), axes.AxisChannel(ours, stage, found)
            self._resync = Resync(ours, found, self._bodies, self._axes, stage.population_ordinal)
            self._directory = Directory(ours, found, stage.prims.rows)
            if self._mirror:
                self._mirror.follow(found)

    def update_to_ovstage(self, state: State, ordinal: int) -> None:
        """Write the bodies' poses and velocities and the joints' positions and rates, to appear at `ordinal`.

        The application seals them with `stage.advance_write_floor(ordinal)`. In a state of Newton's, a joint that
        disagrees with its bodies is published as they have it, since XPBD and VBD leave `joint_q` behind.

        Raises:
            StageError: `ordinal` is sealed already, or the stage was populated again.
            ValueError: The state is not finite.
        """
        live = self._fields(state, State)
        writes = self._bodies.to_stage(live_array(live, "body_q"), live_array(live, "body_qd"))
        if len(self._axes.dofs) and self._mirror:
            writes += self._axes.to_stage(*self._mirror.joint_state(live))
        elif len(self._axes.dofs):
            writes += self._axes.to_stage(live_array(live, "joint_q"), live_array(live, "joint_qd"))
        with self.stage.reading():
            self._check_structure()
            self.stage.write_many(writes, ordinal)

    def update_from_ovstage(
        self,
        state: State | None,
        control: Control | None = None,
        ordinal: int | None = None,
        *,
        attributes: str | Iterable[str] | None = None,
    ) -> None:
        """Read sealed values into a state and a control.

        Without `attributes`, this is a full resync: it replaces the live state, also by older values, and leaves body
        poses and joint coordinates in agreement. Where they disagree on the stage, the newer one wins, and the body
        wins a tie. The drive targets are read too, if there is a `control`.

        Args:
            state: The state to write; None if only targets are selected.
            control: The control to write.
            ordinal: The ordinal to read at; None: the sealed floor.
            attributes: Some of `SELECTORS`. Each writes its own field where the stage has a value, and runs no
                kinematics. "kinematicTarget" is the full resync for kinematic bodies alone.

        Raises:
            StageError: `ordinal` is not sealed, a value was replaced since, or the stage was populated again.
            InvalidPhysicsError: A value on the stage is not finite, or is a zero quaternion.
        """
        if attributes is None:
            names: list[str | None] = [None, *(_TARGETS if control is not None else ())]
        else:
            given = [attributes] if isinstance(attributes, str) else list(attributes)
            unknown = [name for name in given if name not in SELECTORS]
            if unknown:
                raise ValueError(f"unknown attributes {unknown}; choose from {', '.join(SELECTORS)}")
            names = [name for name in SELECTORS if name in given]
        live_state = self._fields(state, State) if set(names) - set(_TARGETS) else None
        live_control = self._fields(control, Control) if set(names) & set(_TARGETS) else None
        with self.stage.reading(ordinal) as at:
            self._check_structure()
            edits = [self._edits(name, live_control if name in _TARGETS else live_state, at) for name in names]
        for edit in itertools.chain(*edits):
            edit.apply()
        if self._mirror and live_state and attributes is None:
            self._mirror.place_links(live_state)
        _flush(live_state, live_control)

    def _edits(self, selector: str | None, record: Any, at: int) -> list[Edit]:
        bodies, joints, dtype = self._bodies, self._axes, self._directory.model.dtype
        match selector:
            case "body_q":
                live = live_array(record, "body_q")
                return [
                    Edit(live, bodies.rows, bodies.settle_poses(bodies.poses(at).values, bodies.take(live), dtype).T)
                ]
            case "body_qd":
                live = live_array(record, "body_qd")
                old = bodies.take(live)
                new = bodies.twists(at, bodies.poses(at).values, old).values
                return [Edit(live, bodies.rows, settle_twists(new, old, dtype).T)]
            case "jointPosition":
                return joints.position_edits(live_array(record, "joint_q"), joints.read(axes.POSITION, at))
            case "jointVelocity":
                return joints.rate_edits(live_array(record, "joint_qd"), joints.read_rates(axes.VELOCITY, at))
            case "jointPositionTarget":
                return joints.position_edits(
                    live_array(record, "joint_target_q"), joints.read(axes.POSITION_TARGET, at)
                )
            case "jointVelocityTarget":
                return joints.rate_edits(
                    live_array(record, "joint_target_qd"), joints.read_rates(axes.VELOCITY_TARGET, at)
                )
        return self._resync.edits(record, at, kinematic=selector == "kinematicTarget")

    def query(self, stage_query: Query | None = None, *, paths: str | Iterable[str] | None = None) -> PrimQuery:
        """Select bodies, joints, shapes, actuators, tendons and equalities by prim, for `read` and `write`.

        Args:
            stage_query: A query of the stage. Its prims that the model does not have are skipped.
            paths: Distinct prim paths, all of which the model must have. With neither argument, all are selected.
        """
        entries = self._directory.entries
        if paths is None:
            if stage_query is not None and not isinstance(stage_query, Query):
                raise TypeError(f"stage_query must come from Stage.query, got {stage_query!r:.80}; or pass paths=")
            offered = entries if stage_query is None else stage_query.paths
            return PrimQuery(self._directory, [path for path in offered if path in entries])
        if stage_query is not None:
            raise ValueError("give stage_query or paths, not both")
        wanted, seen = [paths] if isinstance(paths, str) else [str(path) for path in paths], set()
        for path in wanted:
            if path not in entries:
                near = difflib.get_close_matches(path, list(entries)[:2000], 3, 0.0)
                raise ValueError(f"the binding has nothing at {path!r}; the nearest paths are {near}")
            if path in seen:
                raise ValueError(f"paths holds {path} more than once")
            seen.add(path)
        return PrimQuery(self._directory, wanted)

    def read(
        self,
        state: State | None = None,
        *,
        control: Control | None = None,
        query: PrimQuery | None = None,
        attributes: str | Iterable[str],
    ) -> dict[str, Arr]:
        """Return copies of fields of the state, the control or the model, in SI units and the model's frames.

        Each field, such as "body_q", "joint_target_q", "ctrl" or "body_mass", has the entries of those of the query's
        prims that it applies to, in their order. The stage is not involved.
        """
        sources, selected = self._sources(state, control), self._selected(query)
        names = [attributes] if isinstance(attributes, str) else attributes
        return {name: selected.read(name, sources) for name in names}

    def write(
        self,
        values: Mapping[str, Any],
        *,
        state: State | None = None,
        control: Control | None = None,
        query: PrimQuery | None = None,
    ) -> None:
        """Write fields by name, shaped as `read` returns them or as one entry for all. The stage is not involved.

        As after any edit, call the solver's `notify_model_changed` if a field is the model's.
        """
        sources, selected = self._sources(state, control), self._selected(query)
        if not isinstance(values, Mapping):
            raise TypeError(f"values must map field names to values, got {type(values).__name__}")
        for edit in [selected.edit(name, given, sources) for name, given in values.items()]:
            edit.apply()
        _flush(*sources.values())

    def _sources(self, state: State | None, control: Control | None) -> Sources:
        sources: dict[AttributeAssignment, Fields] = {
            AttributeAssignment.MODEL: HostArrays(self.model) if self._mirror or self.model.placement else self.model
        }
        if state is not None:
            sources[AttributeAssignment.STATE] = self._fields(state, State)
        if control is not None:
            sources[AttributeAssignment.CONTROL] = self._fields(control, Control)
        return sources

    def _selected(self, query: PrimQuery | None) -> PrimQuery:
        if query is not None and not (isinstance(query, PrimQuery) and query.directory is self._directory):
            raise ValueError("query must come from this binding's query()")
        return self.query() if query is None else query

    def _fields(self, record: LiveFields | None, kind: type[LiveFields]) -> Any:
        """Return a state or a control as `Fields`, once it is known to be the model's."""
        if self._mirror:
            return self._mirror.arrays(record, kind.__name__)
        name = kind.__name__.lower()
        if record is None or not isinstance(record, kind):
            raise TypeError(f"{name} must be a {kind.__name__} from model.{name}(), got {type(record).__name__}")
        record.check_model(self.model, f"the {name}")
        self.model.fetch_edits()
        return HostArrays(record) if self.model.placement else record

    def _check_structure(self) -> None:
        if self.stage.structure_version != self._version:
            raise StageError("the stage was populated again after this binding was made; call attach_ovstage again")


def _flush(*records: Fields | None) -> None:
    for record in records:
        if isinstance(record, HostArrays):
            record.flush()
