"""The closed forms that a resync uses to find the joints that disagree with their bodies."""

import numpy as np
import pytest
from binding_scenes import FIELDS, shaken

import kinestage as ks
from kinestage import spatial
from kinestage.bridge.sync.gaps import Gaps


@pytest.mark.parametrize("seed", range(3))
def test_only_the_joints_that_were_disturbed_have_a_gap(seed):
    rng, builder = np.random.default_rng(seed), ks.ModelBuilder()

    def frame():
        return spatial.transform(rng.normal(size=3), rng.normal(size=4))

    links = [builder.add_link(mass=1, com=rng.normal(size=3), inertia=np.eye(3)) for _ in range(4)]
    joints = [builder.add_joint_free(child=links[0])]
    for add, link in zip(
        (builder.add_joint_revolute, builder.add_joint_prismatic, builder.add_joint_revolute), (1, 2, 3)
    ):
        joints.append(
            add(links[link - 1], links[link], parent_xform=frame(), child_xform=frame(), axis=rng.normal(size=3))
        )
    builder.add_articulation(joints)
    model = builder.finalize()
    gaps, state = Gaps(model, np.float64), shaken(model, seed)
    arrays = [getattr(state, name).numpy() for name in FIELDS]
    arrays[0][1, 3:] *= -1
    assert not np.any(gaps.of(*arrays))

    for field in (0, 1):
        for body, entry in np.ndindex(4, 6):
            disturbed = [array.copy() for array in arrays]
            disturbed[field][body, entry] += 1e-7
            disturbed[0][:, 3:] = spatial.normalize(disturbed[0][:, 3:])
            assert np.flatnonzero(gaps.of(*disturbed)[field]).tolist() == [body, body + 1][: 4 - body]
