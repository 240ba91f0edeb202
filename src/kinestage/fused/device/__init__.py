"""The fused kernels on a Warp device, with a world for each thread."""
