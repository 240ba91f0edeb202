"""Joint drives as constraint rows, whose force is the drive's at the end of the step. docs/drives.md has the law.

With c = kd + h ke, that force is ke (target - q) + kd rate - c (v + h a), within ±effort. MuJoCo gets it from a clutch
between the joint and a probe, and `tune` sizes both that and the row, which has the probe eliminated.
"""

from collections.abc import Callable
from typing import NamedTuple

import mujoco

from kinestage.fused.physics.algebra import Mat, Vec, vec
from kinestage.jit import Mask, Real, Record, clip, maximum, where

GIVE = (1 - mujoco.mjMAXIMP) / mujoco.mjMAXIMP
"""The softness of MuJoCo's hardest row, over the inverse inertia that the row meets."""

_LEAST_DRAG = 1e-9


class DriveLaw(NamedTuple):
    """One DOF's drive. The units are those of a hinge.

    Attributes:
        stiffness, damping: ke [N·m/rad] and kd [N·m·s/rad].
        effort, speed: Its limits [N·m and rad/s].
        armature: What was added to the joint's own [kg·m²].
        gain: Its actuator's input is the drive's force at rest, over this.
        drag: Its actuator's damping [N·m·s/rad].
    """

    stiffness: Real
    damping: Real
    effort: Real
    speed: Real
    armature: Real
    gain: Real
    drag: Real


class Tuning(NamedTuple):
    """A drive's row. Its force is (aim - rate v - a) / softness, with aim = ke (target - q) + kd rate, over `inertia`.

    Attributes:
        hardest: The softness of MuJoCo's hardest row on the DOF.
        probe: The probe's inertia.
        grip: The clutch's own part of the softness.
        top: The aim that holds the joint at its speed limit.
        reach: Beyond this aim, the force is at its limit at any allowed speed.
    """

    inertia: Real
    rate: Real
    softness: Real
    hardest: Real
    probe: Real
    grip: Real
    top: Real
    reach: Real


def tune(law: DriveLaw, mobility: Real, step: Real, larger: Callable[[Real, Real], Real] = maximum) -> Tuning:
    """Return the row of a drive on a DOF whose `dof_invweight0` is `mobility`. For arrays, `larger` is NumPy's."""
    drag = larger(law.damping + step * law.stiffness, _LEAST_DRAG)
    inertia = larger(step * drag - law.armature, 0.5 * step * drag)  # the armature does its part of resisting
    rate, hardest = drag / inertia, GIVE * mobility
    softness, top = larger(1 / inertia, 2 * hardest), rate * law.speed
    probe = (1 + GIVE) / (softness - hardest)
    return Tuning(inertia, rate, softness, hardest, probe, hardest + GIVE / probe, top, top + law.effort * softness)


def link_force(law: DriveLaw, pull: Real, acceleration: Real, bounded: Callable[..., Real] = clip) -> Real:
    """Return a drive's force on its link, from its row's before the effort limit. For arrays, `bounded` is NumPy's."""
    return bounded(bounded(pull, -law.effort, law.effort) - law.armature * acceleration, -law.effort, law.effort)


class Governed:
    """The cost of a drive with a speed limit.

    The drive's part is as `Clamped`, but `steeper` outside [`slowest`, `fastest`], where its force gives way. The
    joint's part is a brake of weight `brake` outside [`floor`, `ceiling`], for what the drive's effort cannot hold.
    """

    dim = 1
    parameters: tuple[str, ...] = ("rest", "low", "high", "slowest", "fastest", "steeper", "floor", "ceiling", "brake")

    @staticmethod
    def shape(row: Record, tuning: Tuning, aim: Real, bound: Real) -> Real:
        """Set the parameters of a row in which the gradient of the drive's part is to stay within ±`bound`.

        Return what x is measured from. That is where the joint will most likely end up, as float32 is finest there.
        """
        origin, ends = clip(aim, -tuning.top, tuning.top), vec(-tuning.top, tuning.top)
        row["rest"] = rest = aim - origin
        row["floor"], row["ceiling"] = (end - origin for end in ends)
        row["slowest"], row["fastest"] = knees = [
            end - origin + (end - aim) * (tuning.grip * tuning.probe) for end in ends
        ]
        ratio = (tuning.grip + GIVE / ((1 + GIVE) * tuning.probe)) / tuning.softness
        row["steeper"], row["brake"] = 1 / ratio - 1, tuning.softness / tuning.hardest
        for name, end in (("low", rest - bound), ("high", rest + bound)):
            knee = clip(end, *knees)
            row[name] = knee + (end - knee) * ratio
        return origin

    @staticmethod
    def drive_part(row: Record, x: Real) -> Vec:
        """Return twice the cost of the drive alone, and that cost's two derivatives."""
        held, inside = clip(x, row["low"], row["high"]), (row["low"] < x) & (x < row["high"])
        stretch, outer = held - row["rest"], _outside(held, row["slowest"], row["fastest"], row["steeper"])
        slope = stretch + outer[1]
        return vec(stretch * stretch + outer[0] + 2 * slope * (x - held), slope, where(inside, 1 + outer[2], 0.0))

    def _at(self, row: Record, x: Real) -> Vec:
        return Vec(self.drive_part(row, x) + _outside(x, row["floor"], row["ceiling"], row["brake"]))

    def gradient(self, row: Record, x: Vec) -> tuple[Real, Vec]:
        twice_cost, slope, _ = self._at(row, x[0])
        return 0.5 * twice_cost, vec(slope)

    def hessian(self, row: Record, x: Vec, weight: Real) -> tuple[Mask, Mat]:
        curvature = self._at(row, x[0])[2]
        return curvature > 0, Mat([vec(curvature * weight)])

    def aim(self, row: Record, dx: Vec) -> None:
        pass

    def along(self, row: Record, alpha: Real) -> Vec:
        (x,), (direction,) = row["x"], row["dx"]
        twice_cost, slope, curvature = self._at(row, x + direction * alpha)
        return vec(twice_cost, slope * direction, curvature * direction * direction)


def _outside(x: Real, low: Real, high: Real, weight: Real) -> Vec:
    """Twice a cost that is quadratic outside a range, and that cost's two derivatives."""
    excess = x - clip(x, low, high)
    return vec(weight * excess * excess, weight * excess, where(abs(excess) > 0, weight, 0.0))
