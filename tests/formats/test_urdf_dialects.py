"""What a URDF means, in the spellings of ROS, Bullet, Gazebo and Isaac Gym."""

import numpy as np
import pytest
import trimesh
from formats.mjcf_oracle import assert_exports, build, load
from formats.mjcf_scenes import write
from formats.urdf_text import ROBOT, joint, link, mesh_part, urdf

import kinestage as ks
from kinestage import spatial

BOX = '<collision><origin xyz="0 0 .3"/><geometry><box size=".3 .2 .1"/></geometry></collision>'
BOX_MOMENTS = np.array([0.05, 0.1, 0.13]) / 12  # per kg
BALL = '<collision><geometry><sphere radius=".1"/></geometry></collision>'


def messages(caplog, code):
    return [record.getMessage() for record in caplog.records if record.diagnostic_code == code]


def run(model, steps, force=None, backend="native"):
    state, control = model.state(), model.control()
    if force is not None:
        control.joint_f[:] = force
    ks.solvers.SolverMuJoCo(model, backend=backend).step(state, state, control, substeps=steps)
    return state


def arm(kind, inside, moving=None):
    return urdf('<link name="a"/>', moving or link("b"), joint("j", kind, "a", "b", inside))


def words(values):
    return " ".join(map(str, values))


@pytest.mark.parametrize("seed", range(4))
def test_random_trees_compile_as_in_mujocos_own_urdf_parser(seed):
    rng, parts = np.random.default_rng(seed), ['<mujoco><compiler fusestatic="false"/></mujoco><link name="world"/>']

    def origin():
        return f'<origin xyz="{words(rng.normal(size=3))}" rpy="{words(rng.uniform(-3, 3, 3))}"/>'

    for index in range(12):
        shape = rng.choice(
            ['box size=".1 .2 .3"', 'cylinder radius=".1" length=".3"', 'capsule radius=".1" length=".4"']
        )
        text = link(index, f"<collision>{origin()}<geometry><{shape}/></geometry></collision>", 2, (3, 4, 5), origin())
        kind = rng.choice(["revolute", "continuous", "prismatic", "fixed", "planar", "spherical"])
        inside = f'{origin()}<axis xyz="{words(rng.normal(size=3))}"/><dynamics damping=".1" friction=".2"/>'
        parts += [text.replace('ixy="0"', 'ixy=".3"').replace('iyz="0"', 'iyz="-.2"')]
        parts += [joint(f"j{index}", kind, rng.integers(index) if index else "world", index, inside)]
    model, theirs = build(urdf(*parts)), load(urdf(*parts))
    ours = ks.solvers.SolverMuJoCo(model, backend="native").mj_model
    assert ours.names.split(b"\0")[1:14] == theirs.names.split(b"\0")[1:14]
    for field in ("body_pos", "body_ipos", "dof_damping", "dof_frictionloss", "dof_M0", "geom_pos", "geom_size"):
        np.testing.assert_allclose(getattr(ours, field), getattr(theirs, field), 1e-6, 1e-12, err_msg=field)
    for field in ("body_quat", "geom_quat"):
        np.testing.assert_allclose(np.abs((getattr(ours, field) * getattr(theirs, field)).sum(1)), 1)


@pytest.mark.parametrize(
    ("inertial", "mass", "centre", "moments"),
    [
        ("", 3, 0.3, 3 * BOX_MOMENTS),
        ("<inertial/>", 3, 0.3, 3 * BOX_MOMENTS),
        ('<inertial><density value="100"/></inertial>', 0.6, 0.3, 0.6 * BOX_MOMENTS),
        ('<inertial><mass value="2"/></inertial>', 2, 0, 2 * BOX_MOMENTS),
        ('<inertial><mass value="2"/><origin xyz="0 0 .2" rpy="1 0 0"/></inertial>', 2, 0.2, 2 * BOX_MOMENTS),
        ('<inertial><mass value="2"/><inertia ixx="3" iyy="4" izz="5"/></inertial>', 2, 0, (3, 4, 5)),
        ('<inertial><inertia ixx="3" iyy="4" izz="5"/></inertial>', 3, 0.3, (3, 4, 5)),
        ('<inertial><mass value="2"/></inertial><inertial><mass value="9"/></inertial>', 2, 0, 2 * BOX_MOMENTS),
    ],
)
def test_colliders_fill_in_what_an_inertial_leaves_out(inertial, mass, centre, moments):
    builder = ks.ModelBuilder()
    builder.default_shape_cfg.density = 500.0
    model = build(urdf(f'<link name="a">{inertial}{BOX}</link>'), builder, floating=True)
    np.testing.assert_allclose([model.body_mass[0], *model.body_com[0]], [mass, 0, 0, centre], atol=1e-12)
    np.testing.assert_allclose(model.body_inertia[0], np.diag(moments), atol=1e-12)


@pytest.mark.parametrize("collapse", [False, True])
def test_a_robot_weighs_what_it_states(collapse):
    bare = [f'<link name="{name}">{BOX}</link>' for name in ("shell", "cross", "pad")]
    joints = joint("i", "fixed", "shell", "a"), joint("j", "continuous", "a", "cross")
    joints += joint("k", "prismatic", "cross", "b"), joint("l", "fixed", "b", "pad")
    model = build(
        urdf(*bare, link("a", mass=5), link("b", mass=2), *joints), floating=True, collapse_fixed_joints=collapse
    )
    assert model.body_mass.sum() == pytest.approx(7, abs=2e-6)


def boxes(*centres):
    return [trimesh.creation.box((0.1,) * 3).apply_translation(centre) for centre in centres]


ELL = ((0, 0, 0), (0.1, 0, 0), (0.2, 0, 0), (0, 0.1, 0), (0, 0.2, 0))


@pytest.mark.parametrize("name", ["a.stl", "a.obj", "a.glb"])
@pytest.mark.parametrize("inside_out", [False, True])
def test_a_mesh_weighs_as_its_solid(name, inside_out, tmp_path, caplog):
    mesh = trimesh.util.concatenate(boxes(*ELL))
    mesh.faces = mesh.faces[:, ::-1] if inside_out else mesh.faces
    robot = urdf('<link name="a">', mesh_part("collision", name, 'scale="-2 1 1"'), "</link>")
    model = build(write(tmp_path, {"r.urdf": robot, name: mesh.export(file_type=name[2:])}))
    twin = ks.ModelBuilder()
    body = twin.add_body()
    for x, y, z in ELL:
        twin.add_shape_box(body, xform=ks.transform((-2 * x, y, z)), hx=0.1, hy=0.05, hz=0.05)
    for key in ("body_mass", "body_com", "body_inertia"):
        np.testing.assert_allclose(getattr(model, key), getattr(twin, key), 1e-5, 1e-6)
    assert not caplog.records


def test_an_open_mesh_weighs_as_its_hull(tmp_path, caplog):
    mesh = boxes((1, 0, 0))[0]
    mesh.faces = mesh.faces[2:]
    robot = urdf('<link name="a">', mesh_part("collision", "a.stl"), "</link>")
    model = build(write(tmp_path, {"r.urdf": robot, "a.stl": mesh.export(file_type="stl")}))
    np.testing.assert_allclose([model.body_mass[0], *model.body_com[0]], [1, 1, 0, 0], atol=1e-5)
    assert "not closed" in messages(caplog, "inertia-corrected")[0]


@pytest.mark.parametrize("keyword", ["o", "g"])
def test_each_solid_of_an_obj_collides_as_its_own_hull(keyword, tmp_path):
    text = trimesh.Scene(boxes((-0.3, 0, 0), (0.3, 0, 0))).export(file_type="obj").replace("\no ", f"\n{keyword} ")
    robot = urdf(link("a", mesh_part("visual", "a.obj") + mesh_part("collision", "a.obj")))
    builder = ks.ModelBuilder()
    builder.add_urdf(write(tmp_path, {"r.urdf": robot, "a.obj": text}))
    assert [len(mesh.triangles) for mesh in builder.shape_source] == [24, 12, 12]
    for x in (0, 0.3):
        builder.add_shape_sphere(builder.add_body(xform=ks.transform((x, 0, 0.16))), radius=0.1)
    model = builder.finalize()
    between, above = run(model, 200).body_q[1:, 2]
    assert between < -0.5
    assert above == pytest.approx(0.15, abs=2e-3)
    assert_exports(model, tmp_path / "out.xml")


@pytest.mark.parametrize(
    "spelling",
    ["0, .1, .5", "0,.1,0.5", " 0 ,\t.1 ;\n5e-1, ", "0 .1 .5 7", "0. 0.1. 0.5f"],
)
def test_stray_separators_change_nothing(spelling):
    np.testing.assert_array_equal(build(ROBOT.replace("0 .1 .5", spelling)).joint_X_p, build(ROBOT).joint_X_p)


@pytest.mark.parametrize("text", [ROBOT + "\r\n\0\0", ROBOT + "\x1a", ROBOT.replace('name="r"', 'name="R&D"')])
def test_stray_bytes_change_nothing(text, tmp_path):
    assert build(write(tmp_path, {"r.urdf": text})).body_label == build(ROBOT).body_label


def test_a_quaternion_is_the_same_turn_as_its_angles():
    quat = build(ROBOT).joint_X_p[1, 3:]
    model = build(ROBOT.replace('rpy=".3 -.2 .5"', f'quat_xyzw="{words(2 * quat)}"'))
    np.testing.assert_allclose(model.joint_X_p[1, 3:], quat)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("<dynamics", "<dynamic", "<dynamic> in 'shoulder'"),
        ('rpy="0 1 0"', 'ryp="0 1 0"', "<origin ryp> in 'flange'"),
        ("<mimic", '<limit upper="9"/><mimic', "<limit> (repeated) in 'grip'"),
        ('<mass value="3"/>', '<mass value="3"/><scale value="2"/>', "<inertial><scale> in 'base'"),
        ('name="hull"', 'concave="yes"', "<collision concave>"),
        ("</robot>", '<gazebo reference="arm"><gravity>0</gravity></gazebo></robot>', "<gazebo><gravity> in 'arm'"),
        ("</robot>", '<gazebo reference="ram"><mu1>0</mu1></gazebo></robot>', "<gazebo><mu1> in 'ram'"),
        ("</robot>", '<gazebo><plugin filename="libmimic.so"/></gazebo></robot>', "libmimic.so"),
        ("</robot>", '<loop_joint name="bar"/></robot>', "<loop_joint> in 'bar'"),
    ],
)
def test_what_could_be_physics_is_reported(old, new, named, caplog):
    build(ROBOT.replace(old, new))
    assert [named in message for message in messages(caplog, "urdf-ignored")] == [True]


def test_what_cannot_be_physics_is_not(caplog):
    gazebo = '<gazebo reference="base"><material>Red</material><sensor/><plugin filename="libcamera.so"/></gazebo>'
    build(ROBOT.replace("</robot>", f"{gazebo}<transmission><type/></transmission><ros2_control/></robot>"))
    assert not caplog.records


@pytest.mark.parametrize(
    ("in_link", "in_robot"),
    [
        ('<contact><lateral_friction value=".2"/></contact>', "<mu1>.7</mu1>"),
        ("", "<mu1> .2 </mu1><mu2>.2</mu2>"),
        ("", '<mu1 value=".2"/>'),
        ("", "<collision><surface><friction><ode><mu>.2</mu></ode></friction></surface></collision>"),
    ],
)
def test_a_link_slides_with_the_friction_that_it_states(in_link, in_robot, caplog):
    builder = ks.ModelBuilder(gravity=(4, 0, -10))
    builder.add_ground_plane(height=0.25)
    text = urdf(link("a", BOX + in_link, origin='<origin xyz="0 0 .3"/>'), f'<gazebo reference="a">{in_robot}</gazebo>')
    assert run(build(text, builder, floating=True), 500).joint_qd[0] == pytest.approx(4 - 0.2 * 10, rel=0.03)
    assert not caplog.records


@pytest.mark.parametrize(
    ("in_link", "in_robot"),
    [
        ('<contact><stiffness value="4000"/><damping value="90"/></contact>', "<kp>9</kp>"),
        ("", "<kp>4e3</kp><kd>90</kd>"),
        ("", "<collision><surface><contact><ode><kp>4000</kp><kd>90</kd></ode></contact></surface></collision>"),
    ],
)
def test_a_link_sinks_in_by_its_contact_stiffness(in_link, in_robot, caplog):
    builder = ks.ModelBuilder()
    builder.add_ground_plane(height=-0.1)
    text = urdf(link("a", BALL + in_link, mass=3), f'<gazebo reference="a">{in_robot}</gazebo>')
    assert run(build(text, builder, floating=True), 700).joint_q[2] == pytest.approx(-3 * 9.81 / 4000, rel=1e-3)
    assert not caplog.records


def test_bullets_restitutions_are_multiplied():
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    builder.add_ground_plane(height=-0.13, cfg=ks.ModelBuilder.ShapeConfig(restitution=0.9))
    model = build(urdf(link("a", BALL + '<contact><restitution value=".5"/></contact>')), builder, floating=True)
    model.joint_qd[2] = -2
    assert run(model, 30).joint_qd[2] == pytest.approx(2 * 0.45, abs=0.021)


def test_a_huge_friction_does_not_let_a_wheel_sink(caplog):
    builder = ks.ModelBuilder()
    builder.add_ground_plane(height=-0.1)
    model = build(urdf(link("a", BALL), '<gazebo reference="a"><mu1>1e5</mu1></gazebo>'), builder, floating=True)
    assert run(model, 500).joint_q[2] > -3e-3
    assert messages(caplog, "friction-capped")


def test_bullets_plane_and_rolling_friction():
    plane = '<collision><geometry><plane normal="0 1 0"/></geometry></collision>'
    speeds = []
    for contact in ("", '<contact><rolling_friction value=".02"/></contact>'):
        parts = (
            link("world", plane),
            link("b", BALL + contact, inertia=(0.004,) * 3),
            joint("j", "floating", "world", "b", '<origin xyz="0 .1 0"/>'),
        )
        speeds.append(run(build(urdf(*parts), ks.ModelBuilder(gravity=(1, -10, 0))), 500).body_qd[0, 0])
    assert speeds[0] == pytest.approx(5 / 7, rel=0.01)
    assert speeds[1] < speeds[0] / 5


@pytest.mark.parametrize(
    ("limit", "start", "end"),
    [
        ('lower=".2" upper=".5"', 0.2, 0.2),
        ('lower="-.5" upper="-.2"', -0.2, -0.5),
        ('lower=".3" upper=".3"', 0.3, 0.3),
        ('lower="0" upper="0"', 0, -9.81 / 2),
        ('lower="1" upper="-1"', 0, -9.81 / 2),
    ],
)
def test_a_slider_starts_inside_its_limits_and_falls_to_them(limit, start, end):
    builder = ks.ModelBuilder()
    model = build(arm("prismatic", f'<axis xyz="0 0 1"/><limit {limit}/>'), builder)
    assert model.joint_q[0] == model.joint_target_q[0] == builder.body_q[1][2] == start
    assert run(model, 500).joint_q[0] == pytest.approx(end, rel=3e-3)


def follower(name, leader, limit, mimic):
    return link(name, mass=0.005, inertia=(1e-6,) * 3) + joint(
        name, "revolute", "a", name, f'<limit {limit}/><mimic joint="{leader}" {mimic}/>'
    )


def test_mimics_start_where_they_hold_and_inside_their_own_limits(caplog):
    chain = follower("c", "j", 'lower="-9" upper="9"', 'multiplier="2" offset=".1"')
    chain += follower("d", "c", 'lower="-9" upper="-.5"', 'multiplier="-1"')
    wrong_way = follower("e", "j", 'lower="0" upper="1"', 'multiplier="-1"')
    model = build(arm("revolute", '<limit lower="0" upper="1"/>', link("b") + chain + wrong_way))
    start = dict(zip(model.joint_dof_label, model.joint_q))
    assert start == pytest.approx({"j": 0.2, "c": 0.5, "d": -0.5, "e": -0.2})
    assert np.abs(run(model, 50).joint_qd).max() < 1e-6
    assert "'e'" in messages(caplog, "urdf-ignored")[0]


@pytest.mark.parametrize(("backend", "dtype", "timestep"), [("native", np.float64, 0.01), ("fused", np.float32, 0.002)])
def test_limits_and_mimics_hold_on_light_links(backend, dtype, timestep):
    builder = ks.ModelBuilder(timestep=timestep)
    fingers = link("b", mass=0.005, inertia=(1e-5,) * 3) + follower("c", "j", "", 'multiplier="-1"')
    builder.add_urdf(arm("revolute", '<limit lower="0" upper="1"/>', fingers))
    q = run(builder.finalize(dtype=dtype), 300, (0.02, 0.0), backend).joint_q
    assert np.abs(q).max() < 5e-3


def test_limit_gains_still_replace_the_hard_limit():
    model = build(arm("prismatic", '<axis xyz="0 0 1"/><limit lower="0" upper="1"/>'))
    solver, state = ks.solvers.SolverMuJoCo(model, backend="native"), model.state()
    model.joint_limit_ke[0], model.joint_limit_kd[0] = 1000.0, 60.0
    solver.notify_model_changed(ks.ModelFlags.JOINT_DOF_PROPERTIES)
    solver.step(state, state, substeps=1000)
    assert state.joint_q[0] == pytest.approx(-9.81 / 1000, rel=0.02)


def test_a_planar_joint_takes_the_default_drive():
    builder = ks.ModelBuilder()
    builder.default_joint_cfg.target_ke, builder.default_joint_cfg.target_kd = 200.0, 30.0
    model = build(arm("planar", '<axis xyz="0 0 1"/>'), builder)
    model.joint_target_q[:] = 0.1, -0.2, 0.3
    np.testing.assert_allclose(
        run(model, 1000).body_q[1], ks.transform((0.1, -0.2, 0), (0, 0, np.sin(0.15), np.cos(0.15))), atol=1e-4
    )


@pytest.mark.parametrize(
    ("limit", "reaches"),
    [('lower=".2" upper=".8" twist=".4"', (0.2, 0.8, 0.4)), ('lower="0" upper=".5"', (0.5, 0.5, 0.5))],
)
def test_a_spherical_joint_keeps_to_its_limits(limit, reaches):
    model = build(arm("spherical", f"<limit {limit}/>"))
    for axis, reach in zip(np.eye(3), reaches):
        np.testing.assert_allclose(
            spatial.quat_to_rotvec(run(model, 1000, axis).body_q[1, 3:]), reach * axis, atol=1e-3
        )


def test_only_the_links_that_overlap_at_the_start_pass_through_each_other(caplog):
    def slider(name, x, limit=""):
        return link(name, BALL) + joint(name, "prismatic", "a", name, f'<origin xyz="{x} 0 0"/>{limit}')

    clear = slider("moved", 0, '<limit lower="-2" upper="-1"/>') + slider("touching", 0.35)
    loose = link("loose", BALL) + joint("f", "floating", "a", "loose", '<origin xyz="-1 0 .19"/>')
    model = build(urdf('<link name="a"/>', slider("b", 0), slider("c", 0.15), clear, loose))
    assert model.body_filter_pair.tolist() == [[1, 2]]
    assert ["'b' and 'c'" in message for message in messages(caplog, "overlap-filtered")] == [True]
    assert np.abs(run(model, 50).joint_qd[:2]).max() < 1e-9
