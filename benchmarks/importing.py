"""The importers and the exporter, beside Newton or the parser that any importer has to run."""

import mujoco
from pxr import Usd, UsdPhysics

import kinestage
from benchmarks import models
from benchmarks.harness import add, against_newton, race, sized
from kinestage.bridge.exporter.scene import write_usd
from kinestage.solvers import SolverMuJoCo


def xml(method, locate):
    path = str(locate())
    return race(lambda: getattr(kinestage.ModelBuilder(), method)(path), lambda: mujoco.MjModel.from_xml_path(path))


def usd(locate):
    path = str(locate())

    def parse():
        stage = Usd.Stage.Open(path)
        UsdPhysics.UsdPhysicsLoadStageFromPrimRange(stage, ["/"])

    return race(lambda: kinestage.ModelBuilder().add_usd(path), parse)


def boxes(count):
    return against_newton("seconds", "usd", models.usd_boxes(sized(count)), models.usd_boxes(2), rounds=1)


def export(name):
    solver, spec = SolverMuJoCo(models.replicated(name, 1)), mujoco.MjSpec.from_file(str(models.mjcf(name)))
    return race(lambda: solver.to_mjcf(models.SCRATCH / "exported.xml"), lambda: (spec.compile(), spec.to_xml()))


def export_boxes(count):
    builder, path = kinestage.ModelBuilder(), models.SCRATCH / "exported.usdc"
    builder.add_usd(models.usd_boxes(sized(count)))
    model = builder.finalize()
    return race(lambda: write_usd(model, path), lambda: kinestage.ModelBuilder().add_usd(path))


for name in ("humanoid", "unitree_g1", "chain 500"):
    add(f"import MJCF, {name}", xml, "add_mjcf", lambda name=name: models.mjcf(name), peer="MuJoCo's compile")
for links in (10, 500):
    locate = lambda links=links: models.urdf_tree(sized(links))  # noqa: E731
    add(f"import URDF, {links} links", xml, "add_urdf", locate, peer="MuJoCo's compile")
for name in ("humanoid", "unitree_g1"):
    add(f"import USD, {name}", usd, lambda name=name: models.usd(name), peer="OpenUSD's parser")
    add(f"export MJCF, {name}", export, name, peer="MjSpec.to_xml")
add("import USD, 3000 boxes, floor", usd, lambda: models.usd_boxes(sized(3000)), peer="OpenUSD's parser")
for count in (3000, 10000):
    add(f"import USD, {count} boxes", boxes, count, peer="Newton", ratio=15)
add("export USD, 10000 boxes", export_boxes, 10000, peer="importing the file", ratio=0.5)
