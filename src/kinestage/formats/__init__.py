"""MJCF and URDF import. Each becomes an `MjSpec`; what MuJoCo compiles from it is read into a builder's tables."""
