import subprocess
import sys
import threading

import numpy as np
import pytest
from usd_text import usda

from kinestage.errors import StageError
from kinestage.stage import Stage, population

SCENE = usda("""
def Xform "World" {
    def Cube "a" (apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"]) { float physics:mass = 3 }
    def Cube "b" (apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsMassAPI"]) {}
    def Xform "ab" { def Sphere "c" (apiSchemas = ["PhysicsDriveAPI:angular"]) { rel friend = </World/a> } }
}
""")


@pytest.fixture
def stage():
    stage = Stage()
    population.open_usd_from_string(stage, SCENE, ordinal=1)
    stage.advance_write_floor(ordinal=1).wait()
    return stage


def test_queries(stage):
    assert stage.query(type_name="Cube").paths == ["/World/a", "/World/b"]
    assert stage.query(api_schema="PhysicsDriveAPI").paths == ["/World/ab/c"]
    assert stage.query(under="/World/a").paths == ["/World/a"]
    assert stage.query(under="/World/ab", type_name="Sphere").paths == ["/World/ab/c"]
    assert stage.query(["/World/b", "/World/a"]).paths == ["/World/b", "/World/a"]
    with pytest.raises(StageError, match="/World/z"):
        stage.query(["/World/z"])
    with pytest.raises(ValueError, match="more than once"):
        stage.query(["/World/a", "/World/a"])


def test_a_write_appears_when_its_ordinal_is_sealed(stage):
    cubes = stage.query(type_name="Cube")
    assert stage.sample(cubes, "physics:mass").authored.tolist() == [True, False]
    values = np.array([5.0, 6.0])
    stage.write(cubes, "physics:mass", [7, 8], ordinal=3)
    stage.write(cubes, "physics:mass", values, ordinal=2)
    values[:] = 0
    assert stage.read(cubes, "physics:mass").tolist() == [3, 0]
    stage.advance_write_floor(2)
    assert stage.read(cubes, "physics:mass").tolist() == [5, 6]
    stage.advance_write_floor(9)
    sample = stage.sample(cubes, "physics:mass", ordinal=3)
    assert (sample.values.tolist(), sample.authored.all(), sample.ordinal.tolist()) == ([7, 8], True, [3, 3])


def test_ordinal_rules(stage):
    a, b = stage.query(["/World/a"]), stage.query(["/World/b"])
    stage.write(a, "physics:mass", [1], 2)
    with pytest.raises(StageError, match="write floor is 1"):
        stage.read(a, "physics:mass", 2)
    stage.advance_write_floor(2)
    with pytest.raises(StageError, match="replaced at ordinal 2"):
        stage.read(a, "physics:mass", 1)
    assert stage.read(b, "physics:mass", 1) == [0]
    with pytest.raises(StageError, match="sealed"):
        stage.write(a, "physics:mass", [1], 2)
    with pytest.raises(StageError, match="lower"):
        stage.advance_write_floor(1)
    with pytest.raises(TypeError, match="integer"):
        stage.write(a, "physics:mass", [1], 3.5)


@pytest.mark.parametrize(
    ("attribute", "values"),
    [
        ("physics:mass", [1, 2]),
        ("physics:mass", ["heavy"]),
        ("physics:mass", 1.0),
        ("world:position", [[1, 2]]),
        ("physics:kinematicEnabled", [0.5]),
    ],
)
def test_values_that_do_not_fit_are_refused(stage, attribute, values):
    with pytest.raises(ValueError, match=attribute):
        stage.write(stage.query(["/World/a"]), attribute, values, 2)


def test_new_attributes_and_relationships(stage):
    c = stage.query(["/World/ab/c"])
    stage.write(c, "friend", [["/World/b"]], 2)
    stage.write(c, "score", [[1, 2]], 2)
    with pytest.raises(StageError, match="no sealed value"):
        stage.read(c, "score")
    stage.advance_write_floor(2)
    assert stage.read(c, "friend")[0] == ("/World/b",)
    assert stage.read(c, "score").tolist() == [[1, 2]]


def test_populating_again_outdates_queries(stage):
    cubes, version = stage.query(type_name="Cube"), stage.structure_version
    population.open_usd_from_string(stage, '#usda 1.0\ndef Cube "only" {}', ordinal=2)
    assert stage.structure_version == version
    assert len(stage.read(cubes, "size")) == 2
    stage.advance_write_floor(2)
    assert stage.structure_version == version + 1
    with pytest.raises(StageError, match="query again"):
        stage.write(cubes, "size", [1, 1], 3)


def test_random_writes_match_a_dictionary(stage):
    rng = np.random.default_rng(0)
    paths, log = list(stage.prims.paths), []
    everything = stage.query()
    for _ in range(100):
        chosen = list(rng.permutation(paths)[: rng.integers(1, 5)])
        ordinal, values = stage.write_floor + int(rng.integers(1, 4)), rng.normal(size=len(chosen))
        stage.write(stage.query(chosen), "x", values, ordinal)
        log.append((ordinal, dict(zip(chosen, values))))
        stage.advance_write_floor(stage.write_floor + int(rng.integers(0, 3)))
        expected = dict.fromkeys(paths, 0.0)
        for at, written in sorted(log, key=lambda entry: entry[0]):
            expected |= written if at <= stage.write_floor else {}
        assert stage.sample(everything, "x").values.tolist() == list(expected.values())


def test_a_reader_never_sees_half_a_seal(stage):
    a, b = stage.query(["/World/a"]), stage.query(["/World/b"])
    both, torn, done = stage.query(type_name="Cube"), [], threading.Event()

    def read():
        while not done.is_set():
            with stage.reading():
                sizes, x = stage.read(both, "size"), stage.read(a, "world:position")[0, 0]
            if sizes[0] != sizes[1] or x not in (0, sizes[0]):
                torn.append(sizes)

    interval, reader = sys.getswitchinterval(), threading.Thread(target=read)
    sys.setswitchinterval(1e-5)
    reader.start()
    try:
        for ordinal in range(2, 1000):
            stage.write(a, "size", [ordinal], ordinal)
            stage.write(a, "world:position", [[ordinal, 0, 0]], ordinal)
            stage.write(b, "size", [ordinal], ordinal)
            stage.advance_write_floor(ordinal)
    finally:
        done.set()
        reader.join()
        sys.setswitchinterval(interval)
    assert not torn


def test_importing_the_stage_does_not_load_openusd():
    code = "import sys, kinestage.stage; kinestage.stage.Stage(); assert 'pxr' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
