"""Push a puck to a goal with a round finger, by iLQR. Only the contact between the two can move the puck."""

import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.spatial import Arr

MJCF = """
<mujoco>
  <option timestep="0.02" gravity="0 0 0"/>
  <!-- An impedance that starts at zero lets the contact close without a jump in its force. -->
  <default><joint type="slide" damping="2"/><geom solref="0.08 1" solimp="0 0.9 0.02" friction="0.5"/></default>
  <worldbody>
    <body name="finger">
      <joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0"/><geom size="0.03" mass="0.3"/>
    </body>
    <body name="puck" pos="0.12 0 0">
      <joint axis="1 0 0"/><joint axis="0 1 0"/><geom size="0.06" mass="0.2"/>
    </body>
  </worldbody>
  <actuator><motor joint="x"/><motor joint="y"/></actuator>
</mujoco>
"""
STEPS = 64
GOAL = np.array([0, 0, 0.3, 0.15, 0, 0, 0, 0])  # positions [m] of the finger and the puck from their starts; speeds
FINAL = np.diag([0, 0, 1e3, 1e3, 1, 1, 10, 10])  # the weights of the last state
EFFORT = 0.01 * np.eye(2)


def cost(states: Arr, controls: Arr) -> Arr:
    """Return the cost of each plan, given (steps + 1, plans, 8) and (steps, plans, 2)."""
    miss = states[-1] - GOAL
    return np.asarray((miss @ FINAL * miss).sum(-1) / 2 + (controls @ EFFORT * controls).sum((0, 2)) / 2)


def backward(a: Arr, b: Arr, states: Arr, controls: Arr) -> tuple[Arr, Arr]:
    """Return the change of each step's control, and its feedback on the state, by Riccati's recursion."""
    slope, curvature = FINAL @ (states[-1] - GOAL), FINAL
    changes, gains = np.zeros((STEPS, 2)), np.zeros((STEPS, 2, 8))
    for t in reversed(range(STEPS)):
        stiffness, coupling = EFFORT + b[t].T @ curvature @ b[t], b[t].T @ curvature @ a[t]
        changes[t] = -np.linalg.solve(stiffness, EFFORT @ controls[t] + b[t].T @ slope)
        gains[t] = -np.linalg.solve(stiffness, coupling)
        slope, curvature = a[t].T @ slope + coupling.T @ changes[t], a[t].T @ curvature @ a[t] + coupling.T @ gains[t]
    return changes, gains


def forward(solver: SolverMuJoCo, states: Arr, controls: Arr, changes: Arr, gains: Arr) -> tuple[Arr, Arr]:
    """Follow a plan with another share of its changes in each world, and return the best states and controls."""
    state, control, shares = solver.model.state(), solver.model.control(), 0.85 ** np.arange(STEPS)[:, None]
    tried, inputs = np.zeros((STEPS + 1, STEPS, 8)), np.zeros((STEPS, STEPS, 2))
    for t in range(STEPS):
        inputs[t] = controls[t] + shares * changes[t] + (tried[t] - states[t]) @ gains[t].T
        control.mujoco.ctrl.assign(inputs[t].ravel())
        solver.step(state, state, control)
        tried[t + 1] = np.hstack([state.joint_q.reshape(STEPS, 4), state.joint_qd.reshape(STEPS, 4)])
    best = cost(tried, inputs).argmin()
    return tried[:, best], inputs[:, best]


def main() -> None:
    """Start from a straight push, which misses the goal by 15 cm, and check that the plan ends within 5 mm."""
    table, batch = ks.ModelBuilder(), ks.ModelBuilder()
    table.add_mjcf(MJCF)
    batch.replicate(table, STEPS)  # a world for each step of the plan, so that one call linearizes them all
    solver = SolverMuJoCo(batch.finalize())
    state, control = solver.model.state(), solver.model.control()

    push = np.tile([1.0, 0.0], (STEPS, 1))
    states, controls = forward(solver, np.zeros((STEPS, 8)), push, np.zeros((STEPS, 2)), np.zeros((STEPS, 2, 8)))
    for _ in range(40):
        solver.reset(state, joint_q=states[:-1, :4], joint_qd=states[:-1, 4:])
        control.mujoco.ctrl.assign(controls.ravel())
        a, b = solver.linearize(state, control)
        states, controls = forward(solver, states, controls, *backward(a, b, states, controls))

    miss = np.linalg.norm((states[-1] - GOAL)[2:4])
    print(f"the puck ends {1000 * miss:.1f} mm from the goal, with forces of up to {np.abs(controls).max():.1f} N")
    np.testing.assert_array_less(miss, 0.005)


if __name__ == "__main__":
    main()
