"""Restating a scene must not change how it moves."""

import numpy as np
import pytest
from usd_scenes import BODY, close, joint, load, locked, prim, quat, run, vec

import kinestage as ks
from kinestage import spatial
from kinestage.model.settings import up_axis_turn

SEEDS = range(6)
KINDS = ("Revolute", "Prismatic", "Spherical", "", "Fixed", "Revolute")


def pose(rng, reach):
    return np.concatenate([rng.uniform(-reach, reach, 3), spatial.normalize(rng.normal(size=4))])


def mechanism(seed, length=1.0, mass=1.0, reverse=False):
    """A random tree with every joint type, a loop, a tendon and motors over a floor, in the given units."""
    rng = np.random.default_rng(seed)
    energy = mass * length**2
    poses = {None: np.array(spatial.IDENTITY)}
    prims = [
        prim("Xform", "anchor"),
        prim("Cube", "floor", "PhysicsCollisionAPI", at=(0, 0, -0.9 / length), scale=np.array([3, 3, 0.1]) / length),
    ]

    def link(kind, name, parent, child, *lines, schemas=""):
        frame = pose(rng, 0.5)
        ends = [
            (body, spatial.transform_multiply(spatial.transform_inverse(poses[body]), frame))
            for body in (parent, child)
        ]
        ends = ends[::-1] if reverse else ends
        for side, (_, local) in enumerate(ends):
            lines += (
                f"double3 physics:localPos{side} = {vec(local[:3] / length)}",
                f"quatd physics:localRot{side} = {quat(local[3:])}",
            )
        return joint(
            kind, name, *(f"root/{body or 'anchor'}" for body, _ in ends), *lines, schemas=schemas, axis="XYZ"[seed % 3]
        )

    sign = -1 if reverse else 1
    for index, kind in enumerate([*rng.permutation(KINDS), None]):
        name, parent = f"b{index}", list(poses)[rng.integers(len(poses))]
        poses[name] = own = pose(rng, 0.6) if kind is not None else np.array([2, 0, -0.74, 0, 0, 0, 1])
        lines = [f"double radius = {0.05 / length}", f"double physics:density = {900 * length**3 / mass}"]
        lines += [prim("Xform", "site", "MjcSiteAPI", at=(0.1 / length, 0, 0))]
        lines += [f"double3 physics:velocity = {vec(rng.normal(size=3) / 3 / length)}"] * (kind is None)
        prims.append(prim("Sphere", name, BODY, *lines, at=own[:3] / length, turn=own[3:]))
        if kind is None:
            continue
        lines, schemas = [f"double newton:armature = {0.01 / (mass if kind == 'Prismatic' else energy)}"], ""
        if kind in ("Revolute", "Prismatic"):
            axis, unit, effort = (
                ("angular", np.pi / 180, energy) if kind == "Revolute" else ("linear", length, mass * length)
            )
            low, high = sorted(sign * np.array([-0.05, 0.1]) / unit)
            values = {"stiffness": 3 * unit / effort, "damping": 0.1 * unit / effort, "maxForce": 2 / effort}
            values |= {"targetPosition": sign * 0.3 / unit, "targetVelocity": sign / unit}
            lines += [f"double drive:{axis}:physics:{key} = {value}" for key, value in values.items()]
            lines += [f"double physics:lowerLimit = {low}", f"double physics:upperLimit = {high}"]
            lines += [f"double newton:damping = {0.02 * unit / effort}", f"double mjc:frictionloss = {0.01 / effort}"]
            lines += [f"double state:{axis}:physics:velocity = {sign * 0.5 / unit}"]
            schemas = f"PhysicsDriveAPI:{axis}"
            gear = f"double[] mjc:gear = [{sign / effort * (1 if kind == 'Revolute' else 2)}]"
            prims.append(prim("MjcActuator", f"motor{index}", "", f"rel mjc:target = </root/j{index}>", gear))
        elif kind == "":  # a slide and a turn about one axis mean the same from either side
            lines = [locked("transX", "rotX")]
        prims.append(link(kind, f"j{index}", parent, name, *lines, schemas=schemas))
    prims.append(link("Spherical", "loop", "b4", "b5", "bool physics:excludeFromArticulation = 1"))
    spring = [f"double mjc:stiffness = {5 / mass}", f"double[] mjc:springlength = [{0.1 / length}]"]
    prims.append(prim("MjcTendon", "spring", "", "rel mjc:path = [</root/b0/site>, </root/b3/site>]", *spring))
    return prims


def motion(model):
    return run(model, 0.2, ctrl=0.5).body_q.numpy()


def same(actual, expected):
    close(actual[:, :3], expected[:, :3])
    close(spatial.quat_to_matrix(actual[:, 3:]), spatial.quat_to_matrix(expected[:, 3:]))


def root(prims, **placement):
    return prim("Xform", "root", "", *prims, **placement)


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture
def expected(seed):
    model = load(root(mechanism(seed)))
    poses = motion(model)
    assert np.abs(poses - model.state().body_q).max() > 0.02
    return poses


def test_other_units(seed, expected):
    header = 'metersPerUnit = 0.0254\nkilogramsPerUnit = 0.001\nupAxis = "Z"'
    same(motion(load(root(mechanism(seed, 0.0254, 0.001)), header=header)), expected)


def test_reversed_joints(seed, expected):
    same(motion(load(root(mechanism(seed, reverse=True)))), expected)


def test_another_up_axis(seed, expected):
    turned = root(mechanism(seed), turn=up_axis_turn(ks.Axis.Z, ks.Axis.Y).q)
    same(motion(load(turned, header='metersPerUnit = 1\nupAxis = "Y"', builder=ks.ModelBuilder(up_axis="Z"))), expected)


@pytest.mark.parametrize("on_stage", [False, True])
def test_a_root_transform(seed, expected, on_stage):
    # A quarter turn, since MuJoCo's friction pyramid is aligned with the world.
    shift = ks.transform((3, -2, 1), ks.quat_from_axis_angle((0, 0, 1), np.pi / 2))
    prims = mechanism(seed)
    model = load(root(prims, at=shift.p, turn=shift.q)) if on_stage else load(root(prims), xform=shift)
    same(motion(model), spatial.transform_multiply(shift, expected))


def test_a_mirror(seed, expected):
    close(motion(load(root(mechanism(seed), scale=(-1, 1, 1))))[:6, :3], expected[:6, :3] * (-1, 1, 1))


@pytest.mark.parametrize("native", [False, True])
def test_instances(seed, expected, native):
    template = root(mechanism(seed)).replace('def Xform "root"', 'class Xform "root"')
    instance = 'def "copy" (instanceable = true\nreferences = </root>) {}'
    points = ["rel prototypes = </root>", "int[] protoIndices = [0]", "point3f[] positions = [(0, 0, 0)]"]
    same(motion(load(template, instance if native else prim("PointInstancer", "copy", "", *points))), expected)


def test_a_reversed_gimbal_is_the_inverse_motion():
    names = ("transX", "transZ", "rotX", "rotY", "rotZ")
    state = [f"float state:{name}:physics:position = {value}" for name, value in zip(names, (0.3, -0.2, 20, 30, 40))]
    body = prim("Cube", "a", BODY)
    lines = *state, locked(*names), "float limit:rotX:physics:high = 90"
    forwards, backwards = (
        load(body, joint("", "j", *ends, *lines)).state().body_q for ends in ((None, "a"), ("a", None))
    )
    same(backwards.numpy(), spatial.transform_inverse(forwards))
