"""Past a stated limit, a call is refused before it uses the memory that it asks for."""

import subprocess
import sys

import pytest

CAPPED = """
import os, resource
os.environ["OPENBLAS_NUM_THREADS"] = "1"
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)

import numpy as np
import kinestage as ks
from kinestage.solvers import SolverMuJoCo

def boxes(count):
    box, scene = ks.ModelBuilder(), ks.ModelBuilder()
    box.add_shape_box(box.add_body())
    scene.replicate(box, count, (2, 2, 0), separate_worlds=False)
    return scene

def rollout(steps):
    model = boxes(1).finalize()
    SolverMuJoCo(model).rollout(model.state(), np.zeros((steps, 1, 0)))

def instances(levels):
    text = '#usda 1.0\\nclass Xform "L0" {\\n def Cube "c" {}\\n}\\n'
    for level in range(1, levels + 1):
        arcs = f"(instanceable = true\\n references = </L{level - 1}>)"
        children = (f' def Xform "i{k}" {arcs} {{}}\\n' for k in range(10))
        text += f'{"def" if level == levels else "class"} Xform "L{level}" {{\\n{"".join(children)}}}\\n'
    ks.ModelBuilder().add_usd(text)

def nested(depth):
    ks.ModelBuilder().add_usd("#usda 1.0\\n" + 'def Xform "a" {\\n' * depth + "}\\n" * depth)

try:
    CALL
except (ks.KinestageError, ValueError) as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on address space is Linux's")
@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("SolverMuJoCo(boxes(10_000).finalize())", "at most 5000"),
        ("ks.ModelBuilder().replicate(boxes(1), 10**8)", "too many"),
        ("rollout(10**9)", "8 GiB"),
        ("instances(9)", "1,000,000"),
        ("nested(2500)", "the limit is 2000"),
    ],
)
def test_a_limit_is_refused_under_a_memory_cap(call, words):
    script = CAPPED.replace("CALL", call)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert words in result.stdout, result.stdout + result.stderr
