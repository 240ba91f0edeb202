"""Derivatives of traced programs, in both directions, against central differences of the same code."""

import numpy as np
import pytest
from jit.test_programs import run

from kinestage import jit
from kinestage.jit import Buffer, Kind, Var
from kinestage.jit.passes import tape
from kinestage.jit.passes.differentiation import taped

LANES, SIZE = 4, 3


def formulas(a, b, c):
    size = jit.sqrt(a * a + b * b + 1)
    turned = jit.atan2(a, b) + jit.asin(c / (2 + abs(c))) - jit.sin(3 * a) * jit.cos(b)
    return [size / (2 + c * c), turned, jit.exp(-a * a) * jit.log(size) + jit.power(size, c) + jit.floor(a) * b]


def branches(a, b, c):
    result = Var(a * b)
    with jit.when(a > 0), jit.stage("inner"):
        root = jit.sqrt(a)  # NaN in the lanes that do not take it
        with jit.when(b > 0):
            result.set(jit.where((a > 0) & (b > 0), root * c / b, result.get()))
    return [result.get(), jit.clip(a + c, -0.3, b * b), *jit.if_any(c < 0, lambda: [jit.log(-c) * a], [b])]


def loops(a, b, c):
    value, history = Var(a * a + 0.1), Buffer(3)
    for i in jit.loop(3):
        for _ in jit.repeat_while(lambda: value.get() < 5):  # another number of times in each lane
            value.set(jit.where(value.get() < 5, value.get() * (1.5 + b * b), value.get()))
        history[i] = value.get() * c
        value.set(0.1 * value.get())
    return history.read()


def scattered(a, b, c):
    table, place = Buffer.of([a * b, b * c, c * a, a]), jit.to_index(2 + 2 * a, 3)
    first = table[place]
    table[place] = first * first + c
    table[3] += b
    return [first, table[0] * table[1], table[2] * table[3]]


def routines(a, b, c):
    results, count = Buffer.of([0.0] * 3), Var(0)
    for i in jit.loop(3):
        scale = jit.cos(a + results[jit.maximum(0, i - 1)])

        def scaled(x, wanted, scale=scale, i=i):
            square = x * x * scale
            with jit.when(wanted > 0):
                results[i] += square
            jit.idle_unless(wanted > 0)

        call = jit.routine("scaled", scaled, Kind.REAL, Kind.INT)
        for x in (b, c):
            count.add(1)
            call(x, count.get() & 3)
    return results.read()


def jacobians(function, rows, *, backwards):
    def traced(*entries):
        x, y, lines = Buffer.of(entries), Buffer(SIZE), []
        with taped() as forward:
            y.write(function(*x.read()))
        derivative = forward.differentiate([x], [y], backwards=backwards)
        seed, found = map(derivative.of, (y, x) if backwards else (x, y))
        for line in np.eye(SIZE):
            found.fill(0.0)
            seed.write(line)
            derivative.sweep()
            lines += found.read()
        return [*lines, jit.where(derivative.overflowed(), 1.0, 0.0)]

    found = run(traced, rows, SIZE * SIZE + 1)
    matrices = found[:, :-1].reshape(-1, SIZE, SIZE)
    return matrices if backwards else matrices.mT, found[:, -1]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("function", [formulas, branches, loops, scattered, routines])
def test_a_sweep_gives_the_derivative(function, backwards):
    rows = np.random.default_rng(4).uniform(0.1, 1, (LANES, SIZE)) * [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    ends = [[run(function, rows + sign * step, SIZE) for step in 1e-6 * np.eye(SIZE)] for sign in (1, -1)]
    found, overflowed = jacobians(function, rows, backwards=backwards)
    np.testing.assert_allclose(found, np.subtract(*ends).transpose(1, 2, 0) / 2e-6, rtol=1e-6, atol=1e-7)
    assert not overflowed.any()


@pytest.mark.parametrize("backwards", [False, True])
def test_code_can_state_its_own_derivative(backwards):
    def marked(a, b, c):
        held, kept = Buffer.of([a * b]).freeze(), Buffer.of([c])
        with jit.stage("unseen", frozen=True):
            kept[0] += a * a
        return [jit.with_slope(a, 3 * b), held[0] * jit.without_slope(b) * c, 2 * kept[0]]

    found, _ = jacobians(marked, np.tile([2.0, 3.0, 5.0], (LANES, 1)), backwards=backwards)
    np.testing.assert_array_equal(found[0], [[0, 3, 0], [0, 0, 18], [0, 0, 2]])


def test_a_run_that_outgrows_the_tape_says_so(monkeypatch):
    monkeypatch.setattr(tape, "_CAPACITY", 30)
    found, overflowed = jacobians(loops, np.full((LANES, SIZE), 0.1), backwards=True)
    assert overflowed.all() and not found.any()
