"""The kernels that are made of the physics, and the ports through which they meet a state."""
