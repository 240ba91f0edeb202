"""The kernel that refreshes MuJoCo's derived constants after an edit."""

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.group import Host, new_system
from kinestage.fused.kernels.lanes import each_group
from kinestage.fused.physics.constants import derive_constants
from kinestage.jit import Int


def trace_constants(blueprint: Blueprint, host: Host, seat: Int, task: Int) -> None:
    """Write the derived fields to the argument "rows", which has them in order of name."""
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        derived = derive_constants(lanes.m, host.untraced(lanes), new_system(lanes))
        for place, name in enumerate(sorted(derived)):
            lanes.store_rows(lanes.arguments["rows"], place, derived[name])
