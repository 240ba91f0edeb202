import functools

import numpy as np
import pytest

import kinestage as ks
from kinestage import spatial
from kinestage.model.inertia import Flaw, principal, repair_moments, tensor
from kinestage.model.mass import Masses, MassProperties

CASES = [
    (2, (0.1, 0.2, 0.25), Flaw.NONE, (0.1, 0.2, 0.25)),
    (2, (1, 2, 3 + 1e-7), Flaw.NONE, (1, 2, 3 + 1e-7)),
    (5e-7, (5e-14,) * 3, Flaw.NONE, (5e-14,) * 3),
    (0, (0, 0, 0), Flaw.NONE, (0, 0, 0)),
    (3, (0, 0, 0), Flaw.POINT, (3e-6,) * 3),
    (3, (2, 0, 2), Flaw.ROD, (2, 2e-6, 2)),
    (3, (1, 3, 1), Flaw.IMPOSSIBLE, (2, 4, 2)),
    (3, (0, 0, 1), Flaw.IMPOSSIBLE, (1, 1, 2)),
]


def test_one_body_and_many_are_repaired_alike():
    mass, moments, flaws, expected = (np.array(column, float) for column in zip(*CASES))
    many = repair_moments(mass[None], np.stack([moments, moments]))
    np.testing.assert_allclose(many.moments, [expected, expected])
    assert many.flaws.tolist() == [flaws.tolist()] * 2
    for index in range(len(CASES)):
        one = repair_moments(mass[index], moments[index])
        assert (one.moments.tolist(), one.flaws) == (many.moments[0, index].tolist(), flaws[index])
    assert not repair_moments(mass, many.moments).flaws.any()


@pytest.mark.parametrize(("mass", "moments", "flaw", "expected"), CASES[4:])
def test_the_solver_follows_the_rule(mass, moments, flaw, expected, caplog):
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    builder.add_joint_revolute(-1, builder.add_link(mass=mass, inertia=np.diag(moments)), axis=(0, 1, 0))
    model = builder.finalize()
    state, control = model.state(), model.control()
    control.joint_f[0] = expected[1]
    ks.solvers.SolverMuJoCo(model, backend="native").step(state, state, control, None, 0.01)
    assert state.joint_qd[0] == pytest.approx(0.01)
    assert {record.diagnostic_code for record in caplog.records} == {"inertia-corrected"}


def test_sums_in_many_worlds_equal_those_of_one_body():
    rng, owners = np.random.default_rng(0), np.array([2, 0, 2, 2, 0])
    axes = spatial.quat_to_matrix(spatial.normalize(rng.normal(size=(3, 5, 4))))
    parts = Masses(rng.uniform(1, 2, (3, 5)), rng.normal(size=(3, 5, 3)), tensor(axes, rng.uniform(1, 2, (3, 5, 3))))
    total = parts.summed(owners, 3)
    assert not any(values[:, 1].any() for values in total)
    for world, body in ((0, 0), (2, 2)):
        own = (MassProperties(*(values[world, part] for values in parts)) for part in np.flatnonzero(owners == body))
        for found, expected in zip(total, functools.reduce(MassProperties.plus, own)):
            np.testing.assert_allclose(found[world, body], expected)
    axes, moments = principal(parts.inertia)
    np.testing.assert_allclose(tensor(axes, moments), parts.inertia)
    np.testing.assert_allclose(np.linalg.det(axes), 1)
