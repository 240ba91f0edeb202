"""Derivatives of steps and rollouts."""
