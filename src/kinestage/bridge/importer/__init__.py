"""The passes that turn the physics on a stage into rows of a builder."""
