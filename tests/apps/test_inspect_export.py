import json
from pathlib import Path

import mujoco
import numpy as np
import pytest
from usd_text import usda

from kinestage.scenes import DEMO


def test_the_report_has_the_tree_and_all_its_parts(command):
    report = json.loads(command("inspect arm.xml --json").stdout)
    assert (report["ok"], report["backend"], report["mass"], report["dof_count"]) == (True, "fused", 3.5, 8)
    tree = [(body["label"], body["parent"], body["mass"]) for body in report["bodies"]]
    assert tree == [("upper", None, 1), ("lower", 0, 0.5), ("ball", None, 2)]
    assert report["joints"][0]["dofs"][0]["limits"] == pytest.approx(np.radians([-80, 80]))
    assert [each["targets"] for each in report["actuators"] + report["tendons"]] == [["shoulder"], ["cord"], ["a", "b"]]
    assert [each["range"] for each in report["inputs"]] == [[-3, 1], [-1, 1]]
    assert "\n  upper  1 kg, revolute joint\n    lower  0.5 kg, revolute joint\n" in command("inspect arm.xml").stdout


def test_the_shipped_scene_is_clean_and_has_a_loop(command):
    report = json.loads(command("inspect --json --worlds 1024", DEMO).stdout)
    assert (report["backend"], report["diagnostics"]) == ("fused", [])
    assert [joint["label"] for joint in report["joints"] if joint["closes_loop"]] == [
        "/Sweeper/Machine/Joints/RockerPin"
    ]
    assert report["equalities"][0]["targets"] == ["/Sweeper/Machine/Coupler", "/Sweeper/Machine/Rocker"]


def test_inspect_lists_every_diagnostic_and_run_the_first_few(command, folder):
    bodies = "\n".join(f'def Xform "B{k}" (prepend apiSchemas = ["PhysicsRigidBodyAPI"]) {{}}' for k in range(6))
    (folder / "s.usda").write_text(usda(bodies))
    found = json.loads(command("inspect s.usda --json").stdout)["diagnostics"]
    assert [each["prim"] for each in found if each["code"] == "default-mass"] == [f"/B{k}" for k in range(6)]
    assert "warning [default-mass] /B5: " in command("inspect s.usda").stdout
    warnings = command("run s.usda --seconds 0.01").stderr
    assert "/B2: " in warnings
    assert "[default-mass]: 3 more" in warnings


def test_a_deep_overlap_is_pointed_out(command, folder):
    (folder / "s.xml").write_text((folder / "arm.xml").read_text().replace('pos="0 0.4 0.1"', 'pos="0 0.4 -0.2"'))
    assert "[initial-overlap] floor and ball start 0.3 m inside" in command("inspect s.xml").stdout


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('joint="shoulder"', 'joint="gone"', "gone"), ('"0.002"', '"0.002" gravity="0 0 1e15"', "first step")],
)
def test_a_scene_that_cannot_be_simulated_fails_with_valid_json(command, folder, old, new, cause):
    (folder / "s.xml").write_text((folder / "arm.xml").read_text().replace(old, new))
    report = json.loads(command("inspect s.xml --json", status=1).stdout)
    assert not report["ok"]
    assert cause in report["error"]


def test_names_stay_text(command, refused, folder):
    name = "[/bold]{0}:smile: é\u202e\x9b31m\nbackend: x"
    (folder / "s.xml").write_text(
        (folder / "arm.xml").read_text().replace('"upper"', f'"{name}"'.replace("\n", "&#10;"))
    )
    assert r"  [/bold]{0}:smile: é\u202e\x9b31m\nbackend: x  1 kg" in command("inspect s.xml").stdout
    assert json.loads(command("inspect s.xml --json").stdout)["bodies"][0]["label"] == name
    assert "[/red]\\x1b[2J\n  error: .xml" in refused("run", "[/red]\x1b[2J\nerror: .xml")


def test_plain_mujoco_steps_an_export_to_the_same_place(command):
    command("export", DEMO, "demo.xml")
    np.save("still.npy", np.zeros(4))
    # On rigid contacts, rounding alone moves the solver by 1e-6 m within its tolerance, so the engine must be the same.
    command("run --seconds 0.5 --controls still.npy --backend native --out a.npz")
    model = mujoco.MjModel.from_xml_path("demo.xml")
    data, saved = mujoco.MjData(model), np.load("a.npz")
    mujoco.mj_step(model, data, 120)
    mujoco.mj_kinematics(model, data)
    found = [data.body(label).xpos for label in saved["body_label"].tolist()]
    np.testing.assert_allclose(found, saved["body_q"][-1, 0, :, :3], atol=1e-8)


def test_urdf_saved_as_xml(command, folder):
    (folder / "bot.xml").write_text('<?xml version="1.0"?><!-- <mujoco> --><robot name="r"><link name="base"/></robot>')
    assert "base  0 kg" in command("inspect bot.xml").stdout


@pytest.mark.parametrize("line", ["inspect arm.xml --worlds 64", "export arm.xml out.xml"])
def test_no_step_kernel_is_compiled(command, monkeypatch, line):
    monkeypatch.setattr("kinestage.fused.cpu.runtime.Kernels.__init__", None)
    assert "arm" in command(line).stdout or Path("out.xml").exists()
