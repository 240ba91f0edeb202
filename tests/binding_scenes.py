"""Scenes and shorthands for the tests of the stage binding."""

import numpy as np
from usd_text import usda

import kinestage
from kinestage import spatial
from kinestage.stage import Stage, population

FIELDS = ("body_q", "body_qd", "joint_q", "joint_qd")
TARGETS = ("joint_target_q", "joint_target_qd")
ASKEW = spatial.transform((3, -2, 5), spatial.quat_from_axis_angle((1, 2, 3), 1.1))


def body(name, at, unit=1.0, extra=""):
    schemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI", "PhysicsMassAPI"]
    return f"""def Sphere "{name}" (prepend apiSchemas = {schemas}) {{
        double radius = {0.1 / unit}
        point3f physics:centerOfMass = {(0.03125 / unit, 0, 0.0625 / unit)}
        double3 xformOp:translate = {tuple(part / unit for part in at)}
        uniform token[] xformOpOrder = ["xformOp:translate"]
        {extra} }}
    """


def joint(kind, name, ends, offsets=((0.5, 0, 0), (-0.5, 0, 0)), unit=1.0, extra=""):
    sides = "".join(
        f"point3f physics:localPos{side} = {tuple(part / unit for part in offset)}\n"
        + (f"rel physics:body{side} = </{end}>\n" if end else "")
        for side, (end, offset) in enumerate(zip(ends, offsets))
    )
    schemas = '(prepend apiSchemas = ["PhysicsDriveAPI:angular"])' * ("physics:stiffness" in extra)
    return f'def Physics{kind}Joint "{name}" {schemas} {{ {sides}{extra} }}\n'


def populated(prims, unit=1.0, up="Z"):
    stage = Stage()
    population.open_usd_from_string(stage, usda(f'(\nmetersPerUnit = {unit}\nupAxis = "{up}"\n)\n{prims}'))
    stage.advance_write_floor(1)
    return stage


def zoo(unit=1.0, up="Z"):
    """A floating chain with every kind of joint, some written backwards; a loose body; and a kinematic one."""
    back = ((-0.5, 0, 0), (0.5, 0, 0))
    drive = "float drive:angular:physics:stiffness = 1\nfloat drive:angular:physics:targetPosition = 10\n"
    limits = "".join(
        f"float limit:{axis}:physics:low = {low}\nfloat limit:{axis}:physics:high = {-low}\n"
        for axis, low in (("transY", 1), ("transZ", 1), ("rotY", -170), ("rotZ", 1))
    )
    prims = [body(name, (index, 0, 0), unit) for index, name in enumerate("abcdefgh")]
    prims += [
        body("loose", (0, 4, 0), unit),
        body("puppet", (0, 8, 0), unit, "bool physics:kinematicEnabled = true"),
        joint("Revolute", "hinge", "ab", unit=unit, extra='uniform token physics:axis = "Z"\n' + drive),
        joint("Prismatic", "slide", "cb", back, unit),
        joint("Spherical", "ball", "cd", unit=unit),
        joint("Spherical", "backball", "ed", back, unit),
        joint("", "six", "ef", unit=unit, extra=limits),
        joint("Fixed", "weld", "fg", unit=unit),
        joint("Revolute", "stack1", "gh", unit=unit, extra='uniform token physics:axis = "Y"'),
        joint("Revolute", "stack2", "gh", unit=unit, extra='uniform token physics:axis = "Z"'),
    ]
    return populated("".join(prims), unit, up)


def arm(extra=""):
    """Three links on hinges about Z, each 1 m long, from the origin along X."""
    about_z = 'uniform token physics:axis = "Z"\n'
    prims = [body(name, (index + 0.5, 0, 0)) for index, name in enumerate("abc")]
    prims += [joint("Revolute", "j0", (None, "a"), ((0, 0, 0), (-0.5, 0, 0)), extra=about_z + extra)]
    prims += [joint("Revolute", name, ends, extra=about_z) for name, ends in (("j1", "ab"), ("j2", "bc"))]
    return populated("".join(prims))


def imported(stage, dtype=np.float64, xform=None, worlds=0):
    scene = kinestage.ModelBuilder("Z")
    kinestage.add_ovstage(scene, stage, xform=xform)
    if not worlds:
        return scene.finalize(dtype=dtype)
    builder = kinestage.ModelBuilder()
    builder.replicate(scene, worlds, spacing=(20, 30, 0))
    return builder.finalize(dtype=dtype)


def shaken(model, seed=0):
    """A consistent state, well away from rest."""
    rng, state = np.random.default_rng(seed), model.state()
    q = state.joint_q + rng.uniform(-1, 1, model.joint_coord_count)
    for kind, skip in ((kinestage.DofType.FREE, 3), (kinestage.DofType.BALL, 0)):
        quats = np.unique(model.joint_dof_coord[model.joint_dof_type == kind])[:, None] + skip + np.arange(4)
        q[quats] = spatial.normalize(rng.normal(size=quats.shape))
    state.joint_q, state.joint_qd = q, rng.normal(size=model.joint_dof_count)
    kinestage.eval_fk(model, state.joint_q, state.joint_qd, state)
    return state


def publish(binding, state):
    ordinal = binding.stage.write_floor + 1
    binding.update_to_ovstage(state, ordinal=ordinal)
    binding.stage.advance_write_floor(ordinal).wait()


def write(stage, *writes):
    """Seal `(path, attribute, value)` writes at one new ordinal."""
    ordinal = stage.write_floor + 1
    for path, attribute, value in writes:
        stage.write(stage.query([path]), attribute, [value], ordinal)
    stage.advance_write_floor(ordinal)


def value(stage, path, attribute):
    return stage.read(stage.query([path]), attribute)[0]


def snapshot(state, control=None):
    arrays = {name: getattr(state, name) for name in FIELDS}
    arrays |= {name: getattr(control, name) for name in TARGETS if control is not None}
    return {name: array.numpy().copy() for name, array in arrays.items()}


def changed(before, state, control=None):
    """The fields that differ from a snapshot in any bit."""
    return {name for name, array in snapshot(state, control).items() if array.tobytes() != before[name].tobytes()}


def assert_consistent(model, state, atol=1e-9):
    check = model.state()
    check.body_q = state.body_q
    kinestage.eval_fk(model, state.joint_q, state.joint_qd, check)
    assert_same_poses(state.body_q, check.body_q, atol)
    np.testing.assert_allclose(state.body_qd, check.body_qd, atol=atol)


def assert_same_poses(got, wanted, atol=1e-9):
    got, wanted = np.asarray(got), np.asarray(wanted)
    np.testing.assert_allclose(got[..., :3], wanted[..., :3], atol=atol)
    np.testing.assert_allclose(spatial.quat_to_matrix(got[..., 3:]), spatial.quat_to_matrix(wanted[..., 3:]), atol=atol)
