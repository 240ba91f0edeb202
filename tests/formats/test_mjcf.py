import pytest
from formats.mjcf_oracle import assert_exports, assert_imports, assert_moves_when_turned
from formats.mjcf_scenes import SCENES, scene
from fused.random_models import random_xml


@pytest.mark.parametrize("name", SCENES)
def test_a_scene_moves_as_in_mujoco_and_exports(name, tmp_path):
    path = scene(name, tmp_path)
    model, mj = assert_imports(path)
    assert_exports(model, tmp_path / "out.xml")
    assert_moves_when_turned(path, mj)


@pytest.mark.parametrize("seed", range(25))
def test_random_models(seed, tmp_path):
    model, _ = assert_imports(random_xml(seed), steps=40)
    assert_exports(model, tmp_path / "out.xml", steps=20)
