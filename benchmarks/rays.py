"""Height scans and depth images, on one thread."""

import mujoco
import numpy as np

from benchmarks.harness import add, race
from benchmarks.workloads import MAKERS, Running

SIDE, FOVY = 64, 60.0
# What legged-robot tasks scan: 1.6 m by 1 m at 10 cm, straight down.
GRID = np.stack(np.meshgrid(np.linspace(-0.8, 0.8, 17), np.linspace(-0.5, 0.5, 11), 1.5), -1).reshape(-1, 3)
DOWN = np.array([0.0, 0.0, -1.0])
CAMERAS = {
    "panda_cube": 'pos="1.1 -0.7 0.9" xyaxes="0.66 0.75 0 -0.33 0.29 0.9"',
    "go1_hfield": 'pos="0 -4 1.6" xyaxes="1 0 0 0 0.5 0.866"',
    "go1_stairs": 'pos="0 -4 1.6" xyaxes="1 0 0 0 0.5 0.866"',
    "allegro_cube": 'pos="0.2 -0.2 0.25" xyaxes="0.707 0.707 0 -0.45 0.45 0.77"',
}


def _agreement(ours, theirs):
    return f"{np.mean(np.abs(ours - theirs) < 1e-6):.2%} of rays agree, {np.mean(theirs >= 0):.0%} hit"


def height_scan(name):
    """Both sides get the same rays in the world's frame, centred on the first body, and cast them at all shapes."""
    running = Running(MAKERS[name])
    origins = GRID + running.state.body_q.reshape(running.worlds, -1, 7)[:, :1, :3] * (1, 1, 0)
    sides = (lambda: running.solver.raycast(running.state, origins, DOWN)), (lambda: running.batch.ray(origins, DOWN))
    return race(*sides)._replace(note=_agreement(*(side()[0] for side in sides)))


def depth_images(name):
    def with_camera(rng, worlds):
        work = MAKERS[name](rng, worlds)
        camera = f'<camera name="view" fovy="{FOVY}" {CAMERAS[name]}/></worldbody></mujoco>'
        return work._replace(xml=work.xml.replace("</worldbody></mujoco>", camera))

    running = Running(with_camera, 16)
    model, datas = running.mj_model, []
    for qpos in running.batch.bind("qpos"):
        datas.append(data := mujoco.MjData(model))
        data.qpos = qpos
        mujoco.mj_fwdKinematics(model, data)
    across, view = ((2 * np.arange(SIDE) + 1) / SIDE - 1) * np.tan(np.radians(FOVY / 2)), data.camera("view")
    pixels = np.stack(np.meshgrid(across, -across, -1.0), -1).reshape(-1, 3)
    directions = (pixels @ view.xmat.reshape(3, 3).T).ravel()
    depths, geoms = np.zeros((len(datas), SIDE**2)), np.zeros(SIDE**2, np.int32)

    def ours():
        return running.solver.render(running.state, "view", SIDE, SIDE, shapes="*").depth

    def peer():
        for data, depth in zip(datas, depths):
            mujoco.mj_multiRay(model, data, view.xpos, directions, None, True, -1, geoms, depth, None, SIDE**2, 1e9)

    return race(ours, peer)._replace(note=_agreement(ours().reshape(depths.shape), depths))


def rangefinders(name):
    """A Go1 that carries the grid of the height scan as sites."""

    def with_sensors(rng, worlds):
        work = MAKERS[name](rng, worlds)
        spec = mujoco.MjSpec.from_string(work.xml)
        for index, (x, y, _) in enumerate(GRID):
            site = spec.body("trunk").add_site(name=f"ray{index}", pos=(x, y, 0), quat=(0, 1, 0, 0))
            spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_RANGEFINDER,
                objtype=mujoco.mjtObj.mjOBJ_SITE,
                objname=site.name,
                intprm=(1, 0, 0),
            )
        return work._replace(xml=spec.to_xml(), settling_steps=40)

    return Running(with_sensors, 16).race()


add("rays: step go1_hfield with 187 rangefinders, 16 worlds", rangefinders, "go1_hfield", peer="Batch", ratio=4)
for name in ("go1_hfield", "g1_hfield", "go1_stairs", "panda_cube"):
    add(f"rays: height scan of {name}, 256 worlds", height_scan, name, peer="Batch.ray", ratio=5)
for name in CAMERAS:
    add(f"rays: 64 x 64 depth of {name}, 16 worlds", depth_images, name, peer="mj_multiRay", ratio=4)
