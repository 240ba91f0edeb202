"""Transmissions and actuator forces."""
