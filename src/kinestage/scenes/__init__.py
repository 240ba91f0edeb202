"""Scene files as the command line and the viewer use them, and the scene that ships with Kinestage."""

from pathlib import Path

DEMO = Path(__file__).with_name("sweeper.usda")
"""A crank and rocker that curls a tail through a tendon, on a turret among loose objects."""
