"""The backends. They work on the arrays of states and controls, and know nothing of a `Model`."""
