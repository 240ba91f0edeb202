"""The kernel that places the bodies as a step would find them, whatever has been written to the state."""

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.coordinates import Coordinates
from kinestage.fused.kernels.lanes import each_group
from kinestage.jit import Int, exact


def trace_poses(blueprint: Blueprint, seat: Int, task: Int) -> None:
    """Write the `body_q` that the source's joints give to the target."""
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        coordinates = Coordinates(lanes)
        with exact():
            coordinates.load(lanes.arguments.call("source"))
            coordinates.find_joints()
            coordinates.store(lanes.arguments.call("target"), 0)
