"""Options that change without compiling."""

import copy
from unittest import mock

import mujoco
import numpy as np
import pytest
from fused.random_models import random_model, random_state
from fused.raw import RawKernel
from fused.rollouts import check_steps, vigorous_controls

from kinestage.fused.physics.model import fingerprint
from kinestage.jit import Program

WORLDS = 3


def with_options(model, **options):
    model = copy.copy(model)
    for name, value in options.items():
        setattr(model.opt, name, value)
    return model


def sweep(base, settings):
    """Check steps against MuJoCo's under each setting, with one kernel. Return how many results are distinct."""
    starts, results = [random_state(base, seed, spread=0.4) for seed in range(WORLDS)], set()
    RawKernel([base] * WORLDS)
    with mock.patch.object(Program, "entry", side_effect=AssertionError("traced again")):
        for options in settings:
            models = [with_options(base, **options)] * WORLDS
            kernel = RawKernel(models)
            check_steps(kernel, models, starts, vigorous_controls(base, 3, WORLDS))
            results.add(np.round(kernel.step(starts)["qvel"], 9).tobytes())
    return len(results)


def test_iteration_limits():
    base = random_model(3, ("limits", "contacts", "equalities"), integrator="Euler")
    limits = [(0, 50), (1, 50), (2, 50), (100, 50), (1, 2), (1, 3)]
    assert sweep(base, [{"iterations": outer, "ls_iterations": inner} for outer, inner in limits]) == len(limits)


def test_options_of_convex_collisions():
    bodies = (f'<body pos="{x} 0 {x}"><freejoint/><geom type="ellipsoid" size=".2 .3 .4"/></body>' for x in (0, 0.3))
    base = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{''.join(bodies)}</worldbody></mujoco>")
    assert sweep(base, [{}, {"ccd_tolerance": 1e-2}, {"ccd_iterations": 8}]) == 3


@pytest.mark.parametrize(
    "name", ["sdf_iterations", "sdf_initpoints", "noslip_tolerance", "sleep_tolerance", "o_margin"]
)
def test_options_that_a_step_ignores_are_not_in_the_fingerprint(name):
    base = random_model(0, ())
    assert fingerprint(with_options(base, **{name: 7}), ()) == fingerprint(base, ())
    assert fingerprint(with_options(base, impratio=7), ()) != fingerprint(base, ())
