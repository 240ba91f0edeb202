"""MuJoCo's step, compiled for one model and run on many worlds at once."""
