"""Reading a compiled MuJoCo model into an empty builder's tables."""

from pathlib import Path
from typing import Any

import numpy as np

from kinestage import spatial
from kinestage.model.builder import CoreBuilder
from kinestage.model.enums import MAXVAL, BodyFlags, DofType, GeoType, JointType, ShapeFlags
from kinestage.model.geometry import Heightfield, Mesh, MeshSource
from kinestage.model.settings import Settings
from kinestage.solvers.compile.layout import TABLES, kind_of
from kinestage.solvers.compile.spec import GEOM_TYPES, TRANSMISSIONS
from kinestage.solvers.mujoco.columns import FIELDS
from kinestage.solvers.mujoco.enums import EqFrames, EqType, TrnType, WrapType
from kinestage.solvers.mujoco.frames import EQ, KeyKind
from kinestage.spatial import Arr

Columns = dict[str, Any]
_XYZW = [1, 2, 3, 0]
_JOINT_TYPES = {0: JointType.FREE, 1: JointType.BALL, 2: JointType.PRISMATIC, 3: JointType.REVOLUTE}
_MESH_ATTRIBUTES = (
    "refpos",
    "refquat",
    "scale",
    "inertia",
    "smoothnormal",
    "maxhullvert",
    "content_type",
    "octree_maxdepth",
)
_MESH_DATA = ("uservert", "usernormal", "usertexcoord", "userface", "userfacenormal", "userfacetexcoord")


def read_model(scene: CoreBuilder, spec: Any, mj: Any) -> None:
    """Fill `scene` from a spec and the model compiled from it."""
    reader = _Reader(scene, spec, mj)
    reader.settings()
    reader.bodies()
    reader.joints()
    reader.shapes()
    reader.contacts()
    reader.tendons()
    reader.equalities()
    reader.actuators()
    reader.sensors()
    reader.keyframes()


def _poses(position: Arr, wxyz: Arr) -> Arr:
    return np.hstack([position, wxyz[:, _XYZW]])


class _Reader:
    def __init__(self, scene: CoreBuilder, spec: Any, mj: Any) -> None:
        self.scene, self.spec, self.mj = scene, spec, mj
        self.site_rows = np.append(mj.ngeom + np.arange(mj.nsite), -1)

    def copied(self, kind: str, entries: Any = slice(None)) -> Columns:
        """Return the columns that are plain copies of one kind of element's fields."""
        return {key: getattr(self.mj, field)[entries] for field, key in FIELDS.items() if kind_of(field) == kind}

    def names(self, accessor: str, count: int) -> list[str]:
        return [getattr(self.mj, accessor)(index).name for index in range(count)]

    def add(self, table: str, count: int, columns: Columns) -> None:
        self.scene.tables.extend(table, columns, count)

    def settings(self) -> None:
        options = {key: field[4:] for field, key in FIELDS.items() if field.startswith("opt.")}
        values = {key: np.asarray(getattr(self.mj.opt, name)).tolist() for key, name in options.items()}
        bits = self.spec.authored.option
        authored = {"mujoco:timestep"} if bits & 1 else set()
        authored |= {"mujoco:integrator"} if bits & (1 << 16) else set()
        self.scene.settings = Settings(values=values, authored=authored)

    def bodies(self) -> None:
        mj = self.mj
        world = _poses(mj.body_pos, mj.body_quat).tolist()
        for body, parent in enumerate(mj.body_parentid.tolist()):
            world[body] = spatial.compose(world[parent], world[body]) if parent else world[body]
        axes = spatial.quat_to_matrix(mj.body_iquat[1:, _XYZW])
        columns = self.copied("body", slice(1, None)) | {
            "body_label": [name or f"body_{index}" for index, name in enumerate(self.names("body", mj.nbody)[1:])],
            "body_q": np.reshape(world[1:], (-1, 7)),
            "body_inertia": (axes * mj.body_inertia[1:, None]) @ axes.mT,
            "body_principal_axes": mj.body_iquat[1:, _XYZW],
            "body_principal_inertia": mj.body_inertia[1:],
            "body_flags": np.where(mj.body_mocapid[1:] >= 0, BodyFlags.KINEMATIC, BodyFlags.DYNAMIC),
            "mujoco:sleep_policy": [int(body.sleep) for body in sorted(self.spec.bodies, key=lambda body: body.id)[1:]],
            "mujoco:body_simple": [
                bool(body.simple) for body in sorted(self.spec.bodies, key=lambda body: body.id)[1:]
            ],
        }
        self.add("body", mj.nbody - 1, columns)

    def joints(self) -> None:
        """Each body gets one joint, so joint and body rows coincide, as do DOF rows and MuJoCo's DOFs."""
        mj = self.mj
        names, count, first = self.names("joint", mj.njnt), mj.body_jntnum[1:], mj.body_jntadr[1:]
        labels = self.scene.tables.read("body_label")
        kinds = [
            _JOINT_TYPES[mj.jnt_type[j]] if n == 1 else JointType.D6 if n else JointType.FIXED
            for j, n in zip(first, count)
        ]
        free = np.equal(kinds, JointType.FREE)[:, None]
        dof_kind, owner = mj.jnt_type[mj.dof_jntid], mj.dof_bodyid - 1
        within = np.arange(mj.nv) - mj.jnt_dofadr[mj.dof_jntid]
        linear = np.bincount(
            owner, (dof_kind == DofType.LINEAR) | ((dof_kind == DofType.FREE) & (within < 3)), len(kinds)
        )
        widths = np.bincount(mj.jnt_bodyid - 1, np.diff(mj.jnt_qposadr, append=mj.nq), len(kinds))
        roots = np.flatnonzero(mj.body_parentid[1:] == 0)
        columns = {
            "joint_label": [
                (names[j] if n == 1 else "") or f"{label}_joint" for j, n, label in zip(first, count, labels)
            ],
            "joint_type": kinds,
            "joint_parent": mj.body_parentid[1:] - 1,
            "joint_child": np.arange(mj.nbody - 1),
            "joint_X_p": np.where(free, spatial.IDENTITY, _poses(mj.body_pos, mj.body_quat)[1:]),
            "joint_dof_dim": np.column_stack([linear, mj.body_dofnum[1:] - linear]),
            "joint_q_start": np.cumsum(widths) - widths,
            "joint_qd_start": np.cumsum(mj.body_dofnum)[:-1],
            "joint_articulation": np.cumsum(mj.body_parentid[1:] == 0) - 1,
            "joint_collision_filter_parent": (mj.body_weldid[mj.body_parentid[1:]] != 0)
            & (not mj.opt.disableflags & 1 << 10),
        }
        self.add("joint", len(kinds), columns)
        self.add("articulation", len(roots), {"articulation_label": labels[roots], "articulation_start": roots})

        joint, scalar = mj.dof_jntid, dof_kind >= DofType.LINEAR
        reference, limited = np.where(scalar, mj.qpos0[mj.jnt_qposadr[joint]], 0.0), mj.jnt_limited[joint]
        columns = self.copied("dof") | self.copied("jnt", joint)
        columns |= {
            "joint_dof_label": [names[j] for j in joint],
            "joint_dof_type": dof_kind,
            "joint_dof_joint": owner,
            "joint_dof_coord": mj.jnt_qposadr[joint],
            "joint_axis": np.where(scalar[:, None], mj.jnt_axis[joint], np.eye(3)[within % 3]),
            "joint_anchor": mj.jnt_pos[joint],
            "joint_limit_lower": np.where(limited & scalar, mj.jnt_range[joint, 0] - reference, -MAXVAL),
            "joint_limit_upper": np.where(limited, mj.jnt_range[joint, 1] - reference, MAXVAL),
            "mujoco:dof_ref": reference,
            "mujoco:jnt_actfrcrange": np.where(
                mj.jnt_actfrclimited[joint, None], mj.jnt_actfrcrange[joint], (-MAXVAL, MAXVAL)
            ),
        }
        self.add("joint_dof", mj.nv, columns)

        order, offset = np.arange(mj.nq), np.zeros(mj.nq)
        turning = mj.jnt_type < DofType.LINEAR
        quats = (mj.jnt_qposadr + 3 * (mj.jnt_type == DofType.FREE))[turning, None]
        order[quats + np.arange(4)] = quats + _XYZW
        offset[mj.jnt_qposadr[~turning]] = mj.qpos0[mj.jnt_qposadr[~turning]]
        start, rest = mj.qpos0[order] - offset, mj.qpos_spring[order] - offset
        self.add("joint_coord", mj.nq, {"joint_q": start, "joint_target_q": start, "joint_rest_q": rest})

    def shapes(self) -> None:
        mj, types = self.mj, {number: kind for kind, number in GEOM_TYPES.items()}
        assets: dict[tuple[int, int], Any] = {}
        for element, count in (("geom", mj.ngeom), ("site", mj.nsite)):
            kinds, data, size, material = (
                getattr(mj, f"{element}_{name}") for name in ("type", "dataid", "size", "matid")
            )
            kind = np.array([types[number] for number in kinds], int)
            sourced = np.isin(kind, (GeoType.MESH, GeoType.SDF, GeoType.HFIELD))
            for key in set(zip(kind[sourced].tolist(), data[sourced].tolist())) - assets.keys():
                assets[key] = self._height_field(key[1]) if key[0] == GeoType.HFIELD else self._mesh(key[1])
            rgba = getattr(mj, f"{element}_rgba").copy()
            inherits = (material >= 0) & (rgba == (0.5, 0.5, 0.5, 1.0)).all(1)
            rgba[inherits] = mj.mat_rgba[material[inherits]]
            group = getattr(mj, f"{element}_group")
            visible = np.where((group < 3) & (rgba[:, 3] > 0), ShapeFlags.VISIBLE, 0)
            columns = {
                "shape_label": [name or f"{element}_{index}" for index, name in enumerate(self.names(element, count))],
                "shape_body": getattr(mj, f"{element}_bodyid") - 1,
                "shape_type": kind,
                "shape_transform": _poses(getattr(mj, f"{element}_pos"), getattr(mj, f"{element}_quat")),
                "shape_scale": np.where(
                    sourced[:, None], 1.0, size * np.where(kind[:, None] == GeoType.PLANE, (2, 2, 1), 1)
                ),
                "shape_source": [assets.get(key) for key in zip(kind.tolist(), data.tolist())],
                "shape_color": rgba[:, :3],
                "shape_opacity": rgba[:, 3],
                "shape_flags": visible | ShapeFlags.SITE,
                "shape_collision_group": int(element == "geom"),
            }
            if element == "geom":
                collides = np.where(mj.geom_contype | mj.geom_conaffinity, ShapeFlags.COLLIDE_SHAPES, 0)
                columns |= self.copied("geom") | {
                    "shape_flags": visible | collides,
                    "mujoco:geom_fluid": mj.geom_fluid[:, :6],
                }
                columns |= dict(
                    zip((f"shape_material_mu{name}" for name in ("", "_torsional", "_rolling")), mj.geom_friction.T)
                )
            self.add("shape", count, columns | {"mujoco:geom_group": group})

    def _mesh(self, index: int) -> Mesh:
        mj = self.mj
        element = next(mesh for mesh in self.spec.meshes if mesh.id == index)
        attributes = {
            name: np.array(value).tolist() if hasattr(value, "shape") else value
            for name in _MESH_ATTRIBUTES
            for value in [getattr(element, name)]
        }
        attributes["inertia"] = int(attributes["inertia"])
        suffix, data = Path(element.file).suffix, b""
        if element.file:
            data = Path(self.spec.modelfiledir, element.compiler.meshdir, element.file).read_bytes()
        else:
            attributes |= {name: np.array(getattr(element, name)) for name in _MESH_DATA if len(getattr(element, name))}
        frame = tuple(_poses(mj.mesh_pos, mj.mesh_quat)[index].tolist())
        vertices = mj.mesh_vert[mj.mesh_vertadr[index] :][: mj.mesh_vertnum[index]]
        faces = mj.mesh_face[mj.mesh_faceadr[index] :][: mj.mesh_facenum[index]]
        return Mesh(
            vertices, faces, maxhullvert=element.maxhullvert, source=MeshSource(attributes, suffix, data, frame)
        )

    def _height_field(self, index: int) -> Heightfield:
        field = self.mj.hfield(index)
        hx, hy, top, base = field.size
        return Heightfield(field.data, field.nrow[0], field.ncol[0], hx, hy, 0.0, top, base=base)

    def contacts(self) -> None:
        mj = self.mj
        ends = {"mujoco:pair_geom1": mj.pair_geom1, "mujoco:pair_geom2": mj.pair_geom2}
        self.add(
            "mujoco:pair", mj.npair, self.copied("pair") | ends | {"mujoco:pair_label": self.names("pair", mj.npair)}
        )
        bodies = np.column_stack([mj.exclude_signature >> 16, mj.exclude_signature & 0xFFFF]) - 1
        self.add("body_filter", mj.nexclude, {"body_filter_pair": bodies})

    def _joint_and_axis(self, joints: Arr) -> tuple[Arr, Arr]:
        body = self.mj.jnt_bodyid[joints]
        return body - 1, self.mj.jnt_dofadr[joints] - self.mj.body_dofadr[body]

    def tendons(self) -> None:
        mj = self.mj
        fixed = mj.wrap_type == 1
        sizes = {
            "joint": np.where(mj.tendon_type == 0, mj.tendon_num, 0),
            "wrap": np.where(mj.tendon_type == 1, mj.tendon_num, 0),
        }
        columns = self.copied("tendon") | {"mujoco:tendon_label": self.names("tendon", mj.ntendon)}
        for part, size in sizes.items():
            columns[f"mujoco:tendon_{part}_adr"] = np.where(size > 0, np.cumsum(size) - size, -1)
            columns[f"mujoco:tendon_{part}_num"] = size
        self.add("mujoco:tendon", mj.ntendon, columns)

        joint, axis = self._joint_and_axis(mj.wrap_objid[fixed])
        columns = {
            "mujoco:tendon_joint": joint,
            "mujoco:tendon_joint_axis": axis,
            "mujoco:tendon_coef": mj.wrap_prm[fixed],
        }
        self.add("mujoco:tendon_joint", len(joint), columns)

        kinds = {2: WrapType.PULLEY, 3: WrapType.SITE, 4: WrapType.GEOM, 5: WrapType.GEOM, 6: WrapType.SPOOL}
        path = [wrap for tendon in sorted(self.spec.tendons, key=lambda tendon: tendon.id) for wrap in tendon.path]
        for index in np.flatnonzero(~fixed):
            kind, target, parameter = kinds[mj.wrap_type[index]], int(mj.wrap_objid[index]), float(mj.wrap_prm[index])
            row = {"type": int(kind), "capstan": float(mj.wrap_capstan[index])}
            if kind == WrapType.PULLEY:
                row["prm"] = parameter
            elif kind == WrapType.SITE:
                row["shape"] = self.site_rows[target]
            elif kind == WrapType.GEOM:
                row |= {"shape": target, "sidesite": self.site_rows[round(parameter)]}
            else:
                row |= {"shape": target, "prm": path[index].turns}
            self.scene.tables.append(
                "mujoco:tendon_wrap", {f"mujoco:tendon_wrap_{name}": value for name, value in row.items()}
            )

    def equalities(self) -> None:
        mj = self.mj
        weld, pinned, by_sites = mj.eq_type == EqType.WELD, mj.eq_type <= EqType.WELD, mj.eq_objtype == 6
        given = by_sites | (weld & (mj.eq_data[:, 11] == 0))
        quat = np.where((weld & ~by_sites)[:, None], mj.eq_data[:, 6:10], (1.0, 0.0, 0.0, 0.0))
        columns = {
            "label": self.names("equality", mj.neq),
            "enabled": mj.eq_active0,
            "frames": np.where(given, EqFrames.GIVEN, EqFrames.REFERENCE),
            "anchor": mj.eq_data[:, :3] * pinned[:, None],
            "relpose": _poses(mj.eq_data[:, 3:6] * pinned[:, None], quat),
            "torquescale": np.where(weld, mj.eq_data[:, 10], 1.0),
            "polycoef": mj.eq_data[:, :5] * ~pinned[:, None],
        }
        for side, objects in (("1", mj.eq_obj1id), ("2", mj.eq_obj2id)):
            joints = (mj.eq_type == EqType.JOINT) & (objects >= 0)
            rows = {name: np.full(mj.neq, -(name != "axis")) for name in ("body", "site", "joint", "axis", "tendon")}
            rows["body"][pinned & ~by_sites] = objects[pinned & ~by_sites] - 1
            rows["body"][by_sites] = mj.site_bodyid[objects[by_sites]] - 1
            rows["site"][by_sites] = self.site_rows[objects[by_sites]]
            rows["joint"][joints], rows["axis"][joints] = self._joint_and_axis(objects[joints])
            rows["tendon"][mj.eq_type == EqType.TENDON] = objects[mj.eq_type == EqType.TENDON]
            columns |= {name + side: values for name, values in rows.items()}
        self.add(TABLES["eq"], mj.neq, self.copied("eq") | {EQ + name: values for name, values in columns.items()})

    def actuators(self) -> None:
        mj, types = self.mj, {number: kind for kind, number in TRANSMISSIONS.items()}
        kinds, targets = [], []
        for number, (first, second) in zip(mj.actuator_trntype.tolist(), mj.actuator_trnid.tolist()):
            # An orientation servo is on a ball joint, or between two sites.
            kinds.append(types.get(number, TrnType.JOINT if second < 0 else TrnType.SITE))
            if kinds[-1] in (TrnType.SITE, TrnType.SLIDERCRANK):
                targets.append(self.site_rows[[first, second]])
            else:
                targets.append((mj.jnt_dofadr[first] if kinds[-1] <= 1 else first - (kinds[-1] == TrnType.BODY), -1))
        columns = self.copied("actuator") | {
            "mujoco:actuator_label": self.names("actuator", mj.nactuator),
            "mujoco:actuator_trntype": kinds,
            "mujoco:actuator_trnid": np.reshape(targets, (-1, 2)),
            "mujoco:actuator_ctrladr": np.cumsum(mj.actuator_ctrlnum) - mj.actuator_ctrlnum,
            "mujoco:actuator_ctrlnum": mj.actuator_ctrlnum,
            "mujoco:actuator_actdim": mj.actuator_actnum,
            "mujoco:actuator_gear": mj.actuator_gear[mj.actuator_outadr],
            "mujoco:actuator_lengthrange": mj.actuator_lengthrange[mj.actuator_outadr],
        }
        self.add("mujoco:actuator", mj.nactuator, columns)
        self.add("mujoco:control", mj.nu, self.copied("control"))

    def sensors(self) -> None:
        mj = self.mj
        columns = self.copied("sensor") | {"mujoco:sensor_label": self.names("sensor", mj.nsensor)}
        for role in ("obj", "ref"):
            kinds, objects = getattr(mj, f"sensor_{role}type").tolist(), getattr(mj, f"sensor_{role}id").tolist()
            columns[f"mujoco:sensor_{role}id"] = [self._object_row(*each) for each in zip(kinds, objects)]
        self.add("mujoco:sensor", mj.nsensor, columns)
        if np.isin(7, (mj.sensor_objtype, mj.sensor_reftype)):
            columns = self.copied("cam") | {
                "mujoco:cam_label": self.names("camera", mj.ncam),
                "mujoco:cam_body": mj.cam_bodyid - 1,
                "mujoco:cam_target": np.maximum(mj.cam_targetbodyid - 1, -1),
                "mujoco:cam_transform": _poses(mj.cam_pos, mj.cam_quat),
            }
            self.add("mujoco:camera", mj.ncam, columns)

    def _object_row(self, kind: int, index: int) -> int:
        if index < 0:
            return -1
        if kind == 3:
            return int(self.mj.jnt_dofadr[index])
        return int(self.site_rows[index]) if kind == 6 else index - (kind in (1, 2))

    def keyframes(self) -> None:
        mj, rows = self.mj, []
        self.add(
            "mujoco:key", mj.nkey, {"mujoco:key_label": self.names("key", mj.nkey), "mujoco:key_time": mj.key_time}
        )
        for key in range(mj.nkey):
            qpos, qvel = np.split(mj.key_qpos[key], mj.jnt_qposadr[1:]), np.split(mj.key_qvel[key], mj.jnt_dofadr[1:])
            rows += [(key, KeyKind.QPOS, dof, values) for dof, values in zip(mj.jnt_dofadr, qpos)]
            rows += [(key, KeyKind.QVEL, dof, values) for dof, values in zip(mj.jnt_dofadr, qvel) if values.any()]
            rows += [(key, KeyKind.CTRL, index, [value]) for index, value in enumerate(mj.key_ctrl[key]) if value]
            for index in np.flatnonzero(mj.actuator_actnum):
                rows.append(
                    (key, KeyKind.ACT, index, mj.key_act[key, mj.actuator_actadr[index] :][: mj.actuator_actnum[index]])
                )
            poses = np.hstack([mj.key_mpos[key].reshape(-1, 3), mj.key_mquat[key].reshape(-1, 4)])
            rows += [
                (key, KeyKind.MOCAP, body - 1, pose) for body, pose in zip(np.flatnonzero(mj.body_mocapid >= 0), poses)
            ]
        for key, kind, target, values in rows:
            row = {"owner": key, "kind": int(kind), "target": target, "values": [*values, *[0.0] * 7][:7]}
            self.scene.tables.append("mujoco:key_value", {f"mujoco:key_{name}": value for name, value in row.items()})
