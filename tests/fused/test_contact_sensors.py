"""Contact sensors against MuJoCo's, in heaps of shapes that overlap in many ways at once."""

import itertools

import mujoco
import numpy as np
import pytest
from fused.random_models import CONTACT_FIELDS, SHAPES, perturbed, random_state
from fused.raw import RawKernel
from fused.rollouts import check_steps
from fused.test_sensors import check_sensors

from kinestage.fused import unsupported

REDUCTIONS = ("none", "mindist", "maxforce", "netforce")
HILLS = '<asset><hfield name="hills" nrow="3" ncol="3" size=".4 .4 .1 .1" elevation="0 1 .3 .5 .2 .9 1 0 .4"/></asset>'


def everything(reduce):
    return " ".join(CONTACT_FIELDS[: 7 if reduce == "netforce" else None])


def heap(seed, sensors, *, shapes=tuple(SHAPES), midphase=True):
    """Bodies a to d, of which b hangs from a, with geoms such as a0, a1 and a2. Wide gaps make forces tie at zero."""
    rng = np.random.default_rng(seed)

    def pose():
        return 'pos="{} {} {}" quat="{} {} {} {}"'.format(*rng.normal(size=7) * 0.09)

    def geoms(body):
        kinds = zip(rng.choice(shapes, 3), rng.choice([1, 3, 4, 6], 3))
        return "".join(
            f'<geom name="{body}{i}" type="{shape}" condim="{dim}" {pose()}/>' for i, (shape, dim) in enumerate(kinds)
        )

    sites = "".join(f'<site name="{shape}" type="{shape}" size=".15 .1 .2" {pose()}/>' for shape in SHAPES)
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option cone="{("pyramidal", "elliptic")[seed % 2]}">
        <flag filterparent="disable" midphase="{"enable" if midphase else "disable"}"/>
      </option>
      <default><geom size=".05 .07 .06" gap=".03" solref=".1 1"/></default>
      <worldbody>
        {geoms("w")} <geom name="floor" type="plane" size="1 1 1" pos="0 0 -.05" euler="5 -8 0"/>
        <body name="a">
          <freejoint/> {geoms("a")} {sites} <body name="b" {pose()}><joint type="ball"/>{geoms("b")}</body>
        </body>
        <body name="c" {pose()}><freejoint/>{geoms("c")}</body>
        <body name="d" {pose()}><freejoint/>{geoms("d")}</body>
      </worldbody>
      <contact>
        <pair geom1="c2" geom2="a1" gap=".2"/> <pair geom1="a0" geom2="c1" gap=".2"/> <pair geom1="d1" geom2="floor"/>
      </contact>
      <sensor>{sensors}</sensor>
    </mujoco>""")


def every_match(reduce, num):
    sides = [("geom", "floor"), ("geom", "c1"), ("body", "world"), ("body", "a"), ("subtree", "a"), ("body", "d")]
    firsts = ["", *(f'{kind}1="{name}"' for kind, name in sides), 'subtree1="world"', 'site="box"']
    seconds = ["", *(f'{kind}2="{name}"' for kind, name in sides)]
    matches = [*map(" ".join, itertools.product(firsts, seconds)), *(f'site="{shape}"' for shape in SHAPES)]
    return "".join(f'<contact {match} reduce="{reduce}" num="{num}" data="{everything(reduce)}"/>' for match in matches)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("seed", range(3))
def test_every_way_of_matching(reduce, seed):
    assert check_sensors(heap(seed, every_match(reduce, 1 + 2 * seed)), seed).ncon > 10


@pytest.mark.parametrize("midphase", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_the_order_is_mujocos(seed, midphase):
    assert check_sensors(heap(seed, '<contact num="150" data="pos"/>', midphase=midphase), seed).ncon > 5


def test_every_choice_of_fields():
    choices = [fields for size in range(1, 10) for fields in itertools.combinations(CONTACT_FIELDS, size)]
    sensors = (f'<contact geom1="c1" num="2" cutoff=".01" data="{" ".join(fields)}"/>' for fields in choices)
    assert np.abs(check_sensors(heap(0, "".join(sensors)), 0).sensordata).max() > 0.01


def starts_in(models, spread=0.3):
    return [random_state(model, world, spread=spread, speed=0.5) for world, model in enumerate(models)]


def all_reductions():
    whole = (f'<contact reduce="{reduce}" num="70" data="{everything(reduce)}"/>' for reduce in REDUCTIONS)
    counts = '<contact body1="c" num="4"/> <contact geom1="floor" geom2="a0" reduce="mindist"/>'
    return "".join((*whole, counts, *(every_match(reduce, 2) for reduce in REDUCTIONS)))


@pytest.mark.parametrize("seed", range(2))
def test_compiled_in_worlds_that_differ(seed):
    model = heap(seed, all_reductions(), shapes=("sphere", "capsule"), midphase=seed == 0)  # the rest amplify rounding
    models = [model] + [perturbed(model, world, ["site_size", "site_pos", "geom_gap"]) for world in range(4)]
    starts = starts_in(models)
    for own, start, ours in zip(models, starts, RawKernel(models).step(starts)["sensordata"]):
        mujoco.mj_forward(own, start)
        np.testing.assert_allclose(ours, start.sensordata, rtol=1e-7, atol=1e-7)
        assert start.ncon > 10


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_world_reads_the_same_bits_beside_any_neighbours(dtype):
    models = [heap(3, all_reductions(), shapes=("sphere", "capsule", "box"))] * 9
    kernel, starts = RawKernel(models, dtype), starts_in(models)
    together = kernel.step(starts)["sensordata"]
    for world, start in enumerate(starts):
        np.testing.assert_array_equal(kernel.step([start] * 9)["sensordata"][0], together[world])
    assert together.any(axis=1).all()


def test_a_flat_box_lists_its_tied_corners_as_mujoco_does():
    sensors = "".join(f'<contact reduce="{reduce}" num="3" data="pos"/>' for reduce in REDUCTIONS[:3])
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <worldbody>
        <geom type="plane" size="1 1 1"/>
        <body pos="0 0 .75"><freejoint/><geom type="box" size=".125 .25 .5" gap=".7"/></body>
      </worldbody>
      <sensor>{sensors}</sensor>
    </mujoco>""")
    starts = [mujoco.MjData(model) for _ in range(6)]
    for start, quat in zip(starts, [*np.eye(4), (0.5, 0.5, 0.5, 0.5), (0.5, -0.5, 0.5, 0.5)]):
        start.qpos[3:] = quat
    check_steps(RawKernel([model] * 6), [model] * 6, starts, np.zeros((1, 6, 0)))


def on_hills(sensors, top=""):
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      {HILLS} {top}
      <worldbody>
        <geom name="hills" type="hfield" hfield="hills"/>
        <body name="foot" pos="0 0 .06">
          <freejoint/> <geom name="sole" type="box" size=".2 .1 .05"/> <geom name="toe" size=".07" pos=".2 0 0"/>
        </body>
        <body pos=".1 .1 .08"><freejoint/><geom type="capsule" size=".05 .2" euler="0 90 0"/></body>
      </worldbody>
      <sensor>{sensors}</sensor>
    </mujoco>""")


@pytest.mark.parametrize(
    ("attributes", "top", "refused"),
    [
        ('body1="foot" data="pos"', "", True),
        ('geom1="hills" data="force normal" reduce="maxforce"', "", True),
        ('body1="foot" data="pos"', '<option><flag midphase="disable"/></option>', False),
        ('body1="foot" data="pos"', '<contact><pair geom1="toe" geom2="hills"/></contact>', False),
        ('geom1="sole" data="pos"', "", False),
        ('body1="foot" data="found"', "", False),
        ('body1="foot" data="force torque" reduce="maxforce"', "", False),
        ('body1="foot" data="pos" reduce="mindist"', "", False),
        ('body1="foot" data="force pos" reduce="netforce"', "", False),
    ],
)
def test_only_an_order_among_a_height_fields_pairs_is_refused(attributes, top, refused):
    model = on_hills(f'<contact name="feeler" num="20" {attributes}/>', top)
    if refused:
        assert "'feeler'" in unsupported(model) and "height field" in unsupported(model)
    else:
        assert unsupported(model) is None
        assert np.any([check_sensors(model, seed).sensordata for seed in range(10)])


def test_compiled_on_a_height_field():
    models = [on_hills('<contact geom1="sole" num="30" data="found dist pos normal"/>')] * 5
    check_steps(RawKernel(models), models, starts_in(models, 0.1), np.zeros((5, 5, 0)))


def test_a_mesh_site_is_refused():
    mesh = '<asset><mesh name="wedge" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>'
    model = on_hills(
        '<contact site="zone"/>', f'{mesh}<worldbody><site name="zone" type="mesh" mesh="wedge"/></worldbody>'
    )
    assert "contact sensor on a mesh site" in unsupported(model)
