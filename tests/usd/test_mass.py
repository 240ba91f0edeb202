"""Mass, centre and inertia, against OpenUSD's `ComputeMassProperties`."""

import numpy as np
import pytest
from pxr import Gf, Usd, UsdGeom, UsdPhysics
from usd_scenes import COLLIDER, close, cube, load, prim, quat, text, vec

from kinestage import spatial


def stated(rng, share):
    """A random subset of the mass schema."""
    lines = [
        f"float physics:mass = {rng.uniform(0.5, 3)}",
        f"float physics:density = {rng.uniform(1, 5)}",
        f"point3f physics:centerOfMass = {vec(rng.normal(size=3) * 0.3)}",
        f"float3 physics:diagonalInertia = {vec(rng.uniform(1, 2, 3))}",
        f"quatf physics:principalAxes = {quat(turn(rng))}",
    ]
    return [line for line in lines if rng.random() < share]


def turn(rng):
    return spatial.normalize(rng.normal(size=4))


def box(rng, name, *lines, schemas=COLLIDER):
    lines += ("rel material:binding:physics = </m>",) * (rng.random() < 0.4)
    pose = {"at": rng.normal(size=3), "turn": turn(rng), "scale": rng.uniform(0.5, 2, 3)}
    return cube(name, *stated(rng, 0.25), *lines, schemas=schemas + " MaterialBindingAPI", size=1, **pose)


def box_information(collider):
    """What OpenUSD asks the engine: a box's volume, its inertia at unit density, and its pose on the body."""
    to_body = UsdGeom.XformCache().GetLocalToWorldTransform
    body = to_body(collider.GetStage().GetPrimAtPath("/a")).RemoveScaleShear()
    local = Gf.Transform(to_body(collider) * body.GetInverse())
    sides, info = np.array(local.GetScale()), UsdPhysics.RigidBodyAPI.MassInformation()
    info.volume, info.centerOfMass = sides.prod(), Gf.Vec3f(0)
    info.inertia = Gf.Matrix3f(Gf.Vec3f(*sides.prod() * (sides @ sides - sides**2) / 12))
    info.localPos, info.localRot = Gf.Vec3f(local.GetTranslation()), Gf.Quatf(local.GetRotation().GetQuat())
    return info


@pytest.mark.parametrize("seed", range(60))
def test_a_body_weighs_what_openusd_computes(seed):
    rng = np.random.default_rng(seed)
    length, unit_mass = rng.choice([1, 0.1]), rng.choice([1, 0.5])
    header = f'metersPerUnit = {length}\nkilogramsPerUnit = {unit_mass}\nupAxis = "Z"'
    parts = [
        box(rng, "first"),
        prim("Xform", "group", "", box(rng, "deep"), at=rng.normal(size=3), turn=turn(rng)),
        box(rng, "off", "bool physics:collisionEnabled = 0"),
        box(rng, "nested", schemas=COLLIDER + " PhysicsRigidBodyAPI"),
        box(rng, "look", schemas=""),
    ]
    own = stated(rng, 0.4)
    if sum(word in line for line in own for word in (":mass", "center", "diagonal")) == 3:
        own.append("quatf physics:principalAxes = (1, 0, 0, 0)" * ("principal" not in own[-1]))  # or it is undefined
    parts = parts[:1] + [part for part in parts[1:] if rng.random() < 0.6]
    pose = {"at": rng.normal(size=3), "turn": turn(rng), "scale": np.full(3, rng.uniform(0.5, 2))}
    body = prim("Xform", "a", "PhysicsRigidBodyAPI PhysicsMassAPI", *own, *parts, **pose)
    prims = body, prim("Material", "m", "PhysicsMaterialAPI", "float physics:density = 7")
    stage = Usd.Stage.CreateInMemory()
    stage.GetRootLayer().ImportFromString(text(*prims, header=header))

    mass, moments, com, axes = UsdPhysics.RigidBodyAPI.Get(stage, "/a").ComputeMassProperties(box_information)
    rotation, model = np.array(Gf.Matrix3f(axes)).T, load(*prims, header=header)
    close(model.body_mass[0] / unit_mass / mass, 1, 1e-5)
    close(model.body_com[0] / length, com, 1e-5)
    inertia = model.body_inertia[0] / (unit_mass * length**2)
    close(inertia / max(moments), rotation @ np.diag(moments) @ rotation.T / max(moments), 1e-3)


@pytest.mark.parametrize(
    ("line", "plain", "mujoco"),
    [
        ("float physics:mass = 0", 8, 0),
        ("float physics:density = 0", 8, 0),
        ("float physics:density = 0\nfloat physics:mass = 2", 2, 2),
        ("bool physics:collisionEnabled = 0", 0, 8),
    ],
)
def test_mujocos_geoms_weigh_as_in_mujoco(line, plain, mujoco):
    for schemas, mass in ((COLLIDER, plain), (COLLIDER + " MjcCollisionAPI", mujoco)):
        parts = cube("c", "float physics:mass = 3", schemas=schemas), cube("d", line, schemas=schemas, at=(1, 0, 0))
        model = load(prim("Xform", "a", "PhysicsRigidBodyAPI", *parts))
        close([model.body_mass[0], model.body_com[0, 0]], [3 + mass, mass / (3 + mass)])


def test_a_body_with_nothing_to_weigh_has_one_unit_of_mass():
    header = "metersPerUnit = 1\nkilogramsPerUnit = 0.001"
    close(load(cube("a", "bool physics:collisionEnabled = 0"), header=header).body_mass * 1000, [1])
