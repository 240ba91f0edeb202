"""The stages of the fused physics on plain floats, beside MuJoCo's, with MuJoCo standing in for the solver."""

import mujoco
import numpy as np
from fused.random_models import random_state

from kinestage.fused.physics.actuation.forces import actuation
from kinestage.fused.physics.actuation.transmission import transmission
from kinestage.fused.physics.algebra import Mat, Vec
from kinestage.fused.physics.collision.pairs import Pairs
from kinestage.fused.physics.data import Contact, Data, Limit
from kinestage.fused.physics.model import TracedModel
from kinestage.fused.physics.smooth.kinematics import com_pos, com_vel, kinematics
from kinestage.fused.physics.smooth.passive import passive
from kinestage.fused.physics.smooth.tendon import tendon

Row = mujoco.mjtConstraint


def close(ours, theirs, name, tolerance=1e-10):
    ours, theirs = np.asarray(ours, float).ravel(), np.asarray(theirs, float).ravel()
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * (1 + np.abs(theirs).max(initial=0)), err_msg=name)


def dense(rows, nv):
    return np.array([[row.get(dof, 0.0) for dof in range(nv)] for row in rows]).reshape(len(rows), nv)


def dense_matrix(matrix, nv):
    return dense([{j: entry for (row, j), entry in matrix.items() if row == i} for i in range(nv)], nv)


def sparse_to_dense(values, rownnz, rowadr, colind, nv):
    result = np.zeros((len(rownnz), nv))
    for row, (count, start) in enumerate(zip(rownnz, rowadr)):
        result[row, colind[start : start + count]] = values[start : start + count]
    return result


def smooth_stages(mj_model, state=0):
    """(mj_data, m, d) at an MjData or a seed's random state: MuJoCo's after mj_forward, and ours up to actuation."""
    mj_data = random_state(mj_model, state) if isinstance(state, int) else state
    mujoco.mj_forward(mj_model, mj_data)
    vectors = {name: Vec(getattr(mj_data, name).tolist()) for name in ("qpos", "qvel", "act", "ctrl")}
    lists = {
        name: list(map(Vec, getattr(mj_data, name).tolist())) for name in ("mocap_pos", "mocap_quat", "xfrc_applied")
    }
    m, d = TracedModel(mj_model), Data(**vectors, **lists, time=mj_data.time)
    pairs = Pairs(m)
    keys = [pairs.order(*pair[1:3], -1 if pair.explicit is None else pair.explicit) for pair in pairs.pairs]
    ranks = {key: rank for rank, key in enumerate(sorted(keys))}
    labels = {pair[1:3]: (pairs.group_of[i], *pair[1:3], ranks[keys[i]]) for i, pair in enumerate(pairs.pairs)}
    contacts = (_contact(mj_model, mj_data, index, labels) for index in range(mj_data.ncon))
    d.contacts = sorted(contacts, key=lambda contact: (contact.group, contact.geom1, contact.geom2))  # as in the kernel
    d.contact_geoms = pairs.geoms_by_group()
    d.contact_bodies = {(contact.body1, contact.body2) for contact in d.contacts}
    for stage in (kinematics, com_pos, com_vel, tendon, passive, transmission, actuation):
        stage(m, d)
    return mj_data, m, d


def _contact(mj_model, mj_data, index, labels):
    contact, force = mj_data.contact[index], np.zeros(6)
    mujoco.mj_contactForce(mj_model, mj_data, index, force)
    body1, body2 = mj_model.geom_bodyid[contact.geom].tolist()
    return Contact(
        body1=body1,
        body2=body2,
        dim=contact.dim,
        present=True,
        active=contact.efc_address >= 0,
        dist=contact.dist,
        pos=Vec(contact.pos.tolist()),
        frame=Mat(map(Vec, contact.frame.reshape(3, 3).tolist())),
        force=Vec(force.tolist()),
        **dict(zip(("group", "geom1", "geom2", "rank"), labels[tuple(contact.geom.tolist())])),
    )


def rows_of(mj_data, kind, index):
    return np.flatnonzero((mj_data.efc_type == kind) & (mj_data.efc_id == index))


def constraint_jacobian(mj_model, mj_data):
    if mujoco.mj_isSparse(mj_model):
        return sparse_to_dense(
            mj_data.efc_J, mj_data.efc_J_rownnz, mj_data.efc_J_rowadr, mj_data.efc_J_colind, mj_model.nv
        )
    return mj_data.efc_J.reshape(-1, mj_model.nv)


def mass_matrix(mj_model, mj_data):
    """The lower triangle."""
    return sparse_to_dense(mj_data.M, mj_model.M_rownnz, mj_model.M_rowadr, mj_model.M_colind, mj_model.nv)


def take_solution(mj_model, mj_data, d):
    """Give `d` what the constraint solver would, from MuJoCo."""
    d.qacc = mj_data.qacc.tolist()
    d.M = {key: entry for key, entry in np.ndenumerate(mass_matrix(mj_model, mj_data)) if entry}
    d.eq_force = []
    for e, kind in enumerate(mj_model.eq_type.tolist()):
        count = {mujoco.mjtEq.mjEQ_CONNECT: 3, mujoco.mjtEq.mjEQ_WELD: 6}.get(kind, 1)
        d.eq_force.append(Vec(mj_data.efc_force[rows_of(mj_data, Row.mjCNSTR_EQUALITY, e)].tolist() or [0.0] * count))
    d.jnt_limit, d.ten_limit, d.ten_constraint_force = {}, {}, dict.fromkeys(range(mj_model.ntendon), 0.0)
    for row in reversed(range(mj_data.nefc)):
        kind, index, force = int(mj_data.efc_type[row]), int(mj_data.efc_id[row]), float(mj_data.efc_force[row])
        limit = Limit(True, mj_data.efc_pos[row] - mj_data.efc_margin[row], mj_data.efc_vel[row], force)
        if kind == Row.mjCNSTR_LIMIT_JOINT:
            d.jnt_limit[index] = limit
        if kind == Row.mjCNSTR_LIMIT_TENDON:
            d.ten_limit[index] = limit
            force *= 1 if d.ten_length[index] < mj_model.tendon_range[index].mean() else -1
        if kind in (Row.mjCNSTR_LIMIT_TENDON, Row.mjCNSTR_FRICTION_TENDON):
            d.ten_constraint_force[index] += force
