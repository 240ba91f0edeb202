"""Each option that an error advises is on the command line, under the name that the error gives."""

import json

import pytest
from formats.mjcf_scenes import stl, write
from formats.urdf_text import joint, link, mesh_part, urdf

ROBOT = urdf(
    link("a", mesh_part("collision", "package://parts/a.stl"), mass="$(arg mass)"),
    '<link name="b"/>',
    joint("j", "continuous", "a", "b"),
)
ALL = "--arg mass:=2 --package parts=kit --bound-mass 0.5 --bound-inertia 0.01"
STAGE = """#usda 1.0
def Sphere "ball" (apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {}
def Xform "room" (references = @gone.usda@) {}
"""


@pytest.fixture(autouse=True)
def files(folder):
    write(folder, {"r.xacro": ROBOT, "kit/a.stl": stl(), "s.usda": STAGE})


def test_following_the_advice_loads_a_robot(command, refused):
    assert "pass --arg mass=VALUE" in refused("run r.xacro")
    assert "pass --package parts=FOLDER" in refused("run r.xacro --arg mass=2")
    assert "--bound-mass and --bound-inertia" in refused("run r.xacro --arg mass=2 --package parts=kit")
    report = json.loads(command(f"inspect r.xacro --json --floating {ALL}").stdout)
    assert (report["mass"], report["dof_count"]) == (2.5, 7)
    assert "1 DOFs" in command(f"run r.xacro --seconds 0.01 --backend native {ALL}").stdout
    assert "out.xml" in command(f"export r.xacro out.xml {ALL}").stdout


def test_following_the_advice_loads_a_stage(command, refused):
    assert "with --ignore" in refused("run s.usda")
    assert json.loads(command("inspect s.usda --json --ignore /room").stdout)["dof_count"] == 6


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run arm.xml --arg a=1", "only URDF"),
        ("run r.xacro --ignore /a", "only USD"),
        ("run r.xacro --package kit", "NAME=FOLDER"),
    ],
)
def test_options_that_do_not_fit(line, words, refused):
    assert words in refused(line)


def test_a_free_body_can_be_fixed(command):
    assert json.loads(command("inspect arm.xml --json --fixed").stdout)["dof_count"] == 2
