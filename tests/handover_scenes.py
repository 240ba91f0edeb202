"""Small mechanisms in awkward frames, which start away from rest."""

import numpy as np

import kinestage as ks
from kinestage import spatial
from kinestage.solvers import mujoco

ASKEW = ks.transform((0.3, -0.2, 0.5), ks.quat_from_axis_angle((1, 2, 3), 0.7))
TWISTED = ks.transform((-0.2, 0.05, 0.1), ks.quat_from_axis_angle((-2, 1, 1), 1.9))
Dof = ks.JointDofConfig


def link(builder, label, mass=1.0, com=(0.1, 0.02, -0.03), **more):
    return builder.add_link(label=label, mass=mass, com=com, inertia=np.diag([0.05, 0.06, 0.08]) * mass, **more)


def placed(scene):
    builder = ks.ModelBuilder()
    builder.add_builder(scene, ASKEW)
    return builder


def pendulum():
    """Two hinges with slanted axes, one of them off its frame's origin. Neither is in an articulation."""
    scene = ks.ModelBuilder()
    upper, lower = link(scene, "upper"), link(scene, "lower", 0.5)
    scene.add_joint_revolute(upper, lower, axis=(0, 1, 1), parent_xform=TWISTED, anchor=(0.1, 0, 0.05), label="elbow")
    scene.add_joint_revolute(-1, upper, axis=(1, 2, 0.5), child_xform=TWISTED, label="shoulder")
    scene.joint_q[:], scene.joint_qd[:] = (-0.4, 0.6), (4.0, 3.0)
    return placed(scene)


def driven():
    """A slide and a hinge with drives. The hinge's mode switches its stiffness off."""
    scene = ks.ModelBuilder()
    cart, pole = link(scene, "cart"), link(scene, "pole")
    scene.add_joint_prismatic(-1, cart, axis=(1, 1, 0), target_ke=60.0, target_kd=8.0, target_q=0.3)
    mode = ks.JointTargetMode.VELOCITY
    scene.add_joint_revolute(cart, pole, axis="y", target_ke=90.0, target_kd=1.0, target_qd=-2.0, actuator_mode=mode)
    return placed(scene)


def slider():
    """A spring drive along a slanted axis."""
    scene = ks.ModelBuilder()
    drive = {"target_ke": 60.0, "target_q": 0.3, "limit_lower": -2.0, "limit_upper": 2.0}
    scene.add_joint_prismatic(-1, link(scene, "cart"), axis=(1, -1, 0.5), child_xform=TWISTED, **drive)
    return placed(scene)


def four_bar():
    """A parallelogram whose last hinge is a connect."""
    scene = ks.ModelBuilder()
    crank, coupler, rocker = (link(scene, name) for name in ("crank", "coupler", "rocker"))
    up, along = ks.transform((0.3, 0, 0)), ks.transform((0, 0, -0.4))
    scene.add_joint_revolute(-1, crank, axis="y")
    scene.add_joint_revolute(crank, coupler, axis="y", parent_xform=up)
    scene.add_joint_revolute(-1, rocker, axis="y", parent_xform=along)
    scene.joint_q[:], scene.joint_qd[:] = (-0.5, 0.5, -0.5), (-1.0, 1.0, -1.0)
    stiff = {"mujoco:eq_solref": (0.002, 1.0)}
    mujoco.add_equality_connect(scene, coupler, rocker, anchor=along.p, label="pin", custom_attributes=stiff)
    return placed(scene)


def mimic():
    """Three hinges on the world, in a chain of mimics."""
    scene = ks.ModelBuilder()
    for index, name in enumerate(("lead", "second", "third")):
        frame = ks.transform((0, index, 0), TWISTED.q if index else (0, 0, 0, 1))
        scene.add_articulation([scene.add_joint_revolute(-1, link(scene, name), axis="y", parent_xform=frame)])
    scene.set_joint_mimic(1, 0, coeffs=(0.2, -0.5))
    mujoco.add_equality_joint(scene, 2, 1, polycoef=(0.1, 2.0), custom_attributes={"mujoco:eq_solref": (0.002, 1.0)})
    scene.mujoco.solreflimit[1] = (0.002, 1.0)
    scene.joint_q[:], scene.joint_qd[:] = (-0.4, 0.4, 0.9), (2.0, -1.0, -2.0)
    return placed(scene)


def stacked(*motions):
    scene = ks.ModelBuilder()
    body = link(scene, "body")
    scene.add_joint_motions(ks.JointType.D6, -1, body, motions, child_xform=TWISTED, label="stack")
    scene.add_joint_revolute(body, link(scene, "tip", 0.5), axis="z", parent_xform=TWISTED)
    scene.joint_qd[:] = np.linspace(1.0, -1.0, scene.joint_dof_count).tolist()
    scene.joint_q[0] = 0.3
    return placed(scene)


def gimbal():
    """Square axes through one point, which one D6 joint can hold."""
    return stacked(*((ks.DofType.ANGULAR, Dof(axis=axis, anchor=(0.1, 0.2, 0))) for axis in "yx"))


def slanted_gimbal():
    axes = spatial.quat_to_matrix(TWISTED.q)
    return stacked((ks.DofType.LINEAR, Dof(axis=axes[2])), *((ks.DofType.ANGULAR, Dof(axis=axis)) for axis in axes[:2]))


def stack_of_anchors():
    """A slide between two hinges that do not meet."""
    return stacked(
        (ks.DofType.ANGULAR, Dof(axis=(0, 1, 0.3), anchor=(0.1, 0, 0.2))),
        (ks.DofType.LINEAR, Dof(axis=(1, 0, 0))),
        (ks.DofType.ANGULAR, Dof(axis=(1, 1, 0), anchor=(-0.1, 0.1, 0))),
    )


def stack():
    """Three turned boxes that drop onto one another. The middle one is a mesh, and the ground is drawn too small."""
    builder = ks.ModelBuilder()
    builder.add_shape_plane(width=0.01, length=0.01)
    corners = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])
    faces = [0, 1, 3, 0, 3, 2, 4, 6, 7, 4, 7, 5, 0, 4, 5, 0, 5, 1, 2, 3, 7, 2, 7, 6, 0, 2, 6, 0, 6, 4, 1, 5, 7, 1, 7, 3]
    heavy = ks.ShapeConfig(density=3000.0, ke=1e5, kd=632.0, kf=100.0)
    for level in range(3):
        pose = ks.transform((1 + 0.02 * level, -2, 0.06 + 0.11 * level), ks.quat_from_axis_angle((0, 0, 1), level))
        body = builder.add_body(xform=pose, label=f"box{level}")
        if level == 1:
            builder.add_shape_mesh(body, mesh=ks.Mesh(corners, faces), scale=(0.15, 0.1, 0.05), cfg=heavy)
        else:
            builder.add_shape_box(body, hx=0.15, hy=0.1, hz=0.05, cfg=heavy)
    return builder


def tool():
    """A spinning massless base, and a small wrist that holds a hand far outside itself, through a massless frame."""
    scene = ks.ModelBuilder()
    base, frame, hand = scene.add_link(label="base"), scene.add_link(label="frame"), link(scene, "hand")
    wrist = scene.add_link(label="wrist", mass=0.6, com=(0.01, 0, 0), inertia=np.diag([2e-4, 2e-4, 5e-5]))
    scene.add_joint_free(base)
    scene.add_joint_fixed(base, wrist, parent_xform=TWISTED)
    scene.add_joint_fixed(wrist, frame, parent_xform=ks.transform((0, 0, 0.1)))
    scene.add_joint_fixed(frame, hand, child_xform=TWISTED)
    scene.joint_qd[:] = (0.5, 0.0, 1.0, 1.0, -2.0, 0.5)
    return placed(scene)


def damped():
    """A finger whose damper would stop it many times over within a step."""
    scene = ks.ModelBuilder(timestep=1e-3)
    arm, finger = link(scene, "arm"), link(scene, "finger", 1e-4)
    scene.add_joint_revolute(-1, arm, axis=(1, 2, 0.5))
    scene.add_joint_revolute(arm, finger, axis=(0, 1, 1), parent_xform=TWISTED, damping=3.0)
    scene.joint_qd[:] = (4.0, 3.0)
    return placed(scene)


SCENES = (pendulum, driven, slider, four_bar, mimic, gimbal, slanted_gimbal, stack_of_anchors, stack)
