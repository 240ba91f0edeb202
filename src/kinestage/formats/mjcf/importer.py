"""MJCF import."""

from typing import Any

from kinestage.errors import UnsupportedPhysicsError
from kinestage.formats.compiler import parse
from kinestage.formats.mounting import Mount
from kinestage.formats.reader import read_model, read_settings
from kinestage.formats.source import ModelText, PathOrText
from kinestage.formats.survey import survey
from kinestage.model.builder import CoreBuilder


def add_mjcf(builder: CoreBuilder, source: PathOrText, *, ctrl_direct: bool = True, **mounting: Any) -> None:
    """Add an MJCF model, so that it moves as it does in MuJoCo. On an error, the builder stays as it was.

    Labels are the elements' names. The builder's default configurations play no part, as MJCF has its own defaults.

    Args:
        builder: The builder to add to.
        source: A path, or XML text, whose relative paths start at the working folder.
        ctrl_direct: Must be True: every actuator reads `control.mujoco.ctrl`.
        **mounting: `xform`, `floating`, `base_joint`, `parent_body`, `enable_self_collisions`,
            `collapse_fixed_joints` and `up_axis`; see `mounting.Mounting`.

    Raises:
        FileNotFoundError: The model, or a file that its physics needs, is missing.
        InvalidPhysicsError: The model is malformed.
        UnsupportedPhysicsError: It has a flex or a plugin, or is too large.
    """
    if not ctrl_direct:
        raise UnsupportedPhysicsError(
            "ctrl_direct=False is not supported: actuators never become joint drives. "
            "Write their inputs to control.mujoco.ctrl, or set joint_target_ke and joint_target_kd for a drive."
        )
    text = ModelText.of(source, "MJCF")
    mount = Mount(builder, text, mounting)
    survey(text)
    spec = parse(text)
    mj = mount.compile(spec)
    scene = builder.blank()
    scene.settings = read_settings(text, spec, defaults=True)
    read_model(scene, text, spec, mj)
    mount.join(scene, mj)
