"""Seeded scenes with every type of shape, in awkward frames, and MuJoCo's answer to rays in them."""

import mujoco
import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

PRIMITIVES = ("sphere", "capsule", "ellipsoid", "cylinder", "box")


def text(values):
    return " ".join(f"{value:.6g}" for value in np.ravel(values))


def torus(rings=12, around=8):
    """Vertices and faces of a mesh that is not convex."""
    a, b = np.meshgrid(*(np.arange(count) * 2 * np.pi / count for count in (rings, around)), indexing="ij")
    reach = 0.3 + 0.12 * np.cos(b)
    here = np.arange(a.size).reshape(a.shape)
    ahead, up, both = np.roll(here, -1, 0), np.roll(here, -1, 1), np.roll(here, (-1, -1), (0, 1))
    points = np.stack([reach * np.cos(a), 0.8 * reach * np.sin(a), 0.12 * np.sin(b)], -1).reshape(-1, 3)
    return points, np.stack([here, ahead, both, here, both, up], -1).reshape(-1, 3)


def clutter(seed, boxes=10, camera="", rest=""):
    """MJCF with a plane, a height field, static shapes, a mocap body, and a free body that carries an arm."""
    rng, count = np.random.default_rng(seed), iter(range(1 << 20))

    def pose(spread):
        return f'pos="{text(rng.uniform(-spread, spread, 3))}" quat="{text(rng.normal(size=4))}"'

    def geom(kind, spread, name="part", more=""):
        form = 'mesh="torus"' if kind == "mesh" else f'size="{text(rng.uniform(0.1, 0.3, 3))}"'
        return f'<geom name="{name}_{next(count)}" type="{kind}" {form} {pose(spread)} {more}/>'

    def one_of_each(spread, name="part"):
        return "".join(geom(kind, spread, name) for kind in (*PRIMITIVES, "mesh"))

    points, faces = torus()
    return f"""<mujoco><default><geom contype="0" conaffinity="0"/></default>
      <asset>
        <mesh name="torus" vertex="{text(points)}" face="{text(faces)}"/>
        <hfield name="hills" nrow="7" ncol="9" size="1.2 .9 .5 .2" elevation="{text(rng.uniform(size=63))}"/>
      </asset>
      <worldbody>
        <geom name="floor" type="plane" size="{2.5 * (seed % 2)} 3 1" pos="0 0 -1.6" euler="5 -8 20"/>
        <geom name="terrain" type="hfield" hfield="hills" pos=".3 -.2 -1" euler="20 10 40"/>
        {one_of_each(1.5, "rock")} {"".join(geom("box", 2, "terrain") for _ in range(boxes))}
        {geom("sphere", 1, "glass", 'rgba="1 1 1 0"')} <site name="mark" {pose(1)} size=".3"/>
        <body name="puppet" mocap="true" {pose(1)}>{geom("box", 0.2)}</body>
        <body name="base" {pose(0.5)}><freejoint/>{one_of_each(0.6)}<site name="imu" {pose(0.3)}/>
          <body name="arm" {pose(0.6)}><joint axis="1 2 3"/>{one_of_each(0.5)}<site name="tip" {pose(0.3)}/>
            <camera name="eye" {pose(0.9)} {camera}/>
            <body name="hand" {pose(0.4)}><joint type="ball"/>{geom("capsule", 0.2)}</body>
          </body>
        </body>
      </worldbody>{rest}</mujoco>"""


def build(xml, worlds=3, dtype=np.float64, backend="native", seed=0, **options):
    """Return a solver, and a state whose joints have been written at random, without `eval_fk`."""
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(xml)
    scene.replicate(robot, worlds)
    model = scene.finalize(dtype=dtype)
    state = model.state()
    state.joint_q += np.random.default_rng(seed).uniform(-0.5, 0.5, state.joint_q.shape).astype(dtype)
    return SolverMuJoCo(model, backend=backend, **options), state


def twins(xml, state):
    """Yield MuJoCo's own model and data for each world of a state of `clutter`."""
    mj_model = mujoco.MjModel.from_xml_string(xml)
    for q in np.array(state.joint_q, float).reshape(-1, mj_model.nq):
        mj_data = mujoco.MjData(mj_model)
        mj_data.qpos = [*q[:3], *np.roll(q[3:7], 1), q[7], *np.roll(q[8:], 1)]
        mujoco.mj_fwdKinematics(mj_model, mj_data)
        yield mj_model, mj_data


def random_rays(seed, *shape, spread=2.0):
    rng = np.random.default_rng(seed)
    origins = rng.uniform(-spread, spread, (*shape, 3))
    directions = rng.uniform(-1.2, 1.2, (*shape, 3)) - origins
    return origins, directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def mj_rays(mj_model, mj_data, origins, directions, groups=None, without=-1):
    """Return the distances, the geoms and the normals."""
    origins, directions = (np.array(each) for each in np.broadcast_arrays(origins, directions))
    geoms, normals = np.zeros((len(origins), 1), np.int32), np.zeros((len(origins), 3))
    distances = [
        mujoco.mj_ray(mj_model, mj_data, origin, direction, groups, True, without, geom, normal)
        for origin, direction, geom, normal in zip(origins, directions, geoms, normals)
    ]
    return np.array(distances), geoms[:, 0], normals


def assert_same_hits(solver, hits, world, mj_model, expected, tolerance=1e-9):
    distance, geoms, normal = expected
    labels, names = [*solver.model.shape_label, None], [*(mj_model.geom(g).name for g in range(mj_model.ngeom)), None]
    assert [labels[shape] for shape in hits.shape[world]] == [names[geom] for geom in geoms]
    np.testing.assert_allclose(hits.distance[world], distance, atol=tolerance)
    np.testing.assert_allclose(hits.normal[world], normal, atol=10 * tolerance)
