"""The past controls and readings of `mjData.history`, which give actuators and sensors their delays.

Worlds differ in their times and cursors, and a delay of whole timesteps is found by comparing times to within 1e-15 s.
So this works one lane at a time, in float64 whatever the model's dtype.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal, TypeAlias

from kinestage.fused.physics.algebra import MINVAL, Vec
from kinestage.fused.physics.model import TracedModel
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Var,
    equal,
    logical_not,
    loop,
    maximum,
    minimum,
    repeat_while,
    when,
    where,
)
from kinestage.jit.foreign import get_lane, set_lane, to_double, to_int

Double: TypeAlias = Any  # one float64, for one lane
Owner: TypeAlias = Literal["actuator", "sensor"]

TIMING = {"actuator_delay": 1, "sensor_delay": 1, "sensor_interval": 2}
"""The fields of the model that are compared with times, and how many numbers each has for an element."""

_LINEAR, _CUBIC = 1, 2


class History:
    """The histories of the worlds in the lanes. Its buffers hold doubles: those of one lane, then those of the next.

    Args:
        m: The model.
        rows: Each lane's `mjData.history`, which a step changes in place.
        time: Each lane's time [s] at the start of the step.
        timestep: The length of a step [s].
        timing: Each lane's values of the `TIMING` fields that vary between worlds.
    """

    def __init__(
        self, m: TracedModel, rows: Buffer, time: Buffer, timestep: Double, timing: Mapping[str, Buffer]
    ) -> None:
        self.m, self.rows, self.time, self.timestep, self.timing = m, rows, time, timestep, timing
        self._elapsed = Var(0.0, Kind.DOUBLE)

    def look_ahead(self, half_steps: Int) -> None:
        """From now on, read at a time so far into the step."""
        self._elapsed.set(to_double(half_steps) * 0.5 * self.timestep)

    def owners(self, owner: Owner) -> list[int]:
        """Return the actuators or the sensors that have a history."""
        return [i for i, (samples, _) in enumerate(getattr(self.m, f"{owner}_history")) if samples > 0]

    def read(self, owner: Owner, current: Mapping[int, Sequence[Real]]) -> dict[int, Vec]:
        """Return the values in force, given the present ones by element: delayed, or held since the last tick."""
        ids = [i for i in self.owners(owner) if self._may_lag(owner, i)]
        values = Buffer.of([x for i in ids for x in current[i]])
        for lane, first, ring, delay, period in self._each_ring(owner, ids):
            now = self.time[lane] + self._elapsed.get()
            with when((delay > 0) | logical_not(ring.is_due(period, now))):
                for k, value in ring.values_at(now - delay):
                    set_lane(values, first + k, lane, value)
        found = iter(values.read())
        return {i: Vec(x) for i, x in current.items()} | {i: Vec(next(found) for _ in current[i]) for i in ids}

    def record(self, owner: Owner, current: Mapping[int, Sequence[Real]]) -> None:
        """Add the present values, given by element, to the histories that are due for a sample."""
        ids = self.owners(owner)
        values = Buffer.of([x for i in ids for x in current[i]])
        for lane, first, ring, _, period in self._each_ring(owner, ids):
            now = self.time[lane]
            with when(ring.is_due(period, now)):
                ring.last_tick[0] += period
                sample = ring.insert(now)
                for k in loop(ring.width):
                    sample[k] = get_lane(values, first + k, lane)

    def _may_lag(self, owner: Owner, i: int) -> bool:
        if any(name.startswith(owner) for name in self.timing):
            return True
        return bool(
            getattr(self.m, f"{owner}_delay")[i] > 0 or (owner == "sensor" and self.m.sensor_interval[i][0] > 0)
        )

    def _each_ring(self, owner: Owner, ids: list[int]) -> Iterator[tuple[Int, Int, "_Ring", Double, Double]]:
        """In a `for` statement, visit (lane, place of the element's first value, ring, delay [s], period [s])."""
        m, widths = self.m, self.m.actuator_ctrlnum if owner == "actuator" else self.m.sensor_dim
        starts, shapes = (getattr(m, f"{owner}_{name}") for name in ("historyadr", "history"))
        firsts = accumulate((widths[i] for i in ids), initial=0)
        rows = [(first, starts[i], widths[i], *shapes[i]) for first, i in zip(firsts, ids)]
        columns = [Lookup(column, Kind.INT) for column in zip(*rows)]
        for index in loop(len(ids)):
            first, start, *shape = (column[index] for column in columns)
            for lane in loop(self.time.storage.size):
                delay = self._seconds(f"{owner}_delay", ids, index, lane)
                period = self._seconds("sensor_interval", ids, index, lane) if owner == "sensor" else 0.0
                yield lane, first, _Ring(self.rows.at(lane * m.nhistory + start), *shape), delay, period

    def _seconds(self, name: str, ids: list[int], index: Int, lane: Int) -> Double:
        """The first number of a `TIMING` field, for the element `ids[index]`."""
        field, places = getattr(self.m.mj_model, name).ravel(), [TIMING[name] * i for i in ids]
        if name in self.timing:
            return self.timing[name][lane * field.size + Lookup(places, Kind.INT)[index]]
        return Lookup(field[places].tolist(), Kind.DOUBLE)[index]


class _Ring:
    """One element's part of a history: its last tick, a cursor at the newest sample, the times, then the values.

    Samples are numbered from the oldest. Whatever numbers the buffer holds, nothing outside it is touched.
    """

    def __init__(self, buffer: Buffer, width: Int, samples: Int, interpolation: Int) -> None:
        self.width, self._samples, self._interpolation = width, samples, interpolation
        self.last_tick, self._cursor, self._times, self._values = (buffer.at(i) for i in (0, 1, 2, 2 + samples))
        self._last = samples - 1
        self._newest_place = to_int(minimum(maximum(self._cursor[0], 0.0), to_double(self._last)))

    def is_due(self, period: Double, now: Double) -> Mask:
        """Return a flag: whether a new sample is to be taken."""
        return (period <= 0) | (self.last_tick[0] + period <= now)

    def values_at(self, time: Double) -> Iterator[tuple[Int, Double]]:
        """In a `for` statement, visit each index and value at a time [s]. Beyond the samples nothing changes."""
        high = self._first_not_before(time)
        low = maximum(high - 1, 0)
        too_old, too_new = time <= self._time(0) + MINVAL, time >= self._time(self._last) - MINVAL
        exact = self._time(high) - time < MINVAL
        held = self._sample(where(too_old, 0, where(too_new, self._last, where(exact, high, low))))
        between = logical_not(too_old | too_new | exact)
        for k in loop(self.width):
            value = Var(held[k])
            with when(between & (self._interpolation >= _LINEAR)):
                value.set(self._interpolated(time, low, high, k))
            yield k, value.get()

    def insert(self, time: Double) -> Buffer:
        """Return where the values at a time [s] go. Unless a sample has that time, the oldest makes room."""
        place, is_newest = Var(self._place(0), Kind.INT), time > self._time(self._last)
        with when(is_newest):
            self._cursor[0], self._times[place.get()] = to_double(place.get()), time
        with when(logical_not(is_newest)):  # the clock has been set back
            later = self._first_not_before(time)
            place.set(self._place(later))
            with when(self._time(later) - time >= MINVAL):
                earlier = maximum(later - 1, 0)
                for sample in loop(earlier):
                    self._times[self._place(sample)] = self._time(sample + 1)
                    for k in loop(self.width):
                        self._sample(sample)[k] = self._sample(sample + 1)[k]
                place.set(self._place(earlier))
                self._times[place.get()] = time
        return self._values.at(place.get() * self.width)

    def _place(self, sample: Int) -> Int:
        place = self._newest_place + 1 + sample
        return where(place >= self._samples, place - self._samples, place)

    def _time(self, sample: Int) -> Double:
        return self._times[self._place(sample)]

    def _sample(self, sample: Int) -> Buffer:
        return self._values.at(self._place(sample) * self.width)

    def _first_not_before(self, time: Double) -> Int:
        """The oldest sample at or after a time, or else the newest. The branches do not depend on the times."""
        first, count = Var(0), Var(self._samples, Kind.INT)
        for _ in repeat_while(lambda: count.get() > 1):
            half = count.get() >> 1
            first.add(where(self._time(first.get() + half - 1) < time, half, 0))
            count.add(-half)
        return first.get()

    def _interpolated(self, time: Double, low: Int, high: Int, k: Int) -> Double:
        """A line, or a cubic whose slope at a sample is that of the chord between its neighbours, and 0 at the ends."""
        start, span = self._sample(low)[k], self._time(high) - self._time(low)
        rise, t = self._sample(high)[k] - start, (time - self._time(low)) / span
        value = Var(start + t * rise)
        with when(equal(self._interpolation, _CUBIC)):
            leaving, arriving = (span * self._slope(sample, k) - rise for sample in (low, high))
            value.add(t * (1 - t) * ((1 - t) * leaving - t * arriving))
        return value.get()

    def _slope(self, sample: Int, k: Int) -> Double:
        before, after = maximum(sample - 1, 0), minimum(sample + 1, self._last)
        slope = (self._sample(after)[k] - self._sample(before)[k]) / (self._time(after) - self._time(before))
        return where((sample > 0) & (sample < self._last), slope, 0.0)
