"""Helpers that add MuJoCo's actuators, tendons, contact pairs, equalities and sensors to a builder."""
