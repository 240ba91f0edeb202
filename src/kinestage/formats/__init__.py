"""MJCF and URDF import. MuJoCo parses and compiles; the result is read into a builder's tables."""
