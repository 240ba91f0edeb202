"""Enumerations of the `mujoco:` columns.

Those named `mjt*` repeat members of MuJoCo's own, because `import kinestage` does not load MuJoCo.
"""

from enum import IntEnum


class mjtObj(IntEnum):
    """What a sensor can name."""

    mjOBJ_UNKNOWN = 0
    mjOBJ_BODY = 1
    mjOBJ_XBODY = 2
    mjOBJ_JOINT = 3
    mjOBJ_GEOM = 5
    mjOBJ_SITE = 6
    mjOBJ_CAMERA = 7
    mjOBJ_MESH = 10
    mjOBJ_TENDON = 18
    mjOBJ_ACTUATOR = 19


class mjtTendon(IntEnum):
    """Whether a tendon is a sum of joints or a path in space."""

    mjTENDON_FIXED = 0
    mjTENDON_SPATIAL = 1


class mjtCtrlInput(IntEnum):
    """The bits that say which inputs an actuator has."""

    mjINPUT_POS = 1
    mjINPUT_VEL = 2
    mjINPUT_FF = 4
    mjINPUT_VOLTAGE = 8


class mjtStage(IntEnum):
    """The stage of a step that a user sensor needs."""

    mjSTAGE_ACC = 3


class mjtDisableBit(IntEnum):
    """Bits of `mujoco:disableflags`."""

    mjDSBL_CONTACT = 1 << 4
    mjDSBL_FILTERPARENT = 1 << 10
    mjDSBL_SENSOR = 1 << 13
    mjDSBL_MULTICCD = 1 << 19


class mjtEnableBit(IntEnum):
    """Bits of `mujoco:enableflags`."""

    mjENBL_SLEEP = 1 << 4
    mjENBL_SPECULATIVE = 1 << 7


class CameraMode(IntEnum):
    """How a camera follows the bodies. The names and numbers are those of MJCF's `mode`."""

    FIXED = 0
    TRACK = 1
    TRACKCOM = 2
    TARGETBODY = 3
    TARGETBODYCOM = 4


class Projection(IntEnum):
    """How a camera projects."""

    PERSPECTIVE = 0
    ORTHOGRAPHIC = 1
    FISHEYE = 2


class TrnType(IntEnum):
    """What an actuator pushes on. For a joint, `actuator_trnid[0]` is a DOF; for sites, both entries are shapes."""

    UNDEFINED = -1
    JOINT = 0
    JOINT_IN_PARENT = 1
    TENDON = 2
    SITE = 3
    BODY = 4
    SLIDERCRANK = 5


class CtrlSource(IntEnum):
    """Where an actuator's input comes from, in Newton's terms. Here it is always `control.mujoco.ctrl`."""

    JOINT_TARGET = 0
    CTRL_DIRECT = 1


class EqType(IntEnum):
    """The kind of an equality."""

    CONNECT = 0
    WELD = 1
    JOINT = 2
    TENDON = 3


class EqFrames(IntEnum):
    """Where the second frame of a connect or weld between bodies comes from.

    A connect has its point on the first body in `anchor`, and on the second in the position of `relpose`. A weld has
    its point on the second body in `anchor`, and in `relpose` that point and the second body's axes, as seen from the
    first.
    """

    GIVEN = 0
    INITIAL = 1
    """`finalize` fills in `relpose` so that the equality holds at the initial `joint_q`, wherever `anchor` is put."""
    REFERENCE = 2
    """MuJoCo's rule: it holds where all hinges and slides are at zero, also after edits."""


class WrapType(IntEnum):
    """An entry of a spatial tendon's path. `tendon_wrap_prm` is a pulley's divisor or a spool's turns."""

    SITE = 0
    GEOM = 1
    PULLEY = 2
    SPOOL = 3


class Limited(IntEnum):
    """Whether a range is enforced. AUTO: where its lower end is below its upper."""

    FALSE = 0
    TRUE = 1
    AUTO = 2


class SleepPolicy(IntEnum):
    """Whether a tree may fall asleep."""

    AUTO = 0
    NEVER = 3
    ALLOWED = 4
    INIT = 5


ON_JOINT = (TrnType.JOINT, TrnType.JOINT_IN_PARENT)
"""The transmissions whose target is a joint."""
