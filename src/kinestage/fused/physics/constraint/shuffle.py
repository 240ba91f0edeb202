"""The order in which MuJoCo's PGS visits rows: before each sweep, a Fisher-Yates shuffle that draws from PCG32."""

from kinestage.jit import Buffer, Int, Kind, Mask, Real, Var, each_bit, lane_bits, loop
from kinestage.jit.foreign import get_lane, set_lane, to_int
from kinestage.jit.trace import current

_MULTIPLIER, _INCREMENT, _FIRST_STATE = 6364136223846793005, 1, 1
_LOW_HALF = (1 << 32) - 1


class Shuffler:
    """A generator for each lane, at the state that MuJoCo gives each island."""

    def __init__(self) -> None:
        self._states = Buffer(current().lanes, Kind.INT)
        self._states.fill(_FIRST_STATE)

    def shuffle(self, order: Buffer, length: Real, lanes: Mask) -> None:
        """In some lanes, shuffle the first `length` entries of `order`."""
        lengths = Buffer.of([length])
        for lane in each_bit(lane_bits(lanes)):
            count, state = to_int(get_lane(lengths, 0, lane)), Var(self._states[lane])
            for done in loop(count - 1):
                left = (count - done) & _LOW_HALF  # the mask lets the division take 32 bits, which is quicker
                draw = _output(state.get())
                state.set(state.get() * _MULTIPLIER + _INCREMENT)
                last, other = left - 1, draw - draw // left * left
                entries = get_lane(order, last, lane), get_lane(order, other, lane)
                set_lane(order, other, lane, entries[0])
                set_lane(order, last, lane, entries[1])
            self._states[lane] = state.get()


def _output(state: Int) -> Int:
    """Return PCG32's number for a state: an xorshift, rotated by the top five bits."""
    shifted = state >> 18
    mixed = ((shifted | state) - (shifted & state)) >> 27 & _LOW_HALF
    return (mixed | mixed << 32) >> (state >> 59) & _LOW_HALF
