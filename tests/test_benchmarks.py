import os
import subprocess
import sys
from pathlib import Path


def bench(*arguments):
    env = os.environ | {"KINESTAGE_CORPUS": "", "KINESTAGE_NEWTON": "missing"}
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, env=env, capture_output=True, text=True)


def test_benchmarks_run_without_the_corpus_or_newton():
    done = bench("--quick", "native humanoid, float64, 1 ", "add_body", "faithful")
    assert done.returncode == 0, done.stdout + done.stderr
    builder, native, pairs = done.stdout.splitlines()[-5:-2]
    assert "no Newton" in builder
    assert "Batch" in native
    assert "skipped: it needs the corpus" in pairs


def test_a_filter_that_matches_nothing_is_an_error():
    done = bench("no such row")
    assert done.returncode == 2
    assert "--list" in done.stderr
