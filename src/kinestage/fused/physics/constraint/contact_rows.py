"""Turns contact slots into constraint rows."""

import math

from kinestage.fused.physics.algebra import MINVAL, Mat, Vars, Vec, linear_at, vec, zeros
from kinestage.fused.physics.collision.coatings import MovingSurfaces, has_adhesion
from kinestage.fused.physics.collision.pairs import PairClass
from kinestage.fused.physics.collision.slots import Contacts
from kinestage.fused.physics.constraint.costs import Ellipse, Pyramid
from kinestage.fused.physics.constraint.impedance import Easing, impedance
from kinestage.fused.physics.constraint.rows import Rows
from kinestage.fused.physics.data import Contact, Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.smooth.inertia import Motions, moving_dofs
from kinestage.fused.physics.smooth.linalg import System
from kinestage.fused.physics.smooth.tiling import Tiling
from kinestage.jit import Buffer, Index, Int, Kind, Lookup, Real, Record, equal, maximum, sqrt, when, where


def _tiles(m: TracedModel, tiling: Tiling, groups: list[PairClass]) -> dict[PairClass, int]:
    """Return, for each group, the tiles of the DOFs that move one of its bodies but not the other."""
    chains = [sum(1 << dof for dof in m.body_chain(body)) for body in range(m.nbody)]
    members = [sum(1 << dof for dof in dofs) for dofs in tiling.dofs]
    differences = {group: chains[group.body1] ^ chains[group.body2] for group in groups}
    return {group: sum(1 << i for i, own in enumerate(members) if own & dofs) for group, dofs in differences.items()}


def _dimensions(m: TracedModel, groups: list[PairClass]) -> list[int]:
    """Return the dimensions that contacts can have. One that only adhesion holds across a gap has no friction."""
    return sorted({group.dim for group in groups} | ({1} if groups and has_adhesion(m) else set()))


def contact_capacity(m: TracedModel, tiling: Tiling, contacts: Contacts) -> dict[int, tuple[int, int]]:
    """Return, for each contact dimension, the most contacts that can occur and the most tiles that one can span."""
    tiles = _tiles(m, tiling, contacts.pairs.groups)
    pairs, sizes = contacts.pairs, {}
    for dim in _dimensions(m, pairs.groups):
        own = [pair for pair in pairs.pairs if pair.group.dim == dim or (dim == 1 and has_adhesion(m))]
        sizes[dim] = pairs.capacity(own), max(tiles[pair.group].bit_count() for pair in own)
    return sizes


class ContactRows:
    """The tables from which the rows of any contact are built at run time."""

    def __init__(
        self,
        m: TracedModel,
        d: Data,
        system: System,
        contacts: Contacts,
        motions: Motions,
        qvel: Buffer,
        qacc: Buffer,
        easing: Easing,
    ) -> None:
        self.m, self.system, self.contacts, self.qvel, self.qacc = m, system, contacts, qvel, qacc
        tiling = system.tiling
        self.tiles = Lookup(_tiles(m, tiling, contacts.pairs.groups).values(), Kind.INT)
        self.invweight = FieldLookup(m.body_invweight0, range(m.nbody))
        self.origin = FieldLookup(d.subtree_com, [m.body_rootid[m.dof_bodyid[dofs[0]]] for dofs in tiling.dofs])
        self.moves, self.motions, self.surfaces = moving_dofs(m, tiling), motions, MovingSurfaces(m, d)
        self.mobilities = [Buffer.of(tiling.pad(each)) for each in (easing.eased, easing.plain) if each]

    def append_to(self, by_dim: dict[int, Rows], first_output: int) -> None:
        """Append each active contact to the list for its dimension."""
        pairs, sticky = self.contacts.pairs, has_adhesion(self.m)
        for slot, contact in self.contacts.each_slot():
            tiles, visitor = self.tiles[contact.group], self.contacts.visitor(slot)
            residual = contact.dist - pairs.margin_and_gap(pairs.group(contact.group), visitor)[0]
            with when(contact.active & (tiles > 0)):
                for dim in _dimensions(self.m, pairs.groups):
                    own = equal(contact.dim, dim)
                    lanes = contact.active & where(contact.bridged, dim == 1, own) if sticky else contact.active
                    with when(lanes if sticky else own):
                        row = by_dim[dim].append(tiles, first_output + slot, contact.rank)
                        self._fill(
                            by_dim[dim], row, contact._replace(active=lanes), visitor, where(lanes, residual, 0.0)
                        )

    def _fill(self, rows: Rows, row: Record, contact: Contact, visitor: Index, residual: Real) -> None:
        m, pairs = self.m, self.contacts.pairs
        surface = pairs.surface(pairs.group(contact.group), visitor)
        soft = impedance(m, surface.solref, surface.solimp, residual, "stop")
        friction, is_ellipse = surface.friction[: rows.dim - 1], isinstance(rows.cost, Ellipse)
        mu = (
            surface.friction[0]
            * (1 / sqrt(maximum(MINVAL, m.opt.impratio)))
            * sqrt(soft.firming if is_ellipse else 1.0)
        )
        normal_scale, friction_damping = mu if is_ellipse else 1.0, soft.damping
        row["scale"] = scale = vec(normal_scale, *friction)
        velocity, acceleration = self._jacobian(rows, row, contact, scale)
        invweight = (self.invweight[contact.body1][0] + self.invweight[contact.body2][0]) * self._eased(rows, row)
        if isinstance(rows.cost, Pyramid):
            weight = soft.weight(invweight * (1 + friction[0] ** 2)) / (2 * mu * mu)
        elif is_ellipse:
            weight = soft.weight(invweight) / (mu * mu)
            row["mu"], row["projection"] = mu, 1 / (1 + mu * mu)
            time, ratio = surface.solreffriction
            own = where(time > 0, ratio > 0, (ratio <= 0) & (time + ratio < 0))
            solref = where(own, surface.solreffriction, surface.solref)
            friction_damping = impedance(m, solref, surface.solimp, residual, "friction").damping
        else:
            weight = soft.weight(invweight)
            row["low"], row["high"] = -math.inf, 0.0
        restoring = soft.damping * velocity[0] + normal_scale * soft.stiffness * residual
        # Adhesion pulls as a passive force. Here the contact is biased to push back as much at no cost in depth.
        restoring -= contact.adhesion / (weight * normal_scale * (rows.width if isinstance(rows.cost, Pyramid) else 1))
        sliding = velocity[1:] + [a * b for a, b in zip(friction, self.surfaces.slip(contact)[1:])]
        row["x"] = acceleration + vec(restoring, *(sliding * friction_damping))
        row["D"] = where(contact.active, weight, 0.0)

    def _eased(self, rows: Rows, row: Record) -> Real:
        """Return `Easing`'s factor for a contact, which is that of its first row in MuJoCo."""
        if not self.mobilities:
            return 1.0
        sums, size = Vars(zeros(2)), self.system.size
        for tile, place in rows.each_tile(row, row["tiles"]):
            entries = [rows.spread(Vec(place[i * size + c] for i in range(rows.dim)))[0] for c in range(size)]
            sums.add([self.system.read(each, tile) @ [x * x for x in entries] for each in self.mobilities])
        return Easing.ratio(*sums.get())

    def _jacobian(self, rows: Rows, row: Record, contact: Contact, scale: Vec) -> tuple[Vec, Vec]:
        """Store the scaled Jacobian, and return its products with the velocity and the acceleration."""
        size, length = self.system.size, self.system.tiling.length
        axes = [contact.frame[i % 3] * factor for i, factor in enumerate(scale)]
        velocity, acceleration = Vars(zeros(rows.dim)), Vars(zeros(rows.dim))

        def column(tile: Int, index: int, offset: Vec) -> Vec:
            place, motion = tile * size + index, self.motions.of(tile, index)
            sign = self.moves[contact.body2 * length + place] - self.moves[contact.body1 * length + place]
            linear = linear_at(motion, offset)
            return Vec(axis @ (linear if i < 3 else motion[:3]) * sign for i, axis in enumerate(axes))

        for tile, place in rows.each_tile(row, row["tiles"]):
            offset = contact.pos - self.origin[tile]
            jacobian = Mat(column(tile, i, offset) for i in range(size)).T
            place.write(entry for line in jacobian for entry in line)
            velocity.add(jacobian @ self.system.read(self.qvel, tile))
            acceleration.add(jacobian @ self.system.read(self.qacc, tile))
        return velocity.get(), acceleration.get()
