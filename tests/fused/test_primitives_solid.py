import mujoco
import numpy as np
import pytest
from fused.oracle import close

from kinestage.fused.physics.algebra import Mat, Vec
from kinestage.fused.physics.collision.primitives import CYLINDER, PLANE, Geom
from kinestage.fused.physics.collision.primitives_solid import SOLID_COLLIDERS

MARGIN = 0.02


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("kinds", SOLID_COLLIDERS)
def test_contacts_are_mujocos(kinds, aligned):
    first, second = (mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_").lower() for kind in kinds)
    mj_model = mujoco.MjModel.from_xml_string(f"""
    <mujoco><worldbody>
      <geom type="{first}" size=".06 .06 .06" euler="{"0 0 0" if aligned else "20 -35 50"}"/>
      <body><freejoint/><geom type="{second}" size=".1 .15 .07" margin="{MARGIN}"/></body>
    </worldbody></mujoco>""")
    mj_data, rng, counts = mujoco.MjData(mj_model), np.random.default_rng(0), set()
    for trial in range(150):
        mj_data.qpos = rng.normal(size=7) * 0.11
        if aligned:  # faces parallel, and centres on the axes and planes of symmetry
            mj_data.qpos[:3] *= rng.integers(2, size=3)
            mj_data.qpos[3:] = np.eye(4)[trial % 4]
        mujoco.mj_forward(mj_model, mj_data)
        a, b = (
            Geom(Vec(pos.tolist()), Mat(map(Vec, mat.reshape(3, 3).tolist())), Vec(size.tolist()))
            for pos, mat, size in zip(mj_data.geom_xpos, mj_data.geom_xmat, mj_model.geom_size)
        )
        ours = [(p.dist, *p.pos, *p.normal) for p in SOLID_COLLIDERS[kinds](a, b, MARGIN) if p.found]
        theirs = [(c.dist, *c.pos, *c.frame[:3]) for c in mj_data.contact]
        close(ours, theirs, "contacts")
        if kinds == (PLANE, CYLINDER) and len(theirs) > 2:
            assert ours[-1][0] == ours[-2][0] and theirs[-1][0] == theirs[-2][0]
        counts.add(len(theirs))
    assert len(counts) > 1
