"""Recover a crate's mass and friction from a recording of its motion, with one guess in each of 2,048 worlds."""

import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.spatial import Arr

MJCF = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="crate" pos="0 0 0.05">
      <freejoint/>
      <geom name="crate" type="box" size="0.2 0.2 0.05" mass="1"/>
      <site name="handle"/>
    </body>
  </worldbody>
  <actuator><motor site="handle" gear="1 0 0 0 0 0"/></actuator>
</mujoco>
"""
TRUTH = np.array([2.3, 0.37])  # mass [kg] and friction
PUSH = np.repeat([20.0, 0.0], [10, 14])  # [N] for each 50 ms: the coasting tells the friction, and the push the mass
WORLDS = 2048


class Crates:
    """Worlds that differ in their crate's mass and friction."""

    def __init__(self, worlds: int) -> None:
        crate, batch = ks.ModelBuilder(), ks.ModelBuilder()
        crate.add_mjcf(MJCF)
        batch.replicate(crate, worlds)
        self.model = batch.finalize()
        self.solver = SolverMuJoCo(self.model)
        self.view = self.model.view(bodies="crate", shapes=["floor", "crate"])
        self.inertia_per_kg = self.view.get(self.model, "body_inertia")

    def slide(self, guesses: Arr) -> Arr:
        """Return how far each crate has come [m], (times, worlds), for masses and frictions (worlds, 2)."""
        mass, friction = guesses[:, :1], guesses[:, 1:]
        self.view.set(self.model, "body_mass", mass)
        self.view.set(self.model, "body_inertia", self.inertia_per_kg * mass[..., None, None])
        self.view.set(self.model, "shape_material_mu", friction)
        self.solver.notify_model_changed()
        controls = np.tile(PUSH[:, None, None], (1, len(guesses), 1))
        return np.asarray(self.solver.rollout(self.model.state(), controls, substeps=10).joint_q[..., 0])


def main() -> None:
    """Draw each round's guesses about the best of the round before, and check the result to 1%."""
    rng = np.random.default_rng(0)
    recording = Crates(1).slide(TRUTH[None]) + rng.normal(0, 0.001, (len(PUSH), 1))

    crates, guesses = Crates(WORLDS), rng.uniform((0.5, 0.1), (5.0, 1.0), (WORLDS, 2))
    for _ in range(3):
        errors = ((crates.slide(guesses) - recording) ** 2).mean(0)
        best = guesses[np.argsort(errors)[:32]]
        guesses = np.exp(rng.multivariate_normal(np.log(best).mean(0), np.cov(np.log(best).T), WORLDS))

    print(f"{WORLDS} guesses at a time on the {crates.solver.backend} backend")
    print(f"found a mass of {best[0, 0]:.3f} kg and a friction of {best[0, 1]:.3f}; the truth is {TRUTH}")
    np.testing.assert_allclose(best[0], TRUTH, rtol=0.01)


if __name__ == "__main__":
    main()
