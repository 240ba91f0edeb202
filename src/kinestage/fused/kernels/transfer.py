"""The kernel that moves a state to and from MuJoCo's own arrays, for the backends in which MuJoCo takes the step."""

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.coordinates import Coordinates
from kinestage.fused.kernels.inputs import StepInputs
from kinestage.fused.kernels.lanes import Lanes, each_group
from kinestage.fused.kernels.ports import PORTS, Mode, Status
from kinestage.jit import Int, equal, exact, logical_not, loop, only_if, when, where
from kinestage.jit.foreign import peek
from kinestage.jit.rows import RowCell

_PASSED = ("time", "act", "qacc_warmstart", "history", "plastic", "sensordata", "tree_asleep")
_INPUTS = ("ctrl", "eq_active", "mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied")
ROWS = ("qpos", "qvel", "qpos_before", *_PASSED, *_INPUTS)
"""The arrays of the argument "rows": `mjData` fields, float64 but for `tree_asleep`.

Where trees sleep, `qpos_before` is `qpos` without what has been written to the state.
"""


def trace_transfer(blueprint: Blueprint, seat: Int, task: Int, *, cell: RowCell = "double") -> None:
    """Under `Mode.IMPORT`, fill the rows. Under the others, write the worlds that have not failed to the target.

    With the `cell` "real", as for MuJoCo Warp, each row has the type of the state's field.
    """
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        coordinates, importing = Coordinates(lanes), lanes.arguments.has_mode(Mode.IMPORT)
        with exact():  # so that the machine code and the interpreter agree
            with when(importing):
                _import(lanes, coordinates, cell)
            with when(logical_not(importing)):
                _export(lanes, coordinates, cell, lanes.arguments.has_mode(Mode.RESET))


def _import(lanes: Lanes, coordinates: Coordinates, cell: RowCell) -> None:
    source, rows = lanes.arguments.call("source"), lanes.arguments["rows"]
    if lanes.sizes["nsleeper"]:
        lanes.store_rows(rows, ROWS.index("qpos_before"), lanes.load(source, "qpos"), cell)
    coordinates.load(source)
    inputs = StepInputs(coordinates, source, lanes.arguments.call("control"))
    inputs.load_ctrl(lanes.arguments.call("steps"))
    inputs.turn_torques()
    buffers = {"qpos": coordinates.qpos, "qvel": coordinates.qvel} | {name: getattr(inputs, name) for name in _INPUTS}
    for name, buffer in buffers.items():
        lanes.store_rows(rows, ROWS.index(name), buffer, "int8" if (name, cell) == ("eq_active", "real") else cell)
    for name in _PASSED:
        if not lanes.width(name) or (name == "sensordata" and not lanes.sizes["nsleeper"]):  # only sleepers keep theirs
            continue
        if PORTS[name].cell == "real":
            lanes.store_rows(rows, ROWS.index(name), lanes.load(source, name), cell)
        else:
            targets = lanes.row_addresses(rows, ROWS.index(name), storing=True)
            lanes.copy_rows(name, lanes.port_addresses(source, name), targets)


def _export(lanes: Lanes, coordinates: Coordinates, cell: RowCell, resetting: Int) -> None:
    source, target, step = map(lanes.arguments.call, ("source", "target", "steps"))
    rows = lanes.arguments["rows"]
    for lane in loop(lanes.count):
        done = equal(peek(lanes.status_address(lane), "int8"), int(Status.DONE))
        lanes.stored[lane] = where(done, lanes.stored[lane], 0)
    with when(resetting | (lanes.sizes["joint_dof"] > lanes.sizes["nv"])):
        coordinates.load_joints(source)
    coordinates.load_kinematic_bodies(source)
    lanes.load_rows(rows, ROWS.index("qpos"), coordinates.qpos, cell)
    lanes.load_rows(rows, ROWS.index("qvel"), coordinates.qvel, cell)
    with when(resetting):
        coordinates.find_unknown_joints()
    with when(logical_not(resetting)):
        coordinates.find_joints()
    coordinates.store(target, step)
    for name in _PASSED:
        for _ in only_if(lanes.has(target, name)):
            if PORTS[name].cell == "real":
                lanes.store(target, name, lanes.load_rows(rows, ROWS.index(name), lanes.buffer(name), cell), step)
            else:
                targets = lanes.port_addresses(target, name, step, storing=True)
                lanes.copy_rows(name, lanes.row_addresses(rows, ROWS.index(name)), targets)
    lanes.copy_port("eq_active", source, target)
    with when(resetting):
        lanes.copy_port("body_f", source, target)
