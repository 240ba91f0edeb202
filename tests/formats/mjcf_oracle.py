"""Stepping a model beside plain MuJoCo."""

import mujoco
import numpy as np

import kinestage as ks
from kinestage import spatial
from kinestage.mjmodel.compile.messages import warnings_as_diagnostics

POSE = spatial.transform((0.4, -1.3, 0.7), spatial.quat_from_axis_angle((1, -2, 0.5), 1.1))


def load(source):
    read = mujoco.MjModel.from_xml_string if str(source).startswith("<") else mujoco.MjModel.from_xml_path
    with warnings_as_diagnostics(None):
        return read(str(source))


def build(source, builder=None, **options):
    builder = builder or ks.ModelBuilder()
    add = builder.add_urdf if "<robot" in str(source) or str(source).endswith(".urdf") else builder.add_mjcf
    add(source, **options)
    return builder.finalize()


def controls(mj, steps, seed=0):
    """New inputs every five steps, a little beyond their ranges."""
    low, high = np.where(mj.actuator_ctrllimited, mj.actuator_ctrlrange.T, [[-1.0], [1.0]])
    shares = np.random.default_rng(seed).uniform(-0.1, 1.1, (steps // 5 + 1, mj.nu))
    return (low + shares * (high - low)).repeat(5, 0)[:steps]


def mujoco_run(mj, inputs, key=None, nudge=0.0):
    """Body poses and sensor values after each step, for as long as MuJoCo stays stable."""
    data, posed = mujoco.MjData(mj), mujoco.MjData(mj)
    if key is not None:
        mujoco.mj_resetDataKeyframe(mj, data, key)
    if nudge:
        mujoco.mj_integratePos(mj, data.qpos, np.random.default_rng(1).normal(size=mj.nv), nudge)
    poses, sensors = [], []
    with warnings_as_diagnostics(None):
        for ctrl in inputs:
            data.ctrl[: len(ctrl)] = ctrl
            mujoco.mj_step(mj, data)
            if data.warning.number[3:].any():
                break
            posed.qpos, posed.mocap_pos, posed.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
            mujoco.mj_kinematics(mj, posed)
            poses.append(np.hstack([posed.xpos, posed.xquat[:, [1, 2, 3, 0]]])[1:])
            sensors.append(data.sensordata.copy())
    return np.array(poses), np.array(sensors)


def our_run(model, inputs, key=None, solver=None):
    solver = solver or ks.solvers.SolverMuJoCo(model, backend="native", threads=1)
    state, control = model.state(), model.control()
    if key is not None:
        solver.reset(state, None, keyframe=key)
    poses, sensors = [], []
    for ctrl in inputs:
        control.mujoco.ctrl[:] = ctrl
        solver.step(state, state, control, None, None)
        poses.append(np.array(state.body_q))
        sensors.append(np.array(state.mujoco.sensordata))
    return np.array(poses), np.array(sensors)


def distance(a, b):
    """The largest difference between poses, in m and in rad."""
    turn = spatial.quat_multiply(spatial.quat_inverse(a[..., 3:]), b[..., 3:])
    moved = np.linalg.norm(a[..., :3] - b[..., :3], axis=-1)
    return np.array([moved.max(initial=0), 2 * np.linalg.norm(turn[..., :3], axis=-1).max(initial=0)])


def assert_moves_like(model, mj, *, steps=100, key=None, frame=None, inputs=None, sensors=True, solver=None):
    """The motion agrees to 1e-6 m and 1e-5 rad, or to ten times what a 1e-13 nudge does to MuJoCo's own."""
    inputs = controls(mj, steps) if inputs is None else inputs
    mujoco_key, our_key = key if isinstance(key, tuple) else (key, key)
    expected, readings = mujoco_run(mj, inputs, mujoco_key)
    assert len(expected), "MuJoCo itself diverges at once"
    poses, sensed = our_run(model, inputs[: len(expected)], our_key, solver)
    if frame is not None:
        poses = spatial.transform_multiply(spatial.transform_inverse(frame), poses)
    error, allowed = distance(poses, expected[:, : poses.shape[1]]), np.array([1e-6, 1e-5])
    if (error > allowed).any():
        nudged = mujoco_run(mj, inputs[: len(expected)], mujoco_key, 1e-13)[0]
        allowed = np.maximum(allowed, 10 * distance(nudged, expected[: len(nudged)]))
    assert (error <= allowed).all(), f"off by {error}; allowed {allowed}"
    if sensors and frame is None:
        early = len(expected) if error.max() < 1e-12 else 10
        np.testing.assert_allclose(sensed[:early], readings[:early], rtol=1e-6, atol=1e-6)


def assert_imports(source, **options):
    """The import matches MuJoCo from the start and from each keyframe. Return both models."""
    model, mj = build(source), load(source)
    for key in (None, *range(mj.nkey)):
        assert_moves_like(model, mj, key=key, **options)
    return model, mj


def assert_moves_when_turned(path, steps=30):
    """Under a pose and a change of up axis, the model moves as MuJoCo's does inside a frame with that pose."""
    frame = spatial.compose(POSE, spatial.transform(q=spatial.quat_from_axis_angle((1, 0, 0), -np.pi / 2)))
    spec = mujoco.MjSpec.from_file(str(path))
    gravity, wind = (spatial.rotate(frame[3:], vector) for vector in (spec.option.gravity, spec.option.wind))
    builder = ks.ModelBuilder("Y", gravity, wind=wind)
    if not (spec.equalities or spec.keys or spec.frames):
        spec.option.gravity, spec.option.wind, world = gravity, wind, spec.worldbody
        holder = world.add_frame(pos=frame[:3], quat=np.roll(frame[3:], 1))
        for element in (*world.bodies, *world.geoms, *world.sites):
            element.set_frame(holder)
        assert_moves_like(build(path, builder, xform=POSE), spec.compile(), steps=steps, sensors=False)
        return
    # A frame moves neither keyframes nor the world's side of an equality, so here the result is turned back instead.
    # MuJoCo lays a contact's tangents along world axes, which matters unless friction is the same all round.
    builder.set_options(cone="elliptic")
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    model, mj = build(path, builder, xform=POSE), spec.compile()
    for friction in (mj.pair_friction, model.mujoco.pair_friction):
        friction[:, [1, 4]] = friction[:, [0, 3]]
    assert_moves_like(model, mj, frame=frame, steps=steps, key=0 if mj.nkey else None)


def assert_exports(model, path, *, steps=60, solver=None):
    """Plain MuJoCo steps the exported file as the solver steps the model. Return the loaded file."""
    solver = solver or ks.solvers.SolverMuJoCo(model, backend="native", threads=1)
    solver.to_mjcf(path)
    mj = load(path)
    inputs = controls(mj, steps)[:, : len(model.control().mujoco.ctrl)]
    for key in ((mj.nkey - 1, None), *range(min(mj.nkey - 1, 2))):
        assert_moves_like(model, mj, key=key, inputs=inputs, solver=solver)
    return mj
