"""Every field of MuJoCo's model is carried or left out on purpose. An upgrade that adds one fails here."""

import fnmatch

import mujoco
import numpy as np
import pytest
from formats.mjcf_oracle import build, load
from formats.mjcf_scenes import scene

import kinestage as ks
from kinestage.mjmodel.columns import FIELDS

# Beyond the plain copies in FIELDS: what the reader converts, and what MuJoCo works out again from that.
REBUILT = """
qpos0 qpos_spring
body_parentid body_rootid body_weldid body_mocapid body_jntnum body_jntadr body_dofnum body_dofadr body_treeid
body_geomnum body_geomadr body_simple body_sameframe body_pos body_quat body_iquat body_subtreemass body_inertia
body_invweight0 body_margin body_contype body_conaffinity body_bvhadr body_bvhnum
bvh_depth bvh_child bvh_nodeid bvh_aabb oct_depth oct_child oct_aabb oct_coeff
jnt_type jnt_qposadr jnt_dofadr jnt_bodyid jnt_actuatorid jnt_plasticadr jnt_limited jnt_actfrclimited jnt_pos jnt_axis
jnt_range dof_bodyid dof_jntid dof_parentid dof_treeid dof_Madr dof_simplenum dof_invweight0 dof_M0 dof_length
tree_bodyadr tree_bodynum tree_dofadr tree_dofnum tree_sleep_policy
geom_type geom_bodyid geom_dataid geom_sameframe geom_size geom_aabb geom_rbound geom_pos geom_quat geom_friction
geom_fluid geom_rgba site_type site_bodyid site_dataid site_group site_sameframe site_size site_pos site_quat site_rgba
cam_bodyid cam_targetbodyid cam_pos cam_quat cam_poscom0 cam_pos0 cam_mat0
mesh_vertadr mesh_vertnum mesh_faceadr mesh_facenum mesh_bvhadr mesh_bvhnum mesh_octadr mesh_octnum mesh_normaladr
mesh_normalnum mesh_texcoordadr mesh_texcoordnum mesh_graphadr mesh_hullvertadr mesh_extrema mesh_vert mesh_normal
mesh_texcoord mesh_face mesh_facenormal mesh_facetexcoord mesh_graph mesh_hullblk mesh_hulledge_vert mesh_hulledge_id
mesh_scale mesh_pos mesh_quat mesh_polynum mesh_polyadr mesh_polynormal mesh_polyvertadr mesh_polyvertnum mesh_polyvert
mesh_polymapadr mesh_polymapnum mesh_polymap hfield_size hfield_nrow hfield_ncol hfield_adr hfield_data
pair_geom1 pair_geom2 pair_signature exclude_signature eq_obj1id eq_obj2id eq_objtype eq_active0 eq_data
tendon_adr tendon_num tendon_capadr tendon_capnum tendon_slipadr tendon_actuatorid tendon_plasticadr tendon_treenum
tendon_treeid ten_J_rownnz ten_J_rowadr ten_J_colind tendon_length0 tendon_invweight0
wrap_type wrap_objid wrap_prm wrap_capstan cap_tendonid
actuator_trntype actuator_ctrladr actuator_ctrlnum actuator_outadr actuator_outnum actuator_actadr actuator_actnum
actuator_trnid actuator_historyadr actuator_acc0 actuator_length0 sensor_objid sensor_refid sensor_adr sensor_historyadr
B_rownnz B_rowadr B_colind M_rownnz M_rowadr M_colind mapM2M D_rownnz D_rowadr D_diag D_colind mapM2D mapD2M
"""
KEYFRAMES = "key_time key_qpos key_qvel key_act key_mpos key_mquat key_ctrl key_plastic"
LEFT_OUT = {
    "refused": "flex* efm* plugin* *_plugin",
    "only for display": "skin_* light_* tex_* mat_* *_matid geom_castshadow jnt_group tendon_group",
    "the application's own data": "*_user numeric_* text_* tuple_*",
    "names become labels, and files are read": "name_* names names_map paths *_pathadr",
}


def test_no_field_is_unaccounted_for():
    fields = set(mujoco.MjModel._all_fields) - set(mujoco.MjModel._size_fields)
    fields |= {f"opt.{name}" for name in mujoco.MjOption._all_fields}
    carried = {*FIELDS, *REBUILT.split(), *KEYFRAMES.split()}
    left_out = {name for text in LEFT_OUT.values() for each in text.split() for name in fnmatch.filter(fields, each)}
    assert fields - carried - left_out == set()
    assert carried - fields == set()


def test_no_kind_of_element_is_new():
    counts = {"mjtGeom": 9, "mjtJoint": 4, "mjtEq": 8, "mjtWrap": 7, "mjtTrn": 7, "mjtSensor": 49, "mjtObj": 26}
    for name, count in counts.items():
        members = getattr(mujoco, name).__members__
        assert sum(each.value < 100 and not key.startswith("mjN") for key, each in members.items()) == count, name


@pytest.mark.parametrize(
    "name", ["tendons", "servos", "joint stacks", "height fields", "contact parameters", "includes"]
)
def test_the_fields_listed_as_carried_come_back(name, tmp_path):
    path = scene(name, tmp_path)
    original, ours = load(path), ks.solvers.SolverMuJoCo(build(path)).mj_model
    # A range that is off reads differently, and an infinite one is held at 1e10.
    ours.jnt_actfrcrange[~ours.jnt_actfrclimited] = 0
    for field in (*FIELDS, *REBUILT.split()):
        expected, found = (
            np.clip(np.asarray(getattr(mj.opt, field[4:]) if "." in field else getattr(mj, field), float), -1e10, 1e10)
            for mj in (original, ours)
        )
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, err_msg=field)
