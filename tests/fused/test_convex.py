import collections
import functools

import mujoco
import numpy as np
import pytest
from fused.collisions import AXES, TURNS, Oracle, geom, quarter_turns, rows, turned
from fused.oracle import close
from fused.raw import RawKernel

from kinestage.fused.physics.collision.convex import ConvexPair, plane_mesh
from kinestage.fused.physics.collision.primitives import MESH, PLANE
from kinestage.fused.physics.collision.solids import Shape
from kinestage.fused.physics.model import TracedModel


def _meshes(rng):
    def prism(sides):
        angles = (np.arange(sides) + rng.uniform(-0.25, 0.25, sides)) * 2 * np.pi / sides
        return [(np.cos(angle), 0.7 * np.sin(angle), z) for z in (-0.5, 0.5) for angle in angles]

    def pebble(count):
        points = rng.normal(size=(count, 3))
        return points / np.linalg.norm(points, axis=1)[:, None] * [1, 0.8, 0.6]

    domed = [*prism(6), (0.1, 0, -0.5001), (0, 0.1, 0.5001)]  # MuJoCo merges these two into their faces
    return {"five": prism(5), "nine": prism(9), "domed": domed, "coarse": pebble(30), "fine": pebble(400)}


MESHES = _meshes(np.random.default_rng(0))
ASSETS = "<asset>{}</asset>".format(
    "".join(f'<mesh name="{name}" vertex="{" ".join(map(str, 0.1 * np.ravel(v)))}"/>' for name, v in MESHES.items())
)


def attributes(shape):
    return f'type="{shape}"' if hasattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}") else f'type="mesh" mesh="{shape}"'


class Subject:
    def __init__(self, shapes, rest=""):
        self.oracle = Oracle(*map(attributes, shapes.split()), ASSETS + rest)
        self.model, self.m = self.oracle.model, TracedModel(self.oracle.model)
        self.m.array = functools.cache(self.m.array)

    def _geom(self, index, pos, mat, rng):
        own = np.zeros(9)
        mujoco.mju_quat2Mat(own, self.model.geom_quat[index])
        size = self.model.geom_size[index] if self.model.geom_type[index] == MESH else rng.uniform(0.04, 0.1, 3)
        return geom(pos, mat @ own.reshape(3, 3), size)._replace(dataid=int(self.model.geom_dataid[index]))

    def poses(self, count, margin):
        """The second geom is lowered on the first, from a little short of the margin to a centimetre deep."""
        rng = np.random.default_rng(0)
        for turn in rng.choice(list(TURNS), count):
            frame = AXES if turn == "aligned" else TURNS["any"](rng)
            a = self._geom(0, [0, 0, 0], frame if self.m.geom_type[0] == PLANE else frame @ quarter_turns(rng), rng)
            b = self._geom(1, frame @ [*rng.normal(size=2) * 0.02, 0.5], frame @ TURNS[turn](rng), rng)
            for last in [0] * 5 + [margin * rng.uniform() - rng.uniform(-0.3, 1) * 10 ** rng.uniform(-3.3, -2)]:
                self.oracle(a, b, 0)
                drop = mujoco.mj_geomDistance(self.model, self.oracle.data, 0, 1, 1, None) - (last or 1e-3)
                b = b._replace(pos=b.pos - (frame[:, 2] * drop).tolist())
            yield a, b

    def contacts(self, a, b, margin, to_rounding=True):
        """Our rows, or None if the pair is left to MuJoCo."""
        shape_a, shape_b = (Shape(kind, [kind]) for kind in self.m.geom_type)
        if shape_a.kind == PLANE:
            points = list(plane_mesh(self.m, a, b, margin, True))
        else:
            points = list(ConvexPair(self.m, a, shape_a, b, shape_b).contacts(margin, True, to_rounding=to_rounding))
        deferred = any(point.deferred for point in points)
        assert not (deferred and len(rows(points)))
        return None if deferred else rows(points)


def compare(subject, count, margin, *, ordered):
    """Return how often each number of contacts came up; None stands for the pairs that were left to MuJoCo."""
    counts = collections.Counter()
    for a, b in subject.poses(count, margin):
        ours, theirs = subject.contacts(a, b, margin), subject.oracle(a, b, margin)
        if ours is not None:
            if not ordered and len(ours) == len(theirs) == 2 and np.abs(ours - theirs).max() > 1e-6:
                ours = ours[::-1]
            close(ours, theirs, "contacts", 1e-7)
        counts[ours if ours is None else len(ours)] += 1
    return counts


@pytest.mark.parametrize("margin", [0, 0.01, 0.3])
@pytest.mark.parametrize("mesh", ["five", "nine", "domed", "fine"])
def test_a_mesh_on_a_plane_has_mujocos_contacts(mesh, margin):
    counts = compare(Subject(f"plane {mesh}"), 100, margin, ordered=True)
    assert counts[None] < 15 and counts[3 if mesh == "fine" else 4] > 5


@pytest.mark.parametrize("margin", [0, 0.01])
@pytest.mark.parametrize("shapes", ["sphere coarse", "capsule coarse", "capsule fine"])
def test_a_sphere_or_a_capsule_on_a_mesh_has_mujocos_contacts(shapes, margin):
    counts = compare(Subject(shapes), 60, margin, ordered=True)
    assert counts[None] == 0 and counts[1] > 10 and (counts[2] > 2 or "sphere" in shapes)


@pytest.mark.parametrize("shapes", ["box nine", "five nine", "box coarse", "coarse fine"])
def test_polytopes_have_mujocos_contacts(shapes):
    counts = compare(Subject(shapes), 100, 0, ordered=False)
    assert counts[None] < 6 and min(counts[0], counts[1], counts[2], counts[3] + counts[4]) > 0


@pytest.mark.parametrize("shapes", ["plane five", "box nine", "five nine", "coarse fine"])
def test_deep_contacts_are_mujocos(shapes):
    subject, rng, solved = Subject(shapes, '<option solver="PGS" ccd_iterations="200"/>'), np.random.default_rng(0), 0
    for a, b in subject.poses(40, 0):
        sunk = b._replace(pos=b.pos * rng.uniform(0.1, 0.9))
        if (ours := subject.contacts(a, sunk, 0)) is not None:
            close(ours, subject.oracle(a, sunk, 0), "contacts", 1e-7)
            solved += 1
    assert solved > 20


def test_an_edge_that_spans_the_dent_of_a_merged_face_has_mujocos_contacts():
    # A low peak near one edge of the lid: three of its slopes merge into a concave face, and the steep one does not.
    corners = [(x, y, z) for x in (-1, 1) for y in (-0.7, 0.7) for z in (-0.5, 0.5)]
    vertices = " ".join(map(str, 0.1 * np.ravel([*corners, (0.998, 0, 0.5001)])))
    subject = Subject("box dented", f'<asset><mesh name="dented" vertex="{vertices}"/></asset>')
    assert 5 in subject.model.mesh_polyvertnum[subject.model.mesh_polyadr[-1] :]
    counts = compare(subject, 150, 0, ordered=False)
    assert 0 < counts[None] < 60


def test_the_order_is_mujocos_too_where_it_matters():
    counts = compare(Subject("five nine", '<option solver="PGS"/>'), 100, 0, ordered=True)
    assert counts[None] < 40 and counts[2] > 5


def test_multiccd_can_be_disabled():
    subject = Subject("coarse fine", '<option><flag multiccd="disable"/></option>')
    assert set(compare(subject, 40, 0, ordered=True)) == {0, 1}


@pytest.mark.parametrize(
    ("shapes", "margin", "rest"),
    [
        ("cylinder box", 0, ""),
        ("ellipsoid nine", 0.01, ""),
        ("box nine", 0.001, ""),
        ("box nine", 0, '<option><flag nativeccd="disable"/></option>'),
    ],
)
def test_only_contacts_that_mujoco_approximates_are_left_to_it(shapes, margin, rest):
    subject = Subject(shapes, rest)
    for a, b in Subject(shapes).poses(60, margin):
        assert (subject.contacts(a, b, margin) is None) == (len(subject.oracle(a, b, margin)) > 0)


@pytest.mark.parametrize("margin", [0, 0.01])
@pytest.mark.parametrize(
    "shapes", ["sphere ellipsoid", "capsule cylinder", "ellipsoid box", "cylinder cylinder", "cylinder five"]
)
def test_curved_contacts_have_mujocos_depth(shapes, margin):
    subject, same_count = Subject(shapes), 0
    for a, b in subject.poses(40, margin):
        ours, theirs = subject.contacts(a, b, margin, to_rounding=False), subject.oracle(a, b, margin)
        if ours is not None and len(ours) == len(theirs):
            same_count += 1
            close(ours[:, 0].min(initial=1), theirs[:, 0].min(initial=1), "dist", 2 * subject.model.opt.ccd_tolerance)
            close(ours[:, 4:], theirs[:, 4:], "normal", 0.01)
    assert same_count >= 38


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 3e-3)])
def test_compiled_colliders_step_as_mujoco_whatever_the_neighbours(dtype, tolerance):
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>{ASSETS}<worldbody>
      <geom type="plane" size="0 0 1" pos="0 0 -.5"/>
      <geom type="box" size=".1 .07 .05"/><geom {attributes("five")} pos="1 0 0"/>
      <geom type="capsule" size=".05 .06" pos="2 0 0" zaxis="1 1 0"/><geom type="cylinder" size=".1 .05" pos="3 0 0"/>
      <geom {attributes("fine")} pos="4 0 0"/><geom size=".05" pos="5 0 0"/>
      <body><freejoint/><geom {attributes("nine")}/></body>
    </worldbody></mujoco>""")
    rng, worlds = np.random.default_rng(0), [mujoco.MjData(model) for _ in range(84)]
    for index, data in enumerate(worlds):
        data.qpos[:3] = index % 7 - 1 + rng.normal() * 0.02, rng.normal() * 0.02, 0.2
        mujoco.mju_mat2Quat(data.qpos[3:], turned(rng.normal(size=3) * [(0.01, 0.01, 2), 2][index % 2]).ravel())
        for gap in [1e-4] * 6 + [-0.002]:
            mujoco.mj_kinematics(model, data)
            data.qpos[2] -= mujoco.mj_geomDistance(model, data, index % 7, 7, 1, None) - gap
    kernel = RawKernel([model] * len(worlds), dtype)
    ours, order = kernel.step(worlds)["qvel"], rng.permutation(len(worlds))
    np.testing.assert_array_equal(kernel.step([worlds[index] for index in order])["qvel"], ours[order])
    for index, (data, qvel) in enumerate(zip(worlds, ours)):
        mujoco.mj_step(model, data)
        if dtype is np.float64 or index % 7 != 4:  # rounding the cylinder's pose changes MuJoCo's own result
            close(qvel, data.qvel, f"qvel of world {index}", tolerance)
    assert {data.ncon for data in worlds} >= {1, 2, 4}
