"""The model: declared tables, the core builder, and the state that a solver advances."""
