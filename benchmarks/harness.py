"""Registering, timing and printing. A benchmark is a function that returns a `Result`."""

import functools
import gc
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

QUICK = False
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PYTHONS = {  # of the peers that have an environment of their own
    name: Path(os.environ.get(f"KINESTAGE_{name.upper()}") or Path(__file__).parents[1] / f".venv-{name}", "bin/python")
    for name in ("newton", "envpool")
}
NEWTON = PYTHONS["newton"]

NO_NEWTON = f"(no Newton at {NEWTON}; make bench creates it)"

_ROUND = 0.06  # seconds for which a short call is repeated
_RACE = 4.0  # seconds after which a race starts no more rounds


class Skip(Exception):
    """The benchmark cannot run here."""


class Result(NamedTuple):
    """Our cost and the peer's, in one unit; less is better."""

    ours: float
    peer: float | None = None
    unit: str = "s"
    note: str = ""


class Row(NamedTuple):
    """A benchmark, with the least `ratio` of the peer's cost to ours, or the `limit` on ours, that it aims at."""

    measure: Callable[[], Result]
    peer: str
    ratio: float | None
    limit: float | None


ROWS: dict[str, Row] = {}


def add(name, function, *arguments, peer="", ratio=None, limit=None):
    """Register `function(*arguments)` as a benchmark."""
    ROWS[name] = Row(functools.partial(function, *arguments), peer, ratio, limit)


def sized(count):
    """Return an input's size, which quick mode cuts down."""
    return min(count, 32 + count // 400) if QUICK else count


def seconds(call, repeats=1):
    """Return the time of one call."""
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def alternate(*sides, rounds=5):
    """Call the sides in turn, so that all meet the same machine, and return the median of what each returns."""
    gc.collect()
    samples, start = [], time.perf_counter()
    while not samples or (len(samples) < rounds and time.perf_counter() - start < _RACE and not QUICK):
        samples.append([side() for side in sides])
    return [statistics.median(each) for each in zip(*samples)]


def race(*calls):
    """Return the `Result` of timing our call against the peer's, after running each once."""
    first = [seconds(call) for call in calls]
    warm = [cost if cost > 1 else seconds(call) for cost, call in zip(first, calls)]
    repeats = [1 if QUICK else max(1, int(_ROUND / cost)) for cost in warm]
    return Result(*alternate(*(functools.partial(seconds, *each) for each in zip(calls, repeats))))


def command(*words, env=None):
    """Run a program, and return what it printed."""
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode:
        raise RuntimeError((done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1])
    return done.stdout


def job(library, name, *arguments, env=None):
    """Run a function of `jobs.py` in a new process, with "kinestage" or a peer, and return its figures."""
    python = PYTHONS.get(library, sys.executable)
    script = Path(__file__).with_name("jobs.py")
    output = command(python, script, library, name, json.dumps(arguments, default=str), env=env)
    return json.loads(output.splitlines()[-1])


@functools.cache
def _both(name, arguments, rounds):
    libraries = ["kinestage", "newton"] if NEWTON.exists() else ["kinestage"]
    samples = [[job(library, name, *arguments) for library in libraries] for _ in range(1 if QUICK else rounds)]
    return list(zip(*samples))


def against_newton(figure, name, *arguments, rounds=3, unit="s"):
    """Return one figure of a job that both libraries run in turn. The best run counts, as the first fills caches."""
    values = [min(run[figure] for run in runs) for runs in _both(name, arguments, rounds)]
    note = "" if NEWTON.exists() else NO_NEWTON
    return Result(*values, unit=unit, note=note)


def _shown(value, unit):
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _judge(row, result):
    """Return the cells of a row's line, and its verdict."""
    ratio = result.peer / result.ours if result.peer is not None and result.ours > 0 else None
    targets, met = [], []
    if row.ratio is not None:
        targets.append(f">= {row.ratio:.3g}x")
        met += [] if ratio is None else [ratio >= row.ratio]
    if row.limit is not None:
        targets.append(f"<= {_shown(row.limit, result.unit)}")
        met.append(result.ours <= row.limit)
    verdict = ("met" if all(met) else "MISSED") if met else "skipped" if targets else ""
    costs = [_shown(each, result.unit) for each in result[:2]]
    return [*costs, f"{ratio:.3g}x" if ratio else "", row.peer, ", ".join(targets)], verdict


def run(names):
    """Run and print some benchmarks, and count their verdicts. One that fails does not stop the rest."""
    width, verdicts = max(map(len, names)), Counter()
    line = "{:<{width}} {:>11} {:>11} {:>8}  {:<24} {:<12} {}"
    print("\n" + line.format("", "ours", "peer", "ratio", "peer is", "target", "", width=width))
    for name in names:
        try:
            result = ROWS[name].measure()
            cells, verdict = _judge(ROWS[name], result)
            text = line.format(name, *cells, f"{verdict} {result.note}".strip(), width=width)
        except Exception as error:
            verdict = "skipped" if isinstance(error, Skip) else "FAILED"
            text = f"{name:<{width}} {verdict}: {error if verdict == 'skipped' else repr(error)}"
        verdicts[verdict] += 1
        print(text.rstrip(), flush=True)
    return verdicts
