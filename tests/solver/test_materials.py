"""Combine modes and restitution for any mix of shapes, under edits and in large scenes."""

import itertools

import mujoco
import numpy as np
import pytest

import kinestage as ks
from kinestage.mjmodel.compile import blending, compiled
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers import solver as solver_module

Config, Mode = ks.ModelBuilder.ShapeConfig, ks.CombineMode
RULES = {Mode.AVERAGE: lambda x, y: (x + y) / 2, Mode.MIN: min, Mode.MULTIPLY: lambda x, y: x * y, Mode.MAX: max}


def add_ball(builder, body, mode=Mode.AVERAGE, at=(0, 0, 0), priority=0, **config):
    columns = {"shape_material_friction_combine": mode, "mujoco:geom_priority": priority}
    builder.add_shape_sphere(body, xform=(*at, 0, 0, 0, 1), radius=0.1, cfg=Config(**config), custom_attributes=columns)


def heap(seed):
    """Overlapping balls of a few materials, on the world, free bodies and links, with filters between some."""
    rng, builder = np.random.default_rng(seed), ks.ModelBuilder()
    materials = [
        {"mode": mode, "mu": rng.uniform(0.1, 1.5), "margin": rng.uniform(0, 0.01), "priority": rng.random() < 0.15}
        | {"friction_mode": rng.choice([1, 3]), "restitution": rng.choice([0, 0, 0.5])}
        for mode in rng.integers(5, size=4)
    ]
    bodies = [-1, -1, *(builder.add_body() for _ in range(3))]
    for add in (builder.add_joint_revolute, builder.add_joint_fixed, builder.add_joint_revolute):
        bodies.append(builder.add_link())
        add(bodies[-2], bodies[-1])
    for body in bodies * 2:
        own = materials[rng.integers(4)]
        add_ball(builder, body, at=rng.uniform(0, 0.05, 3), collision_group=rng.choice([1, 1, 2, -1]), **own)
    builder.add_shape_collision_filter_pair(2, 3)
    return builder


def contacts_of(model):
    solver = SolverMuJoCo(model, backend="native")
    mj, shapes = solver.mj_model, solver.mjc_geom_to_newton_shape[0]
    data = mujoco.MjData(mj)
    mujoco.mj_fwdPosition(mj, data)
    found = {tuple(sorted(shapes[each.geom])): each for each in data.contact}
    assert len(found) == data.ncon
    return found, mj.npair


@pytest.mark.parametrize("few", [2048, 0])
@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_every_contact_has_the_values_of_its_two_materials(seed, edited, few, monkeypatch):
    monkeypatch.setattr(blending, "_FEW_PAIRS", few)
    monkeypatch.setattr(blending, "_MOST_SPLIT", few)
    model, plain = heap(seed).finalize(), heap(seed).finalize()
    plain.shape_material_friction_combine[:] = plain.shape_material_restitution[:] = 0
    for each in (model, plain) if edited else ():
        each.shape_material_mu[5] = 0.77
    ours, theirs = contacts_of(model)[0], contacts_of(plain)[0]
    assert ours.keys() == theirs.keys() and len(ours) > 30
    for pair, contact in ours.items():
        usual, rows = theirs[pair], list(pair)
        mode = model.shape_material_friction_combine[rows].max() * (np.ptp(model.mujoco.geom_priority[rows]) == 0)
        mu = RULES[mode](*model.shape_material_mu[rows]) if mode else usual.friction[0]
        np.testing.assert_allclose(contact.friction, [mu, mu, *usual.friction[2:]])
        assert (contact.dim, contact.includemargin) == (usual.dim, pytest.approx(usual.includemargin))
        restitution = model.shape_material_restitution[rows].mean()
        damper = 1 / contact.solimp[1] if contact.solimp[1] < contact.solimp[0] else 1  # in units of 1 / h
        assert damper == pytest.approx(1 + restitution, abs=0.011)


def pucks(worlds):
    """In each world a sliding box, on a floor that they share."""
    puck, scene = ks.ModelBuilder(), ks.ModelBuilder()
    average = {"shape_material_friction_combine": Mode.AVERAGE}
    body = puck.add_body(xform=(0, 0, 0.02, 0, 0, 0, 1))
    puck.add_shape_box(body, hx=0.1, hy=0.1, hz=0.02, label="puck", custom_attributes=average)
    puck.joint_qd[:2] = 0.6, 0.8
    scene.add_ground_plane(label="floor")
    scene.replicate(puck, worlds)
    return scene.finalize()


@pytest.mark.parametrize("backend", ["native", "fused"])
def test_friction_edits_keep_the_rule_and_compile_once(backend, monkeypatch):
    model, rng, made = pucks(5), np.random.default_rng(0), []
    solver, view = SolverMuJoCo(model, backend=backend), model.view(shapes=["floor", "puck"])
    for module, name in ((solver_module, "Runtime"), (compiled, "Translation")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, name=name, real=real: made.append(name) or real(*given))
    frictions = np.full((5, 2), 0.5)  # the first edit would not need a contact pair yet
    for turn in range(3):
        view.set(model, "shape_material_mu", frictions)
        solver.notify_model_changed(worlds=np.arange(5) if turn else None)
        assert made.count("Runtime") == 1 if turn == 0 else not made
        state = model.state()
        solver.step(state, state, substeps=300)
        slid = np.linalg.norm(state.body_q[:, :2], axis=1)
        np.testing.assert_allclose(slid, 1 / (2 * 9.81 * frictions.mean(1)), rtol=0.03)
        frictions = rng.uniform(0.2, 0.9, (5, 2))
        made.clear()


@pytest.mark.parametrize("dt", [0.0005, 0.002, 1 / 60])
def test_a_builders_restitution_holds_at_any_dt_and_may_be_edited_in(dt):
    ball, scene = ks.ModelBuilder(gravity=(0, 0, 0)), ks.ModelBuilder()
    add_ball(ball, ball.add_body(xform=(0, 0, 0.1 + 2.6 * dt, 0, 0, 0, 1)), Mode.DEFAULT)
    ball.joint_qd[2] = -2
    scene.replicate(ball, 3)
    scene.add_ground_plane()
    model = scene.finalize()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    model.shape_material_restitution[:] = 0.1, 0.5, 1.0, 0.6
    solver.notify_model_changed()
    solver.step(state, state, None, None, dt, substeps=6)
    np.testing.assert_allclose(state.body_qd[:, 2] / 2, [0.35, 0.55, 0.8], atol=0.011)


def test_a_robot_on_thousands_of_tiles_needs_pairs_only_within_itself():
    builder, frictions = ks.ModelBuilder(), np.linspace(0.2, 0.9, 6)
    for x, y in itertools.product(range(50), range(40)):
        add_ball(builder, -1, at=(x, y, 0), mu=0.1)
    for x, mu in enumerate(frictions):
        add_ball(builder, builder.add_body(xform=(x, 7, 0.19, 0, 0, 0, 1)), mu=mu)
    found, pairs = contacts_of(builder.finalize())
    assert pairs == 15
    np.testing.assert_allclose([found[pair].friction[0] for pair in sorted(found)], (frictions + 0.1) / 2)


def test_too_many_pairs_leave_the_nearest_exact_and_say_so(monkeypatch, caplog):
    monkeypatch.setattr(blending, "MOST_PAIRS", 0)
    monkeypatch.setattr(blending, "_AT_ONCE", 500)
    builder, frictions = ks.ModelBuilder(), np.random.default_rng(0).uniform(0.1, 1, 81)
    builder.add_ground_plane(cfg=Config(mu=frictions[0]))
    for index, mu in enumerate(frictions[1:]):
        add_ball(builder, builder.add_body(xform=(index // 2, 0, 0.09 + 0.19 * (index % 2), 0, 0, 0, 1)), mu=mu)
    found, pairs = contacts_of(builder.finalize())
    assert (len(found), pairs) == (80, 2 * 81)
    np.testing.assert_allclose([each.friction[0] for each in found.values()], frictions[list(found)].mean(1))
    assert {record.diagnostic_code for record in caplog.records} == {"contacts-approximated"}
