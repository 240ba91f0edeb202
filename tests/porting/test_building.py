"""The parts of Newton's builder that are layers over ours."""

import pickle

import numpy as np
import pytest
from mujoco import MjSpec

import kinestage as ks
from kinestage.model.geometry import is_closed
from kinestage.model.mass import shape_mass
from kinestage.solvers import mujoco


def run(builder, steps=50):
    model = builder.finalize()
    solver, state = ks.solvers.SolverMuJoCo(model, backend="native"), model.state()
    solver.step(state, state, model.control(), None, 0.002, substeps=steps)
    return state


def pose(rng, reach=0.3):
    return ks.transform(rng.uniform(-reach, reach, 3), rng.normal(size=4))


def tree(seed, floating):
    """A random tree of eight links in motion, half of them on fixed joints."""
    rng, builder, joints = np.random.default_rng(seed), ks.ModelBuilder(), []
    for link in range(8):
        builder.add_link(xform=pose(rng), label=f"link{link}")
        builder.add_shape_box(link, hx=0.05, hy=0.02, hz=0.03, xform=pose(rng, 0.1))
        parent, frames = int(rng.integers(link)) if link else -1, {"parent_xform": pose(rng), "child_xform": pose(rng)}
        if floating and not link:
            joints.append(builder.add_joint_free(link, **frames))
        elif link % 2:
            joints.append(builder.add_joint_revolute(parent, link, axis=rng.normal(size=3), **frames))
        else:
            joints.append(builder.add_joint_fixed(parent, link, **frames))
    builder.add_articulation(joints)
    builder.joint_qd = rng.normal(size=builder.joint_dof_count).tolist()
    return builder


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_collapsing_changes_no_motion(seed, floating):
    builder = ks.ModelBuilder()
    builder.replicate(tree(seed, floating), 2)
    before, masses = run(builder), builder.body_mass
    result = builder.collapse_fixed_joints()
    assert builder.body_count == builder.joint_count == len(masses) == 8 + 2 * floating
    assert len(result["body_merged_parent"]) == 16 - builder.body_count
    np.testing.assert_allclose(run(builder).body_q, before.body_q[list(result["body_remap"])], atol=1e-9)


def test_collapsing_keeps_what_is_named_and_what_collides(caplog):
    builder = tree(0, floating=False)
    ground = builder.add_ground_plane()
    mujoco.add_equality_connect(builder, 2, anchor=(0, 0, 0.1))
    builder.add_body_collision_filter_pair(6, 1)
    pairs = set(builder.shape_collision_filter_pairs)
    builder.collapse_fixed_joints(joints_to_keep=["joint_5"])
    assert builder.body_label == ["link1", "link2", "link3", "link4", "link5", "link7"]
    assert builder.mujoco.equality_constraint_body1 == [1]
    apart = {pair for pair in pairs if len({builder.shape_body[shape] for shape in pair}) == 2}
    assert apart <= set(builder.shape_collision_filter_pairs)
    assert (1, ground) not in builder.shape_collision_filter_pairs
    builder.collapse_fixed_joints(joints_to_keep=["elbow"])
    assert "'elbow', which is the label of no joint" in caplog.text


def test_filter_pairs_are_live():
    builder = ks.ModelBuilder()
    ball = builder.add_shape_sphere(builder.add_body(xform=ks.transform((0, 0, 0.1))), radius=0.1)
    ground = builder.add_ground_plane()
    builder.shape_collision_filter_pairs += [(ground, ball)]
    assert builder.finalize().shape_collision_filter_pairs == {(ball, ground)}
    assert run(builder).joint_q[2] < 0.06
    builder.shape_collision_filter_pairs.remove((ball, ground))
    assert run(builder).joint_q[2] > 0.099
    with pytest.raises(IndexError):
        builder.shape_collision_filter_pairs = [(0, 2)]


def test_removing_a_joints_pair_lets_its_bodies_collide():
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    first, second = builder.add_link(), builder.add_link()
    apart = ks.transform((0.15, 0, 0))
    builder.add_articulation([builder.add_joint_free(first), builder.add_joint_prismatic(0, 1, parent_xform=apart)])
    for body in (first, second):
        builder.add_shape_sphere(body, radius=0.1)
    assert builder.shape_collision_filter_pairs == [(0, 1)]
    assert run(builder).joint_q[7] == 0
    builder.shape_collision_filter_pairs.clear()
    assert run(builder).joint_q[7] > 0.03


@pytest.mark.parametrize("name", ["shape_material_friction", "joint_target", "default_body_armature"])
def test_a_misspelt_column_is_refused(name):
    builder = ks.ModelBuilder()
    for owner in (builder, builder.finalize()):
        with pytest.raises(AttributeError, match=name):
            setattr(owner, name, [0.1])
        owner.my_notes = "kept"


def test_poses_have_parts_and_labels_take_paths():
    builder = ks.ModelBuilder()
    builder.add_builder(tree(0, floating=True))
    builder.joint_X_p[1].p = (1, 2, 3)
    assert (builder.joint_X_p[1] * ks.transform()).p == (1, 2, 3)
    assert builder.shape_transform[2].q == tuple(builder.finalize().shape_transform[2, 3:])
    builder = pickle.loads(pickle.dumps(builder))
    assert builder.finalize().joint_X_p[1, :3].tolist() == [1, 2, 3]
    assert builder.body_label.index("robot/worldbody/link0/link3") == 3
    builder.add_link(label="link3")
    with pytest.raises(ValueError, match="2 are 'link3'"):
        builder.body_label.index("robot/link3")


def test_attribute_records_are_live():
    builder = ks.ModelBuilder()
    builder.add_shape_sphere(builder.add_body())
    gravcomp = builder.custom_attributes["mujoco:gravcomp"]
    assert (gravcomp.frequency, gravcomp.default, gravcomp.values) == (ks.Model.AttributeFrequency.BODY, 0, {})
    gravcomp.values[0] = 1.0
    assert run(builder).joint_q[2] == pytest.approx(0, abs=1e-12)
    gravcomp.values = {1: 0.5}
    builder.add_body()
    assert builder.finalize().mujoco.gravcomp.tolist() == [0, 0.5]
    builder.add_custom_frequency(builder.CustomFrequency("mark", "my"))
    builder.add_custom_attribute(builder.CustomAttribute("size", float, "my:mark", namespace="my", default=2.0))
    builder.add_custom_values_batch([{"my:size": 1.0}, {"my:size": None}])
    assert builder.custom_attributes["my:size"].values == [1, 2]
    assert builder.finalize().custom_frequency_counts["my:mark"] == 2


def test_world_gravity_has_a_vector_per_world():
    builder = ks.ModelBuilder()
    builder.replicate(tree(0, floating=True), 2)
    builder.world_gravity = [(0, 0, -1), (0, 0, -2)]
    assert builder.world_gravity[1] == (0, 0, -2)
    assert builder.finalize().gravity[:2, 2].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("mesh", "volume", "extents"),
    [
        (ks.Mesh.create_box(1, 2, 3), 48, (2, 4, 6)),
        (ks.Mesh.create_box(1, duplicate_vertices=False), 8, (2, 2, 2)),
        (ks.Mesh.create_sphere(2), 32 / 3 * np.pi, (4, 4, 4)),
        (ks.Mesh.create_ellipsoid(1, 2, 3), 8 * np.pi, (2, 4, 6)),
        (ks.Mesh.create_capsule(1, 2), 16 / 3 * np.pi, (2, 6, 2)),
        (ks.Mesh.create_capsule(1, 0), 4 / 3 * np.pi, (2, 2, 2)),
        (ks.Mesh.create_cylinder(1, 2, up_axis=ks.Axis.X), 4 * np.pi, (4, 2, 2)),
        (ks.Mesh.create_cylinder(0, 1, barrel_radius=1), 4 / 3 * np.pi, (2, 2, 2)),
        (ks.Mesh.create_cone(1, 3, up_axis=ks.Axis.Z), 2 * np.pi, (2, 2, 6)),
        (ks.Mesh.create_arrow(1, 2, cap_radius=2, cap_height=3), 6 * np.pi, (4, 5, 4)),
        (ks.Mesh.create_heightfield([[1, 1, 1], [3, 3, 3]], 2, 5), 20, (2, 5, 3)),
    ],
)
def test_created_meshes_are_the_solids(mesh, volume, extents):
    a, b, c = mesh.vertices[mesh.triangles.T]
    assert is_closed(mesh.vertices, mesh.triangles)
    assert (a * np.cross(b, c)).sum() / 6 == pytest.approx(volume, rel=0.02)
    assert shape_mass(ks.GeoType.MESH, (1, 1, 1), 1.0, mesh).mass == pytest.approx(volume, rel=0.02)
    np.testing.assert_allclose(np.ptp(mesh.vertices, axis=0), extents)
    np.testing.assert_allclose(np.linalg.norm(mesh.normals, axis=1), 1)


def test_a_general_dcmotor_is_the_shortcut():
    def motor():
        builder = tree(0, floating=False)
        return builder, mujoco.ActuatorTarget.joint(1)

    short, target = motor()
    settings = {"motorconst": (0.05,), "resistance": 2.0, "inductance": (0.01,), "controller": (1.0, 2.0, 0.1)}
    mujoco.add_actuator_dcmotor(short, target, input="pos", ctrl=0.5, **settings)
    given = {name: getattr(short.mujoco, f"actuator_{name}")[0] for name in ("dynprm", "gainprm", "biasprm", "actdim")}
    given |= dict.fromkeys(("dyntype", "gaintype", "biastype"), "dcmotor") | {"actearly": True, "ctrl": 0.5}
    general, target = motor()
    with pytest.raises(ValueError, match="takes no gains"):
        mujoco.add_actuator_general(general, target, **given)
    idle = run(general).joint_q
    mujoco.add_actuator_general(general, target, custom_attributes={"mujoco:actuator_ctrlspec": 1}, **given)
    assert run(general).joint_q.tolist() == run(short).joint_q.tolist() != idle.tolist()


def test_a_nominal_rating_allows_for_the_motors_damping():
    builder = tree(0, floating=False)
    mujoco.add_actuator_dcmotor(builder, mujoco.ActuatorTarget.joint(1), nominal=(12, 2, 50), damping=(0.004,))
    text = '<mujoco><actuator><dcmotor nominal="12 2 50" damping="0.004"/></actuator></mujoco>'
    assert builder.mujoco.actuator_gainprm[0] == MjSpec.from_string(text).actuators[0].gainprm.tolist()


def test_a_free_roots_target_velocity_turns_with_it():
    source, builder = ks.ModelBuilder(), ks.ModelBuilder()
    source.add_body()
    source.joint_target_qd = [1, 0, 0, 0, 2, 0]
    builder.add_builder(source, ks.transform(q=ks.quat_from_axis_angle((0, 0, 1), np.pi / 2)))
    assert builder.joint_target_qd == pytest.approx([0, 1, 0, -2, 0, 0])


def test_a_loop_weld_can_be_stiffened():
    def sag(**custom):
        builder = ks.ModelBuilder()
        builder.add_shape_sphere(builder.add_body(), radius=0.1)
        builder.add_joint_fixed(-1, 0, custom_attributes={f"mujoco:joint_{key}": each for key, each in custom.items()})
        return -run(builder, 200).body_q[0, 2]

    assert 0 < sag(solref=(0.004, 1), solimp=(0.999, 0.9999, 0.001, 0.5, 2)) < sag() / 100


def test_springs_given_in_mujocos_terms():
    builder = ks.ModelBuilder()
    for rest in (0.2, -0.4):
        spring = {"mujoco:dof_passive_stiffness": 3.0, "mujoco:dof_springref": rest, "mujoco:dof_ref": 0.1}
        builder.add_joint_prismatic(-1, builder.add_link(mass=1.0), custom_attributes=spring)
    model = builder.finalize()
    assert model.joint_rest_q.tolist() == pytest.approx([0.1, -0.5])
    assert model.joint_stiffness.tolist() == [3, 3]
