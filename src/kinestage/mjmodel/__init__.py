"""MuJoCo's columns, the helpers that author them, and the way from a `Model` to an `MjModel`."""
