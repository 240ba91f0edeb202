"""The builder and the helpers, and how building grows with size."""

import compileall
import tempfile
import time
import tracemalloc

import kinestage
from benchmarks import harness, models
from benchmarks.harness import Result, add, against_newton, sized
from kinestage.solvers import SolverMuJoCo


def call(name):
    return against_newton(name, "calls", sized(1000), rounds=2)


def first_step(cached):
    """From the start of the process to the end of its first step. The best run counts, as the first fills caches."""

    compileall.compile_dir(kinestage.__path__[0], quiet=1)  # as pip does on installing, and has done for Newton

    def start(library):
        with tempfile.TemporaryDirectory() as empty:
            env, started = {} if cached else {"KINESTAGE_CACHE": empty}, time.time()
            return harness.job(library, "first_step", models.mjcf("humanoid"), env=env)["finished"] - started

    if not harness.NEWTON.exists():
        return Result(min(start("kinestage") for _ in range(3)), note=harness.NO_NEWTON)
    runs = [(start("kinestage"), start("newton")) for _ in range(1 if harness.QUICK else 3)]
    return Result(*map(min, zip(*runs)))


def many_worlds(figure, unit):
    return against_newton(figure, "many_worlds", models.mjcf("humanoid"), sized(4096), rounds=2, unit=unit)


def elements(count):
    builder = kinestage.ModelBuilder()
    for index in range(count):
        builder.add_shape_box(builder.add_body(xform=(index, 0, 1, 0, 0, 0, 1)))
    builder.finalize()


def worlds(count):
    SolverMuJoCo(models.replicated("humanoid", count)).model.state()


def growth_in_time(build, count):
    small, large, *_ = harness.race(lambda: build(sized(count)), lambda: build(10 * sized(count)))
    return Result(large / small, unit="times")


def growth_in_memory(build, count):
    def peak(count):
        tracemalloc.start()
        try:
            build(count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    build(sized(count))
    return Result(peak(10 * sized(count)) / peak(sized(count)), unit="times")


for name in ("add_body", "add_shape_box", "add_shape_sphere", "add_shape_capsule"):
    add(f"builder {name}", call, name, peer="Newton", ratio=10)
for name in ("add_link", "add_joint_revolute"):
    add(f"builder {name}", call, name, peer="Newton")
for family, kinds in {
    "actuator": ("general", "motor", "position", "velocity", "dcmotor"),
    "tendon": ("fixed", "spatial"),
    "contact": ("pair",),
    "equality": ("connect", "weld", "joint", "tendon"),
}.items():
    for kind in kinds:
        name = f"add_{family}_{kind}"
        add(f"helper {name}", call, name, peer="Newton", limit=None if kind == "dcmotor" else 20e-6)
add("start to first step, humanoid", first_step, True, peer="Newton", ratio=8)
add("start to first step, humanoid, our cache empty", first_step, False, peer="Newton, its cache warm", ratio=2)
add("replicate + finalize + solver, 4096 humanoids", many_worlds, "seconds", "s", peer="Newton", ratio=20)
add("replicate + finalize + solver, memory", many_worlds, "memory", "MB", peer="Newton", limit=300)
for build, count in ((elements, 1000), (worlds, 1600)):
    add(f"growth in time, 10x the {build.__name__}", growth_in_time, build, count, limit=12)
    add(f"growth in memory, 10x the {build.__name__}", growth_in_memory, build, count, limit=12)
