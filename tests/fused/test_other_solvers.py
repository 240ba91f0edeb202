"""PGS, CG and noslip against MuJoCo. None converges to rounding, so each must take MuJoCo's very steps."""

import itertools

import mujoco
import numpy as np
import pytest
from fused.random_models import perturbed, random_model
from fused.raw import RawKernel
from fused.rollouts import check_steps, vigorous_controls
from fused.scenes import crawler, scattered
from fused.test_options import sweep, with_options
from fused.test_random_models import WORLDS, starts_for
from mujoco import mjtCone, mjtDisableBit, mjtSolver

from kinestage.fused import unsupported
from kinestage.fused.physics.algebra import Mat, Vec
from kinestage.fused.physics.constraint.cone_steps import friction_step
from kinestage.fused.physics.model import fingerprint

PGS, CG = mjtSolver.mjSOL_PGS, mjtSolver.mjSOL_CG
ELLIPTIC, PYRAMIDAL = mjtCone.mjCONE_ELLIPTIC, mjtCone.mjCONE_PYRAMIDAL
CONSTRAINED = ("limits", "tendons", "equalities", "contacts", "analytic", "sensors")
METHODS = {
    "noslip": {"noslip_iterations": 4, "cone": PYRAMIDAL},
    "cg and noslip, elliptic": {"solver": CG, "iterations": 12, "noslip_iterations": 4, "cone": ELLIPTIC},
    "pgs": {"solver": PGS, "cone": PYRAMIDAL},
    "pgs and noslip, elliptic": {"solver": PGS, "cone": ELLIPTIC, "noslip_iterations": 2},
    "cg": {"solver": CG, "cone": PYRAMIDAL, "iterations": 6},
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # MuJoCo's remarks on odd, random models


def heap(**options):
    """Loose bodies of every condim on one another, whose pairs of geoms fall into classes against MuJoCo's order."""
    bodies = "".join(
        f"""<body pos="{0.13 * i} {0.02 * i} .07" euler="{20 * i} 5 {30 * i}"><freejoint/>
        <geom size=".07" condim="{dim}" friction=".9 .05 .03"/>
        <geom type="capsule" size=".04 .06" pos=".03 .08 -.02" euler="80 0 0" condim="1" friction=".4 .02 .05"/>
        <geom size=".05" pos="-.06 -.05 -.02" condim="{dim}" friction=".9 .05 .03"/></body>"""
        for i, dim in enumerate((6, 3, 4))
    )
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option impratio="3"/><worldbody><geom type="plane" size="2 2 1" condim="1" friction=".1"/>{bodies}
        <body pos="0 1 .09"><joint type="slide" axis="1 0 0"/><joint type="slide" frictionloss="1"/>
        <geom size=".1" condim="3"/><site name="sole" size=".2"/></body></worldbody>
        <sensor><touch site="sole"/></sensor></mujoco>"""
    )
    return with_options(model, **options)


@pytest.mark.parametrize(("seed", "method"), list(zip(itertools.count(400, 20), METHODS)))
def test_random_models(seed, method):
    candidates = (with_options(random_model(seed + i, CONSTRAINED), **METHODS[method]) for i in range(20))
    models = [next(model for model in candidates if unsupported(model) is None)] * WORLDS
    check_steps(RawKernel(models), models, starts_for(models, seed), vigorous_controls(models[0], 20, WORLDS))


@pytest.mark.parametrize("method", METHODS)
def test_every_condim_and_the_same_bits_beside_any_neighbours(method):
    models, starts = [heap(**METHODS[method])] * 9, scattered(heap(), 9, steps=10)
    kernel = RawKernel(models)
    assert {contact.dim for data in starts for contact in data.contact} == {1, 3, 4, 6}
    check_steps(kernel, models, starts, np.zeros((15, 9, 0)))
    order = [4, 0, 8, 0, 2, 7, 7, 1, 5]
    np.testing.assert_array_equal(
        kernel.step([starts[i] for i in order], 5)["qvel"], kernel.step(starts, 5)["qvel"][order]
    )


def test_cg_stops_where_mujocos_does():
    limits = [(0, 50), (1, 50), (3, 50), (3, 2), (3, 3), (100, 50)]
    assert sweep(crawler(solver=CG), [{"iterations": outer, "ls_iterations": inner} for outer, inner in limits]) == 6


def test_iteration_limits_need_no_new_kernel():
    limits = [(0, 1), (1, 1), (2, 1), (5, 1), (5, 2), (5, 30)]
    settings = [{"iterations": outer, "noslip_iterations": inner} for outer, inner in limits]
    assert sweep(crawler(solver=PGS, noslip_iterations=3), settings) == len(limits)


@pytest.mark.parametrize(
    "options",
    [
        {"noslip_iterations": 20, "iterations": 1, "cone": ELLIPTIC},
        {"solver": PGS, "iterations": 8, "disableflags": mjtDisableBit.mjDSBL_ISLAND | mjtDisableBit.mjDSBL_WARMSTART},
    ],
    ids=["noslip after one iteration", "pgs without islands or a warm start"],
)
def test_worlds_that_differ_in_friction_and_tolerances(options):
    models = [perturbed(crawler(**options), world, ["dof_frictionloss", "geom_friction"]) for world in range(WORLDS)]
    for world, model in enumerate(models):
        model.opt.noslip_tolerance = model.opt.tolerance = 0.1 ** (2 * world)
    check_steps(RawKernel(models), models, scattered(crawler(), WORLDS), vigorous_controls(models[0], 20, WORLDS))


@pytest.mark.parametrize("method", ["cg and noslip, elliptic", "pgs"])
def test_float32(method):
    models = [crawler(**METHODS[method])] * WORLDS
    starts, controls = scattered(models[0], WORLDS), vigorous_controls(models[0], 20, WORLDS)
    check_steps(RawKernel(models, np.float32), models, starts, controls)


def test_noslip_and_its_tolerance_are_in_the_fingerprint():
    settings = [{}, {"noslip_iterations": 1}, {"noslip_iterations": 1, "noslip_tolerance": 1e-3}]
    assert len({fingerprint(crawler(**options), ()) for options in settings}) == len(settings)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_a_friction_step_meets_the_conditions_of_a_minimum(size):
    rng, sliding = np.random.default_rng(size), 0
    for _ in range(50):
        root = rng.normal(size=(size, size + 2)) * 10 ** rng.uniform(-1, 1, (size, 1))
        block, residual, radius = root @ root.T, rng.normal(size=size), 10 ** rng.uniform(-2, 2)
        force = np.array(friction_step(Mat(map(Vec, block)), Vec(residual), Vec([0.0] * size), radius, True))
        gradient = residual + block @ force
        slides = np.linalg.norm(np.linalg.solve(block, residual)) > radius
        expected = -radius * gradient / np.linalg.norm(gradient) if slides else force - gradient
        np.testing.assert_allclose(force, expected, atol=1e-7 * radius)
        sliding += slides
    assert 10 < sliding < 40
