"""URDF import."""
