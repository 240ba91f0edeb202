"""The traced colliders of height fields, against MuJoCo's."""

import mujoco
import numpy as np
import pytest
from fused.raw import RawKernel
from fused.rollouts import check_steps

from kinestage.fused.physics.algebra import Mat, Vec
from kinestage.fused.physics.collision.height_field import height_field_colliders
from kinestage.fused.physics.collision.primitives import HFIELD, Geom
from kinestage.fused.physics.model import TracedModel


def terrain(roughness, bodies, flags="", places=('pos=".1 -.2 .03" euler="4 -3 25"',)):
    """Cells of 10 by 12 cm. A roughness of 0 gives steps between flats."""
    rng = np.random.default_rng(0)
    heights = rng.uniform(0, 1, (9, 11)) if roughness else np.add.outer(np.arange(9) // 3, np.arange(11) // 4)
    size, elevation = f".5 .48 {roughness or 0.06} .1", " ".join(map(str, heights.ravel()))
    fields = "".join(f'<geom type="hfield" hfield="used" {place}/>' for place in places)
    return mujoco.MjModel.from_xml_string(f"""<mujoco><option><flag {flags}/></option>
      <asset><hfield name="unused" nrow="2" ncol="3" size="1 1 1 1"/>
        <hfield name="used" nrow="9" ncol="11" size="{size}" elevation="{elevation}"/></asset>
      <worldbody>{fields}{bodies}</worldbody></mujoco>""")


def sink(model, data, rng, depth):
    """Put the one body, nearly level, at a random place where it is `depth` below its first touch."""

    def touches(height):
        data.qpos[2] = height
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return data.ncon > 0

    data.qpos[:2] = model.geom_pos[0, :2] + rng.uniform(-0.45, 0.45, 2)
    mujoco.mju_quatZ2Vec(data.qpos[3:], rng.normal(size=3) * (1, 1, 0.1))
    low, high = -0.05, 0.5
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if touches(middle) else (low, middle)
    touches(low - depth)


@pytest.mark.parametrize(
    ("shape", "roughness", "margin", "flags", "most_deferred"),
    [
        ("sphere", 0.05, 0, "", 0.1),
        ("sphere", 0, 0.002, "", 0.1),
        ("sphere", 0.3, 0, "", 0.4),
        ("capsule", 0.05, 0.002, "", 0.15),
        ("capsule", 0, 0, "", 0.15),
        ("capsule", 0.05, 0, 'multiccd="disable"', 0.15),
        ("capsule", 0.3, 0.001, "", 0.4),
    ],
)
def test_contacts_are_mujocos_in_its_order(shape, roughness, margin, flags, most_deferred):
    model = terrain(
        roughness, f'<body><freejoint/><geom type="{shape}" size=".02 .08" margin="{margin}"/></body>', flags
    )
    data, rng, deferred, contacts = mujoco.MjData(model), np.random.default_rng(1), 0, 0
    collide = height_field_colliders(TracedModel(model))[HFIELD, model.geom_type[1]]
    for _ in range(150):
        sink(model, data, rng, rng.uniform(0, 0.014))
        frames = zip(data.geom_xpos.tolist(), data.geom_xmat.reshape(-1, 3, 3).tolist(), model.geom_size.tolist())
        points = list(collide(*(Geom(Vec(pos), Mat(map(Vec, mat)), Vec(size), 1) for pos, mat, size in frames), margin))
        if any(point.deferred for point in points):
            deferred += 1
            continue
        ours = np.reshape([(point.dist, *point.pos, *point.normal) for point in points if point.found], (-1, 7))
        theirs = np.column_stack([data.contact.dist, data.contact.pos, data.contact.frame[:, :3]])
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
        contacts += len(ours)
    assert deferred <= 150 * most_deferred and contacts > 100


@pytest.mark.parametrize(("dtype", "patches"), [(np.float64, 1), (np.float64, 9), (np.float32, 9)])
def test_steps_match_on_one_field_and_on_many(dtype, patches):
    """The boxes and the deepest contacts go to MuJoCo. Nine fields are scenery."""
    shapes = ("sphere", "capsule", "capsule", "box")[: 4 if dtype == np.float64 else 3]
    bodies = "".join(
        f'<body pos="{0.25 * i - 0.3} .3 .1" euler="85 0 0">'
        f'<freejoint/><geom type="{shape}" size=".03 .08 .04"/></body>'
        for i, shape in enumerate(shapes)
    )
    places = [f'pos="{(i + 1) % 3 - 1} {0.96 * (i // 3)} 0" euler="2 0 {180 * i}"' for i in range(patches)]
    model, rng, worlds = terrain(0.04, bodies, places=places), np.random.default_rng(2), []
    for _ in range(8):
        worlds.append(data := mujoco.MjData(model))
        data.qpos.reshape(-1, 7)[:, :2] += rng.uniform(-0.1, 0.2, 2)
        mujoco.mj_step(model, data, 130)
    assert np.mean([data.ncon for data in worlds]) > 4
    check_steps(RawKernel([model] * 8, dtype), [model] * 8, worlds, np.zeros((25, 8, 0)))
