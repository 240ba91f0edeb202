"""The hand-over to Newton, beside Newton's own calls, and the binding on its models, beside the binding on ours."""

import functools
import importlib.util

import kinestage
from benchmarks import bridge, models
from benchmarks.harness import Skip, add, race, sized
from kinestage.stage import Stage, population


def newton():
    if not importlib.util.find_spec("newton"):
        raise Skip("it needs the newton extra")
    import newton

    return newton


def bodies(count):
    library, builder = newton(), kinestage.ModelBuilder()
    kinestage.add_ovstage(builder, bridge.boxes(count).stage)

    def by_calls():
        own = library.ModelBuilder()
        for _ in range(builder.body_count):
            own.add_shape_box(own.add_body())

    return race(lambda: kinestage.to_newton(builder), by_calls)


def worlds(count):
    library, builder, robot = newton(), kinestage.ModelBuilder(), models.robot("humanoid")
    builder.replicate(robot, sized(count))
    return race(
        lambda: kinestage.to_newton(builder),
        lambda: library.ModelBuilder().replicate(kinestage.to_newton(robot), sized(count)),
    )


def publish(binding, state):
    ordinal = binding.stage.write_floor + 1
    binding.update_to_ovstage(state, ordinal=ordinal)
    binding.stage.advance_write_floor(ordinal)


def publishers(stage, builder):
    """Newton's state has moved bodies and stale joints, as XPBD leaves it."""
    newton()
    theirs, ours = kinestage.to_newton(builder).finalize(), builder.finalize()
    moved, state = theirs.state(), ours.state()
    moved.joint_q.numpy()[-3:] += 0.1
    pairs = ((theirs, moved), (ours, state))
    return race(*(functools.partial(publish, kinestage.attach_ovstage(stage, m, world=0), s) for m, s in pairs))


def publish_bodies(count):
    builder, stage = kinestage.ModelBuilder(), bridge.boxes(count).stage
    kinestage.add_ovstage(builder, stage)
    return publishers(stage, builder)


def publish_world(count):
    stage, scene, builder = Stage(), kinestage.ModelBuilder(), kinestage.ModelBuilder()
    population.open_usd_with_desc(stage, models.usd("humanoid"), descs=kinestage.population_desc())
    stage.advance_write_floor(1)
    kinestage.add_ovstage(scene, stage)
    builder.replicate(scene, sized(count))
    return publishers(stage, builder)


add("to_newton, 10000 bodies", bodies, 10000, peer="Newton's add calls", ratio=10)
add("to_newton, 4096 worlds", worlds, 4096, peer="Newton's replicate")
add("publish from Newton, 10000 bodies", publish_bodies, 10000, peer="from our model")
add("publish from Newton, one of 4096 worlds", publish_world, 4096, peer="from our model")
