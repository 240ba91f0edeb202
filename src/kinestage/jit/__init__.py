"""A tracer that turns ordinary Python arithmetic into machine code over SIMD lanes. It knows no physics.

Code runs once over `Value`s, and what it did is compiled. A real or a mask has one entry per lane; integers and
flags are shared by the lanes, and drive branches, loops and indexing. Every function also takes plain numbers,
which it folds, so the same code runs untraced on floats. Only `kinestage.jit.machine` imports llvmlite.
"""

from kinestage.jit.control import each_bit, if_any, loop, repeat_while, routine, stage, when
from kinestage.jit.functions import (
    any_lane,
    asin,
    atan2,
    clip,
    cos,
    divide,
    epsilon,
    equal,
    exp,
    floor,
    highest_bit,
    is_constant,
    is_zero,
    lane_bits,
    log,
    logical_not,
    maximum,
    minimum,
    power,
    rint,
    sign,
    sin,
    sincos,
    sqrt,
    total,
    where,
)
from kinestage.jit.memory import Array, Record, Records, Table, Var
from kinestage.jit.trace import Int, Kind, Mask, Program, Real, Value

__all__ = [
    "Array", "Int", "Kind", "Mask", "Program", "Real", "Record", "Records", "Table", "Value", "Var", "any_lane",
    "asin", "atan2", "clip", "cos", "divide", "each_bit", "epsilon", "equal", "exp", "floor", "highest_bit", "if_any",
    "is_constant", "is_zero", "lane_bits", "log", "logical_not", "loop", "maximum", "minimum", "power",
    "repeat_while", "rint", "routine", "sign", "sin", "sincos", "sqrt", "stage", "total", "when", "where",
]  # fmt: skip
