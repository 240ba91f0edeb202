import mujoco
import numpy as np
import pytest
from fused.collisions import AXES, TURNS, Oracle, geom, quarter_turns, rows, turned
from fused.oracle import close
from fused.raw import RawKernel

from kinestage.fused.physics.collision.primitives import capsule_capsule
from kinestage.fused.physics.collision.primitives_box import box_box, capsule_box


def poses(turn, count):
    """Two geoms from a centimetre to a metre in size, from deep in each other to apart, and a margin."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        scale, (size_a, size_b) = 10 ** rng.uniform(-2, 0), rng.uniform(0.2, 1, (2, 3))
        frame, origin = AXES if turn == "aligned" else TURNS["any"](rng), rng.normal(size=3)
        offset = frame @ rng.normal(size=3) * 0.7 * scale
        a = geom(origin + offset, frame @ TURNS[turn](rng), size_a * scale)
        yield a, geom(origin, frame, size_b * scale), rng.choice([0, 0.2]) * scale


def in_order(contacts):
    return contacts[np.lexsort(contacts[:, 1:4].round(7).T)]


@pytest.mark.parametrize("turn", TURNS)
def test_capsules_have_mujocos_contacts(turn):
    oracle, counts = Oracle('type="capsule"', 'type="capsule"'), set()
    for a, b, margin in poses(turn, 500):
        theirs = oracle(a, b, margin)
        close(rows(capsule_capsule(a, b, margin)), theirs, "contacts", 1e-8)
        counts.add(len(theirs))
    assert counts == ({0, 1} if turn == "any" else {0, 1, 2})


@pytest.mark.parametrize("turn", TURNS)
def test_a_capsule_and_a_box_have_mujocos_contacts(turn):
    oracle, counts = Oracle('type="capsule"', 'type="box"'), []
    for a, b, margin in poses(turn, 700):
        points = list(capsule_box(a, b, margin))
        if any(point.deferred for point in points):
            assert not len(rows(points))
            continue
        close(rows(points), oracle(a, b, margin), "contacts", 1e-8)
        counts.append(len(rows(points)))
    assert set(counts) == {0, 1, 2} and np.count_nonzero(counts) > 50
    assert len(counts) == 700 or turn != "any"


@pytest.mark.parametrize("turn", TURNS)
def test_boxes_have_mujocos_contacts(turn):
    oracle, counts = Oracle('type="box"', 'type="box"'), set()
    for a, b, margin in poses(turn, 500):
        if np.linalg.norm(a.pos - b.pos) < np.linalg.norm(a.size) + np.linalg.norm(b.size) + margin:
            ours, theirs = rows(box_box(a, b, margin)), oracle(a, b, margin)
            # Of two parallel faces, rounding picks the one that is clipped, and so the order.
            close(*(map(in_order, (ours, theirs)) if turn == "aligned" else (ours, theirs)), "contacts", 1e-8)
            counts.add(len(theirs))
    assert counts >= {"any": {0, 1, 2, 3, 4, 5}, "resting": {0, 4, 5, 6}}.get(turn, {0, 4})


def test_boxes_whose_edges_coincide_have_mujocos_contacts():
    oracle, rng, counts = Oracle('type="box"', 'type="box"'), np.random.default_rng(0), set()
    for _ in range(500):
        a = geom(rng.integers(-3, 4, 3) / 4, quarter_turns(rng), rng.integers(1, 4, 3) / 4)
        b = geom([0, 0, 0], AXES, rng.integers(2, 4, 3) / 4)
        theirs = oracle(a, b, 0.125)
        close(rows(box_box(a, b, 0.125)), theirs, "contacts")
        counts.add(len(theirs))
    assert counts == {2, 4}


def test_a_turned_box_on_its_like_has_eight_contacts():
    a, b = geom([0, 0, 0], AXES, [1, 1, 1]), geom([0, 0, 1.99], turned([1e-4, 0, 0.7]), [1, 1, 1])
    theirs = Oracle('type="box"', 'type="box"')(a, b, 0)
    close(rows(box_box(a, b, 0)), theirs, "contacts")
    assert len(theirs) == 8


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-8), (np.float32, 3e-3)])
def test_compiled_colliders_step_as_mujoco_whatever_the_neighbours(dtype, tolerance):
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><worldbody>
      <geom type="box" size=".2 .15 .1"/><geom type="capsule" size=".03 .1" pos="1 0 .07" zaxis="1 0 0"/>
      <body><freejoint/><geom type="box" size=".1 .07 .04"/></body>
      <body><freejoint/><geom type="capsule" size=".04 .1" zaxis="1 0 0"/></body>
    </worldbody></mujoco>""")
    rng, worlds = np.random.default_rng(0), [mujoco.MjData(model) for _ in range(48)]
    for index, data in enumerate(worlds):
        tilts = rng.normal(size=(2, 3)) * [(0, 0, 1e-3), (0.01, 0.01, 1), (0.3, 0.3, 1), (0, 0, 0)][index % 4]
        data.qpos[:3] = *rng.uniform(-0.2, 0.2, 2), 0.138
        data.qpos[7:10] = (1.05, 0.001, 0.138) if index % 8 == 3 else (*rng.uniform(-0.2, 0.2, 2), 0.137)
        mujoco.mj_integratePos(model, data.qpos, np.c_[np.zeros((2, 3)), tilts].ravel(), 1)
        data.qpos[index % 3 * 7 + 2 : index % 3 * 7 + 3] += index % 8 != 3  # lift one clear of the other
    kernel = RawKernel([model] * len(worlds), dtype)
    ours = kernel.step(worlds)["qvel"]
    order = rng.permutation(len(worlds))
    np.testing.assert_array_equal(kernel.step([worlds[index] for index in order])["qvel"], ours[order])
    for data, qvel in zip(worlds, ours):
        mujoco.mj_step(model, data)
        close(qvel, data.qvel, "qvel", tolerance)
    assert {data.ncon for data in worlds} >= {1, 2, 4, 5}
