"""Account for the physics on a stage that no pass imports, so that nothing is dropped in silence."""

import logging
from fnmatch import fnmatchcase

import numpy as np

from kinestage.bridge.importer import links
from kinestage.bridge.importer.reader import Reader

_REFUSED_SCHEMAS = {
    "deformable bodies": (
        "*Deformable*SimAPI",
        "*DeformableBodyAPI",
        "PhysxDeformableSurfaceAPI",
        "PhysxParticleClothAPI",
    ),
    "particles": ("PhysxParticleSetAPI", "PhysxParticleSamplingAPI"),
    "PhysX's spatial tendons (its fixed ones and MjcTendon are imported)": ("PhysxTendonAttachment*API",),
    "PhysX vehicles and characters": ("PhysxVehicleAPI", "PhysxCharacterControllerAPI"),
    "applied forces and force fields": ("PhysxForceAPI", "PhysxForceField*API"),
    "surface velocities": ("PhysxSurfaceVelocityAPI",),
}
_REFUSED_TYPES = {
    "attachments to deformable bodies": ("*Physics*Attachment",),
    "Newton actuators (MjcActuator and PhysicsDriveAPI are imported)": ("NewtonActuator",),
}
_PHYSICS = ("physics:*", "drive:*", "limit:*", "state:*", "newton:*", "mjc:*", "physx*", "kinestage:*")
# These change how another engine computes, displays or indexes a scene, but not what happens in it.
_TUNING = (
    *(
        "physxScene:*",
        "physxArticulation:*",
        "physxSDF*",
        "physx*Collision:*",
        "physxCookedData:*",
        "physxContactReport:*",
    ),
    *("*Threshold", "*IterationCount", "*:enableCCD*", "*:maxDepenetrationVelocity"),
    *("*:enableGyroscopicForces", "*:retainAccelerations", "*:improvePatchFriction", "*:appliedForce"),
    *(
        "newton:xpbd:*",
        "newton:kamino:*",
        "newton:vbd:*",
        "newton:mpm:*",
        "newton:sdf*",
        "physics:tensor:*",
        "physics:newton:*",
    ),
    *("mjc:compiler:*", "mjc:group"),
)
# These are read only where they matter: a collider's mass, say, is not needed once its body has one.
_CONDITIONAL = (
    *("physics:mass", "physics:density", "physics:centerOfMass", "physics:diagonalInertia", "physics:principalAxes"),
    *("physics:approximation", "physics:*Friction", "physics:restitution", "physics:excludeFromArticulation"),
    *("newton:inertia", "newton:massModel", "newton:shellThickness", "newton:jointsAddMobility", "newton:*Friction"),
    *("newton:contact[SD]*", "mjc:inertia", "mjc:shellinertia", "mjc:*alfriction", "mjc:rollingfriction", "mjc:group"),
)


def refuse_unsupported(reader: Reader) -> None:
    """Refuse the prims whose physics would have to be dropped."""
    prims = reader.prims
    for table, select in ((_REFUSED_SCHEMAS, prims.with_schema), (_REFUSED_TYPES, prims.of_type)):
        for what, patterns in table.items():
            reader.unsupported(np.flatnonzero(select(*patterns)), f"{what} cannot be simulated; deactivate the prim")
    joints = np.flatnonzero(prims.of_type("*Physics*Joint") & ~prims.of_type(*links.KINDS))
    for row in joints[reader.flags(joints, "physics:jointEnabled", True)]:
        reader.unsupported([row], f"a {prims.type_names[row]} cannot be simulated; a mimic joint can couple two joints")
    bodies = np.flatnonzero(prims.with_schema("PhysicsRigidBodyAPI"))
    for name in ("physxRigidBody:lockedPosAxis", "physxRigidBody:lockedRotAxis"):
        reader.unsupported(
            bodies[reader.flags(bodies, name)], f"{name} cannot be simulated; use a D6 joint to the world"
        )


def note_unread(reader: Reader, used: np.typing.NDArray[np.bool_]) -> None:
    """Report each physics attribute that is authored on a prim in the mask `used`, but that no pass read."""
    for name in sorted(reader.attributes):
        if not _matches(name, _PHYSICS) or _matches(name, _CONDITIONAL):
            continue
        rows = np.flatnonzero(reader.unread(name) & used)
        others = f" here and on {len(rows) - 1} more prims" if len(rows) > 1 else ""
        level = logging.INFO if _matches(name, _TUNING) else logging.WARNING
        reader.note("attribute-ignored", rows[:1], f"{name} has no effect{others}", level)


def note_misplaced(reader: Reader) -> None:
    """Report the mass and material schemas on prims where UsdPhysics gives them no effect."""
    prims = reader.prims
    weighed = prims.with_schema("PhysicsMassAPI") & ~prims.with_schema("PhysicsRigidBodyAPI", "PhysicsCollisionAPI")
    weighed &= (reader.unread("physics:mass") | reader.unread("physics:density")) & ~prims.of_type("Material")
    text = "PhysicsMassAPI has no effect on a prim that is neither a rigid body nor a collider"
    reader.note("schema-misplaced", np.flatnonzero(weighed), text)
    unbindable = prims.with_schema("PhysicsMaterialAPI") & ~prims.of_type("Material")
    text = "PhysicsMaterialAPI has no effect here; put it on a Material prim, and bind that"
    reader.note("schema-misplaced", np.flatnonzero(unbindable), text)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
