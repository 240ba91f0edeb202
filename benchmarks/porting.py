"""Newton's usual loop, sensors, views and viewers, each beside a bare step of the same humanoids, on one thread."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import kinestage
from benchmarks import models
from benchmarks.harness import add, race, sized
from kinestage import sensors, viewer
from kinestage.selection import ArticulationView


@functools.cache
def _fallen(worlds):
    """Return a model with a site on each robot, its solver, and a state in which they lie on the floor."""
    robot, builder = kinestage.ModelBuilder(), kinestage.ModelBuilder()
    robot.add_builder(models.robot("humanoid"))
    robot.add_site(0, label="imu")
    builder.replicate(robot, sized(worlds))
    model = builder.finalize()
    solver, state = kinestage.solvers.SolverMuJoCo(model, threads=1), model.state()
    solver.step(state, state, substeps=sized(200))
    return model, solver, state


def _unread(model, solver, state, step):
    contacts = (pipeline := kinestage.CollisionPipeline(model)).contacts()
    return lambda: (pipeline.collide(state, contacts), step(contacts), contacts)[-1]


def _read(model, solver, state, step):
    loop = _unread(model, solver, state, step)
    return lambda: loop().rigid_contact_count.numpy()[0]


def _contact_sensor(model, solver, state, step):
    sensor = sensors.SensorContact(model, sensing_bodies="*", counterpart_shapes="floor")
    contacts = kinestage.CollisionPipeline(model).contacts()
    observables = solver.observables(sensor.solver_observable_kinds, contacts=contacts)
    return lambda: (step(contacts, observables=observables), sensor.update(state, contacts, observables=observables))


def _unread_imu(model, solver, state, step):
    return functools.partial(step, None, observables=solver.observables({"body_qdd"}))


def _imu(model, solver, state, step):
    sensor = sensors.SensorIMU(model, "imu")
    observables = solver.observables(sensor.solver_observable_kinds)
    return lambda: (step(None, observables=observables), sensor.update(state, observables=observables))


def _frames(model, solver, state, step):
    sites = np.flatnonzero(np.array(model.shape_label) == "imu")
    return functools.partial(sensors.SensorFrameTransform(model, sites - 1, sites).update, state)


def _view(model, solver, state, step):
    view, control = ArticulationView(model, "*"), model.control()
    return lambda: view.set_dof_forces(control, view.get_dof_velocities(state))


def _frame(shown, model, solver, state, step):
    shown.set_model(model)
    return lambda: (shown.begin_frame(shown.frame_count / 60), shown.log_state(state), shown.end_frame())


def _recorded_frame(*scene):
    return _frame(viewer.ViewerUSD(Path(tempfile.gettempdir(), "never_written.usdc")), *scene)


def beside_a_step(make, worlds):
    model, solver, state = _fallen(worlds)
    step = functools.partial(solver.step, state, model.state(), model.control())
    return race(make(model, solver, state, step), step)


CALLS = {
    "collide and step, contacts unread": _unread,
    "collide and step, contacts read": _read,
    "step and SensorContact": _contact_sensor,
    "step, observables unread": _unread_imu,
    "step and SensorIMU": _imu,
    "SensorFrameTransform": _frames,
    "ArticulationView get and set": _view,
    "ViewerUSD frame": _recorded_frame,
}
for count in (1, 4096):
    for name, maker in CALLS.items():
        add(f"porting: {name}, {count} worlds", beside_a_step, maker, count, peer="a bare step")
