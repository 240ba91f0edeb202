"""The elements that refer to others: tendons, equalities, actuators, sensors and cameras."""

from typing import Any

import numpy as np
from mujoco import mjtCtrlChart, mjtGain, mjtWrap

from kinestage.formats.reader.context import Context, poses, prefixed, starts
from kinestage.formats.reader.shapes import read_mesh
from kinestage.mjmodel.columns import OBJECT_TABLES
from kinestage.mjmodel.compile.spec import TRANSMISSIONS
from kinestage.mjmodel.enums import CameraMode, EqFrames, EqType, TrnType, WrapType, mjtObj, mjtTendon
from kinestage.mjmodel.frames import EQ
from kinestage.spatial import Arr

_WRAP_TYPES = {
    mjtWrap.mjWRAP_PULLEY.value: WrapType.PULLEY,
    mjtWrap.mjWRAP_SITE.value: WrapType.SITE,
    mjtWrap.mjWRAP_SPHERE.value: WrapType.GEOM,
    mjtWrap.mjWRAP_CYLINDER.value: WrapType.GEOM,
    mjtWrap.mjWRAP_SPOOL.value: WrapType.SPOOL,
}
_TRANSMISSION_TYPES = {number: kind for kind, number in TRANSMISSIONS.items()}


def read_tendons(context: Context) -> None:
    mj = context.mj
    columns = context.copied("tendon") | {"mujoco:tendon_label": context.names("tendon")}
    for kind, part in ((mjtTendon.mjTENDON_FIXED, "joint"), (mjtTendon.mjTENDON_SPATIAL, "wrap")):
        sizes = np.where(mj.tendon_type == kind, mj.tendon_num, 0)
        columns |= prefixed(f"mujoco:tendon_{part}_", {"adr": np.where(sizes > 0, starts(sizes), -1), "num": sizes})
    context.add("mujoco:tendon", mj.ntendon, columns)

    fixed = mj.wrap_type == mjtWrap.mjWRAP_JOINT.value
    joint, axis = context.joint_and_axis(mj.wrap_objid[fixed])
    columns = {"joint": joint, "joint_axis": axis, "coef": mj.wrap_prm[fixed]}
    context.add("mujoco:tendon_joint", len(joint), prefixed("mujoco:tendon_", columns))
    _read_wraps(context, np.flatnonzero(~fixed))


def _read_wraps(context: Context, wraps: Arr) -> None:
    mj = context.mj
    kinds = np.array([_WRAP_TYPES[number] for number in mj.wrap_type[wraps].tolist()], int)
    shapes, parameters, sides = mj.wrap_objid[wraps], mj.wrap_prm[wraps], np.full(len(wraps), -1)
    site, geom, pulley, spool = (kinds == kind for kind in WrapType)
    shapes[site], shapes[pulley] = context.site_rows[shapes[site]], -1
    sides[geom] = context.site_rows[parameters[geom].round().astype(int)]
    parameters[~pulley] = 0.0
    if spool.any():  # the model holds the winding that follows from the turns
        path = [wrap for tendon in sorted(context.spec.tendons, key=lambda each: each.id) for wrap in tendon.path]
        parameters[spool] = [path[index].turns for index in wraps[spool]]
    columns = {"type": kinds, "shape": shapes, "sidesite": sides, "prm": parameters, "capstan": mj.wrap_capstan[wraps]}
    context.add("mujoco:tendon_wrap", len(wraps), prefixed("mujoco:tendon_wrap_", columns))


def read_equalities(context: Context) -> None:
    mj = context.mj
    weld, pinned, by_sites = mj.eq_type == EqType.WELD, mj.eq_type <= EqType.WELD, mj.eq_objtype == mjtObj.mjOBJ_SITE
    given = by_sites | (weld & (mj.eq_data[:, 11] == 0))
    quat = np.where((weld & ~by_sites)[:, None], mj.eq_data[:, 6:10], (1.0, 0.0, 0.0, 0.0))
    columns = {
        "label": context.names("eq"),
        "enabled": mj.eq_active0,
        "frames": np.where(given, EqFrames.GIVEN, EqFrames.REFERENCE),
        "anchor": mj.eq_data[:, :3] * pinned[:, None],
        "relpose": poses(mj.eq_data[:, 3:6] * pinned[:, None], quat),
        "torquescale": np.where(weld, mj.eq_data[:, 10], 1.0),
        "polycoef": mj.eq_data[:, :5] * ~pinned[:, None],
    }
    for side, objects in (("1", mj.eq_obj1id), ("2", mj.eq_obj2id)):
        joints, tendons = (mj.eq_type == EqType.JOINT) & (objects >= 0), mj.eq_type == EqType.TENDON
        rows = {name: np.full(mj.neq, -1) for name in ("body", "site", "joint", "tendon")}
        rows["axis"] = np.zeros(mj.neq, int)
        rows["body"][pinned & ~by_sites] = objects[pinned & ~by_sites] - 1
        rows["body"][by_sites] = mj.site_bodyid[objects[by_sites]] - 1
        rows["site"][by_sites] = context.site_rows[objects[by_sites]]
        rows["joint"][joints], rows["axis"][joints] = context.joint_and_axis(objects[joints])
        rows["tendon"][tendons] = objects[tendons]
        columns |= {name + side: values for name, values in rows.items()}
    context.add("mujoco:equality_constraint", mj.neq, context.copied("eq") | prefixed(EQ, columns))


def read_actuators(context: Context) -> None:
    mj = context.mj
    ends = [_transmission(context, *each) for each in zip(mj.actuator_trntype.tolist(), *mj.actuator_trnid.T.tolist())]
    columns = {
        "label": context.names("actuator"),
        "trntype": [each[0] for each in ends],
        "trnid": [each[1:] for each in ends],
        "ctrladr": np.where(mj.actuator_ctrlnum > 0, mj.actuator_ctrladr, -1),
        "ctrlnum": mj.actuator_ctrlnum,
        "actdim": mj.actuator_actnum,
        "gear": mj.actuator_gear[mj.actuator_outadr],
        "lengthrange": mj.actuator_lengthrange[mj.actuator_outadr],
    }
    context.add("mujoco:actuator", mj.nactuator, context.copied("actuator") | prefixed("mujoco:actuator_", columns))
    context.add("mujoco:control", mj.nu, context.copied("control") | {"mujoco:ctrl": initial_ctrl(mj)})


def initial_ctrl(mj: Any) -> Arr:
    """Return the inputs that MuJoCo starts with: zeros, and the identity for a quaternion."""
    servos = mj.actuator_gaintype == mjtGain.mjGAIN_SO3.value
    ctrl = np.zeros(mj.nu)
    ctrl[mj.actuator_ctrladr[servos & (mj.actuator_ctrlspec == mjtCtrlChart.mjCHART_QUAT.value)]] = 1.0
    return ctrl


def _transmission(context: Context, number: int, first: int, second: int) -> tuple[int, int, int]:
    """Return an actuator's `TrnType` and its two target rows."""
    # An orientation servo has a type of its own in MuJoCo; it is on a ball joint, or between two sites.
    kind = _TRANSMISSION_TYPES.get(number, TrnType.JOINT if second < 0 else TrnType.SITE)
    if kind in (TrnType.SITE, TrnType.SLIDERCRANK):
        return kind, context.site_rows[first], context.site_rows[second]
    if kind in (TrnType.JOINT, TrnType.JOINT_IN_PARENT):
        return kind, context.mj.jnt_dofadr[first], -1
    return kind, first - (kind == TrnType.BODY), -1


def read_sensors(context: Context) -> None:
    mj = context.mj
    columns = context.copied("sensor") | {"mujoco:sensor_label": context.names("sensor")}
    for role in ("obj", "ref"):
        kinds, objects = getattr(mj, f"sensor_{role}type"), getattr(mj, f"sensor_{role}id")
        # Only a user sensor can name anything else, such as a light, and MuJoCo itself never looks at it.
        kinds = np.where(np.isin(kinds, [*OBJECT_TABLES, mjtObj.mjOBJ_MESH]), kinds, mjtObj.mjOBJ_UNKNOWN)
        columns[f"mujoco:sensor_{role}type"] = kinds
        columns[f"mujoco:sensor_{role}id"] = [_row(context, *each) for each in zip(kinds.tolist(), objects.tolist())]
    if mjtObj.mjOBJ_MESH in mj.sensor_objtype:
        targets = zip(mj.sensor_objtype.tolist(), mj.sensor_objid.tolist())
        columns["mujoco:sensor_mesh"] = [
            read_mesh(context, mesh) if kind == mjtObj.mjOBJ_MESH else None for kind, mesh in targets
        ]
    context.add("mujoco:sensor", mj.nsensor, columns)


def read_cameras(context: Context) -> None:
    mj = context.mj
    aimless = (mj.cam_mode >= CameraMode.TARGETBODY) & (mj.cam_targetbodyid < 0)
    columns = {
        "label": [name or f"camera_{row}" for row, name in enumerate(context.names("cam"))],
        "body": mj.cam_bodyid - 1,
        "target": np.maximum(mj.cam_targetbodyid - 1, -1),
        "transform": poses(mj.cam_pos, mj.cam_quat),
        "mode": np.where(aimless, CameraMode.FIXED, mj.cam_mode),
    }
    context.add("mujoco:camera", mj.ncam, context.copied("cam") | prefixed("mujoco:cam_", columns))


def _row(context: Context, kind: int, index: int) -> int:
    """Return the row of an object that a sensor names."""
    if index < 0 or kind not in OBJECT_TABLES:
        return -1
    if kind == mjtObj.mjOBJ_JOINT:
        return int(context.mj.jnt_dofadr[index])
    return (
        int(context.site_rows[index])
        if kind == mjtObj.mjOBJ_SITE
        else index - (kind in (mjtObj.mjOBJ_BODY, mjtObj.mjOBJ_XBODY))
    )
