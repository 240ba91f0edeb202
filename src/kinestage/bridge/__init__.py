"""Import a stage into a builder, and keep a model in step with its stage."""
