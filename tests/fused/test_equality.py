import mujoco
import numpy as np
import pytest
from fused.oracle import close, constraint_jacobian, dense, rows_of, smooth_stages
from fused.random_models import random_model

from kinestage.fused.physics.constraint.equality import equalities


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(40))
def test_rows_are_mujocos(seed):
    mj_model = random_model(seed, ["tendons", "equalities"])
    mj_model.eq_active0 = True
    mj_data, m, d = smooth_stages(mj_model, seed)
    for e, equality in enumerate(equalities(m, d)):
        rows, jacobian = rows_of(mj_data, mujoco.mjtConstraint.mjCNSTR_EQUALITY, e), dense(equality.jacobian, m.nv)
        if not len(rows):  # MuJoCo drops a constraint that nothing can move
            close(jacobian, np.zeros_like(jacobian), "efc_J")
            continue
        stiffness, damping, impedance, _ = mj_data.efc_KBIP[rows].T
        aref = -damping * mj_data.efc_vel[rows] - stiffness * impedance * mj_data.efc_pos[rows] - list(equality.bias)
        close(equality.pos, mj_data.efc_pos[rows], "efc_pos")
        close(jacobian, constraint_jacobian(mj_model, mj_data)[rows], "efc_J")
        close(equality.invweight, mj_data.efc_diagA[rows], "efc_diagA")
        close(aref, mj_data.efc_aref[rows], "efc_aref")
