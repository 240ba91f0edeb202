"""The record that the stages of a step fill in. Names, frames and units are those of `mjData`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from kinestage.fused.algebra import Mat, Matrix, Row, Vec
from kinestage.jit import Int, Mask, Real

T = TypeVar("T")


class OnDemand(Generic[T]):
    """A list whose entries are worked out when they are read, since a model uses few of them."""

    def __init__(self, entry: Callable[[int], T]) -> None:
        self._entry = entry

    def __getitem__(self, index: int) -> T:
        return self._entry(index)


class Contact(NamedTuple):
    """One contact slot. The lanes share its bodies; in a lane where it is not `present`, the rest is arbitrary."""

    body1: Int
    body2: Int
    dim: int
    present: Mask  # within margin + gap: listed in mjData.contact
    active: Mask  # within margin: has constraint rows
    dist: Real
    pos: Vec
    frame: Mat  # rows: the normal, from body1 to body2, and the two tangents
    force: Vec  # (6,) force and torque in `frame`, as mj_contactForce; known once the solver has run; 0 if not active


class Equality(NamedTuple):
    """The rows of one equality constraint. Their impedance comes from the length of `pos`."""

    pos: Vec  # the residuals, as efc_pos
    jacobian: Sequence[Row]
    invweight: Sequence[Real]  # per row, the approximate diagonal of J M^-1 J'
    bias: Sequence[Real]  # per row, what MuJoCo subtracts from aref (Jdot qvel); zeros if nothing


class Limit(NamedTuple):
    """The first active limit row of a joint or a tendon. Its numbers are 0 where it is not active."""

    active: Mask
    pos: Real  # distance to the limit, less the margin
    vel: Real
    force: Real


def _later() -> Any:
    return field(init=False, repr=False)


@dataclass
class Data:
    """The state and the inputs of one evaluation of the dynamics, and what is derived from them."""

    qpos: Vec
    qvel: Vec
    mocap_pos: Sequence[Vec] = ()
    mocap_quat: Sequence[Vec] = ()
    time: Real = 0.0
    act: Vec = field(default_factory=Vec)
    ctrl: Vec = field(default_factory=Vec)
    eq_active: Sequence[Mask] = ()
    qacc_warmstart: Vec = field(default_factory=Vec)
    xfrc_applied: Sequence[Vec] = ()  # per body: force, then torque, at its centre of mass

    # kinematics
    xpos: list[Vec] = _later()
    xquat: list[Vec] = _later()
    xmat: list[Mat] = _later()
    xipos: list[Vec] = _later()
    ximat: OnDemand[Mat] = _later()
    xanchor: list[Vec] = _later()
    xaxis: list[Vec] = _later()
    geom_xpos: OnDemand[Vec] = _later()
    geom_xmat: OnDemand[Mat] = _later()
    site_xpos: OnDemand[Vec] = _later()
    site_xmat: OnDemand[Mat] = _later()

    # com_pos and com_vel: spatial quantities are about subtree_com[body_rootid], in world axes
    subtree_com: list[Vec] = _later()
    cinert: list[Vec] = _later()
    cdof: list[Vec] = _later()
    cvel: list[Vec] = _later()
    cdof_dot: list[Vec] = _later()

    # tendons and actuators
    ten_length: list[Real] = _later()
    ten_J: list[Row] = _later()
    ten_velocity: list[Real] = _later()
    actuator_length: list[Real] = _later()
    actuator_moment: list[Row] = _later()
    actuator_velocity: list[Real] = _later()
    actuator_force: list[Real] = _later()
    act_dot: list[Real] = _later()

    # smooth dynamics
    M: Matrix = _later()  # entries (i, j) with i >= j
    qfrc_bias: list[Real] = _later()
    qfrc_passive: list[Real] = _later()
    qfrc_gravcomp: list[Real] = _later()
    qfrc_actuator: list[Real] = _later()
    qfrc_smooth: list[Real] = _later()

    # constraints
    contacts: Iterable[Contact] = ()  # iterating emits a loop over the slots
    contact_bodies: Iterable[tuple[int, int]] = ()  # the (body1, body2) that can occur
    equalities: list[Equality] = _later()
    eq_force: list[Vec] = _later()
    jnt_limit: dict[int, Limit] = _later()
    ten_limit: dict[int, Limit] = _later()
    qacc: list[Real] = _later()
    qfrc_constraint: list[Real] = _later()

    sensordata: list[Real] = _later()
