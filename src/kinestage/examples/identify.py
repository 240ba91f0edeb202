"""Recover the masses and joint frictions of an arm from a recording of its motion, by gradient descent."""

import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo, mujoco
from kinestage.spatial import Arr

LENGTH = 0.3  # of each link [m]
TRUTH = np.array([[2.4, 1.3, 0.6], [0.5, 0.2, 0.05]])  # each link's mass [kg], and each joint's friction [N·m]
COLUMNS = ("body_mass", "joint_friction")
TORQUES = (6.0, 3.0, 0.6)  # [N·m]
TRIALS, STEPS = 32, 30


def build() -> ks.Model:
    """Return a hanging arm of three links with a motor on each joint, in a world for each trial."""
    arm, parent, joints = ks.ModelBuilder(), -1, []
    for index, axis in enumerate("YXY"):
        link = arm.add_link(mass=1.0, com=(0, 0, -LENGTH / 2), inertia=np.diag([0.01, 0.01, 0.002]))
        elbow = ks.transform((0, 0, -LENGTH if index else 0))
        joints.append(arm.add_joint_revolute(parent, link, parent_xform=elbow, axis=axis, friction=0.1))
        mujoco.add_actuator_motor(arm, mujoco.ActuatorTarget.joint(joints[-1]), gear=(TORQUES[index],))
        parent = link
    arm.add_articulation(joints)
    trials = ks.ModelBuilder()
    trials.replicate(arm, TRIALS)
    return trials.finalize()


def start(solver: SolverMuJoCo, guess: Arr, angles: Arr) -> ks.State:
    """Give all worlds the masses and frictions `guess`, (2, links), and return a state at rest at `angles` [rad]."""
    for key, values in zip(COLUMNS, guess):
        solver.model.get_field(key).assign(np.tile(values, TRIALS))
    solver.notify_model_changed()
    solver.reset(state := solver.model.state(), joint_q=angles)
    return state


def main() -> None:
    """Descend on the logarithms with Adam's rule, and check the result to 2%."""
    rng, solver = np.random.default_rng(0), SolverMuJoCo(build(), timestep=0.005)
    angles, controls = rng.uniform(-1, 1, (TRIALS, 3)), rng.uniform(-1, 1, (3, TRIALS, 3)).repeat(STEPS // 3, 0)
    recording = solver.rollout(start(solver, TRUTH, angles), controls, "joint_qd").joint_qd
    recording += rng.normal(0, 0.005, recording.shape)

    logarithms, mean, square = np.log([[1.0] * 3, [0.1] * 3]), 0.0, 0.0
    for iteration in range(1, 201):
        guess = np.exp(logarithms)
        records, pullback = solver.rollout_vjp(start(solver, guess, angles), controls, "joint_qd", COLUMNS)
        gradients = pullback(joint_qd=records.joint_qd - recording)
        slope = guess * [gradients[key].reshape(TRIALS, 3).sum(0) for key in COLUMNS]
        mean, square = 0.8 * mean + 0.2 * slope, 0.9 * square + 0.1 * slope**2
        logarithms -= 0.1 * 0.98**iteration * mean / np.sqrt(square)

    print(f"found masses of {guess[0].round(3)} kg and frictions of {guess[1].round(3)} N m")
    print(f"the truth is    {TRUTH[0]} and {TRUTH[1]}")
    np.testing.assert_allclose(guess, TRUTH, rtol=0.02)


if __name__ == "__main__":
    main()
