"""MJCF import."""

import mujoco

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.compiler import parse
from kinestage.formats.mjcf.choices import MjcfChoices, resize
from kinestage.formats.mjcf.loops import add_loop_joints
from kinestage.formats.mjcf.survey import survey
from kinestage.formats.mounting import Mount, Mounting
from kinestage.formats.reader import read_model, read_settings
from kinestage.formats.source import ModelText, PathOrText
from kinestage.model.builder import CoreBuilder

_UNNAMED = "MuJoCo Model"


def import_mjcf(
    builder: CoreBuilder, source: PathOrText, mounting: Mounting, choices: MjcfChoices, *, ctrl_direct: bool
) -> None:
    """Do the work of `ModelBuilder.add_mjcf`."""
    if not ctrl_direct:
        raise UnsupportedPhysicsError(
            "ctrl_direct=False is not supported: actuators never become joint drives. "
            "Write their inputs to control.mujoco.ctrl, or set joint_target_ke and joint_target_kd for a drive."
        )
    text = ModelText.of(source, "MJCF")
    mount = Mount(builder, text, mounting)
    spec = parse(text, survey(text))
    choices.edit(spec)
    if mounting.ignore_inertial_definitions:
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE
    if mounting.scale != 1:
        resize(spec, mounting.scale)
    mj = mount.compile(spec)
    scene = builder.blank()
    if choices.options:
        scene.settings = read_settings(text, spec, defaults=True)
    read_model(scene, text, spec, mj)
    if choices.loop_joints:
        add_loop_joints(scene, mj)
    choices.trim(scene)
    mount.join(scene, mj, "" if spec.modelname == _UNNAMED else spec.modelname)
