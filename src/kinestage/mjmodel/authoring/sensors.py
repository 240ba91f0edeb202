"""MuJoCo's sensors, by the names of their MJCF elements."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from kinestage.errors import UnsupportedPhysicsError
from kinestage.mjmodel.authoring.arguments import choice, flag, integer, non_negative, vector
from kinestage.mjmodel.authoring.references import (
    JointAxis,
    ObjectRef,
    check_builder,
    check_geom,
    check_joint,
    check_site,
)
from kinestage.mjmodel.authoring.rows import Row, complete
from kinestage.mjmodel.columns import OBJECT_TABLES, ZERO2
from kinestage.mjmodel.enums import Limited, mjtObj
from kinestage.model.base import BuilderBase, Custom
from kinestage.model.enums import MAXVAL, DofType

_TABLE = "mujoco:sensor"
_OBJECT_TYPES = {kind.name.removeprefix("mjOBJ_").lower(): kind.value for kind in mjtObj}
_RESERVED = frozenset(f"mujoco:sensor_{name}" for name in ("dim", "datatype", "needstage"))


class _Slot(NamedTuple):
    """What a sensor's target or reference may be."""

    kinds: tuple[str, ...] = ()
    required: bool = False
    plain: str | None = None  # the kind that a bare index stands for


def _only(kind: str) -> _Slot:
    return _Slot((kind,), True, kind)


_NOTHING, _SITE = _Slot(), _only("site")
_FRAME = _Slot(("body", "xbody", "geom", "site", "camera"), True)
_SOLID = _Slot(("body", "geom", "site"), True)

# In the order of mjtSensor: the elements' names, their target and their reference.
_FAMILIES = (
    ("touch accelerometer velocimeter gyro force torque magnetometer", _SITE, _NOTHING),
    ("rangefinder", _Slot(("site", "camera"), True, "site"), _NOTHING),
    ("camprojection", _SITE, _only("camera")),
    ("jointpos jointvel", _only("joint"), _NOTHING),
    ("tendonpos tendonvel", _only("tendon"), _NOTHING),
    ("actuatorpos actuatorvel actuatorfrc", _only("actuator"), _NOTHING),
    ("jointactuatorfrc", _only("joint"), _NOTHING),
    ("tendonactuatorfrc", _only("tendon"), _NOTHING),
    ("ballquat ballangvel jointlimitpos jointlimitvel jointlimitfrc", _only("joint"), _NOTHING),
    ("tendonlimitpos tendonlimitvel tendonlimitfrc", _only("tendon"), _NOTHING),
    ("framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel", _FRAME, _Slot(_FRAME.kinds)),
    ("framelinacc frameangacc", _FRAME, _NOTHING),
    ("subtreecom subtreelinvel subtreeangmom", _only("body"), _NOTHING),
    ("insidesite", _FRAME, _SITE),
    ("distance normal fromto", _SOLID, _SOLID),
    ("contact", _Slot(("body", "xbody", "geom", "site")), _Slot(("body", "xbody", "geom"))),
    ("e_potential e_kinetic clock", _NOTHING, _NOTHING),
)
_SLOTS = {name: (target, reference) for names, target, reference in _FAMILIES for name in names.split()}
SENSOR_TYPES = {name: number for number, name in enumerate(_SLOTS)}
"""The `mjtSensor` of each element name."""

_UNIT_LENGTH = ("ballquat", "framequat", "framexaxis", "frameyaxis", "framezaxis")
_DATA_FIELDS = {
    "contact": ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel"),
    "rangefinder": ("dist", "dir", "origin", "point", "normal", "depth"),
}
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
_INTERPOLATIONS = ("zoh", "linear", "cubic")
_MAX_COUNT = 1 << 24  # MuJoCo's bound on a history; it also keeps a contact sensor's size within an int


def add_sensor(
    builder: BuilderBase,
    kind: str,
    target: int | JointAxis | ObjectRef | None = None,
    *,
    reference: int | ObjectRef | None = None,
    cutoff: float = 0.0,
    noise: float = 0.0,
    data: str | Sequence[str] | None = None,
    num: int | None = None,
    reduce: str | None = None,
    enclosed: bool | None = None,
    nsample: int = 0,
    interp: str = "zoh",
    delay: float = 0.0,
    interval: Sequence[float] = ZERO2,
    custom_attributes: Custom = None,
    label: str | None = None,
) -> int:
    """Add a sensor, and return its `mujoco:sensor` row. Its values are in `state.mujoco.sensordata`.

    They keep MuJoCo's conventions: quaternions are wxyz, and a joint's position is `joint_q + mujoco:dof_ref`.

    Args:
        builder: The builder.
        kind: The name of the MJCF element, such as "gyro", "jointpos" or "framepos".
        target: What it measures. An index will do where the sensor takes one kind of thing; otherwise an `ObjectRef`.
        reference: The frame that a `frame*` sensor measures in (None: the world's), the site of "insidesite", the
            camera of "camprojection", or the other party of "distance", "normal", "fromto" and "contact".
        cutoff: If positive, a bound on the size of each value. "distance", "normal" and "fromto" look this far [m].
        noise: A standard deviation, stored for the application; MuJoCo adds no noise.
        data: For "contact" and "rangefinder", the fields to report, in MuJoCo's order; None: "found" or "dist".
        num: For "contact", how many contacts to report; None: one.
        reduce: For "contact", how to choose them: "none", "mindist", "maxforce" or "netforce".
        enclosed: For "insidesite", whether to report how far [m] the whole object juts out of the site.
        nsample: How many past readings to keep, which `delay` needs.
        interp: How to read between them: "zoh", "linear" or "cubic".
        delay: The age [s] of the values reported.
        interval: The period [s] between readings, and a phase [s] in (-period, 0]; zeros: every step.
        custom_attributes: Values of other `mujoco:sensor` columns, by key.
        label: The sensor's name.
    """
    check_builder(builder)
    if not isinstance(kind, str):
        raise TypeError(f"kind must be the name of an MJCF sensor, such as 'gyro'; got {kind!r}")
    if kind in ("tactile", "plugin", "user"):
        raise UnsupportedPhysicsError(f"kind={kind!r} is not supported by add_sensor")
    if kind not in _SLOTS:
        raise ValueError(f"kind must be one of {', '.join(_SLOTS)}; got {kind!r}")
    measured = _object(builder, kind, target, "target", _SLOTS[kind][0])
    other = _object(builder, kind, reference, "reference", _SLOTS[kind][1])
    if measured == other and _SLOTS[kind][0] is _SOLID:
        raise ValueError(f"target and reference must differ, got {target!r} for both")
    row: Row = {
        "mujoco:sensor_type": SENSOR_TYPES[kind],
        "mujoco:sensor_cutoff": non_negative(cutoff, "cutoff"),
        "mujoco:sensor_noise": non_negative(noise, "noise"),
        "mujoco:sensor_intprm": _options(kind, data, num, reduce, enclosed),
        **_timing(nsample, interp, delay, interval),
    }
    if cutoff and kind in _UNIT_LENGTH:
        raise ValueError(f"cutoff={cutoff!r} must be zero for {kind!r}, whose values have unit length")
    row["mujoco:sensor_objtype"], row["mujoco:sensor_objid"] = measured
    row["mujoco:sensor_reftype"], row["mujoco:sensor_refid"] = other
    return builder.tables.append(_TABLE, complete(builder, _TABLE, row, label, custom_attributes, _RESERVED))


def _object(builder: BuilderBase, sensor: str, given: Any, name: str, slot: _Slot) -> tuple[int, int]:
    """Return the `mjtObj` and the row of a target or reference."""
    if given is None and not slot.required:
        return mjtObj.mjOBJ_UNKNOWN.value, -1
    if not slot.kinds:
        raise ValueError(f"a {sensor!r} sensor takes no {name}, got {given!r}")
    kind, index = (given.kind, given.index) if isinstance(given, ObjectRef) else (slot.plain, given)
    if given is None or kind not in slot.kinds:
        wanted = f"a {slot.plain} index" if slot.plain else f"an ObjectRef to a {', '.join(slot.kinds)}"
        raise TypeError(f"the {name} of a {sensor!r} sensor must be {wanted}; got {given!r}")
    number = _OBJECT_TYPES[kind]
    if kind == "joint":
        return number, _sensed_dof(builder, sensor, index)
    if kind in ("site", "geom"):
        return number, (check_site if kind == "site" else check_geom)(builder, index, name)
    table, get = OBJECT_TABLES[number], builder.tables.get
    row = builder.check_index(table, index, name, world_ok=table == "body")
    if sensor.startswith("tendonlimit"):
        state = get("mujoco:tendon_limited", row)
        if state == Limited.FALSE or (state == Limited.AUTO and not any(get("mujoco:tendon_range", row))):
            raise ValueError(f"target={given!r} of a {sensor!r} sensor must be a tendon with limits")
    return number, row


def _sensed_dof(builder: BuilderBase, sensor: str, joint: Any) -> int:
    _, dof, motion = check_joint(builder, joint, "target")
    get, scalar = builder.tables.get, motion >= DofType.LINEAR
    if sensor.startswith("ball"):
        fits, wanted = motion == DofType.BALL, "a ball joint"
    elif sensor.startswith("jointlimit"):
        fits = get("joint_limit_upper", dof) < MAXVAL or (scalar and get("joint_limit_lower", dof) > -MAXVAL)
        wanted = "a joint with limits"
    else:
        fits, wanted = scalar, "a hinge or a slide"
    if not fits:
        raise ValueError(f"target={joint!r} of a {sensor!r} sensor must be {wanted}")
    return dof


def _options(kind: str, data: Any, num: Any, reduce: Any, enclosed: Any) -> tuple[int, int, int]:
    """Return `sensor_intprm`."""
    for name, value, owners in (
        ("data", data, _DATA_FIELDS),
        ("num", num, ("contact",)),
        ("reduce", reduce, ("contact",)),
        ("enclosed", enclosed, ("insidesite",)),
    ):
        if value is not None and kind not in owners:
            raise ValueError(f"{name}={value!r} is only for {' and '.join(owners)} sensors, but kind is {kind!r}")
    if kind not in _DATA_FIELDS:
        return int(enclosed is not None and flag(enclosed, "enclosed")), 0, 0
    fields = _field_bits(data, _DATA_FIELDS[kind])
    if kind == "rangefinder":
        return fields, 0, 0
    reduction = 0 if reduce is None else choice(reduce, "reduce", _REDUCTIONS)
    if _REDUCTIONS[reduction] == "netforce" and fields >> _DATA_FIELDS[kind].index("linvel"):
        raise ValueError(f"data={data!r} must have no linvel or angvel with reduce='netforce'")
    return fields, reduction, 1 if num is None else _count(num, "num", 1)


def _field_bits(data: Any, known: tuple[str, ...]) -> int:
    if data is None:
        return 1
    names = data.split() if isinstance(data, str) else list(data) if isinstance(data, Iterable) else []
    if not names or names != [name for name in known if name in names]:
        raise ValueError(f"data must be some of {', '.join(known)}, in that order; got {data!r}")
    return sum(1 << known.index(name) for name in names)


def _count(value: Any, name: str, least: int) -> int:
    count = integer(value, name)
    if not least <= count <= _MAX_COUNT:
        raise ValueError(f"{name} must be from {least} to {_MAX_COUNT}, got {value!r}")
    return count


def _timing(nsample: Any, interp: Any, delay: Any, interval: Any) -> Row:
    history = _count(nsample, "nsample", 0), choice(interp, "interp", _INTERPOLATIONS)
    age = non_negative(delay, "delay")
    period, phase = ZERO2 if interval is ZERO2 else vector(interval, "interval", 2, 1)
    if period < 0 or (phase and not -period < phase < 0):
        raise ValueError(f"interval must be a period of 0 or more and a phase in (-period, 0], got {interval!r}")
    if (age or period) and not history[0]:
        raise ValueError(f"delay={delay!r} and interval={interval!r} need past readings, but nsample is 0")
    return {"mujoco:sensor_history": history, "mujoco:sensor_delay": age, "mujoco:sensor_interval": (period, phase)}
