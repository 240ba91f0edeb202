"""MuJoCo and the fused physics side by side, at a random state."""

import mujoco
import numpy as np

from kinestage.fused.physics.algebra import Vec
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import com_pos, com_vel, kinematics


def load(model):
    return mujoco.MjModel.from_xml_string(model) if isinstance(model, str) else model


def random_data(mj_model, seed=0, spread=0.4):
    """An MjData away from rest."""
    rng = np.random.default_rng(seed)
    mj_data = mujoco.MjData(mj_model)
    mujoco.mj_integratePos(mj_model, mj_data.qpos, rng.normal(size=mj_model.nv), spread)
    mj_data.qvel = rng.normal(size=mj_model.nv)
    mj_data.act = rng.uniform(0, 0.5, mj_model.na)
    mj_data.ctrl = rng.uniform(-1, 1, mj_model.nu)
    mj_data.mocap_pos += spread * 0.1 * rng.normal(size=mj_data.mocap_pos.shape)
    mj_data.mocap_quat += spread * 0.3 * rng.normal(size=mj_data.mocap_quat.shape)
    return mj_data


def pair(model, seed=0, spread=0.4):
    """(mj_model, mj_data, m, d): MuJoCo after mj_forward, and our records on plain floats after com_vel."""
    mj_model = load(model)
    mj_data = random_data(mj_model, seed, spread)
    mujoco.mj_forward(mj_model, mj_data)
    vectors = {name: Vec(getattr(mj_data, name).tolist()) for name in ("qpos", "qvel", "act", "ctrl", "eq_active")}
    lists = {
        name: [Vec(row) for row in getattr(mj_data, name).tolist()]
        for name in ("mocap_pos", "mocap_quat", "xfrc_applied")
    }
    m, d = TracedModel(mj_model), Data(**vectors, **lists)
    kinematics(m, d)
    com_pos(m, d)
    com_vel(m, d)
    return mj_model, mj_data, m, d
