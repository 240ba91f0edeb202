"""Speculative contacts against MuJoCo."""

import copy

import mujoco
import numpy as np
from fused.random_models import perturbed, random_model, random_state
from fused.raw import RawKernel, varying_fields
from fused.rollouts import check_steps
from fused.test_options import with_options

from kinestage.fused import unsupported

SPECULATIVE = int(mujoco.mjtEnableBit.mjENBL_SPECULATIVE)
WORLDS = 7


def shooting_range():
    """A ball and a spinning rod that fly at rows of thin, static panes, of which the first hides the second."""
    panes = "".join(
        f'<geom type="box" size=".005 .2 .5" pos="{0.5 + i // 5 / 20} {0.4 * (i % 5) - 0.8} .5" euler="0 0 {i}"/>'
        for i in range(10)
    )
    return mujoco.MjModel.from_xml_string(
        f"""<mujoco><option timestep=".01"><flag speculative="enable"/></option><worldbody>{panes}
        <geom type="plane" size="3 3 1"/>
        <body pos="0 .3 .3"><freejoint/><geom size=".02"/></body>
        <body pos="0 -.3 .4"><freejoint/><geom type="capsule" size=".02 .1"/></body></worldbody></mujoco>"""
    )


def changed_by_sweeps(models, starts):
    """How many of the worlds take another step without speculative contacts."""
    count = 0
    for model, start in zip(models, starts):
        swept, plain = copy.copy(start), copy.copy(start)
        mujoco.mj_step(model, swept)
        mujoco.mj_step(with_options(model, enableflags=0), plain)
        count += not np.allclose(swept.qvel, plain.qvel)
    return count


def test_fast_bodies_among_scenery_in_worlds_that_differ():
    base = shooting_range()
    models = [perturbed(base, world, ["geom_solref", "geom_solimp", "body_pos"]) for world in range(WORLDS)]
    starts = [random_state(model, world, spread=0.2, speed=5) for world, model in enumerate(models)]
    for world, data in enumerate(starts):
        data.qvel[[0, 6]] += 15 * world
    assert 2 <= changed_by_sweeps(models, starts) < WORLDS
    check_steps(RawKernel(models), models, starts, np.zeros((10, WORLDS, 0)))

    order = [6, 0, 3, 5, 5, 1, 4]
    mixed = RawKernel([models[i] for i in order]).step([starts[i] for i in order], 4)
    np.testing.assert_array_equal(mixed["qvel"], RawKernel(models).step(starts, 4)["qvel"][order])


def test_a_random_model():
    model = random_model(303, ("limits", "contacts", "coatings"), integrator="implicitfast")
    models = [with_options(model, enableflags=SPECULATIVE, timestep=0.01)] * WORLDS
    starts = [random_state(model, world, spread=0.4, speed=30) for world in range(WORLDS)]
    assert changed_by_sweeps(models, starts)
    check_steps(RawKernel(models), models, starts, np.zeros((10, WORLDS, 0)))


def test_what_stays_native():
    model = shooting_range()
    assert "worlds that differ" in unsupported(model, varying_fields([model, perturbed(model, 0, ["geom_size"])]))
    assert "speculative" in unsupported(with_options(model, noslip_iterations=1))
