"""Builds the constraint rows: equalities, friction loss, limits, drives and contacts. Later, reads their forces."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from mujoco import mjtCone, mjtDisableBit

from kinestage.fused.physics.algebra import MINVAL, Row, Vec, norm, normalize, quat_to_axis_angle, row_dot, vec, zeros
from kinestage.fused.physics.collision.slots import Contacts
from kinestage.fused.physics.constraint.contact_rows import ContactRows, contact_capacity
from kinestage.fused.physics.constraint.costs import Clamped, Ellipse, Pyramid
from kinestage.fused.physics.constraint.drives import Governed, link_force, tune
from kinestage.fused.physics.constraint.impedance import Easing, Impedance, impedance
from kinestage.fused.physics.constraint.rows import DofRows, Rows
from kinestage.fused.physics.data import Data, Limit
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.smooth.inertia import Motions
from kinestage.fused.physics.smooth.kinematics import BALL, HINGE, SLIDE
from kinestage.fused.physics.smooth.linalg import System
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Record,
    clip,
    divide,
    is_constant,
    is_zero,
    loop,
    maximum,
    stage,
    when,
    where,
)

# In MuJoCo's order. Friction loss of DOFs and of tendons comes before their limits.
_KINDS = ("coupling", "equality", "dof", "friction", "joint", "tendon")


class _Scalar(NamedTuple):
    """A constraint with one row, known while tracing. Its force lies in [-limit, limit] unless it is `one_sided`."""

    owner: tuple[str, int]
    active: Mask
    jacobian: Row
    residual: Real
    impedance: Impedance
    invweight: Real
    bias: Real = 0.0
    limit: Real = math.inf
    one_sided: bool = False
    sign: Real = 1.0  # of the Jacobian, against that of the tendon


class _Stop(NamedTuple):
    """The two ends of a range, or one end with the other at infinity."""

    owner: int
    low: Real
    high: Real


def _stops(owner: int, span: Vec, margin: Real) -> list[_Stop]:
    """One row serves both ends of a range, unless both could be active at once."""
    room = span[1] - span[0] - 2 * margin
    if is_constant(room) and room >= 0:
        return [_Stop(owner, *span)]
    return [_Stop(owner, span[0], math.inf), _Stop(owner, -math.inf, span[1])]


def _nearer_end(value: Real, low: Real, high: Real, margin: Real) -> tuple[Real, Real]:
    """Return the distance to the nearer end less the margin, and its derivative."""
    lower = value - low < high - value
    return where(lower, value - low, high - value) - margin, where(lower, 1.0, -1.0)


def _moves(jacobian: Row) -> Mask:
    """Return where a row has a nonzero entry. MuJoCo drops one that has none, as when a tendon leaves its pulley."""
    return reduce(or_, (abs(entry) > 0 for entry in jacobian.values()), False)


def _fill(row: Record, active: Mask, weight: Real, x: Real, low: Real, high: Real) -> None:
    row["D"], row["x"] = where(active, weight, 0.0), [where(active, x, 0.0)]
    row["low"], row["high"] = where(active, low, 0.0), where(active, high, 0.0)


class Constraints:
    """The constraints of one evaluation, with x = J qacc - aref taken at `qacc_smooth`.

    Attributes:
        blocks: The lists of rows that the model can have.
        start: The accelerations for the solver to try first.
        correction: Under differentiation, padded zeros that have the derivative of the solution.
    """

    def __init__(
        self, m: TracedModel, d: Data, system: System, contacts: Contacts, motions: Motions, qacc_smooth: Buffer
    ) -> None:
        self.m, self.d, self.system, self.contacts, self.qacc_smooth = m, d, system, contacts, qacc_smooth
        self.qvel, self.start = Buffer.of(system.tiling.pad(d.qvel)), list(d.qacc_warmstart)
        self.correction: Buffer | None = None
        limited = [j for j in range(m.njnt) if m.jnt_limited[j] and self._enabled(mjtDisableBit.mjDSBL_LIMIT)]
        scalar_joints = [joint for joint in limited if m.jnt_type[joint] in (HINGE, SLIDE)]
        self.stops = [stop for j in scalar_joints for stop in _stops(j, m.jnt_range[j], m.jnt_margin[j])]
        rubbing = [dof for dof in range(m.nv) if not is_zero(m.dof_frictionloss[dof])]
        rubbing *= self._enabled(mjtDisableBit.mjDSBL_FRICTIONLOSS)
        with stage("scalar_rows"):
            self.easing = easing = Easing(m, d)
            scalars = (*self._equalities(), *self._tendon_rows(), *self._ball_limits(limited))
            self.scalars = [
                s._replace(invweight=s.invweight * easing.of_row(s.jacobian)) for s in scalars if s.jacobian
            ]
            self.scalars += [
                _Scalar(("coupling", i), weight > 0, jacobian, 0.0, Impedance(0.0, 0.0, divide(1.0, weight)), 1.0)
                for i, (weight, jacobian) in enumerate(d.couplings)
            ]
            # Forces are reported by output: the scalars, the stops, one place for all DOF friction, then contact slots.
            self.first_slot = len(self.scalars) + len(self.stops) + 1
            self.by_dim = self._allocate()
            for output, scalar in enumerate(self.scalars):
                self._append_scalar(output, scalar)
        self.blocks: list[Rows] = list(self.by_dim.values())
        if self.stops or rubbing:
            with stage("dof_rows"):
                rows = DofRows(system, Clamped(), len(self.stops) + len(rubbing))
                self._append_friction(rows, rubbing)
                self._append_stops(rows)
            self.blocks.insert(0, rows)
        if d.drives:
            with stage("drive_rows"):
                self._drive_rows = self._append_drives()
            self.blocks.insert(0, self._drive_rows)
        if contacts.capacity:
            with stage("contact_rows"):
                builder = ContactRows(m, d, system, contacts, motions, self.qvel, qacc_smooth, easing)
                builder.append_to(self.by_dim, self.first_slot)

    def _enabled(self, flag: mjtDisableBit) -> bool:
        return not (self.m.disabled(flag) or self.m.disabled(mjtDisableBit.mjDSBL_CONSTRAINT))

    def _rank(self, kind: str, owner: int = 0) -> float:
        """Return a row's place in MuJoCo's order, ahead of the contacts. Only joint limits are in two lists."""
        return float((_KINDS.index(kind) - len(_KINDS)) * self.m.njnt + (owner if kind == "joint" else 0))

    def _allocate(self) -> dict[int, Rows]:
        sizes = contact_capacity(self.m, self.system.tiling, self.contacts)
        for scalar in self.scalars:
            count, tiles = sizes.get(1, (0, 0))
            sizes[1] = count + 1, max(tiles, self.system.tiling.tiles_of(scalar.jacobian).bit_count())
        cone = Ellipse if self.m.opt.cone == int(mjtCone.mjCONE_ELLIPTIC) else Pyramid
        return {dim: Rows(self.system, Clamped() if dim == 1 else cone(dim), *sizes[dim]) for dim in sorted(sizes)}

    def _equalities(self) -> Iterator[_Scalar]:
        m, d = self.m, self.d
        for i, equality in enumerate(d.equalities if self._enabled(mjtDisableBit.mjDSBL_EQUALITY) else ()):
            size = equality.pos[0] if len(equality.pos) == 1 else norm(equality.pos)
            shared = impedance(m, m.eq_solref[i], m.eq_solimp[i], size, "equality")
            active = d.eq_active[i] & (len(equality.pos) > 1 or _moves(equality.jacobian[0]))
            for residual, jacobian, invweight, bias in zip(*equality):
                yield _Scalar(("equality", i), active, jacobian, residual, shared, invweight, bias)

    def _tendon_rows(self) -> Iterator[_Scalar]:
        m, d = self.m, self.d
        for i in range(m.ntendon):
            loss, invweight, moves = m.tendon_frictionloss[i], m.tendon_invweight0[i], _moves(d.ten_J[i])
            if not is_zero(loss) and self._enabled(mjtDisableBit.mjDSBL_FRICTIONLOSS):
                soft = impedance(m, m.tendon_solref_fri[i], m.tendon_solimp_fri[i], 0.0, "friction")
                yield _Scalar(("friction", i), moves & (loss > 0), d.ten_J[i], 0.0, soft, invweight, limit=loss)
            if m.tendon_limited[i] and self._enabled(mjtDisableBit.mjDSBL_LIMIT):
                for stop in _stops(i, m.tendon_range[i], m.tendon_margin[i]):
                    residual, sign = _nearer_end(d.ten_length[i], stop.low, stop.high, m.tendon_margin[i])
                    soft = impedance(m, m.tendon_solref_lim[i], m.tendon_solimp_lim[i], residual, "stop")
                    jacobian = {dof: sign * entry for dof, entry in d.ten_J[i].items()}
                    residual = where(moves, residual, 0.0)
                    row = _Scalar(("tendon", i), residual < 0, jacobian, residual, soft, invweight, one_sided=True)
                    yield row._replace(sign=sign)

    def _ball_limits(self, limited: list[int]) -> Iterator[_Scalar]:
        m, d = self.m, self.d
        for joint in limited:
            if m.jnt_type[joint] == BALL:
                at, dof = m.jnt_qposadr[joint], m.jnt_dofadr[joint]
                axis, angle = quat_to_axis_angle(normalize(d.qpos[at : at + 4])[0])
                residual = maximum(*m.jnt_range[joint]) - abs(angle) - m.jnt_margin[joint]
                soft = impedance(m, m.jnt_solref[joint], m.jnt_solimp[joint], residual, "stop")
                jacobian = dict(enumerate(axis * where(angle < 0, 1.0, -1.0), dof))
                invweight = m.dof_invweight0[dof]
                yield _Scalar(("joint", joint), residual < 0, jacobian, residual, soft, invweight, one_sided=True)

    def _append_scalar(self, output: int, scalar: _Scalar) -> None:
        tiling, soft = self.system.tiling, scalar.impedance
        with when(scalar.active):
            tiles = tiling.tiles_of(scalar.jacobian)
            row, padded = self.by_dim[1].append(tiles, output, self._rank(*scalar.owner)), tiling.pad(scalar.jacobian)
            entries = [entry for place, entry in enumerate(padded) if tiles >> place // tiling.size & 1]
            row.array("jacobian").write(where(scalar.active, entry, 0.0) for entry in entries)
            row["scale"] = [1.0]
            rates = {dof: self._rate(tiling.place[dof], soft) for dof in scalar.jacobian}
            x = row_dot(scalar.jacobian, rates) + soft.stiffness * scalar.residual + soft.share * scalar.bias
            weight = soft.weight(scalar.invweight)
            bound = scalar.limit if is_constant(scalar.limit) and math.isinf(scalar.limit) else scalar.limit / weight
            _fill(row, scalar.active, weight, x, -bound, 0.0 if scalar.one_sided else bound)

    def _rate(self, place: Int, soft: Impedance) -> Real:
        """Return what one DOF, with a Jacobian of 1, contributes to x."""
        return self.qacc_smooth[place] + soft.damping * self.qvel[place]

    def _dof_row(self, rows: DofRows, dofs: list[int], index: Int, output: Int, rank: Real) -> tuple[Record, Int]:
        """Append a row for `dofs[index]`. Return it and the DOF's place."""
        tiling, places = self.system.tiling, [self.system.tiling.place[dof] for dof in dofs]
        row = rows.append(Lookup((tiling.tiles_of([dof]) for dof in dofs), Kind.INT)[index], output, rank)
        row["place"] = place = Lookup(places, Kind.INT)[index]
        row["diagonal"] = Lookup((self.system.index(i, i) for i in places), Kind.INT)[index]
        return row, place

    def _invweights(self, dofs: list[int]) -> Row:
        return {dof: self.m.dof_invweight0[dof] * self.easing.of_row({dof: 1.0}) for dof in dofs}

    def _append_friction(self, rows: DofRows, dofs: list[int]) -> None:
        m = self.m
        fields = (m.dof_frictionloss, self._invweights(dofs), m.dof_solref, m.dof_solimp)
        losses, invweights, solrefs, solimps = (FieldLookup(field, dofs) for field in fields)
        for i in loop(len(dofs)):
            loss = losses[i]
            with when(loss > 0):
                row, place = self._dof_row(rows, dofs, i, self.first_slot - 1, self._rank("dof"))
                soft = impedance(m, solrefs[i], solimps[i], 0.0, "friction")
                bound = loss * maximum(MINVAL, soft.softness * invweights[i])
                _fill(row, loss > 0, soft.weight(invweights[i]), self._rate(place, soft), -bound, bound)

    def _append_stops(self, rows: DofRows) -> None:
        m, joints = self.m, [stop.owner for stop in self.stops]
        dofs = [m.jnt_dofadr[joint] for joint in joints]
        margins, solrefs, solimps = (FieldLookup(field, joints) for field in (m.jnt_margin, m.jnt_solref, m.jnt_solimp))
        angles, invweights = (
            FieldLookup(self.d.qpos, [m.jnt_qposadr[j] for j in joints]),
            FieldLookup(self._invweights(dofs), dofs),
        )
        lows, highs = Lookup(stop.low for stop in self.stops), Lookup(stop.high for stop in self.stops)
        ranks = Lookup(self._rank("joint", joint) for joint in joints)
        for i in loop(len(joints)):
            residual, sign = _nearer_end(angles[i], lows[i], highs[i], margins[i])
            with when(residual < 0):
                row, place = self._dof_row(rows, dofs, i, len(self.scalars) + i, ranks[i])
                soft = impedance(m, solrefs[i], solimps[i], residual, "stop")
                # The Jacobian is kept at 1, so the upper end flips x and its bounds.
                x = self._rate(place, soft) + sign * soft.stiffness * residual
                low, high = where(sign > 0, vec(-math.inf, 0.0), vec(0.0, math.inf))
                _fill(row, residual < 0, soft.weight(invweights[i]), x, low, high)
                row["scale"] = [sign]

    def _append_drives(self) -> DofRows:
        m, d, governed = self.m, self.d, any(drive.governed for drive in self.d.drives.values())
        rows = DofRows(self.system, Governed() if governed else Clamped(), len(d.drives))
        for actuator, (law, dof, _) in d.drives.items():
            row, place = self._dof_row(rows, [dof], 0, self.first_slot - 1, self._rank("friction"))
            tuning = tune(law, m.dof_invweight0[dof], m.opt.timestep)
            ctrl, position = d.ctrl[m.actuator_ctrladr[actuator]], d.qpos[m.jnt_qposadr[m.dof_jntid[dof]]]
            aim = (ctrl - position * (law.stiffness / law.gain)) * (law.gain / tuning.inertia)
            aim, bound = clip(aim, -tuning.reach, tuning.reach), law.effort * tuning.softness
            x = self.qacc_smooth[place] + tuning.rate * self.qvel[place]
            _fill(row, True, 1 / tuning.softness, x - aim, -bound, bound)
            if governed:
                row["x"] = [x - Governed.shape(row, tuning, aim, bound)]
            # A stiff drive gets its way as far as its effort goes, whatever the last step did.
            stiff, most = (
                (tuning.softness < m.dof_invweight0[dof]) | (abs(aim) > tuning.top),
                law.effort / d.M[dof, dof],
            )
            self.start[dof] = where(stiff, clip(self.qacc_smooth[place] - row["x"][0], -most, most), self.start[dof])
        return rows

    def _drive_forces(self) -> Row:
        forces, rows = Buffer(len(self.d.drives)), self._drive_rows
        for i in loop(len(self.d.drives)):
            row, (x,) = rows[i], rows[i]["x"]
            slope = Governed.drive_part(row, x)[1] if isinstance(rows.cost, Governed) else x
            forces[i] = -row["D"] * slope
        return {
            dof: link_force(law, force, self.d.qacc[dof])
            for (law, dof, _), force in zip(self.d.drives.values(), forces.read())
        }

    def report_forces(self) -> None:
        """After the solver: set the forces of the contacts, and in `d` those of the drives, equalities and limits."""
        m, d, contact_forces = self.m, self.d, self.contacts.forces
        for rows in self.blocks if self.correction else ():
            assert self.correction
            for row in rows.every():
                rows.follow(row, self.correction)
        forces, d.qfrc_drive = Buffer.of(zeros(self.first_slot)), self._drive_forces() if d.drives else {}
        for slot, contact in self.contacts.each_slot():
            contact_forces.write(vec(where(contact.active, -contact.adhesion, 0.0), *zeros(5)), 6 * slot)
        for rows in self.blocks:
            for index in loop(rows.count.get()):
                row = rows[index]
                multipliers = rows.multipliers(index) if m.is_dual else rows.multipliers_at(row, Vec(row["x"]))
                force = [a * b for a, b in zip(rows.resultant(multipliers), row["scale"])]
                slot = row["output"] - self.first_slot
                with when(slot < 0):
                    forces[row["output"]] = force[0]
                with when(slot >= 0):
                    contact_forces.add(force, 6 * slot)

        found = {id(scalar.jacobian): forces[output] for output, scalar in enumerate(self.scalars)}
        d.eq_force = [Vec(found.get(id(row), 0.0) for row in equality.jacobian) for equality in d.equalities]
        d.ten_constraint_force = {}
        for output, scalar in enumerate(self.scalars):
            kind, owner = scalar.owner
            if kind in ("tendon", "friction"):
                d.ten_constraint_force[owner] = d.ten_constraint_force.get(owner, 0.0) + scalar.sign * forces[output]
        candidates = [(s.owner, s.residual, row_dot(s.jacobian, d.qvel)) for s in self.scalars]
        for joint, low, high in self.stops:
            residual, sign = _nearer_end(d.qpos[m.jnt_qposadr[joint]], low, high, m.jnt_margin[joint])
            candidates.append((("joint", joint), residual, sign * d.qvel[m.jnt_dofadr[joint]]))
        d.jnt_limit, d.ten_limit = {}, {}
        for output, ((kind, owner), residual, velocity) in reversed(list(enumerate(candidates))):
            if kind in ("joint", "tendon"):
                limits = d.jnt_limit if kind == "joint" else d.ten_limit
                later = Vec(limits.get(owner, Limit(False, 0.0, 0.0, 0.0)))
                limits[owner] = Limit(*where(residual < 0, vec(True, residual, velocity, forces[output]), later))
