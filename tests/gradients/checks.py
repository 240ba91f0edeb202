"""A rollout's gradient against central differences of rollouts, along random directions."""

import copy

import numpy as np

from kinestage.solvers.gradients.backward import HELD_INPUTS


def direction(name, values, rng):
    """A change that keeps what the model requires, and keeps zeros of parameters, where there may be a kink."""
    change = rng.normal(size=values.shape)
    if name == "body_inertia":
        return (change + change.mT) * np.abs(values).max((1, 2), keepdims=True)
    if name in ("controls", "joint_q", "joint_qd", "act", "body_com", "world_gravity", *HELD_INPUTS):
        return change
    if name in ("joint_stiffness", "joint_target_ke", "joint_target_kd", "mujoco:tendon_springlength"):
        return values * (values != -1)
    return change * values


def assert_gradients(solver, state, control, controls, record, wrt=(), substeps=1):
    model, rng, options = solver.model, np.random.default_rng(0), {"control": control, "substeps": substeps}
    records, pullback = solver.rollout_vjp(copy.deepcopy(state), controls, record, wrt, **options)
    weights = {name: rng.normal(size=each.shape) / (1 + np.abs(each).max(initial=0)) for name, each in records.items()}
    gradients = pullback(**weights)
    assert list(gradients)[:4] == ["controls", "joint_q", "joint_qd", "act"] and set(list(gradients)[4:]) == set(wrt)

    def loss(array, values):
        array[...] = values
        solver.notify_model_changed()
        found = solver.rollout(copy.deepcopy(state), controls, record, **options)
        return sum((weights[name] * found[name]).sum() for name in record)

    for name, gradient in gradients.items():
        owner = state if name in ("joint_q", "joint_qd", "act", "body_f") else control if name in HELD_INPUTS else model
        array = controls if name == "controls" else owner.get_field("mujoco:act" if name == "act" else name)
        assert gradient.shape == array.shape
        values = np.array(array)
        change = direction(name, values, rng)
        expected = (loss(array, values + 1e-6 * change) - loss(array, values - 1e-6 * change)) / 2e-6
        array[...] = values
        size = np.abs(gradient * change).sum()
        assert abs((gradient * change).sum() - expected) < 1e-4 * size + 1e-7, (name, expected)
    solver.notify_model_changed()
    return gradients
