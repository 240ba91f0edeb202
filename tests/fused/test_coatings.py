"""Adhesion and moving surfaces against MuJoCo."""

import mujoco
import numpy as np
import pytest
from fused.random_models import perturbed, random_model
from fused.raw import RawKernel
from fused.rollouts import check_steps, vigorous_controls
from fused.test_options import with_options
from fused.test_random_models import WORLDS, starts_for
from mujoco import mjtCone, mjtDisableBit, mjtSolver

import kinestage as ks
from kinestage.solvers import SolverMuJoCo

NO_PASSIVE_FORCES = mjtDisableBit.mjDSBL_SPRING | mjtDisableBit.mjDSBL_DAMPER


@pytest.mark.parametrize(
    ("seed", "options", "fields"),
    [
        (303, {"cone": mjtCone.mjCONE_PYRAMIDAL, "noslip_iterations": 2}, []),
        (319, {"cone": mjtCone.mjCONE_ELLIPTIC}, ["geom_adhesion", "pair_adhesion", "geom_surfacevel", "geom_quat"]),
        (314, {"solver": mjtSolver.mjSOL_PGS, "disableflags": NO_PASSIVE_FORCES}, []),
    ],
)
def test_random_models(seed, options, fields):
    model = random_model(seed, ("contacts", "analytic", "coatings", "sensors"), integrator="Euler")
    models = [perturbed(with_options(model, **options), world, fields) for world in range(WORLDS)]
    starts = starts_for(models, seed)
    for own, data in zip(models, starts):
        mujoco.mj_forward(own, data)
    contacts = [contact for data in starts for contact in data.contact]
    assert any(contact.adhesion and contact.dist > contact.includemargin for contact in contacts)
    assert any(contact.surfacevel.any() and contact.dim > 1 for contact in contacts)
    check_steps(RawKernel(models), models, starts, vigorous_controls(model, 20, WORLDS))


def test_pgs_keeps_the_order_of_corners_that_touch_and_corners_that_only_stick():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><option solver="PGS" iterations="2"/><worldbody><geom type="plane" size="1 1 1"/>
      <body pos="0 0 .05" euler="1 2 0"><freejoint/><geom type="box" size=".1 .1 .05" gap=".01" adhesion="3"/></body>
    </worldbody></mujoco>""")
    start = mujoco.MjData(model)
    mujoco.mj_forward(model, start)
    assert start.contact.dim.tolist() == [1, 3, 1, 3]
    check_steps(RawKernel([model]), [model], [start], np.zeros((5, 1, 0)))


def test_a_belt_of_many_plates_and_a_sticky_ceiling_can_be_switched_on_in_one_world():
    plates = "".join(f'<geom type="box" size=".3 .1 .05" pos="{i / 5 - 1} 0 -.05" euler="0 0 90"/>' for i in range(10))
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(
        f"""<mujoco><worldbody>{plates}<geom type="box" size="1 1 .05" pos="0 0 1.05" gap=".01"/>
        <body pos="-.07 0 .049"><freejoint/><geom type="capsule" size=".05" fromto="0 0 0 .06 0 0"/></body>
        <body pos="0 0 .951"><freejoint/><geom size=".05"/></body></worldbody></mujoco>"""
    )
    scene.replicate(robot, 2)
    results = []
    for backend in ("fused", "native"):
        model = scene.finalize()
        solver, state = SolverMuJoCo(model, backend=backend), model.state()
        model.mujoco.geom_surfacevel.numpy()[13:23, 1] = -0.5
        model.mujoco.geom_adhesion.numpy()[23] = 20
        solver.notify_model_changed(ks.ModelFlags.SHAPE_PROPERTIES)
        solver.step(state, state, substeps=100)
        results.append(np.array(state.joint_qd).reshape(2, 12))
    np.testing.assert_allclose(*results, atol=1e-8)
    np.testing.assert_allclose(results[0][:, [0, 8]], [[0, -1.96], [0.5, 0]], atol=0.02)
