"""Running kernels on this processor: threads, regrouping, and calls into MuJoCo."""
