import shutil

import mujoco
import numpy as np
import pytest
from pxr import Usd, UsdGeom, UsdPhysics

from kinestage.cli.timeline import Beat, Controls, segments
from kinestage.scenes import DEMO

VARIANTS = """#usda 1.0
(
    metersPerUnit = 0.01
    upAxis = "Y"
)
def Sphere "Ball" (
    prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]
    prepend variantSets = "start"
    variants = {
        string start = "low"
    }
)
{
    uniform token[] xformOpOrder = ["xformOp:translate"]
    variantSet "start" = {
        "low" {
            double3 xformOp:translate = (0, 100, 0)
        }
        "high" {
            double3 xformOp:translate = (0, 900, 0)
        }
    }
}
"""


def position(stage, path, seconds):
    matrix = UsdGeom.XformCache(seconds * stage.GetTimeCodesPerSecond()).GetLocalToWorldTransform(
        stage.GetPrimAtPath(path)
    )
    return np.array(matrix.ExtractTranslation())


def mujoco_run(ctrl_of_step, steps):
    model = mujoco.MjModel.from_xml_path("arm.xml")
    data, angles = mujoco.MjData(model), [np.zeros(2)]
    for step in range(steps):
        data.ctrl = ctrl_of_step(step)
        mujoco.mj_step(model, data)
        angles.append(data.qpos[:2].copy())
    return np.array(angles)


def test_the_shipped_scene_runs_fused_and_plays_in_usd(command):
    options = "run --worlds 64 --controls random --seconds 1 --out"
    summary = command(options, "demo.usdc").stdout
    assert "backend: fused\n" in summary
    assert "reason: " in summary
    assert "world-steps per second" in summary
    command(options, "demo.npz")
    stage, arrays = Usd.Stage.Open("demo.usdc"), np.load("demo.npz")
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode() / stage.GetTimeCodesPerSecond()) == (0, pytest.approx(1))
    assert arrays["body_q"].shape == (61, 64, 12, 7)
    for body, path in enumerate(arrays["body_label"].tolist()):
        assert stage.GetPrimAtPath(path).HasAPI(UsdPhysics.RigidBodyAPI)
        for frame in (0, 23, 60):
            np.testing.assert_allclose(
                position(stage, path, frame / 60), arrays["body_q"][frame, 0, body, :3], atol=1e-5
            )


def test_the_first_compile_is_announced_once(command, folder):
    (folder / "own.xml").write_text('<mujoco><worldbody><body><joint/><geom size=".0731"/></body></worldbody></mujoco>')
    first, second = (command("run own.xml --seconds 0.01 --backend fused").stderr for _ in range(2))
    assert "Compiling" in first
    assert "Compiling" not in second


@pytest.mark.parametrize("fps", [60, 7.3, 2000, 0.01])
def test_frames_are_mujocos_own_states_at_their_true_times(command, fps):
    command(f"run arm.xml --seconds 0.5 --fps {fps} --out a.npz")
    saved = np.load("a.npz")
    steps = saved["time"] / 0.002
    np.testing.assert_allclose(steps, steps.round(), atol=1e-9)
    assert (steps[0], steps[-1]) == (0, pytest.approx(250))
    assert np.abs(saved["time"][:-1] - np.arange(len(steps) - 1) / min(fps, 500)).max() <= 0.001
    expected = mujoco_run(lambda _: 0, 250)[steps.round().astype(int)]
    np.testing.assert_allclose(saved["joint_q"][:, 0, :2], expected, atol=1e-12)
    assert saved["sensordata"].shape == (len(steps), 1, 1)
    assert saved["body_label"].tolist() == ["upper", "lower", "ball"]


def test_usd_samples_keep_true_times_units_and_variants(command, folder):
    (folder / "ball.usda").write_text(VARIANTS)
    for variant in ("start=high", "/Ball:start=high"):
        command("run ball.usda --seconds 1 --fps 24 --out fall.usda --variant", variant)
        stage = Usd.Stage.Open("fall.usda")
        stage.Reload()
        for time in np.arange(25) / 24:
            fallen = 981 * time * (time + 0.002) / 2  # of semi-implicit Euler
            assert position(stage, "/Ball", time)[1] == pytest.approx(900 - fallen, abs=0.03)
    assert (folder / "ball.usda").read_text() == VARIANTS


def test_mjcf_and_urdf_record_to_usd(command, folder):
    (folder / "swing.urdf").write_text(
        '<robot name="r"><link name="base"/><link name="bob"><inertial><origin xyz="1 0 0"/><mass value="1"/>'
        '<inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
        '<collision><geometry><sphere radius="0.1"/></geometry></collision></link>'
        '<joint name="j" type="continuous"><parent link="base"/><child link="bob"/><axis xyz="0 1 0"/></joint></robot>'
    )
    for scene, name in (("arm.xml", "lower"), ("swing.urdf", "bob")):
        command(f"run {scene} --seconds 0.3 --out {name}.usdc")
        stage = Usd.Stage.Open(f"{name}.usdc")
        moving = next(UsdGeom.Xformable(prim) for prim in stage.Traverse() if prim.GetName() == name)
        assert moving.ComputeLocalToWorldTransform(0) != moving.ComputeLocalToWorldTransform(stage.GetEndTimeCode())


def test_random_controls_depend_on_the_seed_and_the_world_alone(command):
    def ends(options):
        command(f"run arm.xml --seconds 0.4 --controls random --out a.npz {options}")
        return np.load("a.npz")["joint_q"][-1, :, :2]

    three = ends("--worlds 3")
    assert len(np.unique(three, axis=0)) == 3
    np.testing.assert_array_equal(ends("--worlds 2 --fps 13 --threads 1"), three[:2])
    assert (ends("--worlds 3 --seed 1") != three).all()
    np.testing.assert_allclose(ends("--worlds 3 --dtype float32"), three, atol=1e-3)
    assert np.load("a.npz")["body_q"].dtype == np.float32


@pytest.mark.parametrize("shape", [(2,), (1, 2), (5, 2), (50, 2), (5, 3, 2), (50, 3, 2)])
def test_a_controls_file_has_a_row_per_run_frame_or_step(command, shape):
    table = np.random.default_rng(0).uniform(-1, 1, shape)
    np.save("u.npy", table)
    command("run arm.xml --seconds 0.1 --fps 50 --worlds 3 --controls u.npy --out a.npz")
    rows = np.atleast_2d(table[:, 2] if table.ndim == 3 else table)
    expected = mujoco_run(lambda step: rows[step * len(rows) // 50], 50)[-1]
    np.testing.assert_allclose(np.load("a.npz")["joint_q"][-1, 2, :2], expected, atol=1e-12)


def test_a_controls_file_reaches_drives_or_leaves_them_as_authored(command):
    for table, rate in (([0, 0], np.radians(50)), ([0, 0, -0.5, 0], -0.5)):
        np.save("u.npy", table)
        command("run --seconds 0.2 --controls u.npy --out a.npz")
        assert np.load("a.npz")["joint_qd"][-1, 0, 0] == pytest.approx(rate, abs=0.05)


def test_segments_cover_any_run_exactly():
    rng = np.random.default_rng(0)
    for _ in range(300):
        steps = int(rng.integers(1, 300))
        frames, changes = (Beat.of(10 ** rng.uniform(-1, 3.5), 0.002, steps) for _ in range(2))
        parts = list(segments(frames, Controls(changes, lambda index: index), 50))
        assert [part.start for part in parts] + [steps] == [0] + [part.stop for part in parts]
        assert all(0 < part.stop - part.start <= 50 for part in parts)
        assert parts[-1].is_frame
        assert sum(part.is_frame for part in parts) == frames.intervals
        assert [part.values for part in parts if part.values is not None] == list(range(changes.intervals))


def test_a_cluster_gives_the_same_bits(command):
    distributed = pytest.importorskip("distributed")
    options = "run --seconds 0.3 --fps 10 --worlds 5 --controls random --out"
    command(options, "local.npz")
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **where) as cluster:
        command(options, "remote.npz", "--scheduler", cluster.scheduler_address)
    for name, values in np.load("local.npz").items():
        np.testing.assert_array_equal(np.load("remote.npz")[name], values)


def test_a_byte_order_mark_and_odd_file_names_change_nothing(command, folder):
    shutil.copy(DEMO, "clean.usda")
    for clean in ("clean.usda", "arm.xml"):
        marked = folder / f"größe [b] {clean}"
        marked.write_bytes(b"\xef\xbb\xbf" + (folder / clean).read_bytes().replace(b"\n", b"\r\n"))
        command("run --seconds 0.1 --out a.npz", clean)
        assert marked.name in command("run --seconds 0.1 --out b.npz", marked).stdout
        np.testing.assert_array_equal(np.load("a.npz")["body_q"], np.load("b.npz")["body_q"])


def test_a_run_starts_from_a_keyframe_and_holds_its_controls(command, refused, folder):
    keys = '<keyframe><key/><key name="bent" qpos=".3 -.8 0 1 2 1 0 0 0" ctrl="-2 .5"/></keyframe></mujoco>'
    (folder / "s.xml").write_text((folder / "arm.xml").read_text().replace("</mujoco>", keys))
    model = mujoco.MjModel.from_xml_path("s.xml")
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 1)
    mujoco.mj_step(model, data, 50)
    for name in ("bent", "1"):
        command(f"run s.xml --backend native --seconds 0.1 --worlds 2 --keyframe {name} --out a.npz")
        np.testing.assert_allclose(np.load("a.npz")["joint_q"][[0, -1], 1, :2], [(0.3, -0.8), data.qpos[:2]])
    assert "bent" in refused("run s.xml --keyframe home")
    assert "no keyframe 'home'; it has none" in refused("run arm.xml --keyframe home")
