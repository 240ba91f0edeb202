"""The public builder: the core one, MuJoCo's columns, and the importers, which load when they are first called."""

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kinestage.errors import diagnose
from kinestage.formats.source import PathOrText
from kinestage.mjmodel.authoring import cameras, rows
from kinestage.mjmodel.distinct import distinct_bodies
from kinestage.mjmodel.options import option_values
from kinestage.model.base import Custom
from kinestage.model.builder import CoreBuilder
from kinestage.model.columns import declare_core
from kinestage.model.enums import Axis
from kinestage.model.model import Model
from kinestage.model.schema import Schema
from kinestage.solvers.mujoco.columns import declare_mujoco
from kinestage.solvers.writers import WRITERS
from kinestage.spatial import Arr

if TYPE_CHECKING:
    from pxr import Usd

    from kinestage.stage.population import Variants


class ModelBuilder(CoreBuilder):
    """Collects a scene from files and calls. `finalize` turns it into a `Model`.

    An empty builder takes its up axis, gravity, timestep and options from the first scene or builder that is added to
    it. What is passed here wins.

    Args:
        up_axis: The axis that points up; by default Z.
        gravity: [m/s²] in world axes, (3,); by default 9.81 down.
        **options: MuJoCo's options by name, such as `timestep` [s], `integrator` or `cone`.
    """

    base_schema = Schema([declare_core, declare_mujoco])

    def __init__(
        self, up_axis: Axis | str | None = None, gravity: Iterable[float] | None = None, **options: Any
    ) -> None:
        super().__init__(up_axis, gravity)
        if options:
            self.set_options(**options)

    def _distinct_bodies(self) -> Arr:
        return distinct_bodies(self)

    def set_options(self, **options: Any) -> None:
        """Choose MuJoCo's options by name, as in the constructor. They win over those of any scene."""
        for key, value in option_values(options, self.tables.schema, self.get_field).items():
            self.settings.choose(key, value)

    def add_camera(
        self,
        body: int = -1,
        *,
        xform: Any = None,
        look_at: Sequence[float] | None = None,
        fovy: float | None = None,
        resolution: Sequence[int] = (1, 1),
        projection: str = "perspective",
        sensor_size: Sequence[float] | None = None,
        focal_length: float | Sequence[float] | None = None,
        principal_point: Sequence[float] | None = None,
        mode: str = "fixed",
        target: int | None = None,
        label: str | None = None,
        custom_attributes: Custom = None,
    ) -> int:
        """Add a camera, and return its `mujoco:camera` row. It looks along the -Z of its frame, with Y up.

        Args:
            body: The body that carries it, or -1 for the world.
            xform: Its pose in the body's frame.
            look_at: A point [m] in the body's frame, (3,), to turn it toward, upright about the builder's up axis.
            fovy: The vertical field of view [degrees], by default 45; if orthographic, the height of the view [m].
            resolution: Width and height [pixels], for the sensors that look through it.
            projection: "perspective", "orthographic" or "fisheye".
            sensor_size: Width and height [m]. With `focal_length`, it takes the place of `fovy`.
            focal_length: [m], one for both directions of the image or one for each.
            principal_point: How far [m] the optical axis is left of and above the sensor's centre, (2,).
            mode: "fixed" moves with the body. "track" and "trackcom" follow it, or the centre of mass of all that it
                carries, without turning. "targetbody" and "targetbodycom" turn toward `target` likewise.
            target: The body to look at, in those two modes.
            label: The camera's name.
            custom_attributes: Values of other columns by key, such as `mujoco:cam_distortion`.
        """
        row = cameras.mount_columns(self, body, xform, look_at, mode, target)
        row |= cameras.lens_columns(projection, fovy, resolution, sensor_size, focal_length, principal_point)
        row = rows.complete(self, "mujoco:camera", row, label, custom_attributes)
        row.setdefault("mujoco:cam_label", f"camera_{self.tables.count('mujoco:camera')}")
        return self.tables.append("mujoco:camera", row)

    def add_mjcf(
        self,
        source: PathOrText,
        *,
        xform: Any = None,
        floating: bool | None = None,
        base_joint: Mapping[str, Any] | None = None,
        parent_body: int = -1,
        enable_self_collisions: bool = True,
        collapse_fixed_joints: bool = False,
        up_axis: Axis | str = Axis.Z,
        scale: float = 1.0,
        override_root_xform: bool = False,
        ignore_inertial_definitions: bool = False,
        parse_visuals_as_colliders: bool = False,
        hide_visuals: bool = False,
        force_show_colliders: bool = False,
        mesh_maxhullvert: int | None = None,
        ignore_names: Sequence[str] = (),
        ignore_classes: Sequence[str] = (),
        armature_scale: float = 1.0,
        parse_meshes: bool = True,
        parse_sites: bool = True,
        parse_cameras: bool = True,
        parse_visuals: bool = True,
        parse_mujoco_options: bool = True,
        skip_equality_constraints: bool = False,
        convert_mjc_equality_constraints: bool = False,
        ctrl_direct: bool = True,
        verbose: bool = False,
    ) -> None:
        """Add an MJCF model, so that it moves as it does in MuJoCo. On an error, the builder stays as it was.

        Labels are the elements' names. The builder's default configurations play no part, as MJCF has its own
        defaults. A root is a body whose parent is the model's world.

        Args:
            source: A path, or XML text, whose relative paths start at the working folder.
            xform: The pose [m] that the model's origin is moved to; with `parent_body`, in that body's frame.
            floating: True gives each fixed root a free joint, and False fixes each free root. None: as in the file.
            base_joint: The joint to give each fixed or free root, as the keywords `joint_type`, `linear_axes`,
                `angular_axes`, `label` and `custom_attributes` of `add_joint`. Its axes are in the root's frame.
            parent_body: A body of the builder that takes the place of the model's world. Free roots become fixed to it.
            enable_self_collisions: False keeps the bodies under each root from colliding with each other.
            collapse_fixed_joints: Whether to merge each body that has no joint into its parent. Roots stay, as do
                bodies that other elements name.
            up_axis: The axis that points up in the file.
            scale: A factor for all lengths. Stated masses, gains and forces stay; masses from a density grow.
            override_root_xform: Whether `xform` is where the first root goes, instead of the model's origin.
            ignore_inertial_definitions: Whether bodies with shapes take their mass from those, whatever they state.
            parse_visuals_as_colliders: Whether a body that has visuals collides with those, and loses its colliders.
            hide_visuals: Whether the shapes that do not collide are left undrawn.
            force_show_colliders: Whether colliders are drawn even where the file hides them.
            mesh_maxhullvert: The most vertices in the hull of a mesh that states no limit.
            ignore_names: Regular expressions; a geom or site whose name starts with a match is left out, with its
                mass and its contact pairs.
            ignore_classes: The same for their classes, and for a body's `childclass`, which drops its whole subtree.
            armature_scale: A factor for the joints' armature.
            parse_meshes: False leaves out the mesh geoms, with their mass, and opens no mesh file.
            parse_sites: False leaves out the sites that nothing refers to.
            parse_cameras: False leaves out the cameras that nothing refers to.
            parse_visuals: False leaves out the geoms that do not collide and that nothing refers to. Their mass stays.
            parse_mujoco_options: False leaves the builder's gravity, timestep and options as they are.
            skip_equality_constraints: Whether to leave out the equalities.
            convert_mjc_equality_constraints: Whether each connect also becomes a ball loop joint, and each weld a fixed
                one, after the other joints. The equality is still what is simulated.
            ctrl_direct: Must be True: every actuator reads `control.mujoco.ctrl`.
            verbose: Whether to log how much was added.

        Raises:
            FileNotFoundError: The model, or a file that its physics needs, is missing.
            InvalidPhysicsError: The model is malformed.
            UnsupportedPhysicsError: It has a flex or a plugin, or is too large.
        """
        from kinestage.formats.mjcf.choices import MjcfChoices
        from kinestage.formats.mjcf.importer import import_mjcf
        from kinestage.formats.mounting import Mounting

        mounting = Mounting(
            *(xform, floating, base_joint, parent_body, enable_self_collisions, collapse_fixed_joints, up_axis, scale),
            *(override_root_xform, ignore_inertial_definitions, hide_visuals, force_show_colliders, mesh_maxhullvert),
        )
        choices = MjcfChoices(
            *(ignore_names, ignore_classes, armature_scale, parse_meshes, parse_sites, parse_cameras, parse_visuals),
            *(parse_mujoco_options, not skip_equality_constraints, parse_visuals_as_colliders),
            convert_mjc_equality_constraints,
        )
        bodies, shapes = self.body_count, self.shape_count
        import_mjcf(self, source, mounting, choices, ctrl_direct=ctrl_direct)
        if verbose:
            added = f"added {self.body_count - bodies} bodies and {self.shape_count - shapes} shapes"
            diagnose("model-imported", added, level=logging.INFO)

    def add_urdf(
        self,
        source: PathOrText,
        *,
        xform: Any = None,
        floating: bool | None = None,
        base_joint: Mapping[str, Any] | None = None,
        parent_body: int = -1,
        enable_self_collisions: bool = True,
        collapse_fixed_joints: bool = False,
        up_axis: Axis | str = Axis.Z,
        scale: float = 1.0,
        override_root_xform: bool = False,
        ignore_inertial_definitions: bool = False,
        parse_visuals_as_colliders: bool = False,
        hide_visuals: bool = False,
        force_show_colliders: bool = False,
        mesh_maxhullvert: int | None = None,
        joint_damping_mode: str = "passive",
        packages: Mapping[str, str | os.PathLike[str]] | None = None,
        xacro_args: Mapping[str, str | float | bool] | None = None,
    ) -> None:
        """Add a URDF or xacro robot, with a body for every link. On an error, the builder stays as it was.

        Labels are the links' and joints' names, and the root link is fixed by default. What URDF cannot say comes from
        the builder: drives and armature from `default_joint_cfg`, and contact materials and, in a robot that states
        no masses, the density from `default_shape_cfg`. The arguments not listed are those of `add_mjcf`.

        Args:
            joint_damping_mode: Whether `<dynamics damping>` is the joint's own, "passive", or that of its "drive".
            packages: The folder of each package in a `package://` path. Others are looked for around the file, then in
                `ROS_PACKAGE_PATH` and `AMENT_PREFIX_PATH`.
            xacro_args: The values of a xacro file's arguments, by name.

        Raises:
            FileNotFoundError: The robot or a collision mesh is missing.
            InvalidPhysicsError: The robot is malformed.
            UnsupportedPhysicsError: A collision mesh is in a format that is not read, or the robot is too large.
        """
        from kinestage.formats.mounting import Mounting
        from kinestage.formats.urdf.importer import import_urdf

        mounting = Mounting(
            *(xform, floating, base_joint, parent_body, enable_self_collisions, collapse_fixed_joints, up_axis, scale),
            *(override_root_xform, ignore_inertial_definitions, hide_visuals, force_show_colliders, mesh_maxhullvert),
        )
        import_urdf(
            self,
            source,
            mounting,
            packages or {},
            xacro_args or {},
            visuals_collide=parse_visuals_as_colliders,
            damping_mode=joint_damping_mode,
        )

    def add_usd(
        self,
        source: "PathOrText | Usd.Stage",
        *,
        xform: Any = None,
        floating: bool | None = None,
        base_joint: Mapping[str, Any] | None = None,
        parent_body: int = -1,
        override_root_xform: bool = False,
        variants: "Variants | None" = None,
        root_path: str = "/",
        ignore_paths: Sequence[str] | None = None,
        collapse_fixed_joints: bool = False,
        enable_self_collisions: bool = True,
        load_visual_shapes: bool = True,
        load_sites: bool = True,
        hide_collision_shapes: bool = False,
        force_show_colliders: bool = False,
        time: float = math.nan,
    ) -> dict[str, Any]:
        """Populate a private stage from `source`, and add it as `kinestage.add_ovstage` does.

        Args:
            source: A `.usd`, `.usda`, `.usdc` or `.usdz` file, USD text that starts with `#usda`, or a `Usd.Stage`.
            xform: Pose [m] of the stage's frame in the world, applied after the turn to the builder's up axis.
            floating: True frees each body that a fixed joint holds to the world; False fixes each free root.
            base_joint: The joint to give each body that is free or is fixed to the world, as in `add_mjcf`.
            override_root_xform: Whether `xform` is where the first root goes, instead of the stage's origin.
            parent_body: A body of the builder that takes the place of the stage's world. Free roots become fixed to it,
                and `xform` is in its frame.
            variants: `{set: variant}` for every prim with that set, or `{prim path: {set: variant}}`.
            root_path: Only the prims at or below this path are imported.
            ignore_paths: Regular expressions; a prim whose path starts with a match is left out, with its descendants.
            collapse_fixed_joints: Newton's keyword. It only gives a diagnostic: each body prim keeps a row of its own.
            enable_self_collisions: Whether the links of an articulation collide, where the stage does not say.
            load_visual_shapes: Whether geometry without collisions becomes shapes, for display.
            load_sites: Whether to import the sites that nothing refers to.
            hide_collision_shapes: Whether colliders are left undrawn on the bodies that have a visual.
            force_show_colliders: Whether colliders are drawn even where the stage hides them.
            time: The USD time code at which to read values; NaN is USD's default time.

        Returns:
            `path_body_map`, `path_joint_map` and `path_shape_map`, from prim paths to the builder's indices;
            `path_shape_scale`, each shape prim's world scale; the stage's `up_axis`, `linear_unit` [m], `mass_unit`
            [kg], `fps` and `duration` [s]; `physics_dt` [s], or None if the stage has none; `has_orphan_joints`; and
            `stage`, the private stage, for `attach_ovstage`.
        """
        from kinestage.bridge.importer.scene import Options
        from kinestage.bridge.usd import import_usd

        options = Options(
            floating=floating,
            parent_body=parent_body,
            root_path=str(root_path),
            ignore_paths=ignore_paths or (),
            collapse_fixed_joints=collapse_fixed_joints,
            self_collisions=bool(enable_self_collisions),
            visuals=bool(load_visual_shapes),
            sites=bool(load_sites),
            base_joint=base_joint,
            override_root_xform=override_root_xform,
            show_colliders=True if force_show_colliders else False if hide_collision_shapes else None,
        )
        return import_usd(self, source, xform, variants, time, options)


def _write_usd(model: Model, path: str | os.PathLike[str], world: int, overrides: Mapping[str, Any]) -> None:
    from kinestage.bridge.exporter.scene import write_usd

    write_usd(model, path, world, overrides)


WRITERS["usd"] = _write_usd
