"""Building the `MjSpec` of a group's first world."""

from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtTrn

from kinestage import spatial
from kinestage.errors import InvalidPhysicsError
from kinestage.mjmodel.compile.assets import Assets, AssetUse
from kinestage.mjmodel.compile.cohort import Cohort
from kinestage.mjmodel.compile.damping import FAR
from kinestage.mjmodel.compile.fields import Fields
from kinestage.mjmodel.compile.layout import TABLES, Layout, kind_of
from kinestage.mjmodel.compile.structure import MESH_TYPES
from kinestage.mjmodel.enums import CameraMode, EqType, TrnType, WrapType, mjtCtrlInput, mjtObj
from kinestage.mjmodel.frames import EQ
from kinestage.model.enums import DofType, GeoType, ShapeFlags
from kinestage.model.inertia import without_excess

GEOM_TYPES = {
    GeoType.PLANE: mjtGeom.mjGEOM_PLANE.value,
    GeoType.HFIELD: mjtGeom.mjGEOM_HFIELD.value,
    GeoType.SPHERE: mjtGeom.mjGEOM_SPHERE.value,
    GeoType.CAPSULE: mjtGeom.mjGEOM_CAPSULE.value,
    GeoType.ELLIPSOID: mjtGeom.mjGEOM_ELLIPSOID.value,
    GeoType.CYLINDER: mjtGeom.mjGEOM_CYLINDER.value,
    GeoType.BOX: mjtGeom.mjGEOM_BOX.value,
    **dict.fromkeys((GeoType.CONE, GeoType.CONVEX_MESH, GeoType.MESH), mjtGeom.mjGEOM_MESH.value),
    GeoType.SDF: mjtGeom.mjGEOM_SDF.value,
}
TRANSMISSIONS = {
    TrnType.JOINT: mjtTrn.mjTRN_JOINT.value,
    TrnType.JOINT_IN_PARENT: mjtTrn.mjTRN_JOINTINPARENT.value,
    TrnType.SLIDERCRANK: mjtTrn.mjTRN_SLIDERCRANK.value,
    TrnType.TENDON: mjtTrn.mjTRN_TENDON.value,
    TrnType.SITE: mjtTrn.mjTRN_SITE.value,
    TrnType.BODY: mjtTrn.mjTRN_BODY.value,
}
OBJECT_KINDS = {
    mjtObj.mjOBJ_BODY: "body",
    mjtObj.mjOBJ_XBODY: "body",
    mjtObj.mjOBJ_JOINT: "jnt",
    mjtObj.mjOBJ_GEOM: "geom",
    mjtObj.mjOBJ_SITE: "site",
    mjtObj.mjOBJ_CAMERA: "cam",
    mjtObj.mjOBJ_TENDON: "tendon",
    mjtObj.mjOBJ_ACTUATOR: "actuator",
}
WIDEST_VIEW = 179.999
"""MuJoCo's compiler refuses a larger `fovy`, even one in metres. A template gets the true one afterwards."""

_TARGET_KINDS = {TrnType.JOINT: "jnt", TrnType.JOINT_IN_PARENT: "jnt", TrnType.TENDON: "tendon", TrnType.BODY: "body"}
_TARGET_KINDS |= {TrnType.SITE: "site", TrnType.SLIDERCRANK: "site"}
_PID_RANGES = {
    mjtCtrlInput.mjINPUT_POS: "ctrlrange",
    mjtCtrlInput.mjINPUT_VEL: "velrange",
    mjtCtrlInput.mjINPUT_FF: "ffrange",
}
_PID_INPUTS = mjtCtrlInput.mjINPUT_POS | mjtCtrlInput.mjINPUT_VEL  # by default
_VISIBLE, _HIDDEN_GROUP = ShapeFlags.VISIBLE.value, 3

# A field sets the attribute that is named as it is without its prefix, except for these. None: it is set by hand.
_ATTRIBUTES = {
    "jnt_solref": "solref_limit",
    "jnt_solimp": "solimp_limit",
    "dof_solref": "solref_friction",
    "dof_solimp": "solimp_friction",
    "tendon_solref_lim": "solref_limit",
    "tendon_solimp_lim": "solimp_limit",
    "tendon_solref_fri": "solref_friction",
    "tendon_solimp_fri": "solimp_friction",
    "tendon_lengthspring": "springlength",
    "pair_dim": "condim",
    "cam_projection": "proj",
    "cam_sensorsize": "sensor_size",
    "tendon_type": None,
    "cam_intrinsic": None,
}


class SpecWriter:
    """Writes one world's fields and structure into `spec`.

    Attributes:
        names: By element kind, each element's name: its label, made unique where labels repeat.
    """

    def __init__(self, cohort: Cohort, layout: Layout, fields: Fields, simple: Iterable[bool]) -> None:
        self.cohort, self.layout, self.fields = cohort, layout, fields
        self.spec = spec = mujoco.MjSpec()
        self.assets = Assets(spec)
        self.names = {kind: unique_names(self._labels(kind), kind) for kind in TABLES if kind not in ("dof", "control")}
        spec.compiler.degree = False
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        for field, values in fields.items():
            if field.startswith("opt."):
                setattr(spec.option, field[4:], values[0].tolist())
        if (np.abs(fields["site_pos"][0]) == FAR).any():  # or a viewer would frame the far ends of the dampers
            spec.stat.center, spec.stat.extent = (0, 0, 0), 1 + 2 * np.abs(fields["body_pos"][0]).max()
        self.bodies = self._add_bodies(list(simple))
        self._add_joints()
        self._add_shapes("geom")
        self._add_shapes("site")
        self._add_cameras()
        self._add_contacts()
        self._add_tendons()
        self._add_equalities()
        self._add_actuators()
        self._add_sensors()
        spec.assets = self.assets.files

    def _labels(self, kind: str) -> list[str]:
        cohort, rows = self.cohort, self.layout.rows[kind]
        labels = cohort[cohort.model.tables.schema.label_keys[TABLES[kind]]][0, rows]
        if kind == "jnt":
            labels = np.where(labels == "", cohort["joint_label"][0, cohort["joint_dof_joint"][0, rows]], labels)
        return [str(label) for label in labels]

    def _name(self, kind: str, row: int) -> str:
        element = int(self.layout.ids[kind][row])
        if element < 0:
            what = self.cohort.describe(TABLES[kind], row) if row >= 0 else "row -1"
            raise InvalidPhysicsError(f"{what} is used as a MuJoCo {kind}, but it is not simulated as one")
        return self.names[kind][element]

    def _joint_name(self, joint: int, axis: int) -> str:
        return self._name("jnt", self.cohort["joint_qd_start"][0, joint] + axis)

    def _elements(self, kind: str, others: dict[str, Any] | None = None) -> list[dict[str, Any]]:
        """Return the attributes of each element of a kind. `others` picks entries of other kinds' fields for them."""
        picks = {kind: slice(None), **(others or {})}
        columns: dict[str, Any] = {"name": self.names[kind]}
        for field, values in self.fields.items():
            attribute = _ATTRIBUTES.get(field, field.partition("_")[2])
            if kind_of(field) in picks and attribute:
                picked = values[0, picks[kind_of(field)]]
                columns[attribute] = (picked.astype(int) if picked.dtype == bool else picked).tolist()
        for name in ("stiffness", "damping"):
            if name in columns:
                columns[name] = [[value, *poly] for value, poly in zip(columns[name], columns.pop(name + "poly"))]
        if "history" in columns:
            columns["nsample"], columns["interp"] = zip(*columns.pop("history"))
        return [dict(zip(columns, values)) for values in zip(*columns.values())]

    def _add_bodies(self, simple: list[bool]) -> dict[int, Any]:
        lowered = self.layout.lowered
        parents, sleep = (
            self.cohort["joint_parent"][0, lowered.carrier].tolist(),
            self.cohort.first("mujoco:sleep_policy"),
        )
        bodies = {-1: self.spec.worldbody}
        for row, each, allowed in list(zip(self.layout.rows["body"].tolist(), self._elements("body"), simple))[1:]:
            each["inertia"] = without_excess(each["inertia"])
            body = bodies[row] = bodies[parents[row]].add_body(**each, mocap=bool(lowered.mocap[row]), sleep=sleep[row])
            body.explicitinertial, body.simple = True, allowed
        return bodies

    def _add_joints(self) -> None:
        layout = self.layout
        references, rests = (self.fields[name][0, layout.qpos_adr] for name in ("qpos0", "qpos_spring"))
        for index, each in enumerate(self._elements("jnt", {"dof": layout.dof_adr})):
            kind = int(layout.jnt_type[index])
            if kind >= DofType.LINEAR:
                each.update(ref=references[index], springref=rests[index])
            for name in ("range", "actfrcrange"):
                each[name][1] = max(each[name][1], np.nextafter(each[name][0], np.inf))
            if not each["actfrclimited"]:
                del each["actfrcrange"]
            if not each["limited"]:
                del each["range"]
            self.bodies[layout.jnt_body[index]].add_joint(type=kind, **each)

    def _add_shapes(self, element: str) -> None:
        rows = self.layout.rows[element]
        names = ("body", "type", "source", "scale", "color", "opacity")
        columns = (self.cohort[f"shape_{name}"][0, rows].tolist() for name in names)
        groups, shown = self.cohort["mujoco:geom_group"][0, rows], self.cohort["shape_flags"][0, rows] & _VISIBLE
        groups = np.where(shown, groups, np.maximum(groups, _HIDDEN_GROUP)).tolist()
        for each, group, body, kind, source, scale, color, opacity in zip(self._elements(element), groups, *columns):
            each.update(type=GEOM_TYPES[kind], rgba=[*color, opacity], group=group)
            use = AssetUse(kind, source, tuple(scale), bool(each.get("contype") or each.get("conaffinity")))
            if kind in MESH_TYPES:
                each["meshname"] = self.assets.add(use).name
                if use.exact is not None and element == "geom":  # the compiler applies the mesh's frame again
                    _shift(each, spatial.invert(use.exact.frame))
            elif kind == GeoType.HFIELD:
                each["hfieldname"] = self.assets.add(use).name
                _shift(each, spatial.transform((0.0, 0.0, source.min_z * scale[2])))
            elif kind == GeoType.CAPSULE:
                each["size"][1] = max(each["size"][1], 1e-12)
            if element == "site":
                self.bodies[body].add_site(**each)
                continue
            fluid = each.pop("fluid")
            if fluid[0]:
                each.update(fluid_ellipsoid=1, fluid_coefs=fluid[1:6])
            self.bodies[body].add_geom(**each)

    def _add_cameras(self) -> None:
        for index, (row, each) in enumerate(zip(self.layout.rows["cam"], self._elements("cam"))):
            target, intrinsic = self.cohort["mujoco:cam_target"][0, row], self.fields["cam_intrinsic"][0, index]
            camera = self.bodies[self.cohort["mujoco:cam_body"][0, row]].add_camera()
            each["targetbody"] = (
                self._name("body", target) if target >= 0 or each["mode"] >= CameraMode.TARGETBODY else ""
            )
            each["fovy"] = min(each["fovy"], WIDEST_VIEW)
            if any(each["sensor_size"]):
                each.update(focal_length=intrinsic[:2], principal_length=intrinsic[2:])
            each.update(mode=mujoco.mjtCamLight(each["mode"]), proj=mujoco.mjtProjection(each["proj"]))
            for name, value in each.items():
                setattr(camera, name, value)

    def _add_contacts(self) -> None:
        for row, each in zip(self.layout.rows["pair"], self._elements("pair")):
            first, second = (self._name("geom", self.cohort[f"mujoco:pair_geom{side}"][0, row]) for side in "12")
            self.spec.add_pair(geomname1=first, geomname2=second, **each)
        for first_body, second_body in self.layout.excludes:
            self.spec.add_exclude(bodyname1=self._name("body", first_body), bodyname2=self._name("body", second_body))

    def _add_tendons(self) -> None:
        get, wraps = self.cohort.first, iter(self.layout.wraps)
        joints = list(zip(*(get(f"mujoco:tendon_{name}") for name in ("joint", "joint_axis", "coef"))))
        path = list(
            zip(*(get(f"mujoco:tendon_wrap_{name}") for name in ("type", "shape", "sidesite", "prm", "capstan")))
        )
        sizes = np.where(get("mujoco:tendon_type"), get("mujoco:tendon_wrap_num"), get("mujoco:tendon_joint_num"))
        for each, size in zip(self._elements("tendon"), sizes):
            tendon = self.spec.add_tendon(**each)
            for _, (is_spatial, row) in zip(range(size), wraps):
                if is_spatial:
                    self._add_wrap(tendon, *path[row])
                else:
                    tendon.wrap_joint(self._joint_name(*joints[row][:2]), joints[row][2])

    def _add_wrap(self, tendon: Any, kind: int, shape: int, side: int, parameter: float, capstan: float) -> None:
        if kind == WrapType.PULLEY:
            wrap = tendon.wrap_pulley(parameter)
        elif kind == WrapType.SITE:
            wrap = tendon.wrap_site(self._name("site", shape))
        else:
            wrap = tendon.wrap_geom(self._name("geom", shape), self._name("site", side) if side >= 0 else "")
        wrap.capstan = capstan
        if kind == WrapType.SPOOL:
            wrap.turns = parameter

    def _add_equalities(self) -> None:
        for row, each in enumerate(self._elements("eq")):
            for side in "12":
                body, site, joint, axis, tendon = (
                    self.cohort[EQ + name + side][0, row] for name in ("body", "site", "joint", "axis", "tendon")
                )
                if each["type"] == EqType.JOINT:
                    each["objtype"], name = (
                        mujoco.mjtObj.mjOBJ_JOINT,
                        self._joint_name(joint, axis) if joint >= 0 else "",
                    )
                elif each["type"] == EqType.TENDON:
                    each["objtype"], name = (
                        mujoco.mjtObj.mjOBJ_TENDON,
                        self._name("tendon", tendon) if tendon >= 0 else "",
                    )
                elif site >= 0:
                    each["objtype"], name = mujoco.mjtObj.mjOBJ_SITE, self._name("site", site)
                else:
                    each["objtype"], name = mujoco.mjtObj.mjOBJ_BODY, self._name("body", body)
                each["name" + side] = name
            if each["data"][11]:  # a zero quaternion asks the compiler for the reference pose
                each["data"][3:10], each["data"][11] = [0.0] * 7, 0.0
            self.spec.add_equality(active=bool(self.cohort[EQ + "enabled"][0, row]), **each)

    def _add_actuators(self) -> None:
        get = self.cohort.first
        columns = (get(f"mujoco:actuator_{name}") for name in ("trntype", "trnid", "ctrladr", "ctrlnum", "actdim"))
        for each, kind, (target, second), first_input, inputs, actdim in zip(self._elements("actuator"), *columns):
            if kind not in TRANSMISSIONS:
                raise InvalidPhysicsError(
                    f"actuator {each['name']!r} has transmission type {kind}, which is no TrnType"
                )
            each.update(trntype=TRANSMISSIONS[kind], target=self._name(_TARGET_KINDS[kind], target), actdim=actdim)
            each.update(self._input_ranges(each, range(first_input, first_input + inputs)))
            if second >= 0 and kind in (TrnType.SITE, TrnType.SLIDERCRANK):
                each["refsite" if kind == TrnType.SITE else "slidersite"] = self._name("site", second)
            self.spec.add_actuator(**each)

    def _input_ranges(self, actuator: dict[str, Any], rows: range) -> dict[str, Any]:
        """A PID has a range for each input. All other actuators have one for all."""
        names = ["ctrlrange"]
        if actuator["gaintype"] == mujoco.mjtGain.mjGAIN_PID.value:
            names = [name for bit, name in _PID_RANGES.items() if bit & (actuator["ctrlspec"] or _PID_INPUTS)]
        ranges: dict[str, Any] = {}
        for name, row in zip(names, rows):
            limited = int(self.fields["actuator_ctrllimited"][0, row])
            if name == "ctrlrange":
                ranges["ctrllimited"] = limited
            if limited or name == "ctrlrange":
                ranges[name] = self.fields["actuator_ctrlrange"][0, row]
        return ranges

    def _add_sensors(self) -> None:
        for row, each in enumerate(self._elements("sensor")):
            for role in ("obj", "ref"):
                kind = OBJECT_KINDS.get(each[f"{role}type"])
                if kind:
                    each[f"{role}name"] = self._name(kind, self.cohort[f"mujoco:sensor_{role}id"][0, row])
            if each["objtype"] == mjtObj.mjOBJ_MESH:
                taxels = self.cohort["mujoco:sensor_mesh"][0, row]
                each["objname"] = self.assets.add(AssetUse(GeoType.MESH, taxels, (1.0, 1.0, 1.0), collides=False)).name
            self.spec.add_sensor(**each)


def _shift(attributes: dict[str, Any], offset: Any) -> None:
    w, x, y, z = attributes["quat"]
    *attributes["pos"], x, y, z, w = spatial.compose((*attributes["pos"], x, y, z, w), offset)
    attributes["quat"] = [w, x, y, z]


def unique_names(labels: list[str], kind: str) -> list[str]:
    """Return the labels, with a number added to those that repeat or are empty."""
    reserved, taken, names = set(labels), set(), []
    for index, label in enumerate(labels):
        name = label
        while not name or name in taken or (name != label and name in reserved):
            name = f"{name or kind}_{index}"
        taken.add(name)
        names.append(name)
    return names
