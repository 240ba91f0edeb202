"""Constraint rows, their costs, and the solver."""
