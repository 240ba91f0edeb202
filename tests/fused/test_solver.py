"""Kinematics, collision and the constraint solver against MuJoCo's own fields."""

import collections
import copy

import mujoco
import numpy as np
import pytest
from fused.fixtures import pair
from fused.random_models import random_model
from fused.raw import RawKernel
from fused.rollouts import check_steps, vigorous_controls
from fused.scenes import crawler, scattered
from mujoco import mjtCone, mjtDisableBit

from kinestage.fused.physics.collision.bounds import Hull, HullPair, hull_numbers
from kinestage.fused.physics.collision.primitives import Geom
from kinestage.fused.physics.smooth.inertia import bias_force
from kinestage.fused.physics.smooth.tiling import Tiling

ELLIPTIC = mjtCone.mjCONE_ELLIPTIC


def forward(model, worlds, names):
    """Run our forward pass, and MuJoCo's on copies of the worlds."""
    ours = RawKernel([model] * len(worlds)).forward(worlds, names)
    theirs = [copy.copy(data) for data in worlds]
    for data in theirs:
        mujoco.mj_forward(model, data)
    return ours, theirs


def assert_same_contacts(model, contacts, worlds):
    for world, data in enumerate(worlds):
        forces = np.zeros((data.ncon, 6))
        for i, force in enumerate(forces):
            mujoco.mj_contactForce(model, data, i, force)
        theirs = np.column_stack([data.contact.geom, data.contact.dist, data.contact.pos, data.contact.frame, forces])
        ours = np.column_stack([contacts[name] for name in ("geom", "dist", "pos", "frame", "force")])
        ours, theirs = ours[contacts["world"] == world], theirs[data.contact.efc_address >= 0]
        ours, theirs = (rows[np.lexsort(rows[:, :6].round(8).T)] for rows in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_kinematics_and_bias_forces_on_plain_floats(seed):
    _, mj_data, m, d = pair(random_model(seed, features=()), seed)
    d.qfrc_bias = bias_force(m, d)
    for name in ("xpos", "xquat", "xmat", "xanchor", "xaxis", "cinert", "cdof", "cvel", "cdof_dot", "qfrc_bias"):
        np.testing.assert_allclose(np.ravel(getattr(d, name)), getattr(mj_data, name).ravel(), atol=1e-11, err_msg=name)


@pytest.mark.parametrize("size", range(1, 7))
def test_tiles_keep_every_ancestor_of_their_dofs(size):
    rng, parents = np.random.default_rng(size), [-1]
    for dof in range(1, 40):
        chain = [dof - 1]
        while chain[-1] >= 0:
            chain.append(parents[chain[-1]])
        parents.append(dof - 1 if rng.random() < 0.6 else int(rng.choice(chain)))
    tiling = Tiling(parents, size)
    assert len(set(tiling.place)) == 40
    for dof, place in enumerate(tiling.place):
        tile, ancestor = place // size, parents[dof]
        while ancestor >= 0:
            assert tiling.place[ancestor] < place
            assert (tiling.ancestors[tile] | 1 << tile) >> tiling.place[ancestor] // size & 1
            ancestor = parents[ancestor]


@pytest.mark.parametrize("options", [{}, {"cone": ELLIPTIC, "impratio": 5}])
def test_forward_reports_mujocos_forces_and_contacts(options):
    model = crawler(**options)
    model.geom_margin[1:], model.geom_gap[1:] = 0.002, 0.01
    names = ["qacc", "qfrc_bias", "qfrc_constraint", "qfrc_actuator", "actuator_force", "ten_length", "sensordata"]
    ours, theirs = forward(model, scattered(model, 11), [*names, "contacts"])
    for name in names:
        np.testing.assert_allclose(ours[name], [getattr(d, name) for d in theirs], atol=1e-6, rtol=1e-7, err_msg=name)
    assert any((data.contact.dist > 0.004).any() for data in theirs)  # in the gap, so they do not act
    assert_same_contacts(model, ours["contacts"], theirs)


@pytest.mark.parametrize(
    "options",
    [
        {"iterations": 0},
        {"iterations": 1, "ls_iterations": 3},
        {"iterations": 2, "ls_iterations": 6, "cone": ELLIPTIC},
        {"iterations": 2, "ls_iterations": 5, "disableflags": mjtDisableBit.mjDSBL_ISLAND},
        {"iterations": 3, "disableflags": mjtDisableBit.mjDSBL_WARMSTART},
        {"tolerance": 1e-2},
    ],
    ids=str,
)
def test_an_unconverged_solver_stops_where_mujocos_does(options):
    model = crawler(**options)
    check_steps(RawKernel([model] * 5), [model] * 5, scattered(crawler(), 5), vigorous_controls(model, 40, 5))


def test_a_huge_armature_in_another_island_does_not_loosen_the_tolerance():
    model = crawler()
    model.dof_armature[-6:] = 1e10
    mujoco.mj_setConst(model, mujoco.MjData(model))
    check_steps(RawKernel([model] * 5), [model] * 5, scattered(model, 5), vigorous_controls(model, 40, 5))


def test_no_contact_is_dropped_from_a_crowd():
    boxes = "".join(f'<geom type="box" size=".04 .04 .04" pos="{i % 8 / 10} {i // 8 / 10} 0"/>' for i in range(64))
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><worldbody><geom type="plane" size="2 2 1"/><geom type="box" size="1 1 .1" pos="0 0 .178"/>
        <body pos="0 0 .039"><freejoint/>{boxes}</body></worldbody></mujoco>"""
    )
    ours, theirs = forward(model, scattered(model, 2, steps=1), ["qacc", "contacts"])
    assert min(data.ncon for data in theirs) > 200
    assert_same_contacts(model, ours["contacts"], theirs)


def test_parallel_capsules_get_both_of_their_contacts():
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><geom type="capsule" size=".05" fromto="-.3 0 0 .3 0 0"/>
        <body pos=".1 0 .095"><freejoint/><geom type="capsule" size=".05" fromto="-.1 0 0 .1 0 0"/></body>
        </worldbody></mujoco>"""
    )
    ours, theirs = forward(model, [mujoco.MjData(model), *scattered(model, 2, steps=2)], ["contacts"])
    assert [data.ncon for data in theirs] == [2, 1, 1]
    assert_same_contacts(model, ours["contacts"], theirs)


def test_a_model_without_constraints_steps():
    model = crawler(disableflags=mjtDisableBit.mjDSBL_CONSTRAINT)
    check_steps(RawKernel([model] * 2), [model] * 2, scattered(model, 2), vigorous_controls(model, 5, 2))


@pytest.mark.parametrize("first", ["capsule", "ellipsoid", "cylinder", "box"])
@pytest.mark.parametrize("second", ["capsule", "cylinder", "box"])
def test_hulls_separate_most_near_misses_and_no_contact(first, second):
    mj_model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><worldbody><body><freejoint/><geom type="{first}" size=".1 .3 .15"/></body>
        <body><freejoint/><geom type="{second}" size=".2 .1 .3" pos="0 .1 0"/></body></worldbody></mujoco>"""
    )
    outcomes = collections.Counter()
    for seed in range(150):
        _, mj_data, m, d = pair(mj_model, seed, spread=0.3)
        sides = [
            (
                Geom(d.geom_xpos[g], d.geom_xmat[g], m.geom_size[g]),
                Hull.of(hull_numbers(m.geom_type[g], m.geom_size[g], m.geom_aabb[g])),
            )
            for g in (0, 1)
        ]
        hulls = HullPair(*sides[0], *sides[1], 0.0)
        outcomes[mj_data.ncon > 0, hulls.boxes_overlap() and hulls.may_touch()] += 1
    assert outcomes[True, False] == 0 < outcomes[True, True]
    assert outcomes[False, False] > 3 * outcomes[False, True]
