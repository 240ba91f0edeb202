"""One of our solvers and MuJoCo's `Batch`, with the same robot in the same states, under the same controls."""

import functools
import itertools

import mujoco
import numpy as np
from mujoco.batch import Batch

from benchmarks import harness, models
from benchmarks.harness import Result
from kinestage.fused.kernels.ports import STATE_PORTS
from kinestage.solvers import SolverMuJoCo

_STARTS = 32  # distinct histories
_ROUND = 0.15  # seconds of the slower side


@functools.cache
def reference(name):
    """Return MuJoCo's own model of the unmodified file."""
    return mujoco.MjModel.from_xml_path(str(models.mjcf(name)))


def random_controls(name, steps, worlds):
    """Return (steps, worlds, inputs), uniform over each input's range, or over ±1 where it has none."""
    model = reference(name)
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, (-1.0, 1.0)).T
    return np.random.default_rng(0).uniform(low, high, (steps, worlds, model.nu))


@functools.cache
def _moments(name):
    """Return joint positions and rates along random motions, so that timing starts among contacts and limits."""
    model, steps = models.replicated(name, _STARTS), 10 if harness.QUICK else 100
    solver, fields = SolverMuJoCo(model, backend="native"), ("joint_q", "joint_qd")
    records = solver.rollout(model.state(), random_controls(name, steps, _STARTS), fields, substeps=4)
    return {field: records[field][steps // 4 :].reshape(-1, records[field].shape[-1]) for field in fields}


class Ours:
    """A solver whose worlds are at random moments of random motions."""

    def __init__(self, name, worlds, backend="auto", dtype=np.float64, threads=None, edit=None):
        self.name, self.worlds = name, harness.sized(worlds)
        self.model = models.replicated(name, self.worlds, dtype)
        if edit:
            edit(self.model)
        self.solver = SolverMuJoCo(self.model, backend=backend, threads=threads or harness.THREADS)
        self.state, self.control = self.model.state(), self.model.control()
        for field, values in _moments(name).items():
            chosen = np.random.default_rng(1).integers(len(values), size=self.worlds)
            self.state.set_field(field, values[chosen].ravel())
        self.inputs = random_controls(name, 8, self.worlds).astype(dtype).reshape(8, -1)
        self.steps(1)

    def mujocos(self, name):
        """Return a field of the state under `mjData`'s name."""
        return self.state.get_field(STATE_PORTS[name].key)

    def steps(self, count, read="body_q"):
        """Step as a program does: write the controls, step, and read a field of the state."""
        solver, state, control, ctrl = self.solver, self.state, self.control, self.control.mujoco.ctrl.numpy()
        for inputs in itertools.islice(itertools.cycle(self.inputs), count):
            ctrl[:] = inputs
            solver.step(state, state, control)
            getattr(state, read).numpy()


class Peer:
    """A plain `Batch`. It is not asked for poses, which would slow it."""

    def __init__(self, ours, model=None):
        model = model or reference(ours.name)
        self.ours, self.batch = ours, Batch(model, ours.worlds, min(ours.solver.threads, ours.worlds))
        self.inputs = ours.inputs.astype(float).reshape(len(ours.inputs), ours.worlds, -1)
        self.catch_up()

    def catch_up(self):
        """Take the state that our side has reached."""
        for name in ("qpos", "qvel", "act", "qacc_warmstart"):
            rows = self.batch.bind(name)
            rows[...] = self.ours.mujocos(name).reshape(rows.shape)

    def steps(self, count):
        batch, ctrl = self.batch, self.batch.bind("ctrl")
        for inputs in itertools.islice(itertools.cycle(self.inputs), count):
            ctrl[:] = inputs
            batch.step()


def contacts_note(batch, model):
    """Return how many contacts some of a batch's worlds have now, on average."""
    counts = []
    for world in range(min(64, len(batch.qpos))):
        data = batch.get_data(world)
        mujoco.mj_forward(model, data)
        counts.append(data.ncon)
    return f"({np.mean(counts):.1f} contacts per world)"


def race_steps(ours, peer, before=lambda: None):
    """Time two `steps(count)` functions over equal counts, per step. `before` runs ahead of each pair of turns."""
    slower = max(harness.seconds(lambda side=side: side(1)) for side in (ours, peer))
    count = 2 if harness.QUICK else max(2, int(_ROUND / slower))

    def turn(side):
        return harness.seconds(lambda: side(count)) / count

    return Result(*harness.alternate(lambda: before() or turn(ours), lambda: turn(peer)))
