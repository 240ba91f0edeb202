"""Brings `mjData.history`, and the delays that go with it, into the workspace. They are float64 in any model."""

from kinestage.fused.kernels.lanes import Lanes
from kinestage.fused.physics.history import TIMING, History
from kinestage.jit import Buffer, Int


def load_history(lanes: Lanes, source: Int, time: Buffer) -> History:
    """Read the history of each lane's world. `time` has a double for each lane [s], which the kernel advances."""
    m, varying = lanes.m, lanes.blueprint.varying
    timing = {
        name: lanes.load_doubles(
            lanes.row_addresses(lanes.arguments["parameters"], varying.index(name)), getattr(m.mj_model, name).size
        )
        for name in TIMING
        if name in varying
    }
    return History(m, lanes.load_doubles(lanes.port_addresses(source, "history"), m.nhistory), time, lanes.dt, timing)
