"""Work that needs a process of its own: `python jobs.py LIBRARY JOB ARGUMENTS` prints the job's figures as JSON.

Newton's environment runs this file too, so both libraries execute the same lines. It imports nothing of ours.
"""

import gc
import importlib
import json
import sys
import time


def timed(call, repeats=1):
    start = time.perf_counter()
    for index in range(repeats):
        call(index)
    return (time.perf_counter() - start) / repeats


def peak_megabytes():
    """Linux's high-water mark. `ru_maxrss` would start from that of the parent process."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def new_builder(library):
    builder = library.ModelBuilder()
    library.solvers.SolverMuJoCo.register_custom_attributes(builder)
    return builder


def from_mjcf(library, path):
    builder = new_builder(library)
    builder.add_mjcf(path)
    return builder


def replicated(library, robot, worlds):
    builder = new_builder(library)
    builder.replicate(robot, worlds)
    return builder.finalize()


def step_once(solver, model):
    solver.step(model.state(), model.state(), model.control(), None, 0.002)


def first_step(library, path):
    """Build one world and step it: ours with default settings, and Newton on plain MuJoCo, its quickest."""
    model = from_mjcf(library, path).finalize()
    step_once(library.solvers.SolverMuJoCo(model, use_mujoco_cpu=library.__name__ == "newton"), model)
    return {"finished": time.time()}


def many_worlds(library, path, worlds):
    """Replicate, finalize and make a solver, with the imports and the kernels already loaded by a smaller model."""
    robot, solver = from_mjcf(library, path), library.solvers.SolverMuJoCo
    solver(replicated(library, robot, 32))
    return {"seconds": timed(lambda _: solver(replicated(library, robot, worlds))), "memory": peak_megabytes()}


def stepping_memory(library, path, worlds):
    model = replicated(library, from_mjcf(library, path), worlds)
    solver, state, control = library.solvers.SolverMuJoCo(model), model.state(), model.control()
    solver.step(state, state, control, substeps=5)
    state.body_q.numpy()
    return {"memory": peak_megabytes()}


def kernel(library, path):
    """Make a fused solver and take a step, after a native one has done all that the two have in common."""
    importlib.import_module("kinestage.solvers.backends.fused")
    model, solver = replicated(library, from_mjcf(library, path), 8), library.solvers.SolverMuJoCo
    step_once(solver(model, backend="native"), model)
    return {"seconds": timed(lambda _: step_once(solver(model, backend="fused"), model))}


def gradient(library, path, worlds, steps):
    """The time of a first gradient, with its compile, and the peak memory after it."""
    import numpy as np

    from kinestage.solvers import SolverMuJoCo

    solver = SolverMuJoCo(model := replicated(library, from_mjcf(library, path), worlds))
    controls = np.random.default_rng(0).uniform(-1, 1, (steps, worlds, model.control().mujoco.ctrl.size // worlds))
    start = time.perf_counter()
    records, pullback = solver.rollout_vjp(model.state(), controls, ("joint_q", "joint_qd"), "body_mass")
    pullback(**records)
    return {"seconds": time.perf_counter() - start, "megabytes": peak_megabytes()}


def usd(library, path, small):
    new_builder(library).add_usd(small)
    return {"seconds": timed(lambda _: new_builder(library).add_usd(path))}


def calls(library, count):
    """The time of each builder call and helper."""
    builder, helpers = new_builder(library), library.solvers.mujoco
    figures = {}

    def measure(owner, name, arguments, **options):
        given, function = [arguments(index) for index in range(count + 1)], getattr(owner, name)
        function(*given.pop(), **options)
        gc.collect()  # or a full collection, owed to all calls so far, lands on whichever row comes next
        figures[name] = timed(lambda index: function(*given[index], **options), count)

    links = [builder.add_link(mass=1.0) for _ in range(count + 2)]
    measure(builder, "add_joint_revolute", lambda i: (-1, links[i]))
    for shape in ("box", "sphere", "capsule"):
        measure(builder, f"add_shape_{shape}", lambda i: (links[i],))
    sites = [helpers.TendonWrapSite(builder.add_site(link)) for link in links]
    measure(builder, "add_body", lambda _: ())
    measure(builder, "add_link", lambda _: ())

    def on_joint(index):
        return builder, helpers.ActuatorTarget.joint(index)

    def neighbours(index):
        return builder, index, (index + 1) % (count + 1)

    for kind in ("general", "motor", "position", "velocity"):
        measure(helpers, f"add_actuator_{kind}", on_joint, ctrlrange=(-1.0, 1.0))
    measure(helpers, "add_actuator_dcmotor", on_joint, motorconst=(0.05,), resistance=2.0)
    measure(helpers, "add_tendon_fixed", lambda i: (builder, [(i, 1.0), ((i + 1) % (count + 1), -1.0)]))
    measure(helpers, "add_tendon_spatial", lambda i: (builder, sites[i : i + 2]))
    measure(helpers, "add_contact_pair", neighbours)
    measure(helpers, "add_equality_connect", neighbours, anchor=(0.0, 0.0, 0.1))
    for kind in ("weld", "joint", "tendon"):
        measure(helpers, f"add_equality_{kind}", neighbours)
    return figures


def environment(library, task, worlds, steps):
    """Time a vector's steps, after as many more have spread the worlds over their episodes."""
    import gymnasium
    import numpy as np

    if library.__name__ == "envpool":
        env = library.make_gymnasium(task, num_envs=worlds, num_threads=1, seed=0)
        space, _ = env.action_space, env.reset()
    else:
        if library is gymnasium:
            env = gymnasium.make_vec(task, worlds, "sync")
        else:
            env = gymnasium.make_vec(f"kinestage.envs:kinestage/{task}", worlds, threads=1)
        space, _ = env.single_action_space, env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(space.low, space.high, (2 * steps, worlds, *space.shape)).astype("f4")
    timed(lambda index: env.step(actions[index]), steps)
    return {"step": timed(lambda index: env.step(actions[steps + index]), steps)}


if __name__ == "__main__":
    library, job, arguments = sys.argv[1:]
    print(json.dumps(globals()[job](importlib.import_module(library), *json.loads(arguments))))
