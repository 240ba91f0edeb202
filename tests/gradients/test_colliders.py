"""Contact points and normals move with the bodies, for each traced collider."""

import itertools

import mujoco
import numpy as np
import pytest
from gradients.oracle import at, codes, converging, differences, row_error, solver_for, unforced, whole

from kinestage.fused.cpu import measured_contacts

SHAPES = {
    "sphere": 'type="sphere" size=".1"',
    "capsule": 'type="capsule" size=".06 .1"',
    "box": 'type="box" size=".1 .08 .12"',
    "mesh": 'type="mesh" mesh="pebble"',
    "cylinder": 'type="cylinder" size=".09 .07"',
    "ellipsoid": 'type="ellipsoid" size=".1 .07 .13"',
}
GROUNDS = {"plane": 'type="plane" size="1 1 1" euler="5 8 0"', "hfield": 'type="hfield" hfield="hills"'}
PLACES = 4  # for each pair


def scene(pairs):
    """A first shape of every kind, 3 m apart, and a second of every kind, which is brought to one of them."""
    rng = np.random.default_rng(0)
    corners = rng.normal(size=(14, 3))
    numbers = (0.11 * corners / np.linalg.norm(corners, axis=1, keepdims=True), rng.uniform(size=64))
    vertices, heights = (" ".join(map(str, each.ravel())) for each in numbers)
    firsts, seconds = (list(dict.fromkeys(side)) for side in zip(*pairs))
    bodies = [f'<body pos="{3 * i} 0 0"><geom {(SHAPES | GROUNDS)[name]}/></body>' for i, name in enumerate(firsts)]
    if "plane" not in firsts and "hfield" not in firsts:
        bodies = [each.replace("<geom", '<joint axis="1 2 3" pos=".02 0 0"/><geom euler="20 30 40"') for each in bodies]
    bodies += [f'<body pos="{3 * i} 9 9"><freejoint/><geom {SHAPES[name]}/></body>' for i, name in enumerate(seconds)]
    xml = f"""<mujoco><option ccd_tolerance="1e-13" ccd_iterations="1000"/>
        <asset><mesh name="pebble" vertex="{vertices}"/>
        <hfield name="hills" nrow="8" ncol="8" size=".6 .6 .03 .1" elevation="{heights}"/></asset>
        <worldbody>{"".join(bodies)}</worldbody></mujoco>"""
    model = converging(xml)
    return xml, [
        touching(model, firsts.index(a), seconds.index(b) - len(seconds), rng) for a, b in pairs for _ in range(PLACES)
    ]


def touching(model, first, second, rng):
    """Lower a shape onto another, in a random direction and attitude, until it is a few millimetres deep."""
    data, at_ = mujoco.MjData(model), model.jnt_qposadr[second]
    turn, way = rng.normal(size=4), rng.normal(size=3) * [0.5, 0.5, 0] + [0, 0, 1]
    data.qpos[at_ + 3 : at_ + 7], data.qvel = turn / np.linalg.norm(turn), 0.1 * rng.normal(size=model.nv)
    for distance in np.arange(0.3, 0, -0.002):
        data.qpos[at_ : at_ + 3] = [3 * first, 0, 0] + distance * way
        mujoco.mj_forward(model, data)
        if data.ncon and data.contact.dist.min() < -0.003:
            return unforced(data)
    raise AssertionError("they never touch")


def errors(pairs, nudge, caplog):
    xml, datas = scene(pairs)
    solver = solver_for(xml, len(datas))
    found = solver.linearize(*at(solver, datas))
    assert "linearized-by-differences" not in codes(caplog)
    sizes = [row_error(whole(found, world), differences(data, nudge)) for world, data in enumerate(datas)]
    return dict(zip(pairs, np.reshape(sizes, (-1, PLACES))))


@pytest.mark.parametrize(
    "pairs",
    [
        [*itertools.combinations_with_replacement(list(SHAPES)[:4], 2), ("cylinder", "sphere")],
        [("plane", name) for name in SHAPES],
        [("hfield", "sphere"), ("hfield", "capsule")],
    ],
)
def test_exact_colliders(pairs, caplog):
    for pair, sizes in errors(pairs, 1e-7, caplog).items():
        assert sizes.max() < 1e-6, pair


def test_curved_solids(caplog):
    """MuJoCo's iteration is noisy there, so its differences need a long nudge, which sometimes crosses a kink."""
    pairs = [*itertools.product(list(SHAPES)[1:], ("cylinder", "ellipsoid")), ("sphere", "ellipsoid")]
    for pair, sizes in errors(pairs, 1e-4, caplog).items():
        assert np.median(sizes) < 5e-3, pair


def test_contacts_that_only_mujoco_finds(caplog):
    for pair, sizes in errors([("hfield", "box"), ("hfield", "mesh")], 1e-7, caplog).items():
        assert sizes.max() < 1e-5, pair


def test_faces_too_large_to_clip_keep_all_their_contacts(caplog):
    turns = np.linspace(0, 2 * np.pi, 70, endpoint=False)
    vertices = " ".join(f"{0.1 * np.cos(a)} {0.08 * np.sin(a)} {z}" for a in turns for z in (-0.02, 0.02))
    disc = '<body pos="{}" euler="{}"><freejoint/><geom type="mesh" mesh="disc"/></body>'
    xml = f"""<mujoco><asset><mesh name="disc" vertex="{vertices}"/></asset>
        <worldbody>{disc.format("0 0 0", "0 0 0")}{disc.format(".03 .01 .038", ".2 .3 40")}</worldbody></mujoco>"""
    solver, data = solver_for(xml, 1), mujoco.MjData(converging(xml))
    data.qvel = 0.1 * np.random.default_rng(0).normal(size=12)
    assert row_error(whole(solver.linearize(*at(solver, [data])), 0), differences(data)) < 1e-5
    assert "linearized-by-differences" not in codes(caplog)


def test_a_contact_that_jumps_is_a_point_on_a_face(caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(measured_contacts, "_STEEPEST", 0.0)
    monkeypatch.setenv("KINESTAGE_CACHE", str(tmp_path))  # so that no other test gets this kernel
    xml = f"""<mujoco><asset><hfield name="ramp" nrow="2" ncol="2" size="2 2 .1 .1" elevation="0 1 0 1"/></asset>
        <worldbody><geom type="hfield" hfield="ramp" pos="1 .5 -.04"/>
        <body><freejoint/><geom {SHAPES["box"]}/></body></worldbody></mujoco>"""
    solver, data = solver_for(xml, 1), touching(converging(xml), 0, -1, np.random.default_rng(0))
    assert row_error(whole(solver.linearize(*at(solver, [data])), 0), differences(data)) < 1e-6
    assert "linearized-by-differences" not in codes(caplog)
