"""The backends that step a group of worlds, in MuJoCo's own coordinates."""
