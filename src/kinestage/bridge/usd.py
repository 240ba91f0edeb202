"""Import USD physics into a builder, from a populated stage or straight from a file."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kinestage import spatial
from kinestage.bridge.handover.classes import is_newtons
from kinestage.bridge.importer import cameras
from kinestage.bridge.importer.reader import Reader
from kinestage.bridge.importer.scene import Imported, Options, import_stage
from kinestage.bridge.importer.selection import left_out
from kinestage.errors import StageError, diagnose
from kinestage.formats.hanging import hang
from kinestage.formats.rebasing import base_template, check_override, from_first_root, replace_free_roots
from kinestage.formats.showing import show
from kinestage.model.builder import CoreBuilder
from kinestage.stage import Desc, Source, Stage, population
from kinestage.stage.population import register_usd_schemas
from kinestage.stage.records import GEOMETRY_ATTRIBUTES, PHYSICS_ATTRIBUTES, Subset

if TYPE_CHECKING:
    import newton

__all__ = ["OvstageImportResult", "add_ovstage", "import_usd", "population_desc", "register_usd_schemas"]

_DESC = Desc(
    (
        *PHYSICS_ATTRIBUTES,
        *GEOMETRY_ATTRIBUTES,
        *("visibility", "purpose", "primvars:displayColor", "primvars:displayOpacity"),
        *cameras.ATTRIBUTES,
    )
)


@dataclass(frozen=True)
class OvstageImportResult:
    """What `add_ovstage` added.

    Attributes:
        has_orphan_joints: Whether some joint is in no articulation, because it closes a loop.
        path_body_map: The builder's index of each rigid body, by prim path.
        path_joint_map: The same for joints. Joints that were stacked into one D6 share its index.
        path_shape_map: The same for shapes and sites. A mesh that was split has its first piece's index.
    """

    has_orphan_joints: bool
    path_body_map: dict[str, int]
    path_joint_map: dict[str, int]
    path_shape_map: dict[str, int]


def population_desc() -> Desc:
    """Return the description that keeps all that the importer and the binding read."""
    return _DESC


def add_ovstage(
    builder: "CoreBuilder | newton.ModelBuilder", stage: Stage, ordinal: int | None = None, *, xform: Any = None
) -> OvstageImportResult:
    """Add the physics of a populated stage to a builder, in SI units and radians, labelled with prim paths.

    The builder may hold other things already, and is not finalized. Its defaults fill in what the stage leaves unsaid.
    If the call raises, the builder is unchanged.

    Args:
        builder: Our builder or Newton's, which is filled as by `to_newton`. Rows go into its current world.
        stage: A stage whose population is sealed.
        ordinal: The ordinal to read at; None: the sealed floor.
        xform: Pose [m] of the stage's frame in the world, applied after the turn to the builder's up axis.

    Raises:
        InvalidPhysicsError: Some prims are malformed. The message lists them all.
        UnsupportedPhysicsError: Some prims have physics that cannot be simulated. The message lists them all.
        StageError: The stage is not populated and sealed at `ordinal`, or not with `population_desc()`.
    """
    if not is_newtons(builder, "ModelBuilder"):
        return _add(builder, stage, ordinal, xform, Options())[0]
    from kinestage.bridge.handover.builders import add_to_newton, stand_in

    ours, first_joint = stand_in(builder), builder.joint_count
    result = _add(ours, stage, ordinal, xform, Options())[0]
    maps = result.path_body_map, result.path_joint_map, result.path_shape_map
    bodies, joints, shapes = (
        dict(zip(paths, rows[list(paths.values())].tolist())) for paths, rows in zip(maps, add_to_newton(ours, builder))
    )
    # A stack that became a chain has a joint for each prim again.
    joints |= {path: row for row, path in enumerate(builder.joint_label[first_joint:], first_joint) if path in joints}
    return OvstageImportResult(-1 in builder.joint_articulation[first_joint:], bodies, joints, shapes)


def import_usd(
    builder: CoreBuilder, source: Any, xform: Any, variants: population.Variants | None, time: float, options: Options
) -> dict[str, Any]:
    """Do the work of `ModelBuilder.add_usd`."""
    if options.floating not in (None, True, False):
        raise TypeError(f"floating must be None, True or False, got {options.floating!r}")
    if isinstance(options.ignore_paths, str):
        raise TypeError(f"ignore_paths must be a list of patterns, got {options.ignore_paths!r}")
    parent_body = builder.check_index("body", options.parent_body, "parent_body", world_ok=True)
    if parent_body >= 0 and options.floating:
        raise ValueError(f"a floating scene cannot have parent_body={parent_body}")
    floating = None if options.floating is None and parent_body < 0 else bool(options.floating)
    check_override(options.override_root_xform, xform)
    if options.base_joint is not None:
        if options.floating is not None:
            raise ValueError(f"give floating or base_joint, not both; got floating={options.floating}")
        floating = base_template(builder, options.base_joint, parent_body).joint_dof_count > 0
    options = replace(options, floating=floating, parent_body=parent_body)
    stage = Stage()
    is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("#usda")
    origin = Source.of_text(source, time) if is_text else Source.of_file(source, time)
    subset = Subset(str(options.root_path), tuple(options.ignore_paths))
    population.populate(stage, replace(origin, subset=subset), 1, _DESC, variants)
    stage.advance_write_floor(1)
    result, scene = _add(builder, stage, None, xform, options)
    if options.collapse_fixed_joints:
        diagnose(
            "fixed-joints-kept", "bodies on fixed joints keep their rows; the motion is the same", level=logging.INFO
        )
    info, scales = stage.info, stage.sample(stage.query(result.path_shape_map), "world:scale").values
    return vars(result) | {
        "path_shape_scale": dict(zip(result.path_shape_map, map(tuple, scales.tolist()))),
        "up_axis": scene.up_axis,
        "linear_unit": info.meters_per_unit,
        "mass_unit": info.kilograms_per_unit,
        "physics_dt": scene.settings.values.get("mujoco:timestep"),
        "fps": info.frames_per_second,
        "duration": (info.end_time_code - info.start_time_code) / (info.time_codes_per_second or 24.0),
        "stage": stage,
    }


def _add(
    builder: CoreBuilder, stage: Stage, ordinal: int | None, xform: Any, options: Options
) -> tuple[OvstageImportResult, CoreBuilder]:
    if not isinstance(builder, CoreBuilder):
        raise TypeError(f"builder must be a ModelBuilder, got {type(builder).__name__}")
    if not isinstance(stage, Stage):
        raise TypeError(f"stage must be a kinestage.stage.Stage, got {type(stage).__name__}; add_usd takes a file")
    xform, scene = spatial.as_transform(xform), builder.blank()
    with stage.reading(ordinal) as at:
        if not stage.structure_version:
            raise StageError("the stage is empty: populate it, then call advance_write_floor with that ordinal")
        dropped = [pattern for pattern in _DESC.attributes if not stage.info.desc.keeps(pattern)]
        if dropped:
            raise StageError(f"the stage was populated without {', '.join(dropped)}; add population_desc() to descs")
        reader = Reader(stage, at)
        if (source := stage.info.source) and source.subset != Subset():
            reader = Reader(stage, at, left_out(reader, source.subset))
        imported = import_stage(reader, scene, options)
    if options.base_joint is not None:
        replace_free_roots(scene, options.base_joint)
    if options.override_root_xform:
        xform = from_first_root(builder, scene, xform, options.parent_body)
    show(scene, colliders=options.show_colliders)
    starts = [builder.tables.count(table) for table in ("body", "joint", "shape")]
    if options.parent_body < 0:
        builder.add_builder(scene, xform)
    else:
        hang(builder, scene, options.parent_body, xform, "the USD scene")
    reader.log_notes()
    return _result(reader, imported, *starts), scene


def _result(reader: Reader, imported: Imported, body: int, joint: int, shape: int) -> OvstageImportResult:
    def by_path(rows: Any, indices: Any, start: int) -> dict[str, int]:
        return {reader.paths[row]: start + index for row, index in zip(rows.tolist(), indices.tolist()) if index >= 0}

    return OvstageImportResult(
        bool((imported.joints.articulation < 0).any()),
        by_path(imported.bodies.rows, np.arange(len(imported.bodies.rows)), body),
        by_path(imported.links.rows, imported.joints.of_link, joint),
        by_path(np.arange(len(reader.paths)), imported.shapes.first, shape),
    )
