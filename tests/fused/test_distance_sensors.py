import itertools

import mujoco
import numpy as np
import pytest
from fused.fixtures import pair
from fused.oracle import close
from fused.raw import RawKernel

from kinestage.fused import unsupported
from kinestage.fused.physics.sensors.distance import distance_readings

TYPES = ("sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
PEBBLE = " ".join(map(str, np.random.default_rng(0).normal(size=60) * 0.05))
ASSETS = (
    f'<asset><mesh name="pebble" vertex="{PEBBLE}"/><hfield name="hills" nrow="2" ncol="2" size="1 1 1 1"/></asset>'
)
KINDS = ("distance", "normal", "fromto")


def shape(kind, name, tag="geom", rest=""):
    asset = {"mesh": 'mesh="pebble"', "hfield": 'hfield="hills"'}.get(kind, 'size=".1 .15 .07"')
    return f'<{tag} name="{name}" type="{kind}" {asset} {rest}/>'


def scene(fixed, moving, *sides, options=""):
    sensors = "".join(f"<{kind} {each}/>" for each in sides for kind in KINDS)
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>{ASSETS}<option ccd_iterations="200"><flag contact="disable" {options}/></option>
      <worldbody>
        <body name="fixed" euler="20 30 40">{fixed}</body><body name="moving"><freejoint/>{moving}</body>
      </worldbody>
      <sensor>{sensors}</sensor>
    </mujoco>""")


def readings(model, seed, spread):
    _, mj_data, m, d = pair(model, seed, spread)
    ours = np.concatenate(list(distance_readings(m, d, range(model.nsensor)).values()))
    return ours.reshape(-1, 10), mj_data.sensordata.reshape(-1, 10)


@pytest.mark.parametrize(
    "kinds", [("plane", kind) for kind in TYPES] + list(itertools.combinations_with_replacement(TYPES, 2)), ids="-".join
)
def test_each_pair_of_types_reads_as_in_mujoco(kinds):
    sides = 'geom1="a" geom2="b" cutoff=".12"', 'geom1="b" geom2="a" cutoff="0"'
    model, signs = scene(shape(kinds[0], "a"), shape(kinds[1], "b"), *sides), set()
    # MuJoCo's iteration leaves the depth within its tolerance, and the direction within the root of that.
    curved = "plane" not in kinds and not set(kinds) <= {"box", "mesh"}
    for seed in range(12):
        ours, theirs = readings(model, seed, 0.16)
        close(ours[:, 0], theirs[:, 0], "distance", 2 * model.opt.ccd_tolerance if curved else 1e-9)
        close(ours[:, 1:], theirs[:, 1:], "normal and fromto", 1e-2 if curved else 1e-9)
        signs.add(np.sign(theirs[0, 0]))
    assert signs == {-1, 1}


@pytest.mark.parametrize("kinds", [("box", "box"), ("sphere", "box"), ("capsule", "box"), ("cylinder", "box")])
def test_shapes_with_one_centre_have_their_depth(kinds):
    model = scene(shape(kinds[0], "a"), shape(kinds[1], "b", rest='euler="20 30 40"'), 'geom1="a" geom2="b"')
    ours, theirs = readings(model, 0, 0)
    close(ours[0, 0], theirs[0, 0], "distance", 1e-6)
    assert ours[0, 0] < -0.1


def crowd():
    fixed = [shape(kind, f"f{kind}", rest=f'pos="{0.4 * k - 0.8} 0 0"') for k, kind in enumerate(("plane", *TYPES))]
    moving = shape("mesh", "m") + shape("box", "b", rest='pos="0 .2 0"') + shape("capsule", "s", "site", 'pos=".1 0 0"')
    sides = [f'body1="moving" geom2="f{kind}" cutoff=".6"' for kind in ("plane", "sphere", "box", "mesh")]
    return scene("".join(fixed), moving, *sides, 'site1="s" geom2="fmesh" cutoff="2"', 'body1="fixed" body2="moving"')


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 2e-4)])
def test_compiled_sensors_take_the_nearest_of_bodies_geoms_and_sites(dtype, tolerance):
    model, rng = crowd(), np.random.default_rng(0)
    worlds = [mujoco.MjData(model) for _ in range(24)]
    for data in worlds:
        data.qpos = rng.normal(size=7) * 0.4 + [0.5, 0.5, 0, 0, 0, 0, 0]
    kernel = RawKernel([model] * len(worlds), dtype)
    ours = kernel.step(worlds)["sensordata"]
    np.testing.assert_array_equal(kernel.step(worlds[:0:-1] + worlds[:1])["sensordata"][:-1], ours[:0:-1])
    for data in worlds:
        mujoco.mj_forward(model, data)
    ours, theirs = ours.reshape(-1, 6, 10), np.reshape([data.sensordata for data in worlds], (-1, 6, 10))
    close(ours[:, :5], theirs[:, :5], "sensordata", tolerance)
    close(ours[:, 5, 0], theirs[:, 5, 0], "the depth among curved shapes too", 2 * tolerance)
    assert (theirs[:, 1, 0] == 0.6).any() and (theirs[:, 5, 0] < 0).any()


@pytest.mark.parametrize(
    ("fixed", "side", "options", "reason"),
    [
        (shape("hfield", "a"), 'body1="fixed"', "", "height field"),
        (shape("mesh", "a", "site"), 'site1="a"', "", "mesh site"),
        (shape("box", "a"), 'geom1="a"', 'nativeccd="disable"', "without nativeccd"),
        ('<geom size="1"/>' * 401, 'body1="fixed"', "", "more than 400 shapes"),
    ],
    ids=range(4),
)
def test_what_is_not_traced_stays_native(fixed, side, options, reason):
    assert reason in unsupported(scene(fixed, shape("box", "b"), f'{side} geom2="b"', options=options))
