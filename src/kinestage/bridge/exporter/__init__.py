"""Export: one world of a model, as the prims of a USD layer."""
