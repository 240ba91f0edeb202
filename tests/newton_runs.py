"""Running a scene on Newton's solvers, and on ours beside them."""

import numpy as np
import pytest

import kinestage as ks

wp = pytest.importorskip("warp")
with pytest.MonkeyPatch.context() as patch:  # a module of kernels reads this when it is imported
    patch.setattr(wp.config, "enable_backward", False)
    newton = pytest.importorskip("newton")
    from newton.solvers import SolverFeatherstone, SolverVBD, SolverXPBD


SOLVERS = {
    "Featherstone": lambda model: SolverFeatherstone(model, angular_damping=0.0),
    "XPBD": lambda model: SolverXPBD(model, iterations=30, joint_linear_relaxation=0.4),
    "VBD": lambda model: SolverVBD(model, iterations=10),
}
STEP = 1e-3


def finalized(builder):
    builder.color()
    return builder.finalize()


def step(model, solver, steps, state=None, control=None, contacts=False):
    """Newton's state after an even number of steps."""
    state, spare, control = state or model.state(), model.state(), control or model.control()
    pipeline = newton.CollisionPipeline(model, rigid_contact_max=32) if contacts else None
    found = pipeline and pipeline.contacts()
    stepper = SOLVERS[solver](model)

    def two_steps():
        for source, target in ((state, spare), (spare, state)):
            source.clear_forces()
            if pipeline:
                pipeline.collide(source, found)
            stepper.step(source, target, control, found, STEP)

    two_steps()
    with wp.ScopedCapture() as capture:  # launching from Python costs far more than these small kernels
        two_steps()
    for _ in range(steps // 2 - 1):
        wp.capture_launch(capture.graph)
    return state


def our_poses(builder, steps):
    model = builder.finalize()
    state = model.state()
    ks.solvers.SolverMuJoCo(model, backend="native").step(state, state, None, None, STEP, substeps=steps)
    return state.body_q.numpy()


def distance(first, second):
    """How far apart two sets of poses put the points within half a metre of each origin, at most."""
    points = np.vstack([np.zeros(3), np.eye(3) / 2])
    first, second = (ks.spatial.transform_point(np.asarray(poses, float)[:, None], points) for poses in (first, second))
    return np.linalg.norm(first - second, axis=-1).max()


def rows(model, labels):
    return [model.body_label.index(label) for label in labels]
