"""Traced programs, compiled and run, against NumPy."""

import llvmlite.binding as llvm
import numpy as np
import pytest

from kinestage import jit
from kinestage.jit import Buffer, Kind, Lookup, Program, Records, Var
from kinestage.jit.foreign import broadcast, to_double
from kinestage.jit.lanewise import LaneMatrix, LaneOfRecord
from kinestage.jit.rows import RowMover
from kinestage.jit.targets import machine
from kinestage.jit.targets.llvm_ir import emit

DTYPES = [np.float64, np.float32]


def trace(function, inputs, outputs, dtype, lanes, last_lane=None):
    program = Program(dtype, lanes)
    with program.entry() as (source, target):
        mover, size = RowMover(), np.dtype(dtype).itemsize
        rows = [min(lane, lanes if last_lane is None else last_lane) for lane in range(lanes)]
        mover.addresses.write(source + row * inputs * size for row in rows)
        mover.load(x := Buffer(inputs), inputs)
        y = function(*x.read())
        assert len(y) == outputs
        mover.addresses.write(target + row * outputs * size for row in rows)
        mover.store(Buffer.of(y), outputs)
    return program


def run(function, rows, outputs):
    """Apply a function to each row, one row per lane."""
    result = np.empty((len(rows), outputs), rows.dtype)
    program = trace(function, rows.shape[1], outputs, rows.dtype, len(rows))
    kernel = machine.Kernel(machine.build(program, machine.host()))
    workspace = kernel.workspace()
    kernel.function(workspace.ctypes.data, rows.ctypes.data, result.ctypes.data)
    return result


def random_expression(seed, *leaves):
    """Many operations on few values and on the constants that fold, so that every rewrite gets used."""
    rng, values = np.random.default_rng(seed), [*leaves, 0.0, 1.0, -1.0, 0.3]
    operations = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: a * b,
        lambda a, b: -a,
        lambda a, b: abs(a),
        lambda a, b: a / (1 + b * b),
        lambda a, b: jit.where(jit.logical_not(leaves[0] < 0.2) & (leaves[1] >= 0), a, b),
        jit.minimum,
        jit.maximum,
    ]
    for _ in range(300):
        a, b = (values[i] for i in rng.integers(len(values), size=2))
        values.append(operations[rng.integers(len(operations))](a, b))
    return values[-100:]


@pytest.mark.parametrize("seed", range(4))
def test_folding_keeps_the_value_of_random_expressions(seed):
    rows = np.random.default_rng(seed).uniform(-1, 1, (8, 3))
    expected = [random_expression(seed, *row) for row in rows.tolist()]
    np.testing.assert_allclose(run(lambda *x: random_expression(seed, *x), rows, 100), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sine_and_cosine_are_accurate_over_many_turns(dtype):
    angles = (np.random.default_rng(0).uniform(-1, 1, (8, 40)) * np.logspace(-3, 3, 40)).astype(dtype)
    result = run(lambda *x: [*map(jit.sin, x), *map(jit.cos, x)], angles, 80)
    exact = angles.astype(np.float64)
    np.testing.assert_allclose(result, np.hstack([np.sin(exact), np.cos(exact)]), atol=4 * np.finfo(dtype).eps, rtol=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_library_functions_match_their_folded_forms(dtype):
    def functions(a, b):
        unary = (jit.sqrt, jit.exp, jit.log, jit.asin, jit.floor, jit.rint, jit.sign)
        return [*(function(a) for function in unary), jit.atan2(a, -b), jit.power(a, b), jit.power(a, 3)]

    rows = np.random.default_rng(1).uniform(0.1, 0.9, (4, 2)).astype(dtype)
    expected = [functions(*row) for row in rows.tolist()]
    np.testing.assert_allclose(run(functions, rows, 10), expected, rtol=8 * np.finfo(dtype).eps)


def test_a_loop_runs_until_the_slowest_lane_is_done():
    def halvings(x):
        value, count = Var(x), Var(0.0)
        for _ in jit.repeat_while(lambda: value.get() > 1):
            going = value.get() > 1
            value.set(jit.where(going, value.get() * 0.5, value.get()))
            count.add(jit.where(going, 1.0, 0.0))
        return [count.get()]

    assert run(halvings, np.array([[0.5], [3.0], [1000.0], [np.nan]]), 1).ravel().tolist() == [0, 2, 10, 0]


def test_values_cross_stages_and_routines_and_index_tables():
    def program(a, b):
        with jit.stage("first"):
            product, positive = a * b, a > 0
        scale = jit.routine("scale", lambda x, i: [x * Lookup([2.0, 3.0, 5.0, 7.0])[i] + product], Kind.REAL, Kind.INT)
        total, order = Var(0.0), Var(0.0)
        for bit in jit.each_bit(0b1101, descending=True):
            with jit.stage("second"):
                total.add(scale(Lookup([a, b, a, -b])[bit], bit)[0])
                order.set(order.get() * 10 + broadcast(to_double(bit)))
        return [total.get(), order.get(), *jit.if_any(positive, lambda: [jit.sqrt(a)], [-1.0])]

    rows = np.array([[4.0, 1.0], [-2.0, 3.0]])
    a, b = rows.T
    np.testing.assert_array_equal(run(program, rows, 3).T, [7 * a - 7 * b + 3 * a * b, [320, 320], [2, -1]])


@pytest.mark.parametrize("lanes", [2, 4, 8, 16])
def test_rows_of_any_width_are_copied_without_touching_their_neighbours(lanes):
    for width in (1, lanes - 1, lanes, 2 * lanes + 1):
        rows = np.arange((lanes - 1) * width, dtype=np.float32).reshape(-1, width)
        result = np.full((lanes, width), -1, np.float32)
        program = trace(lambda *x: x[::-1], width, width, np.float32, lanes, last_lane=lanes - 2)
        kernel = machine.Kernel(machine.build(program, machine.host()._replace(level=0)))
        workspace = kernel.workspace()
        kernel.function(workspace.ctypes.data, rows.ctypes.data, result.ctypes.data)
        np.testing.assert_array_equal(result, np.vstack([rows[:, ::-1], np.full(width, -1)]))


def test_unused_work_is_not_emitted():
    def wasteful(x):
        unread, counter = Buffer(3), Var(x)
        for i in jit.loop(3):
            unread[i] = jit.exp(x)
            counter.add(jit.sqrt(x))
        return [x]

    text, _ = emit(trace(wasteful, 1, 1, np.float64, 4), "x86_64")
    assert "exp" not in text and "sqrt" not in text


def test_misuse_is_reported_while_tracing():
    def branch_in_python(x):
        return [x if x > 0 else -x]

    def leak_from_a_branch(x):
        with jit.when(x > 0):
            inner = jit.sqrt(x)
        return [inner]

    with pytest.raises(TypeError, match="where"):
        trace(branch_in_python, 1, 1, np.float64, 4)
    with pytest.raises(RuntimeError, match="outside the branch"):
        trace(leak_from_a_branch, 1, 1, np.float64, 4)


@pytest.mark.parametrize(
    ("features", "asked", "lanes"),
    [
        ("avx avx512f", "", 8),
        ("avx avx512f", "256", 4),
        ("avx", "", 4),
        ("avx", "512", 4),
        ("avx", "128", 2),
        ("", "", 2),
    ],
)
def test_the_width_follows_the_processor_and_the_environment(monkeypatch, features, asked, lanes):
    found = llvm.FeatureMap(dict.fromkeys(features.split(), True))
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: found)
    monkeypatch.setenv("KINESTAGE_VECTOR_BITS", asked)
    target = machine.host.__wrapped__()
    assert target.lanes(np.float64) == lanes
    assert ("+avx512f" in target.features) == (lanes == 8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_lane_reads_the_entry_that_it_chooses(dtype):
    rng = np.random.default_rng(0)
    reals, links = rng.normal(size=(9, 11)).astype(dtype), rng.integers(9, size=9, dtype=np.int32)
    constants, rows = rng.normal(size=9).astype(dtype), np.array([[-3, np.nan, 0.9, 1, 4.5, 8, 8.9, 1e30]], dtype).T

    def read(x, real_source, link_source):
        first = jit.to_index(x, 8)
        second = jit.ForeignArray(link_source, "int32")[first]
        mixed = jit.where(first < second, (first << 1) & 7, -(second // 2) + 8)
        array = jit.ForeignArray(real_source)
        looked_up = Lookup(constants.tolist()), Lookup(range(20, 29), Kind.INT)
        numbers = [looked_up[0][mixed], jit.to_real(looked_up[1][second]), array[first + 3]]
        return [*numbers, *array.row(second, 11), *array.row(mixed, 3)]

    firsts = [0, 0, 0, 1, 4, 8, 8, 8]
    assert [jit.to_index(x, 8) for x in rows[:, 0].tolist()] == firsts
    expected = [read(x, reals.ravel(), links) for x in firsts]
    np.testing.assert_array_equal(run(lambda x: read(x, reals.ctypes.data, links.ctypes.data), rows, 17), expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_lane_keeps_a_stack_of_its_own(dtype):
    def positives(*x):
        stack, height = Buffer.of([0.0] * 7), Var(0, Kind.INDEX)
        for value in x:
            stack[height.get()] = jit.maximum(value, 0.0)
            height.set(jit.where(value > 0, height.get() + 1, height.get()))
        return [*stack.read(6), stack.at(-1)[jit.maximum(height.get(), 1)]]

    rows = np.random.default_rng(1).normal(size=(8, 6)).astype(dtype)
    for row, result in zip(rows, run(positives, rows, 7)):
        kept = row[row > 0].tolist()
        assert result.tolist() == [*kept, *[0] * (6 - len(kept)), kept[-1] if kept else 0]


@pytest.mark.parametrize(("columns", "dtype"), [(13, np.float64), (70, np.float32)], ids=["dense", "sparse"])
def test_each_lane_works_through_rows_of_its_own(columns, dtype):
    lanes, rng = 4, np.random.default_rng(columns)
    chunks = -(-columns // lanes)
    pattern = np.array([[0, 1, 0, 0] * 5, [1, 0, 0, 1] * 5, [1, 1, 0, 1] * 5], bool)[:, :chunks]
    matrices = rng.normal(size=(lanes, 3, chunks * lanes)) * np.repeat(pattern, lanes, axis=1)
    picks, factors = np.array([[0, 2, 1, 2], [2, 2, 0, 1]]), rng.normal(size=(2, lanes))

    def products(first, second, along_first, along_second, *entries):
        matrix, values = LaneMatrix(3, columns), np.reshape(np.array(entries, object), (3, chunks, lanes))
        for row in range(3):
            matrix.start_row(row)
            for chunk in np.flatnonzero(pattern[row]).tolist():
                matrix.add_chunk(row, chunk, values[row, chunk])
        matrix.pad(3)
        matrix.remember()
        matrix.add_row(jit.to_index(first, 2), along_first)
        matrix.extrapolate(along_second)
        alone = Records(1, {"product": None})[0]
        for lane in jit.loop(lanes):
            with matrix.one_lane(lane) as own:
                own.add_row(1, own.dot(2))
                LaneOfRecord(alone, lane)["product"] = own.dot(1)
                own.add_row(0, 0.5)
        return [alone["product"], matrix.dot(jit.to_index(second, 2))]

    rows = np.column_stack([picks.T, factors.T, matrices.reshape(lanes, -1)]).astype(dtype)
    for result, y, (first, second), (a, b) in zip(run(products, rows, 2), matrices, picks.T, factors.T):
        w = y[first] * a * (1 + b)
        w += y[1] * (y[2] @ w)
        np.testing.assert_allclose(result, [y[1] @ w, y[second] @ (w + 0.5 * y[0])], rtol=1e3 * np.finfo(dtype).eps)
