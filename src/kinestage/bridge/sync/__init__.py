"""The parts of a stage binding: matching rows to prims, and carrying values each way."""
