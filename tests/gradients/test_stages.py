"""Each stage's derivative against central differences of the field of that name in MuJoCo."""

import copy

import mujoco
import numpy as np
import pytest
from fused.random_models import random_model, random_state
from jit.test_programs import run

from kinestage.fused.physics.actuation.forces import actuation
from kinestage.fused.physics.actuation.transmission import transmission
from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.inertia import bias_force
from kinestage.fused.physics.smooth.kinematics import com_pos, com_vel, kinematics
from kinestage.fused.physics.smooth.passive import passive
from kinestage.fused.physics.smooth.tendon import tendon, tendon_bias
from kinestage.jit import Buffer
from kinestage.jit.passes.differentiation import taped

INPUTS = ("qpos", "qvel", "act", "ctrl")
FIELDS = (
    *("xpos", "xquat", "xipos", "subtree_com", "cinert", "cdof", "cvel", "ten_length", "ten_velocity", "qfrc_bias"),
    *("qfrc_passive", "actuator_length", "actuator_velocity", "actuator_force", "act_dot", "qfrc_actuator"),
)


def stages(mj_model, mj_data, inputs):
    m, d = TracedModel(mj_model), Data(**inputs)
    d.mocap_pos, d.mocap_quat = (
        [Vec(row) for row in each.tolist()] for each in (mj_data.mocap_pos, mj_data.mocap_quat)
    )
    for stage in (kinematics, com_pos, com_vel):
        stage(m, d)
    tendon(m, d, {})
    d.qfrc_bias = [force + tendon_bias(m, d).get(dof, 0.0) for dof, force in enumerate(bias_force(m, d))]
    for stage in (passive, transmission, actuation):
        stage(m, d)
    return [x for name in FIELDS for each in getattr(d, name) for x in (each if isinstance(each, Vec) else [each])]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", [0, 1, 3, 4])
def test_the_smooth_stages(seed):
    model = random_model(seed, ("springs", "tendons", "actuators", "fluid"), bodies=4)
    data = random_state(model, seed, spread=0.4)
    point, sizes = np.concatenate([getattr(data, name) for name in INPUTS]), [getattr(data, n).size for n in FIELDS]
    cuts, direction = np.cumsum([model.nq, model.nv, model.na]), np.random.default_rng(seed).normal(size=len(point))

    def tangents(*entries):
        x = Buffer.of(entries)
        with taped() as forward:
            parts = np.split(np.array(x.read(), object), cuts)
            y = Buffer.of(stages(model, data, dict(zip(INPUTS, map(Vec, parts)))))
        derivative = forward.differentiate([x], [y], backwards=False)
        derivative.of(x).write(direction)
        derivative.sweep()
        return derivative.of(y).read()

    ends = [copy.copy(data), copy.copy(data)]
    for moved, step in zip(ends, (1e-6, -1e-6)):
        moved.qpos, moved.qvel, moved.act, moved.ctrl = np.split(point + step * direction, cuts)
        mujoco.mj_forward(model, moved)
    found = np.split(run(tangents, np.tile(point, (2, 1)), sum(sizes))[0], np.cumsum(sizes))
    for name, ours in zip(FIELDS, found):
        expected = (getattr(ends[0], name) - getattr(ends[1], name)).ravel() / 2e-6
        np.testing.assert_allclose(ours, expected, atol=1e-6 * (1 + np.abs(expected).max(initial=0)), err_msg=name)
