import numpy as np
import pytest

import kinestage as ks

wp = pytest.importorskip("warp")


def test_warps_types_serve_as_vectors_transforms_and_dtypes():
    builder = ks.ModelBuilder(gravity=wp.vec3(0, 0, -2))
    for name, dtype in (("tag", wp.int32), ("tip", wp.vec3), ("frame", wp.mat33)):
        builder.add_custom_attribute(ks.CustomAttribute(name, dtype, ks.Model.AttributeFrequency.BODY))
    body = builder.add_link(
        xform=wp.transform(wp.vec3(1, 2, 3), wp.quat(0, 0, 1, 0)),
        com=wp.vec3(0.5, 0, 0),
        inertia=wp.mat33(np.diag([1.0, 2.0, 3.0])),
        custom_attributes={"tip": wp.vec3(4, 5, 6)},
    )
    builder.add_joint_free(body, child_xform=(wp.vec3(), wp.quat(0, 0, 0, 1)))
    builder.body_q[0] = wp.transform((7, 8, 9), (0, 0, 0, 1))
    model = builder.finalize()
    assert model.joint_q.tolist() == [1, 2, 3, 0, 0, 1, 0]
    assert model.body_q[0, :3].tolist() == [7, 8, 9]
    assert model.body_inertia[0].diagonal().tolist() == [1, 2, 3]
    assert (model.tip.tolist(), model.tag.dtype, model.frame.shape) == ([[4, 5, 6]], np.int32, (1, 3, 3))
