"""The stage binding and recording, beside writing the same poses with OpenUSD."""

import functools

import numpy as np
from pxr import Gf, Sdf

import kinestage
from benchmarks import harness, models
from benchmarks.harness import Result, add, race, seconds, sized
from kinestage.stage import Stage, population
from kinestage.stage.recording import ModelRecorder, Recorder

FRAMES = 10


class Boxes:
    """Free boxes, in a bound stage and in a USD layer."""

    def __init__(self, count):
        path, self.stage = models.usd_boxes(sized(count)), Stage()
        population.open_usd_with_desc(self.stage, path, ordinal=1, descs=kinestage.population_desc())
        self.stage.advance_write_floor(1).wait()
        builder = kinestage.ModelBuilder()
        kinestage.add_ovstage(builder, self.stage)
        self.model = builder.finalize()
        self.binding = kinestage.attach_ovstage(self.stage, model=self.model)
        self.state, self.control = self.model.state(), self.model.control()
        self.prims = self.stage.query(paths=self.model.body_label)
        self.layer = Sdf.Layer.OpenAsAnonymous(str(path))
        self.ops = [
            [self.layer.GetAttributeAtPath(f"{label}.xformOp:{op}") for op in ("translate", "orient")]
            for label in self.model.body_label
        ]

    def move(self):
        self.state.body_q[:, 2] += 0.001

    def publish(self):
        self.move()
        ordinal = self.stage.write_floor + 1
        self.binding.update_to_ovstage(self.state, ordinal=ordinal)
        self.stage.advance_write_floor(ordinal).wait()

    def write_layer(self, layer=None, time=None):
        self.move()
        with Sdf.ChangeBlock():
            for (translate, orient), (*position, x, y, z, w) in zip(self.ops, self.state.body_q.tolist()):
                if time is None:
                    translate.default, orient.default = Gf.Vec3d(*position), Gf.Quatf(w, x, y, z)
                else:
                    layer.SetTimeSample(translate.path, time, Gf.Vec3d(*position))
                    layer.SetTimeSample(orient.path, time, Gf.Quatf(w, x, y, z))

    def record_layer(self):
        layer = Sdf.Layer.CreateAnonymous()
        layer.TransferContent(self.layer)
        for frame in range(FRAMES):
            self.write_layer(layer, frame)
        layer.Export(str(models.SCRATCH / "peer.usdc"))


boxes = functools.cache(Boxes)


def publish(count):
    return race(boxes(count).publish, boxes(count).write_layer)


def resync(count, attributes):
    """Each resync follows a write that moves every body, so that it has work to do."""
    scene = boxes(count)

    def ours():
        ordinal = scene.stage.write_floor + 1
        moved = scene.stage.read(scene.prims, "world:position") + np.array([0.001, 0, 0])
        scene.stage.write(scene.prims, "world:position", moved, ordinal=ordinal)
        scene.stage.advance_write_floor(ordinal).wait()
        return seconds(lambda: scene.binding.update_from_ovstage(scene.state, scene.control, attributes=attributes))

    return Result(*harness.alternate(ours, lambda: seconds(scene.write_layer), rounds=9))


def attach(count):
    scene = boxes(count)
    return race(lambda: kinestage.attach_ovstage(scene.stage, model=scene.model), scene.write_layer)


def record_stage(count):
    scene = boxes(count)

    def ours():
        with Recorder(scene.stage, models.SCRATCH / "stage.usdc", fps=60) as recorder:
            for _ in range(FRAMES):
                scene.publish()
                recorder.add_frame()

    return race(ours, scene.record_layer)


def record_model(count):
    scene = boxes(count)

    def ours():
        with ModelRecorder(scene.model, models.SCRATCH / "model.usdc", fps=60) as recorder:
            for _ in range(FRAMES):
                scene.move()
                recorder.add_frame(scene.state)

    return race(ours, scene.record_layer)


for count in (10, 10000):
    large, block = count == 10000, "Sdf change block"
    add(f"binding publish and seal, {count} bodies", publish, count, peer=block, ratio=30 if large else None)
    add(f"binding full resync, {count} bodies", resync, count, None, peer=block, ratio=10 if large else None)
    add(f"binding read of body_q, {count} bodies", resync, count, ("body_q",), peer=block)
    add(f"binding attach, {count} bodies", attach, count, peer=block)
for count in (10, 2000):
    add(f"recording a stage, {count} bodies, {FRAMES} frames", record_stage, count, peer="Sdf time samples")
    add(f"recording a model, {count} bodies, {FRAMES} frames", record_model, count, peer="Sdf time samples")
