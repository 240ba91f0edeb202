"""MJCF import."""
