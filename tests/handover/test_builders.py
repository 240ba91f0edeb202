"""What `to_newton` puts into Newton's builder."""

import subprocess
import sys

import handover_scenes as scenes
import mujoco as mj
import numpy as np
import pytest
from handover_scenes import ASKEW, TWISTED, Dof, link
from newton_runs import distance, newton, rows, wp
from usd_scenes import codes

import kinestage as ks
from kinestage import spatial
from kinestage.solvers import mujoco

pytestmark = pytest.mark.xdist_group("newton")


def random_pose(rng):
    return ks.transform(rng.uniform(-1, 1, 3), spatial.normalize(rng.normal(size=4)))


def random_forest(rng):
    """Stacks of any motions, with joints in any order and outside articulations."""
    builder = ks.ModelBuilder()
    bodies = [link(builder, f"b{index}", com=rng.uniform(-1, 1, 3)) for index in range(6)]
    for child in rng.permutation(bodies).tolist():
        kinds = [(3,), (2,), (1,), (3, 3), (2, 3), (3, 2, 3), (2, 1), (2, 2, 3, 3), (3, 3, 3, 3), ()][rng.integers(10)]
        square, anchor = spatial.quat_to_matrix(random_pose(rng).q), rng.uniform(-1, 1, 3)
        axes, anchors = (rng.normal(size=(4, 3)) for _ in range(2))
        if rng.random() < 0.5:
            axes, anchors = np.tile(square, (2, 1)), [anchor] * 4
        motions = [(ks.DofType(kind), Dof(axis=axes[i], anchor=anchors[i])) for i, kind in enumerate(kinds)]
        frames = {"parent_xform": random_pose(rng), "child_xform": random_pose(rng)}
        builder.add_joint_motions(ks.JointType.D6, int(rng.integers(-1, child)), child, motions, **frames)
    q = rng.uniform(-1, 1, builder.joint_coord_count)
    quats = np.unique(np.array(builder.joint_dof_coord, int)[np.equal(builder.joint_dof_type, 1)])[:, None] + range(4)
    q[quats] = spatial.normalize(q[quats])
    builder.joint_q, builder.joint_qd = q.tolist(), rng.normal(size=builder.joint_dof_count).tolist()
    return builder


@pytest.mark.parametrize("seed", range(12))
def test_newtons_kinematics_put_every_body_where_ours_do(seed):
    builder = ks.ModelBuilder()
    builder.replicate(random_forest(np.random.default_rng(seed)), 2, spacing=(3, 0, 0), label_prefixes=["x", "y"])
    model, ours = ks.to_newton(builder).finalize(), builder.finalize()
    state, bodies = model.state(), rows(model, builder.body_label)
    state.body_q.zero_()
    newton.eval_fk(model, model.joint_q, model.joint_qd, state)
    assert distance(state.body_q.numpy()[bodies], ours.state().body_q) < 2e-5
    assert distance(state.body_q.numpy(), model.body_q.numpy()) < 2e-5
    np.testing.assert_allclose(state.body_qd.numpy()[bodies], ours.state().body_qd, atol=1e-4)
    assert np.isclose(model.body_mass.numpy().sum(), ours.body_mass.sum())
    assert model.joint_child.numpy().tolist() == list(range(model.body_count))


def test_the_builder_is_as_newtons_own_calls_leave_it():
    def build(builder):
        free, arm = builder.add_body(label="free"), builder.add_link(label="arm")
        builder.add_shape_capsule(free, radius=0.1, half_height=0.2, color=(1, 0, 0))
        builder.add_shape_cylinder(arm, radius=0.3, half_height=0.1, color=(1, 0, 0))
        builder.add_shape_ellipsoid(arm, color=(1, 0, 0))
        limits = {"limit_lower": -1.0, "limit_upper": 2.0, "target_ke": 5.0, "effort_limit": 9.0, "rest_q": 0.5}
        builder.add_articulation([builder.add_joint_revolute(-1, arm, axis=(0, 1, 0), label="hinge", **limits)])
        return builder

    got, wanted = ks.to_newton(build(ks.ModelBuilder())), build(newton.ModelBuilder())
    for builder in got, wanted:
        builder.add_shape_sphere(1, xform=wp.transform((1, 0, 0), wp.quat_identity()), color=(0, 1, 0))
    got.joint_effort_limit[:6], got.joint_limit_ke[:6] = wanted.joint_effort_limit[:6], wanted.joint_limit_ke[:6]
    for name, values in vars(wanted).items():
        if isinstance(values, list) and values and not isinstance(values[0], str | type(None)):
            np.testing.assert_allclose(getattr(got, name), values, rtol=1e-5, atol=1e-6, err_msg=name)
        elif isinstance(values, list | int) or name in ("body_shapes", "joint_parents", "joint_children"):
            assert name == "_custom_schema_epoch" or getattr(got, name) == values, name


@pytest.mark.parametrize("seed", range(20))
def test_the_same_shapes_collide(seed):
    """Spheres that all overlap, told apart by their radii."""
    rng, scene = np.random.default_rng(seed), ks.ModelBuilder()
    for child in range(6):
        parent, body = int(rng.integers(-1, child)), link(scene, f"b{child}")
        if rng.random() < 0.3:
            scene.add_joint_fixed(parent, body)
        else:
            axes = [Dof(axis="x"), Dof(axis=(1, 1, 0))][: rng.integers(1, 3)]
            scene.add_joint_d6(parent, body, angular_axes=axes, collision_filter_parent=bool(rng.random() < 0.8))
    for shape, body in enumerate([-1, *range(6), *rng.integers(0, 6, 3).tolist()]):
        cfg = ks.ShapeConfig(collision_group=int(rng.choice([1, 1, 2, -1, 0])) if seed % 2 else 1)
        masks = {f"mujoco:{name}": int(rng.integers(0, 4)) for name in ("contype", "conaffinity")}
        pose = ks.transform(rng.uniform(-0.1, 0.1, 3))
        scene.add_shape_sphere(body, xform=pose, radius=1 + shape, cfg=cfg, custom_attributes=masks)
    scene.add_shape_collision_filter_pair(1, 4)
    scene.tables.append("body_filter", {"body_filter_pair": (int(rng.integers(-1, 4)), 5)})
    scene.add_shape_sphere(scene.add_body(), radius=12.0, custom_attributes=dict.fromkeys(masks, 0))
    mujoco.add_contact_pair(scene, 2, 10)
    builder = ks.ModelBuilder()
    builder.add_shape_sphere(-1, radius=11.0)
    builder.replicate(scene, 2)

    compiled = ks.solvers.SolverMuJoCo(builder.finalize(), backend="native").mj_model
    data = mj.MjData(compiled)
    mj.mj_kinematics(compiled, data)
    mj.mj_collision(compiled, data)
    model = ks.to_newton(builder).finalize()
    pairs, bodies = model.shape_contact_pairs.numpy(), model.shape_body.numpy()
    still = np.append(np.isin(model.body_label, still_bodies(scene)), True)[bodies]
    pairs = pairs[~still[pairs].all(1) & (model.shape_world.numpy()[pairs].max(1) == 1)]
    wanted = {frozenset(radii) for radii in compiled.geom_size[data.contact.geom, 0].tolist()}
    got = {frozenset(radii) for radii in model.shape_scale.numpy()[pairs, 0].tolist()}
    assert got == wanted and wanted


def still_bodies(scene):
    still = {-1}
    for kind, parent, child in zip(scene.joint_type, scene.joint_parent, scene.joint_child):
        still |= {child} if kind == ks.JointType.FIXED and parent in still else set()
    return [scene.body_label[body] for body in still - {-1}]


def test_bodies_that_all_avoid_each_other_need_no_pairs():
    builder = ks.ModelBuilder()
    builder.add_ground_plane()
    for _ in range(30):
        builder.add_shape_sphere(builder.add_body(), custom_attributes={"mujoco:conaffinity": 0})
    handed = ks.to_newton(builder)
    assert not handed.shape_collision_filter_pairs and len(handed.finalize().shape_contact_pairs) == 30


def test_assets_are_shared_and_a_colliding_mesh_is_its_hull():
    builder, corners = ks.ModelBuilder(), np.vstack([np.zeros(3), np.eye(3)])
    mesh = ks.Mesh(corners, [0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3])
    body = builder.add_body()
    builder.add_shape_mesh(body, mesh=mesh, scale=(1, 2, 3))
    builder.add_shape_mesh(body, mesh=mesh, cfg=ks.ShapeConfig(has_shape_collision=False))
    builder.add_site(body)
    builder.add_shape_heightfield(heightfield=ks.Heightfield([[1, 2, 3], [2, 5, 1]], 2, 3, hx=4.0, hy=2.0))
    handed = ks.to_newton(builder)
    assert [kind.name for kind in handed.shape_type] == ["CONVEX_MESH", "MESH", "SPHERE", "HFIELD"]
    assert handed.shape_source[0] is handed.shape_source[1] and handed.shape_flags == [7, 1, 8, 7]
    np.testing.assert_array_equal(handed.shape_source[0].vertices, corners)
    field = handed.shape_source[3]
    np.testing.assert_allclose(field.min_z + field.data * (field.max_z - field.min_z), [[1, 2, 3], [2, 5, 1]])
    assert (field.hx, field.hy) == (4, 2) and handed.finalize().shape_count == 4


def loop_gaps(model):
    """How far each loop joint's two frames are apart, and the poses between them."""
    poses, loops = np.vstack([model.body_q.numpy(), spatial.IDENTITY]), model.joint_articulation.numpy() < 0
    first, second = (
        spatial.transform_multiply(poses[bodies.numpy()[loops]], frames.numpy()[loops])
        for bodies, frames in ((model.joint_parent, model.joint_X_p), (model.joint_child, model.joint_X_c))
    )
    return distance(first, second)


def test_connects_and_welds_become_joints_that_hold_at_the_start():
    scene = ks.ModelBuilder()
    a, b = (link(scene, name, xform=pose) for name, pose in (("a", ASKEW), ("b", TWISTED)))
    for body in a, b:
        scene.add_joint_free(body)
    mujoco.add_equality_connect(scene, a, b, anchor=(0.1, 0.2, 0.3), label="pin")
    mujoco.add_equality_connect(scene, a, -1, anchor=(0.3, 0.2, 0.1), label="nail", enabled=False)
    mujoco.add_equality_weld(scene, b, -1, label="glue")
    mujoco.add_equality_weld(scene, a, b, torquescale=0.0, label="loose")
    builder = ks.ModelBuilder()
    builder.replicate(scenes.placed(scene), 2, spacing=(5, 0, 0))
    model = ks.to_newton(builder).finalize()
    assert model.joint_label[2:6] == model.joint_label[8:] == ["pin", "nail", "glue", "loose"]
    assert [ks.JointType(kind).name for kind in model.joint_type.numpy()[2:6]] == ["BALL", "BALL", "FIXED", "BALL"]
    assert model.joint_enabled.numpy()[2:6].tolist() == [True, False, True, True]
    assert model.mujoco.equality_constraint_target.numpy().tolist() == [2, 3, 4, 5, 8, 9, 10, 11]
    assert loop_gaps(model) < 1e-5


def test_mjcf_equalities_hold_at_the_reference_pose_or_between_sites():
    builder = ks.ModelBuilder()
    builder.add_mjcf(
        """<mujoco><worldbody><site name="s" pos="1 0 1" euler="0 0 30"/>
        <body name="a" pos="1 0 0" euler="0 0 30"><joint ref="20"/><geom size=".1"/><site name="t" pos="0 0 1"/></body>
        <body name="b" pos="0 1 0" euler="10 20 30"><joint type="slide"/><geom size=".1"/></body></worldbody>
        <equality><connect body1="a" body2="b" anchor="0 1 2"/><weld body1="b" body2="a" anchor="1 2 0"/>
        <weld site1="t" site2="s"/></equality></mujoco>""",
        xform=ASKEW,
    )
    assert loop_gaps(ks.to_newton(builder).finalize()) < 1e-5
    builder.joint_q[1] = 0.25
    assert loop_gaps(ks.to_newton(builder).finalize()) > 0.2


def test_a_rope_keeps_its_range():
    builder = ks.ModelBuilder()
    builder.add_joint_distance(-1, link(builder, "bob"), min_distance=0.5, max_distance=2.0)
    handed = ks.to_newton(builder)
    assert (handed.joint_limit_lower[0], handed.joint_limit_upper[0]) == (0.5, 2.0)


def test_what_the_solvers_cannot_see_is_named(caplog):
    for scene in scenes.pendulum(), scenes.mimic(), scenes.stack():
        ks.to_newton(scene)
    assert not caplog.records
    builder = scenes.pendulum()
    mujoco.add_actuator_motor(builder, mujoco.ActuatorTarget.joint(0), label="motor")
    mujoco.add_tendon_fixed(builder, [(0, 1.0), (1, 2.0)], label="cord")
    mujoco.add_equality_joint(builder, 0, 1, polycoef=(0, 1, 2), label="cam")
    builder.joint_friction[1], builder.joint_armature[0], builder.mujoco.gravcomp[1] = 0.1, 0.1, 1.0
    ks.to_newton(builder)
    said = [(record.diagnostic_code, record.getMessage()) for record in caplog.records]
    for words in ("actuators 'motor'", "tendons 'cord'", "nonlinear 'cam'", "friction 'shoulder'", "gravity 'lower'"):
        assert any(code == "newton-cannot-see" and all(word in text for word in words.split()) for code, text in said)
    assert said[-1] == ("newton-solvers-differ", "only Featherstone has armature (1: 'elbow')") and len(said) == 6
    caplog.clear()
    ks.to_newton(scenes.stack_of_anchors())
    ks.to_newton(scenes.four_bar())
    assert codes(caplog) == {("newton-link-added", None), ("newton-solvers-differ", None)}


def test_what_newton_has_no_form_for_is_refused():
    builder = scenes.pendulum()
    builder.body_flags[1] = int(ks.BodyFlags.KINEMATIC)
    with pytest.raises(ks.UnsupportedPhysicsError, match="'lower', which is kinematic"):
        ks.to_newton(builder)
    builder = scenes.pendulum()
    builder.add_joint_d6(-1, 1, angular_axes=[Dof(axis="x"), Dof(axis=(1, 1, 0))], label="knot")
    with pytest.raises(ks.UnsupportedPhysicsError, match="'knot', which closes a loop"):
        ks.to_newton(builder)
    with pytest.raises(TypeError, match="kinestage"):
        ks.to_newton(newton.ModelBuilder())


def test_an_empty_builder_keeps_its_up_axis():
    handed = ks.to_newton(ks.ModelBuilder("Y"))
    assert handed.up_axis == newton.Axis.Y and np.allclose(handed.finalize().gravity.numpy(), (0, -9.81, 0))


def test_newton_is_loaded_only_on_use():
    program = """
import sys, kinestage as ks
ks.to_newton, ks.add_ovstage, ks.attach_ovstage
assert not {"newton", "warp"} & sys.modules.keys()
sys.modules["newton"] = None
try:
    ks.to_newton(ks.ModelBuilder())
except ks.MissingExtraError as error:
    print(error)
"""
    assert ".[newton]" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
