"""The kernel of `outputs`: forward dynamics at a state, with its results written out."""

from kinestage.fused.kernels.chart import Blueprint
from kinestage.fused.kernels.group import Group, Host
from kinestage.fused.kernels.lanes import Lanes, each_group
from kinestage.fused.physics.collision.slots import Contacts
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.dynamics import sense
from kinestage.jit import Buffer, Int, each_bit, lane_bits, stage, when
from kinestage.jit.foreign import atomic_update, get_lane, peek, poke, to_double

RESULTS = {
    "sensordata": "nsensordata",
    "actuator_force": "nout",
    "ten_length": "ntendon",
    "ten_velocity": "ntendon",
    **dict.fromkeys(("qacc", "qfrc_actuator", "qfrc_constraint", "qfrc_bias"), "nv"),
}
"""The `mjData` fields that can be asked for, with their sizes."""

ROWS = (*RESULTS, "contacts")
"""The arrays of the argument "rows". "contacts" is an int64 count and capacity, then that many `CONTACT_COLUMNS`."""

CONTACT_COLUMNS = {"world": 1, "slot": 1, "geom": 2, "dist": 1, "pos": 3, "frame": 9, "force": 6}


def trace_outputs(blueprint: Blueprint, host: Host, seat: Int, task: Int) -> None:
    """Fill those of `ROWS` that are given."""
    for lanes in each_group(blueprint, seat, task, unrolled=False):
        group, rows = Group(lanes, host), lanes.arguments["rows"]
        group.inputs.load_ctrl()
        group.inputs.turn_torques()
        d, evaluation = group.evaluate(0.0)
        sense(lanes.m, d, evaluation)
        for place, name in enumerate(RESULTS):
            lanes.store_rows(rows, place, result(d, name))
        header = peek(rows + 16 * ROWS.index("contacts"))
        with when(header > 0), stage("list_contacts"):
            _list_contacts(lanes, evaluation.contacts, header)
        lanes.report(lane_bits(group.environment.untraced.failed()))


def result(d: Data, name: str) -> Buffer:
    """Return one of `RESULTS`, after `sense`. The drives' forces count as the actuators'."""
    if name == "sensordata":
        return d.readings
    share = {"qfrc_actuator": 1.0, "qfrc_constraint": -1.0}.get(name, 0.0)
    return Buffer.of([value + share * d.qfrc_drive.get(i, 0.0) for i, value in enumerate(getattr(d, name))])


def _list_contacts(lanes: Lanes, contacts: Contacts, header: Int) -> None:
    """Append a row for each contact that acts to the shared list. Rows that do not fit are only counted."""
    columns = sum(CONTACT_COLUMNS.values())
    for slot, contact in contacts.each_slot():
        place = contact.dist, *contact.pos, *(x for axis in contact.frame for x in axis)
        values = Buffer.of((contact.geom1, contact.geom2, *place, *contact.force))
        for lane in each_bit(lane_bits(contact.active)):
            with when(lanes.stored[lane] > 0):
                row = atomic_update(header, "add", 1)
                with when(row < peek(header + 8)):
                    indices = map(to_double, (lanes.worlds[lane], slot))
                    numbers = (get_lane(values, i, lane) for i in range(values.storage.size))
                    for i, entry in enumerate((*indices, *numbers)):
                        poke(header + 16 + 8 * (row * columns + i), entry, "double")
