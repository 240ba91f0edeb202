"""MJCF import."""

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.compiler import parse
from kinestage.formats.mjcf.survey import survey
from kinestage.formats.mounting import Mount, Mounting
from kinestage.formats.reader import read_model, read_settings
from kinestage.formats.source import ModelText, PathOrText
from kinestage.model.builder import CoreBuilder


def import_mjcf(builder: CoreBuilder, source: PathOrText, mounting: Mounting, *, ctrl_direct: bool) -> None:
    """Do the work of `ModelBuilder.add_mjcf`."""
    if not ctrl_direct:
        raise UnsupportedPhysicsError(
            "ctrl_direct=False is not supported: actuators never become joint drives. "
            "Write their inputs to control.mujoco.ctrl, or set joint_target_ke and joint_target_kd for a drive."
        )
    text = ModelText.of(source, "MJCF")
    mount = Mount(builder, text, mounting)
    spec = parse(text, survey(text))
    mj = mount.compile(spec)
    scene = builder.blank()
    scene.settings = read_settings(text, spec, defaults=True)
    read_model(scene, text, spec, mj)
    mount.join(scene, mj)
