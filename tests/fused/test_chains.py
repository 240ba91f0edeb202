"""Tendons with wrapping chains, which the kernel hands to MuJoCo lane by lane."""

import mujoco
import numpy as np
import pytest
from fused.random_models import perturbed, random_state
from fused.raw import RawKernel
from fused.rollouts import step_errors, vigorous_controls

import kinestage
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import mujoco as helpers

WORLDS = 19
VARIED = ["geom_size", "geom_pos", "site_pos", "body_pos", "wrap_prm"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # MuJoCo's remarks on odd, random models


def chain_model(layout, seed, integrator="Euler"):
    """Four idlers on a tilted, swinging plate. Of the three tendons, the first has no chain and the last has two."""
    rng = np.random.default_rng(seed)
    pitch = 0.12 if layout == "overlapping" else 0.4
    places = rng.permutation(4) if layout == "scrambled" else range(4)
    idlers = ""
    for i, place in enumerate(places):
        joint = 'type="slide" axis="0 1 0"' if i % 2 else 'pos=".1 .1 0"'
        angle = rng.uniform(0, 2 * np.pi) if layout == "scrambled" else rng.choice([-1.5, 1.5])
        idlers += f"""
        <body pos="{pitch * place} {rng.uniform(-0.1, 0.1)} {rng.uniform(-0.1, 0.1)}">
          <joint {joint} stiffness="20"/> <geom name="g{i}" type="cylinder" size="{rng.uniform(0.07, 0.12)} .1"/>
          <site name="s{i}" pos="{0.2 * np.cos(angle)} {0.2 * np.sin(angle)} 0"/>
        </body>"""

    def over(*order):
        return "".join(f'<geom geom="g{i}" sidesite="s{i}"/>' for i in order)

    sensors = "".join(f'<force site="s{i}"/><torque site="s{i}"/>' for i in range(4))
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option integrator="{integrator}"/>
      <default><geom contype="0"/></default>
      <worldbody>
        <site name="hook" pos="2 .5 1"/> <geom name="ball" size=".15" pos="1.9 .4 .6"/>
        <body pos=".1 .2 .3" euler="20 -15 10">
          <joint type="ball" stiffness="200"/> <geom size=".1"/> <site name="start" pos="-.5 .03 .1"/> {idlers}
        </body>
        <body pos="1.8 .3 .3"><freejoint/><geom size=".1"/><site name="end" pos=".05 0 .02"/></body>
      </worldbody>
      <tendon>
        <spatial name="plain" stiffness="5"><site site="start"/>{over(1)}<site site="hook"/></spatial>
        <spatial name="long" stiffness="50" damping="2" springlength="1" range="0 2.4" frictionloss=".5">
          <site site="start"/>{over(0, 1, 2, 3)}<site site="end"/>
        </spatial>
        <spatial name="split" stiffness="20">
          <site site="start"/>{over(0, 2)}<site site="end"/><geom geom="ball"/><site site="hook"/>
          <pulley divisor="2"/> <site site="hook"/>{over(3, 1, 0)}<site site="start"/>
        </spatial>
      </tendon>
      <equality><tendon tendon1="split" tendon2="plain" polycoef="0 .5 .1 0 0" solref=".2 1"/></equality>
      <actuator><position tendon="long" kp="10" kv="1"/><motor tendon="split" gear="5"/></actuator>
      <sensor>
        <tendonpos tendon="long"/><tendonvel tendon="long"/><tendonlimitfrc tendon="long"/><tendonpos tendon="split"/>
        {sensors}
      </sensor>
    </mujoco>""")


def starts_for(models):
    return [random_state(model, world, spread=0.3) for world, model in enumerate(models)]


def worst_error(kernel, models):
    steps = step_errors(kernel, models, starts_for(models), vigorous_controls(models[0], 10, len(models)))
    return np.max([list(errors.values()) for _, errors in steps])


@pytest.mark.parametrize(
    ("layout", "integrator"), [("orderly", "RK4"), ("scrambled", "implicitfast"), ("overlapping", "Euler")]
)
def test_matches_mujoco(layout, integrator):
    models = [chain_model(layout, 0, integrator)] * WORLDS
    if layout == "scrambled":
        models[0].opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
    assert worst_error(RawKernel(models), models) < 1e-8


def test_float32():
    models = [chain_model("overlapping", 1)] * WORLDS
    assert worst_error(RawKernel(models, np.float32), models) < 2e-3


def test_worlds_that_differ_on_any_thread_and_in_any_order():
    model = chain_model("scrambled", 2)
    models = [perturbed(model, world, VARIED) for world in range(WORLDS)]
    starts = starts_for(models)
    kernel, backwards = RawKernel(models), RawKernel(models[::-1], threads=2)
    ours, theirs = kernel.step(starts, substeps=10), backwards.step(starts[::-1], substeps=10)
    np.testing.assert_equal(ours, {name: values[::-1] for name, values in theirs.items()})
    assert (ours["time"].ravel() > [start.time for start in starts]).all()
    assert worst_error(kernel, models) < 1e-8


def test_a_chain_from_the_helpers_runs_fused():
    builder = kinestage.ModelBuilder()
    arm = builder.add_link()
    builder.add_articulation([builder.add_joint_revolute(-1, arm, axis=(0, 0, 1))])
    path = [helpers.TendonWrapSite(builder.add_site(-1, xform=kinestage.transform((-0.8, 0.05, 0))))]
    for body, x in ((-1, -0.3), (arm, 0.4)):
        idler = builder.add_shape_cylinder(body, xform=kinestage.transform((x, 0, 0)), radius=0.1, half_height=0.03)
        path.append(helpers.TendonWrapGeom(idler, builder.add_site(body, xform=kinestage.transform((x, 0.25, 0)))))
    path.append(helpers.TendonWrapSite(builder.add_site(arm, xform=kinestage.transform((0.9, -0.1, 0.1)))))
    helpers.add_tendon_spatial(builder, path, stiffness=20.0, springlength=(1.0, 1.0))
    model, angles = builder.finalize(), {}
    for backend in ("fused", "native"):
        solver, state = SolverMuJoCo(model, backend=backend), model.state()
        solver.step(state, state, model.control(), substeps=200)
        angles[solver.backend] = np.array(state.joint_q)
    assert abs(angles["native"]).max() > 0.05
    np.testing.assert_allclose(angles["fused"], angles["native"], atol=1e-6)
