"""Sensors, and the loads that they measure."""
