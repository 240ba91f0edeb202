"""A finger with three sprung joints, curled by one tendon. Built with the authoring helpers."""

import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo, mujoco

LENGTH = 0.04  # of each bone [m]
OFFSET = 0.01  # of the tendon below the bones [m]
STIFFNESS = 0.1  # of each joint's spring [N·m/rad]
TENSION = 4.0  # [N]


def build() -> ks.Model:
    """Return a weightless finger along X, whose tendon passes under the middle of each bone."""
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    along_x = ks.quat_from_axis_angle((0, 1, 0), np.pi / 2)
    sites = [builder.add_site(-1, xform=ks.transform((-LENGTH / 2, 0, -OFFSET)))]
    parent, joints = -1, []
    for index in range(3):
        bone = builder.add_link(label=f"bone_{index}")
        middle = ks.transform((LENGTH / 2, 0, 0), along_x)
        builder.add_shape_capsule(bone, radius=0.006, half_height=LENGTH / 2, xform=middle)
        sites.append(builder.add_site(bone, xform=ks.transform((LENGTH / 2, 0, -OFFSET))))
        knuckle = ks.transform((LENGTH if index else 0, 0, 0))
        joints.append(
            builder.add_joint_revolute(parent, bone, parent_xform=knuckle, axis="Y", stiffness=STIFFNESS, damping=0.01)
        )
        parent = bone
    builder.add_articulation(joints)
    tendon = mujoco.add_tendon_spatial(builder, [mujoco.TendonWrapSite(site) for site in sites], label="flexor")
    mujoco.add_actuator_motor(builder, mujoco.ActuatorTarget.tendon(tendon), gear=(-1.0,))
    return builder.finalize()


def main() -> None:
    """Pull the tendon, and check that each spring balances the tendon's moment."""
    model = build()
    solver, state, control = SolverMuJoCo(model), model.state(), model.control()
    control.mujoco.ctrl[:] = TENSION
    solver.step(state, state, control, substeps=2000)

    angles = state.joint_q.numpy()
    arms = OFFSET * np.cos(angles / 2) + LENGTH / 2 * np.sin(angles / 2)  # from each knuckle to the straight tendon
    print(f"joint angles: {np.degrees(angles).round(1)} degrees")
    print(f"spring torques: {(STIFFNESS * angles).round(5)} N m; tendon moments: {(TENSION * arms).round(5)} N m")
    np.testing.assert_allclose(STIFFNESS * angles, TENSION * arms, rtol=1e-4)


if __name__ == "__main__":
    main()
