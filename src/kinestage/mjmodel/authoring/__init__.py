"""The helpers behind `kinestage.solvers.mujoco`."""
