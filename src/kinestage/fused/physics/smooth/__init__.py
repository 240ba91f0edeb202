"""Frames, inertia, tendons and passive forces: all that comes before the constraints."""
