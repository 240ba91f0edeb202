"""The step kernel on bare `MjModel`s and in `MjData`'s terms, so that the physics is tested without an importer."""

from unittest import mock

import numpy as np

from kinestage.fused import unsupported
from kinestage.fused.cpu import runtime
from kinestage.fused.cpu.launch import CohortPlan
from kinestage.fused.kernels.chart import Chart, JointPlace, Link
from kinestage.fused.kernels.ports import CONTROL_PORTS, PORTS, SPANS, STATE_PORTS, Addresses, span_sizes
from kinestage.solvers.backends.fused import Fused

_PORT_OF = {"qpos": "joint_q", "qvel": "joint_qd", "qfrc_applied": "joint_f", "xfrc_applied": "body_f"}


def varying_fields(models):
    """The float fields in which the worlds differ."""
    first = models[0]
    readers = {name: lambda model, name=name: getattr(model, name) for name in dir(first) if name[0] != "_"}
    readers |= {
        f"opt.{name}": lambda model, name=name: getattr(model.opt, name) for name in dir(first.opt) if name[0] != "_"
    }
    reals = [name for name, read in readers.items() if np.asarray(read(first)).dtype.kind == "f"]
    stacked = {name: np.stack([readers[name](model) for model in models]) for name in reals}
    return {name: values for name, values in stacked.items() if (values != values[0]).any()}


def raw_plan(model, count, varying):
    """Under its chart, `joint_q` is `qpos` and `joint_qd` is `qvel`, entry by entry."""
    scalars = tuple(JointPlace(i, i % model.nv, i, i % model.nv, 0, 0) for i in range(model.nq))
    counts = {"joint_coord": model.nq, "joint_dof": model.nv, "body": model.nbody}
    chart = Chart(
        counts=counts | {"mujoco:control": model.nu, "mujoco:equality_constraint": model.neq},
        shared_bodies=0,
        joints={"scalar": scalars, "ball": (), "free": (), "nested": ()},
        bodies=tuple(Link(body, body) for body in range(model.nbody)),
        free_bodies=(),
        mocap=tuple(Link(body, index) for body, index in enumerate(model.body_mocapid.tolist()) if index >= 0),
        kinematic_roots=(),
        held={"qpos": (), "qvel": ()},
        drives={"scalar": (), "ball": ()},
        clutches=(),
        loops={},
        carriers=(),
        skeleton=((0,),) * 6,
    )
    sizes = span_sizes(model, chart)
    starts = np.arange(count)[:, None] * np.array([sizes[span] for span in SPANS])
    return CohortPlan(model, chart, {"chart.reference": np.zeros((model.nv, 1))}, varying, starts)


class RawKernel:
    """One world per model. Each model brings its own derived constants, so that none is refreshed here."""

    def __init__(self, models, dtype=np.float64, threads=1):
        self.model, self.dtype = models[0], np.dtype(dtype)
        varying = varying_fields(models) if models[0] is not models[-1] else {}
        assert unsupported(self.model, varying) is None
        self.plan = raw_plan(self.model, len(models), varying)
        self.sizes = span_sizes(self.model, self.plan.chart)
        with mock.patch.object(runtime, "derived_fields", return_value=()):
            self.backend = Fused([self.plan], self.dtype, threads)

    def _ports(self, worlds):
        def stacked(name):
            return np.array([getattr(data, name) for data in worlds])

        arrays = {
            name: np.zeros((len(worlds), self.sizes[port.span] * port.entries), port.dtype(self.dtype))
            for name, port in PORTS.items()
        }
        for name in (*_PORT_OF, "time", "act", "history", "plastic", "qacc_warmstart", "eq_active", "ctrl"):
            arrays[_PORT_OF.get(name, name)][:] = stacked(name).reshape(len(worlds), -1)
        poses = np.concatenate([stacked("mocap_pos"), np.roll(stacked("mocap_quat"), -1, -1)], -1)
        arrays["body_q"].reshape(len(worlds), -1, 7)[:, [link.row for link in self.plan.chart.mocap]] = poses
        return {name: arrays[name] for name in STATE_PORTS}, {name: arrays[name] for name in CONTROL_PORTS}

    def step(self, worlds, substeps=1):
        """Return the fields of some MjData after a step, (worlds, n) each. One that diverges keeps its start."""
        state, control = self._ports(worlds)
        ports = Addresses(PORTS, state)
        self.backend.step(ports, ports, Addresses(PORTS, control), self.model.opt.timestep, substeps)
        return state | {"qpos": state["joint_q"], "qvel": state["joint_qd"]}

    def rollout(self, worlds, controls):
        """Return `qpos` after each step, (steps, worlds, nq), the last state, and the worlds that diverged."""
        state, control = self._ports(worlds)
        control["ctrl"] = np.ascontiguousarray(controls, self.dtype)
        qpos = np.zeros((len(controls), *state["qpos"].shape), self.dtype)
        ports, record = Addresses(PORTS, state), Addresses(PORTS, {"qpos": qpos}, stacked=["qpos"])
        inputs = Addresses(PORTS, control, stacked=["ctrl"])
        return qpos, state, self.backend.step(ports, ports, inputs, self.model.opt.timestep, 1, len(controls), record)

    def forward(self, worlds, names):
        """Return some results of `mj_forward`."""
        state, control = (Addresses(PORTS, each) for each in self._ports(worlds))
        with mock.patch.object(runtime, "derived_fields", return_value=()):
            return self.backend.outputs(state, control, self.model.opt.timestep, names)[0]
