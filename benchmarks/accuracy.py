"""How closely the corpus's USD conversions follow plain MuJoCo on their MJCF, and float32 follows float64."""

import functools

import mujoco
import numpy as np

import kinestage
from benchmarks import harness, models, pairing
from benchmarks.harness import Result, add
from kinestage.solvers import SolverMuJoCo

STEPS = 200
TOLERANCE = (1e-4, 1e-3)  # m, rad


def from_usd(path):
    builder = kinestage.ModelBuilder()
    builder.add_usd(path)
    return builder.finalize()


@functools.cache
def errors(name, backend):
    """Return the largest error of any body at any step [m, rad], under the constant controls of the corpus's index."""
    entry = models.index()[name]
    reference = mujoco.MjModel.from_xml_path(str(models.mjcf(name)))
    data, model = mujoco.MjData(reference), from_usd(models.usd(name))
    solver, state = SolverMuJoCo(model, backend=backend), model.state()

    wave, (low, high) = np.sin(1 + 2 * np.arange(reference.nu)), reference.actuator_ctrlrange.T
    data.ctrl = np.where(reference.actuator_ctrllimited, low + (high - low) * (0.5 + 0.15 * wave), 0.3 * wave)
    inputs = dict(zip(entry["actuator_prims"], data.ctrl))
    controls = np.tile([inputs[label] for label in model.mujoco.actuator_label], (STEPS, 1, 1))
    if entry.get("root_lift"):
        data.qpos[2] += entry["root_lift"]
        state.joint_q[2] += entry["root_lift"]

    bodies = [model.body_label.index(prim) for prim in entry["body_prims"] if prim in model.body_label]
    own = [body for body, prim in enumerate(entry["body_prims"], 1) if prim in model.body_label]
    worst = np.zeros(2)
    for poses in solver.rollout(state, controls, ["body_q"]).body_q[:, 0, bodies]:
        mujoco.mj_step(reference, data)
        mujoco.mj_kinematics(reference, data)
        ours, theirs = poses[:, [6, 3, 4, 5]], data.xquat[own]
        chord = np.minimum(*(np.linalg.norm(ours + sign * theirs, axis=1) for sign in (1, -1)))
        distance = np.linalg.norm(poses[:, :3] - data.xpos[own], axis=1)
        worst = np.maximum(worst, (distance.max(), 4 * np.arcsin(chord.max() / 2)))
    return worst


def error(backend, part):
    return Result(errors("humanoid", backend)[part], unit=("m", "rad")[part])


def failures(names, check):
    failed = []
    for name in names[:3] if harness.QUICK else names:
        try:
            failed += [] if check(name) else [name]
        except (kinestage.KinestageError, KeyError) as error:
            failed.append(f"{name} ({type(error).__name__})")
    return Result(len(failed), unit=f"of {len(names)}", note=", ".join(failed))


def faithful_pairs():
    def check(name):
        allowed = np.maximum(TOLERANCE, 10 * np.array(models.index()[name]["sensitivity"]))
        return (errors(name, "auto") <= allowed).all()

    return failures([name for name, entry in models.index().items() if entry["usd_is_faithful"]], check)


def native_scenes():
    models.index()  # skips without the corpus
    folder = models.CORPUS / "usd-native"

    def check(name):
        model = from_usd(min((folder / name).glob("*.usd*")))
        state = model.state()
        SolverMuJoCo(model).step(state, state, model.control(), substeps=STEPS)
        return np.isfinite(state.body_q).all()

    return failures(sorted(path.name for path in folder.iterdir() if path.is_dir()), check)


@functools.cache
def float32_errors(name):
    """Return the relative error of the fused float32 acceleration against MuJoCo's, at states along random motions."""
    ours = pairing.Ours(name, 4096, "fused", np.float32)
    ours.steps(20)
    peer = pairing.Peer(ours)
    peer.batch.ctrl = ours.control.mujoco.ctrl.reshape(ours.worlds, -1)
    expected = peer.batch.bind("qacc")
    peer.batch.forward()
    found = ours.solver.outputs(ours.state, ours.control, ["qacc"]).qacc.reshape(expected.shape)
    return np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)


def float32_error(name, percentile):
    return Result(np.percentile(float32_errors(name), percentile), unit="relative")


for robot in ("humanoid", "unitree_g1"):
    for percentile in (50, 99):
        add(f"accuracy of float32, {robot}, percentile {percentile}", float32_error, robot, percentile)
for backend in ("native", "fused"):
    for part, quantity in enumerate(("position", "angle")):
        add(f"accuracy of the USD humanoid on {backend}, {quantity}", error, backend, part, limit=TOLERANCE[part])
add("accuracy: faithful pairs out of tolerance", faithful_pairs, limit=0)
add("accuracy: other USD scenes that do not run", native_scenes, limit=0)
