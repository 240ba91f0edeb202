import os

import numpy as np
import pytest
from formats.mjcf_oracle import POSE, assert_exports, assert_moves_like, build, load
from formats.mjcf_scenes import FACES, POINTS, SCENES, scene

import kinestage as ks
from kinestage import spatial

TILT = spatial.transform((0.1, 0.0, -0.3), spatial.quat_from_axis_angle((1, 2, 3), 0.4))


def hand_built():
    """Drives, limit gains, a loop, a mimic, filters, a mocap body and every kind of shape, away from rest."""
    builder = ks.ModelBuilder(timestep=1 / 600)
    builder.add_ground_plane(height=-0.4)
    terrain = ks.Heightfield(np.random.default_rng(0).uniform(0.1, 0.2, (4, 5)), 4, 5)
    builder.add_shape_heightfield(heightfield=terrain, xform=((3, 0, 0), (0, 0, 0, 1)))
    links = [builder.add_link() for _ in range(4)]
    for body in links:
        builder.add_shape_box(body, hx=0.1, hy=0.03, hz=0.02, xform=TILT)
    frames = {"parent_xform": POSE, "child_xform": TILT}
    limits = {"limit_lower": -0.1, "limit_upper": 0.31, "limit_ke": 3e3, "limit_kd": 7.0}
    joints = [
        builder.add_joint_revolute(-1, links[0], target_ke=30.0, target_kd=1.0, target_q=0.6, **limits, **frames),
        builder.add_joint_ball(links[0], links[1], target_ke=5.0, target_kd=0.5, **frames),
        builder.add_joint_prismatic(links[1], links[2], target_kd=4.0, target_qd=0.2, effort_limit=0.5, **frames),
        builder.add_joint_revolute(links[2], links[3], custom_attributes={"mujoco:dof_springdamper": (0.2, 0.7)}),
    ]
    builder.add_articulation(joints)
    builder.set_joint_mimic(joints[3], joints[0], coeffs=(-0.15, 0.5))
    builder.joint_q[0], builder.joint_qd[0], builder.joint_target_q[1:5] = 0.3, 1.0, TILT.q

    rock, cone = (builder.add_body(xform=((x, 0, 0.2), TILT.q)) for x in (3.0, 3.5))
    builder.add_shape_mesh(rock, mesh=ks.Mesh(POINTS, FACES), scale=(1, -2, 1))
    builder.add_shape_cone(cone, radius=0.1, half_height=0.1)
    decal = builder.ShapeConfig(density=0, has_shape_collision=False)
    builder.add_shape_mesh(cone, mesh=ks.Mesh(POINTS[:3], [0, 1, 2]), cfg=decal, label="decal", color=(1, 0, 0))
    builder.joint_qd[-6:] = (0.1, 0.2, -1.0, 1.0, 2.0, 3.0)
    hook = builder.add_link(is_kinematic=True)
    builder.add_joint_fixed(-1, hook, parent_xform=((3.5, 0, 0.5), TILT.q))
    builder.add_joint_distance(hook, cone, max_distance=0.31)
    return builder


def listing(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_hand_built_model_with_its_initial_state(tmp_path):
    mj = assert_exports(hand_built().finalize(), tmp_path / "out.xml", steps=200)
    assert mj.key(0).name == "initial"
    assert mj.opt.timestep == 1 / 600
    assert mj.geom("decal").rgba.tolist() == [1, 0, 0, 1]
    assert os.listdir(tmp_path) == ["out.xml"]


def test_edits_and_solver_options_are_written(tmp_path):
    model = build(SCENES["servos"])
    solver = ks.solvers.SolverMuJoCo(model, integrator="rk4")
    model.body_mass[1] *= 1.7
    model.joint_damping[:] = 0.123456789012345
    model.joint_target_ke[3] = 4.0
    model.mujoco.actuator_biasprm[0, 2] = 0.5  # a damping ratio
    solver.notify_model_changed()
    mj = assert_exports(model, tmp_path / "out.xml", solver=solver)
    assert (mj.opt.integrator, mj.dof_damping[0]) == (1, 0.123456789012345)


def test_one_world_of_several(tmp_path):
    builder = ks.ModelBuilder()
    builder.replicate(hand_built(), 3)
    model, alone = builder.finalize(), hand_built().finalize()
    model.body_mass[2 * alone.body_count] = alone.body_mass[0] = 5.0
    solver = ks.solvers.SolverMuJoCo(model, backend="native")
    solver.to_mjcf(tmp_path / "out.xml", world=2)
    mj = load(tmp_path / "out.xml")
    assert_moves_like(alone, mj, key=(0, None), inputs=np.zeros((50, 0)))
    with pytest.raises(IndexError, match="world=3"):
        solver.to_mjcf(tmp_path / "out.xml", world=3)


def test_an_export_imports_again_after_it_is_moved(tmp_path):
    path = scene("mesh files", tmp_path)
    (tmp_path / "first").mkdir()
    ks.solvers.SolverMuJoCo(build(path), save_to_mjcf=tmp_path / "first" / "größe & <co>.xml")
    (tmp_path / "first").rename(tmp_path / "second")
    assert_moves_like(build(tmp_path / "second" / "größe & <co>.xml"), load(path), steps=30)


def test_names_stay_text(tmp_path):
    labels = ['"/><include file="x', "größe & 重さ", "a\nb", "&amp;", "world", "twin", "twin", "-->"]
    builder = ks.ModelBuilder()
    for label in labels:
        builder.add_shape_sphere(builder.add_body(label=label), label=label)
    ks.solvers.SolverMuJoCo(builder.finalize()).to_mjcf(tmp_path / "out.xml")
    mj = load(tmp_path / "out.xml")
    assert [mj.body(index).name for index in range(1, 9)] == [*labels[:4], "world_5", "twin", "twin_7", "-->"]


def test_files_of_others_are_never_replaced(tmp_path):
    solver = ks.solvers.SolverMuJoCo(build(scene("includes", tmp_path)))
    solver.to_mjcf(tmp_path / "out.xml")
    first = listing(tmp_path)
    solver.to_mjcf(tmp_path / "out.xml")
    assert listing(tmp_path) == first
    (mesh,) = (tmp_path / "out_assets").iterdir()
    mesh.write_text("mine now")
    assert_exports(solver.model, tmp_path / "out.xml", steps=5)
    assert mesh.read_text() == "mine now"


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("successes", [0, 1])
def test_a_failed_write_leaves_earlier_output(error, successes, tmp_path, monkeypatch):
    solver = ks.solvers.SolverMuJoCo(build(scene("includes", tmp_path)))
    (tmp_path / "out.xml").write_text("earlier")
    before, calls = listing(tmp_path), iter(range(successes))

    def failing(*_):
        if next(calls, None) is None:
            raise error

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(type(error)):
        solver.to_mjcf(tmp_path / "out.xml")
    assert listing(tmp_path) == before


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        ks.solvers.SolverMuJoCo(hand_built().finalize()).to_mjcf(tmp_path / "nowhere" / "out.xml")


def test_what_mjcf_cannot_hold_is_reported(tmp_path, caplog):
    builder = hand_built()
    builder.joint_f[0] = 1.0
    builder.add_shape_sphere(builder.add_body(is_kinematic=True))
    ks.solvers.SolverMuJoCo(builder.finalize()).to_mjcf(tmp_path / "out.xml")
    assert [record.diagnostic_code for record in caplog.records] == ["export-differs"] * 2
