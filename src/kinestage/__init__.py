"""Robot simulation with MuJoCo's physics."""

__version__ = "0.1.0"
