"""Central differences of MuJoCo's own step, and our solver at MuJoCo's states."""

import copy

import mujoco
import numpy as np

import kinestage as ks

CONVERGED = {"tolerance": 1e-14, "iterations": 100, "ls_iterations": 50}


def converging(xml):
    mj_model = mujoco.MjModel.from_xml_string(xml)
    for name, value in CONVERGED.items():
        setattr(mj_model.opt, name, value)
    return mj_model


def solver_for(xml, worlds, dtype=np.float64, **options):
    robot, scene = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_mjcf(xml)
    scene.replicate(robot, worlds)
    return ks.solvers.SolverMuJoCo(scene.finalize(dtype=dtype), **CONVERGED | options)


def at(solver, datas):
    """A state and a control that have the `qpos`, `qvel`, `act` and `ctrl` of some `MjData`."""
    state, control, runtime = solver.model.state(), solver.model.control(), solver._runtime
    ports = runtime.ports(state)
    for name in ("qpos", "qvel", "act"):
        ports.arrays[name][:] = np.concatenate([getattr(data, name) for data in datas])
    ports.arrays["joint_q"][:] = ports.arrays["joint_qd"][:] = np.nan
    runtime.backend.reset(ports, ports, runtime.ports(control), None, solver.timestep)
    control.mujoco.ctrl.assign(np.concatenate([data.ctrl for data in datas]))
    return state, control


def unforced(data):
    """The same, without the inputs that `at` leaves out."""
    bare = mujoco.MjData(data.model)
    bare.qpos, bare.qvel, bare.act, bare.ctrl = data.qpos, data.qvel, data.act, data.ctrl
    return bare


def differences(data, nudge=1e-7):
    """[[A, B], [C, D]]. `mjd_transitionFD` refuses RK4, and takes one side at the end of a control's range."""
    model, columns = data.model, []
    splits = np.cumsum([model.nv, model.nv, model.na])
    for change in nudge * np.eye(splits[-1] + model.nu):
        ends = []
        for sign in (-1, 1):
            moved, (position, velocity, act, ctrl) = copy.copy(data), np.split(sign * change, splits)
            mujoco.mj_integratePos(model, moved.qpos, position, 1.0)
            moved.qvel, moved.act, moved.ctrl = moved.qvel + velocity, moved.act + act, moved.ctrl + ctrl
            mujoco.mj_step(model, moved)
            ends.append(moved)
        mujoco.mj_differentiatePos(model, shift := np.zeros(model.nv), 1.0, ends[0].qpos, ends[1].qpos)
        rest = (getattr(ends[1], name) - getattr(ends[0], name) for name in ("qvel", "act", "sensordata"))
        columns.append(np.concatenate([shift, *rest]) / (2 * nudge))
    return np.transpose(columns)


def codes(caplog):
    return [record.diagnostic_code for record in caplog.records]


def whole(blocks, world):
    return np.block([[each[world] for each in blocks[row : row + 2]] for row in range(0, len(blocks), 2)])


def row_error(found, expected):
    """The largest difference, against the size of its row."""
    expected = expected[: len(found)]
    return (np.abs(found - expected) / (1 + np.abs(expected).max(1, keepdims=True))).max()
