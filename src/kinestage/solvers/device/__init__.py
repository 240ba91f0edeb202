"""What a solver does on a Warp device, whichever backend takes the step."""
