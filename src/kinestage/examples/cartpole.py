"""Swing a pole up by sampling: roll out many plans, follow a blend of the best for a moment, and plan again."""

import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

MJCF = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <body name="cart">
      <joint name="slide" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.1 0.05 0.05" mass="1"/>
      <body name="pole">
        <joint name="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.8" size="0.02" mass="0.2"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="slide" gear="15" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
SAMPLES, BEST = 512, 16
HORIZON, HOLD = 20, 5  # a plan has 20 inputs, each held for 5 steps


def main() -> None:
    """Start with the pole hanging, and check that it stands through the last second of five."""
    robot, batch = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(MJCF)
    batch.replicate(robot, SAMPLES)
    plant, planner = SolverMuJoCo(robot.finalize()), SolverMuJoCo(batch.finalize())
    state, control, imagined = plant.model.state(), plant.model.control(), planner.model.state()

    rng, plan, tilts = np.random.default_rng(0), np.zeros((HORIZON, 1, 1)), []
    for _ in range(100):
        for spread in (0.4, 0.15, 0.05):
            plans = np.clip(plan + rng.normal(0, spread, (HORIZON, SAMPLES, 1)), -1, 1)
            imagined.copy_worlds(state)
            future = planner.rollout(imagined, plans, ("joint_q", "joint_qd"), substeps=HOLD)
            place, angle = future.joint_q[..., 0], future.joint_q[..., 1]
            costs = (1 + np.cos(angle) + 0.2 * place**2 + 0.005 * (future.joint_qd**2).sum(-1)).sum(0)
            plan = plans[:, np.argsort(costs)[:BEST]].mean(1, keepdims=True)

        control.mujoco.ctrl[:] = plan[0, 0]
        plant.step(state, state, control, substeps=HOLD)
        plan = np.concatenate([plan[1:], plan[-1:] * 0])
        tilts.append(abs(np.degrees(state.joint_q[1]) % 360 - 180))

    print(f"{SAMPLES} plans at a time on the {planner.backend} backend")
    print(f"largest tilt in the last second: {max(tilts[-20:]):.1f} degrees")
    np.testing.assert_array_less(tilts[-20:], 10)


if __name__ == "__main__":
    main()
