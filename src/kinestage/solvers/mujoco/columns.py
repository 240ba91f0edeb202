"""Models that were saved in format 1 name this module."""

from kinestage.mjmodel.columns import declare_mujoco

__all__ = ["declare_mujoco"]
