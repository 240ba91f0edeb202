import codecs
import subprocess
import sys

import mujoco
import numpy as np
import pytest
import trimesh
from formats.mjcf_oracle import POSE, assert_exports, assert_moves_like, build, load
from formats.mjcf_scenes import FACES, POINTS, mjcf, obj, stl, write
from formats.urdf_text import ROBOT, joint, link, mesh_part, urdf

import kinestage as ks

# The same robot, written by hand from the URDF specification.
TWIN = """<body name="base">{}<inertial pos="0 0 .01" mass="3" diaginertia=".03 .04 .05"/>
<body name="arm" pos="0 .1 .5" euler=".3 -.2 .5">
<joint name="shoulder" axis="0 1 1" range="-.1 .2" damping=".2" frictionloss=".05"/>
<inertial pos=".2 0 0" euler="0 .4 0" mass="1" diaginertia=".01 .02 .025"/>
<body name="tool" pos=".4 0 0" euler="0 1 0"><geom type="cylinder" size=".05 .1" contype="0" conaffinity="0" mass="0"/>
<body name="finger"><joint name="grip" type="slide" axis="1 0 0" range="-.3 .3"/>
<inertial pos="0 0 0" mass=".1" diaginertia=".001 .001 .001"/></body></body></body></body>"""
TWIN_REST = """<compiler angle="radian" eulerseq="XYZ"/><option integrator="implicitfast"/>
<default><joint solreflimit=".004 1" solimplimit=".9999 .9999"/></default>
<equality><joint joint1="grip" joint2="shoulder" polycoef=".01 -.5" solref=".004 1" solimp=".9999 .9999"/></equality>"""


def codes(caplog):
    return [record.diagnostic_code for record in caplog.records]


@pytest.mark.parametrize("floating", [None, False, True])
def test_a_robot_moves_as_its_mjcf_twin(floating, tmp_path):
    builder = ks.ModelBuilder(disable_contacts=True)
    model = build(ROBOT, builder, floating=floating)
    assert model.body_label == ["base", "arm", "tool", "finger"]
    assert model.joint_label == ["base_joint", "shoulder", "flange", "grip"]
    assert model.body_mass[0] == 3
    assert model.joint_q[-1] == 0.01  # where the mimic holds
    model.joint_q[-1] = 0.0
    assert_moves_like(model, load(mjcf(TWIN.format("<freejoint/>" if floating else ""), TWIN_REST)), steps=300)
    assert_exports(model, tmp_path / "out.xml")


def test_xform_places_the_root():
    np.testing.assert_allclose(build(ROBOT, xform=POSE, floating=True).state().body_q[0], POSE, atol=1e-12)


def test_limits_and_mimics_are_the_joints_own():
    model = build(ROBOT)
    assert (model.joint_effort_limit[0], model.joint_velocity_limit[0]) == (7, 2)
    assert model.joint_effort_limit[1] >= 1e10
    assert model.joint_mimic_joint.tolist() == [-1, -1, -1, 1]
    assert model.joint_mimic_coeffs[3].tolist() == [0.01, -0.5]


def test_a_lone_bound_leaves_the_other_at_zero():
    model = build(ROBOT.replace('lower="-.1" ', ""))
    assert (model.joint_limit_lower[0], model.joint_limit_upper[0]) == (0, 0.2)


def test_drives_and_materials_come_from_the_builder():
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    builder.default_joint_cfg = builder.JointDofConfig(target_ke=300.0, target_kd=10.0, armature=0.02, damping=0.7)
    builder.default_shape_cfg = builder.ShapeConfig(mu=0.3, ke=1e4, kd=50.0)
    model = build(ROBOT, builder)
    assert model.joint_target_ke.tolist() == [300, 0]  # the second follows the first
    assert model.joint_damping.tolist() == [0.2, 0.7]
    assert model.joint_armature.tolist() == [0.02, 0.02]
    collider = model.shape_label.index("barrel")
    assert (model.shape_material_mu[collider], *model.mujoco.solref[collider]) == pytest.approx((0.3, 0.04, 0.25))
    state, control = model.state(), model.control()
    control.joint_target_q[0] = 0.15
    ks.solvers.SolverMuJoCo(model).step(state, state, control, None, None, substeps=500)
    np.testing.assert_allclose(state.joint_q, (0.15, 0.01 - 0.5 * 0.15), atol=2e-3)


def test_a_robot_imposes_no_options_unless_it_states_them():
    assert build(ROBOT).mujoco.integrator == 3
    builder = ks.ModelBuilder()
    builder.add_urdf(ROBOT)
    assert build(mjcf("", '<option timestep=".01"/>'), builder).mujoco.timestep == 0.01
    model = build(ROBOT.replace("</robot>", '<mujoco><option timestep=".004"/></mujoco></robot>'))
    assert (model.mujoco.timestep, model.mujoco.integrator) == (0.004, 3)


def test_visuals_keep_their_colour_and_hide_colliders():
    model = build(ROBOT)
    flags = dict(zip(model.shape_label, model.shape_flags.tolist()))
    visible, collides = ks.ShapeFlags.VISIBLE, ks.ShapeFlags.COLLIDE_SHAPES
    assert flags == {"shell": visible, "hull": collides, "barrel": visible | collides}
    assert model.shape_color[model.shape_label.index("shell")].tolist() == [1, 0.5, 0]


def test_a_fixed_base_does_not_collide_with_the_next_link():
    ball = '<collision><geometry><sphere radius=".2"/></geometry></collision>'
    model = build(urdf(link("a", ball), link("b", ball), joint("j", "prismatic", "a", "b", '<origin xyz=".1 0 0"/>')))
    assert len(ks.solvers.SolverMuJoCo(model).outputs(model.state()).contacts["world"]) == 0


def test_every_joint_type_and_a_world_link():
    kinds = ("continuous", "planar", "floating", "spherical")
    parts = [link(kind) + joint(f"to_{kind}", kind, "base", kind, '<axis xyz="0 0 1"/>') for kind in kinds]
    model = build(urdf('<link name="world"/>', link("base"), joint("bolt", "fixed", "world", "base"), *parts))
    assert model.joint_label == ["bolt", *(f"to_{kind}" for kind in kinds)]
    assert model.joint_dof_dim.tolist() == [[0, 0], [0, 1], [2, 1], [3, 3], [0, 3]]
    state = model.state()
    ks.solvers.SolverMuJoCo(model).step(state, state, None, None, 0.001, substeps=1000)
    np.testing.assert_allclose(state.body_q[:, 2], (0, 0, 0, -9.81 / 2, 0), atol=0.01)


def test_collapsing_keeps_the_root_and_the_mimic():
    model = build(ROBOT, collapse_fixed_joints=True)
    assert model.body_label == ["base", "arm", "finger"]
    assert model.body_mass.sum() == pytest.approx(build(ROBOT).body_mass.sum())
    assert model.joint_mimic_joint.tolist() == [-1, -1, 1]


def test_a_gripper_hangs_from_an_arm():
    builder = ks.ModelBuilder()
    builder.add_urdf(ROBOT)
    model = build(ROBOT, builder, parent_body=2, xform=((0, 0, 1), (0, 0, 0, 1)))
    poses = model.state().body_q
    np.testing.assert_allclose(poses[4], ks.spatial.compose(poses[2], (0, 0, 1, 0, 0, 0, 1)), atol=1e-12)
    assert model.joint_mimic_joint[7] == 5


def text_stl():
    facets = ("".join(f"vertex {x} {y} {z}\r\n" for x, y, z in POINTS[face]) for face in FACES)
    return "solid s\n" + "".join(f"facet normal 0 0 0\nouter loop\n{f}endloop\nendfacet\n" for f in facets) + "endsolid"


@pytest.mark.parametrize(
    ("filename", "path", "environment"),
    [
        ("package://bot/meshes/a.stl", "src/bot/meshes/a.stl", {}),
        ("package://hand/a.STL", "src/hand/a.STL", {}),
        ("package://hand/a.stl", "ros/hand/a.stl", {"ROS_PACKAGE_PATH": "ros"}),
        ("package://hand/a.stl", "opt/share/hand/a.stl", {"AMENT_PREFIX_PATH": "opt"}),
        ("package://hand/a.stl", "src/grippers/hand/a.stl", {}),
        ("package://hand/a.stl", "ros/grippers/hand/a.stl", {"ROS_PACKAGE_PATH": "ros"}),
        ("file://$(find hand)/a.stl", "src/hand/a.stl", {}),
        ("package://given/a.stl", "elsewhere/a.stl", {}),
        ("package://renamed/meshes/a.stl", "src/bot/meshes/a.stl", {}),
        ("..\\meshes\\größe.stl", "src/bot/meshes/größe.stl", {}),
        ("file://{}/a%20b.stl", "a b.stl", {}),
        ("file://localhost{}/a.stl", "a.stl", {}),
        ("file:{}/a.stl", "a.stl", {}),
        ("file://../a.stl", "src/bot/a.stl", {}),
        ("package://bot/gr%C3%B6%C3%9Fe.stl", "src/bot/größe.stl", {}),
        ("100%25.stl", "src/bot/urdf/100%25.stl", {}),
        ("package://a.stl", "src/bot/urdf/a.stl", {}),
        ("bot/meshes/a.stl", "src/bot/meshes/a.stl", {}),
    ],
)
@pytest.mark.parametrize("content", [stl, text_stl])
def test_meshes_are_found(filename, path, environment, content, tmp_path, monkeypatch):
    for name, folder in environment.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    robot = urdf(link("a", mesh_part("collision", filename.format(tmp_path), 'scale="2 2 2"')))
    file = write(tmp_path, {"src/bot/urdf/r.urdf": robot, path: content()})
    model = build(file, packages={"given": tmp_path / "elsewhere"})
    corners = ks.spatial.transform_point(model.shape_transform[0], model.shape_source[0].vertices)
    np.testing.assert_allclose(np.sort(corners, 0), np.sort(2 * POINTS, 0), atol=1e-6)


def test_meshes_with_one_stem_stay_apart(tmp_path):
    robot = urdf(link("a", mesh_part("visual", "visual/a.obj") + mesh_part("collision", "collision/a.obj")))
    model = build(write(tmp_path, {"r.urdf": robot, "visual/a.obj": obj(POINTS * 3), "collision/a.obj": obj()}))
    visual, collider = (np.linalg.norm(mesh.vertices - mesh.vertices.mean(0)) for mesh in model.shape_source)
    assert visual == pytest.approx(3 * collider)


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("a.step", ks.UnsupportedPhysicsError),
        ("gone.stl", FileNotFoundError),
        *((name, ks.InvalidPhysicsError) for name in ("broken.stl", "cut.stl", "hollow.dae", "blank.obj")),
    ],
)
def test_an_unreadable_visual_is_reported_and_an_unreadable_collider_refused(name, error, tmp_path, caplog):
    files = {"hollow.dae": "<COLLADA/>", "broken.stl": stl()[:-20], "cut.stl": text_stl()[:-60], "blank.obj": ""}
    assert build(write(tmp_path, {"r.urdf": urdf(link("a", mesh_part("visual", name)))} | files)).shape_count == 0
    assert codes(caplog) == ["visual-skipped"]
    with pytest.raises(error, match=name.partition(".")[0]):
        build(write(tmp_path, {"r.urdf": urdf(link("a", mesh_part("collision", name)))}))


def test_an_impossible_inertia_is_raised_or_refused(caplog):
    robot = urdf(link("a", inertia=(1, 1, 3)))
    np.testing.assert_allclose(np.diag(build(robot).body_inertia[0]), (2, 2, 4))
    assert codes(caplog) == ["inertia-corrected"]
    builder = ks.ModelBuilder()
    builder.balance_inertia = False
    with pytest.raises(ks.InvalidPhysicsError, match="'a'"):
        builder.add_urdf(robot)


def test_a_moving_link_needs_mass_or_a_bound():
    robot = urdf(link("a"), '<link name="b"/>', joint("j", "continuous", "a", "b"))
    with pytest.raises(ks.InvalidPhysicsError, match=r"'b'.*mass"):
        build(robot)
    builder = ks.ModelBuilder()
    builder.bound_mass = builder.bound_inertia = 1e-3
    assert build(robot, builder).body_mass[1] == 1e-3


def test_what_real_files_get_away_with():
    extras = "<!-- a -- b --><gazebo><sensor:camera/></gazebo><transmission><joint name='shoulder'/></transmission>"
    assert build('\n<?xml version="1.0"?>' + ROBOT.replace("</robot>", extras + "</robot>")).body_count == 4


def collada():
    """The test mesh in millimetres, moved 1 m along X by its node, with a missing material and a broken camera."""
    numbers, corners = (" ".join(map(str, np.ravel(each))) for each in (POINTS * 1000, FACES))
    return f"""<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
    <asset><unit meter="0.001"/><up_axis>Y_UP</up_axis></asset>
    <library_cameras><camera id="c"><optics/></camera></library_cameras><library_geometries><geometry id="g"><mesh>
    <source id="p"><float_array id="f" count="{POINTS.size}">{numbers}</float_array><technique_common>
    <accessor source="#f" count="{len(POINTS)}" stride="3"><param name="X"/><param name="Y"/><param name="Z"/>
    </accessor></technique_common></source><vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
    <triangles count="{len(FACES)}"><input semantic="VERTEX" source="#v" offset="0"/><p>{corners}</p></triangles>
    </mesh></geometry></library_geometries><library_visual_scenes><visual_scene id="s"><node id="n">
    <translate>1000 0 0</translate><instance_camera url="#c"/>
    <instance_geometry url="#g"><bind_material><technique_common>
    <instance_material symbol="m" target="#gone"/></technique_common></bind_material></instance_geometry>
    </node></visual_scene></library_visual_scenes>
    <scene><instance_visual_scene url="#s"/></scene></COLLADA>"""


def textured():
    return trimesh.Trimesh(POINTS, FACES, visual=trimesh.visual.TextureVisuals(uv=POINTS[:, :2]))


def placed():
    scene = trimesh.Scene()
    scene.add_geometry(textured(), transform=trimesh.transformations.translation_matrix((1, 0, 0)))
    return scene


def large_stl():
    repeats = 200_000 // len(FACES) + 1
    return stl()[:80] + (repeats * len(FACES)).to_bytes(4, "little") + stl()[84:] * repeats


@pytest.mark.parametrize(
    ("name", "content", "shift"),
    [
        ("a.DAE", collada, 1),
        ("a.stl", large_stl, 0),
        ("a.stl", lambda: stl() + b"\r\n", 0),
        ("a.stl", lambda: text_stl().upper(), 0),
        ("a.stl", lambda: text_stl().replace("solid s", "solid größe").encode("latin-1"), 0),
        ("a.obj", lambda: codecs.BOM_UTF8 + obj().replace(b"\n", b"\r"), 0),
        ("a.obj", lambda: b"vn 0 0 1\ng a\n" + obj() + b"\ng b\nf 1//1 2//1 3//1\n", 0),
        ("a.ply", lambda: textured().export(file_type="ply"), 0),
        ("a.glb", lambda: placed().export(file_type="glb"), 1),
        ("a.gltf", lambda: placed().export(file_type="gltf", embed_buffers=True)["model.gltf"], 1),
    ],
)
def test_meshes_that_mujoco_cannot_read(name, content, shift, tmp_path):
    model = build(write(tmp_path, {"r.urdf": urdf(link("a", mesh_part("collision", name))), name: content()}))
    corners = ks.spatial.transform_point(model.shape_transform[0], model.shape_source[0].vertices)
    np.testing.assert_allclose(np.sort(corners, 0), np.sort(POINTS, 0) + np.array([shift, 0, 0]), atol=1e-6)


def test_textured_meshes_need_no_imaging_library(tmp_path):
    files = {f"a.{kind}": textured().export(file_type=kind) for kind in ("ply", "glb")} | {"a.dae": collada()}
    path = write(tmp_path, {"r.urdf": urdf(link("a", "".join(mesh_part("collision", name) for name in files)))} | files)
    script = "import sys; sys.modules['PIL'] = None; import kinestage; kinestage.ModelBuilder().add_urdf(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", script, path], timeout=120).returncode == 0


def test_gltf_with_its_buffers_beside_it(tmp_path):
    robot = urdf(link("a", mesh_part("collision", "model.gltf")))
    model = build(write(tmp_path, {"r.urdf": robot, **placed().export(file_type="gltf")}))
    assert len(model.shape_source[0].triangles) == len(FACES)


@pytest.mark.parametrize("text", ["v 0 1 0\nf 1 2 3", "v 1 1 0\nv 0 1 0\nf 1 2 3 4"])
def test_a_flat_mesh_is_shown_and_carries_a_ball(text, tmp_path, caplog):
    builder = ks.ModelBuilder()
    robot = urdf(link("a", mesh_part("visual", "a.obj") + mesh_part("collision", "a.obj")))
    builder.add_urdf(write(tmp_path, {"r.urdf": robot, "a.obj": "v 0 0 0\nv 1 0 0\n" + text}))
    builder.add_shape_sphere(builder.add_body(xform=ks.transform((0.2, 0.2, 0.15))), radius=0.1)
    model = builder.finalize()
    state = model.state()
    ks.solvers.SolverMuJoCo(model, backend="native").step(state, state, substeps=300)
    assert (model.shape_count, codes(caplog)) == (3, [])
    assert state.body_q[1, 2] == pytest.approx(0.1, abs=1e-3)


def test_a_collider_needs_no_volume_where_the_link_states_its_mass(tmp_path):
    two_sheets = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nf 1 3 2\nf 1 2 4\nf 1 4 2\n"
    robot = urdf(link("a", mesh_part("collision", "a.obj", 'scale="1e-5 1e-5 1e-5"')))
    assert build(write(tmp_path, {"r.urdf": robot, "a.obj": two_sheets})).shape_count == 1


@pytest.mark.parametrize("size", [80, 84])
def test_an_exporters_empty_stl_is_no_shape(size, tmp_path, caplog):
    robot = urdf(link("a", mesh_part("collision", "a.STL")))
    assert build(write(tmp_path, {"r.urdf": robot, "a.STL": bytes(size)})).shape_count == 0
    assert codes(caplog) == ["urdf-ignored"]


@pytest.mark.parametrize("cross", ['<link name="cross"/>', link("cross", mass=0, inertia=(0, 0, 0))])
def test_a_massless_link_between_joints_moves_as_stacked_joints(cross, caplog):
    robot = urdf(
        '<link name="world"/>',
        cross,
        link("bob", origin='<origin xyz=".3 .2 0"/>', inertia=(0.01, 0.02, 0.025)),
        joint("x", "continuous", "world", "cross"),
        joint("y", "continuous", "cross", "bob", '<axis xyz="0 1 0"/>'),
    )
    model = build(robot)
    assert codes(caplog) == ["inertia-corrected"]
    bob = '<joint axis="1 0 0"/><joint axis="0 1 0"/><inertial pos=".3 .2 0" mass="1" diaginertia=".01 .02 .025"/>'
    twin = load(mjcf(f"<body>{bob}</body>", '<option integrator="implicitfast"/>'))
    state, data = model.state(), mujoco.MjData(twin)
    ks.solvers.SolverMuJoCo(model).step(state, state, substeps=200)
    mujoco.mj_step(twin, data, 200)
    np.testing.assert_allclose(state.joint_q, data.qpos, atol=1e-8)


BOX = '<collision name="part"><origin xyz="1 0 0"/><geometry><box size=".1 .1 .2"/></geometry></collision>'


@pytest.mark.parametrize(
    ("moving", "mass", "moment", "centre"),
    [
        (link("b", mass=3, inertia=(0, 0, 0)), 3, 3e-6, 0),
        (link("b", mass=3, inertia=(-5e-20, 0, 1e-19)), 3, 3e-6, 0),
        (link("b", mass=1e-9, inertia=(1e-18,) * 3), 1e-9, 1e-12, 0),
        (link("b", BOX, mass=0, inertia=(0, 0, 0)), 2, 2 * 0.02 / 12, 1),
        (link("b", BOX, mass=0), 2, 2 * 0.02 / 12, 1),
        (link("b", BOX.replace("collision", "visual"), mass=0), 2, 2 * 0.02 / 12, 1),
        (link("b", BOX, mass=3, inertia=(0, 0, 0)), 3, 3 * 0.02 / 12, 0),
        (link("b", mass=3, inertia=(1, 1, 0)), 3, 1e-6, 0),
    ],
)
def test_a_moving_link_with_zeros_in_its_inertial(moving, mass, moment, centre, caplog):
    for model in (
        build(urdf(link("a"), moving, joint("j", "continuous", "a", "b"))),
        build(urdf(moving), floating=True),
    ):
        found = model.body_mass[-1], model.body_inertia[-1, 2, 2], model.body_com[-1, 0]
        np.testing.assert_allclose(found, (mass, moment, centre))
    assert codes(caplog) == ["inertia-corrected"] * 2
    assert build(urdf(moving)).body_mass[0] == (0 if centre else mass)  # one that is fixed stays as it is


@pytest.mark.parametrize("kind", ["planar", "floating"])
def test_joints_with_several_axes_treat_them_alike(kind, caplog):
    inside = '<dynamics damping="2" friction="3"/><limit lower="-1" upper="1" effort="5"/>'
    model = build(urdf(link("a"), link("b"), joint("j", kind, "a", "b", inside)))
    assert (set(model.joint_damping), set(model.joint_friction)) == ({2}, {3})
    assert min(*model.joint_limit_upper, *model.joint_effort_limit) > 1e9
    assert codes(caplog) == ["urdf-ignored"]


def test_shapes_may_share_a_name(capfd):
    model = build(urdf(link("a", BOX * 2), link("b", BOX), joint("j", "fixed", "a", "b")))
    assert len({label for label in model.shape_label if label.startswith("part")}) == 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rgba", ["1 0 0", "255 128 0 1"])
def test_a_faulty_colour_costs_only_the_colour(rgba, caplog):
    material = f'<material name="m"><color rgba="{rgba}"/></material>'
    model = build(urdf(material, link("a", f'<visual><geometry><sphere radius="1"/></geometry>{material}</visual>')))
    assert model.shape_count == 1
    assert model.shape_color.max() <= 1
    assert set(codes(caplog)) == {"urdf-ignored"}


def test_harmless_leftovers_and_an_undeclared_world():
    leftovers = '<xacro:property name="pi" value="3.14"/><gazebo><xacro:camera/></gazebo>'
    assert build(urdf(leftovers, link("a"), joint("j", "continuous", "world", "a"))).joint_parent.tolist() == [-1]


def test_mjcf_that_mujoco_skips_in_urdf_is_reported(caplog):
    build(urdf(link("a"), '<mujoco><option timestep=".01"/><actuator><motor joint="j"/></actuator></mujoco>'))
    assert codes(caplog) == ["urdf-ignored"]
    assert "<actuator>" in caplog.text


def test_a_chain_of_a_thousand_links():
    joints = [joint(f"j{i}", "continuous", f"l{i}", f"l{i + 1}", '<origin xyz="0 0 .1"/>') for i in range(999)]
    model = build(urdf(*(link(f"l{i}") for i in range(1000)), *joints))
    assert model.state().body_q[-1, 2] == pytest.approx(99.9)
