"""The record that the stages of a step fill in. Names, frames and units are those of `mjData`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from kinestage.fused.physics.algebra import Mat, Row, Vec
from kinestage.fused.physics.constraint.drives import DriveLaw
from kinestage.jit import Buffer, Int, Mask, Real
from kinestage.spatial import Arr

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
    dim: Int
    present: Mask  # within margin + gap: listed in mjData.contact
    active: Mask  # within margin, speculative or adhesive: has constraint rows
    dist: Real
    pos: Vec
    frame: Mat  # rows: the normal, from body1 to body2, and the two tangents
    force: Vec  # (6,) force and torque in `frame`, as mj_contactForce; known once the solver has run; 0 if not active
    group: Int  # an index into `Data.contact_geoms`
    geom1: Real
    geom2: Real
    rank: Real  # mjData.contact is in order of this
    adhesion: Real = 0.0  # the force with which it can pull
    bridged: Mask = False  # active only through its adhesion, across a gap


class Equality(NamedTuple):
    """The rows of one equality constraint. Their impedance comes from the length of `pos`."""

    pos: Vec  # the residuals, as efc_pos
    jacobian: Sequence[Row]
    invweight: Sequence[Real]  # per row, the approximate diagonal of J M^-1 J'
    bias: Sequence[Real]  # per row, what MuJoCo subtracts from aref (Jdot qvel); zeros if nothing


class DriveRow(NamedTuple):
    """A drive that is a constraint, and whether it has a speed limit. Its actuator only holds its input."""

    law: DriveLaw
    dof: int
    governed: bool


class Wrap(NamedTuple):
    """Where a tendon meets and leaves a geom, and its length between. The numbers hold only where it `touches`."""

    touches: Mask
    enter: Vec
    leave: Vec
    arc: Real


class Limit(NamedTuple):
    """The first active limit row of a joint or a tendon. Its numbers are 0 where it is not active."""

    active: Mask
    pos: Real  # distance to the limit, less the margin
    vel: Real
    force: Real


@dataclass(repr=False, eq=False)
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
    xfrc_applied: Sequence[Vec] | OnDemand[Vec] = ()  # per body: force, then torque, at its centre of mass
    drives: Mapping[int, DriveRow] = field(default_factory=dict)  # by actuator

    # kinematics
    xpos: list[Vec] = field(init=False)
    xquat: list[Vec] = field(init=False)
    xmat: list[Mat] = field(init=False)
    xipos: list[Vec] = field(init=False)
    ximat: OnDemand[Mat] = field(init=False)
    xanchor: list[Vec] = field(init=False)
    xaxis: list[Vec] = field(init=False)
    geom_xpos: OnDemand[Vec] = field(init=False)
    geom_xmat: OnDemand[Mat] = field(init=False)
    site_xpos: OnDemand[Vec] = field(init=False)
    site_xmat: OnDemand[Mat] = field(init=False)

    # com_pos and com_vel: spatial quantities are about subtree_com[body_rootid], in world axes
    subtree_com: list[Vec] = field(init=False)
    cinert: list[Vec] = field(init=False)
    cdof: list[Vec] = field(init=False)
    cvel: list[Vec] = field(init=False)
    cdof_dot: list[Vec] = field(init=False)

    # tendons and actuators
    ten_length: list[Real] = field(init=False)
    ten_J: list[Row] = field(init=False)
    ten_velocity: list[Real] = field(init=False)
    wraps: dict[int, Wrap] = field(default_factory=dict)  # by path item, for tendons with a chain; in the world frame
    delayed_ctrl: dict[int, Vec] = field(default_factory=dict)  # by actuator: what acts in place of its `ctrl`
    actuator_length: list[Real] = field(init=False)
    actuator_moment: list[Row] = field(init=False)
    actuator_velocity: list[Real] = field(init=False)
    actuator_force: list[Real] = field(init=False)
    act_dot: list[Real] = field(init=False)

    # smooth dynamics
    M: Mapping[tuple[int, int], Real] = field(init=False)  # entries (i, j) with i >= j
    qfrc_bias: list[Real] = field(init=False)
    qfrc_passive: list[Real] = field(init=False)
    qfrc_gravcomp: list[Real] = field(init=False)
    qfrc_actuator: list[Real] = field(init=False)
    qfrc_smooth: list[Real] = field(init=False)

    # the discrete integrator
    stiffening: Row = field(default_factory=dict)  # what it adds to the diagonal of M
    couplings: list[tuple[Real, Row]] = field(default_factory=list)  # (s, J) of its terms s J' J between branches
    trusts_warm_start: bool = False  # whether the solver starts there whatever it costs

    # constraints
    contacts: Iterable[Contact] = ()  # iterating emits a loop over the slots
    contact_bodies: Iterable[tuple[int, int]] = ()  # the (body1, body2) that can occur
    contact_geoms: Sequence[tuple[Arr, Arr]] = ()  # for each class of pairs, the geoms that can be first and second
    equalities: list[Equality] = field(init=False)
    eq_force: list[Vec] = field(init=False)
    jnt_limit: dict[int, Limit] = field(init=False)
    ten_limit: dict[int, Limit] = field(init=False)
    ten_constraint_force: dict[int, Real] = field(init=False)  # of its limit and friction, along its length
    qfrc_drive: Row = field(default_factory=dict)  # the part of `qfrc_constraint` that is the drives'
    qacc: list[Real] = field(init=False)
    qfrc_constraint: list[Real] = field(init=False)

    readings: Buffer = field(init=False)

    @property
    def sensordata(self) -> list[Real]:
        """The entries of `readings`."""
        return self.readings.read()
