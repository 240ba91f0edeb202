"""Rays and images of a model's worlds, on any backend."""
