import numpy as np
import pytest
from binding_scenes import body, changed, imported, joint, populated, shaken, snapshot, zoo

import kinestage
from kinestage import attach_ovstage
from kinestage.solvers import SolverMuJoCo


@pytest.fixture
def binding():
    stage = zoo(0.01)
    return attach_ovstage(stage, imported(stage, worlds=2), world=1)


def test_fields_come_in_the_order_of_the_paths(binding):
    model, state = binding.model, shaken(binding.model)
    query = binding.query(paths=["/stack2", "/loose", "/ball", "/b", "/hinge"])
    got = binding.read(
        state, control=model.control(), query=query, attributes=["joint_q", "joint_qd", "body_q", "body_mass"]
    )
    view = model.view(joints=["/stack2", "/ball", "/hinge"], bodies=["/loose", "/b"])
    assert {name: array.shape for name, array in got.items()} == {
        "joint_q": (6,),
        "joint_qd": (5,),
        "body_q": (2, 7),
        "body_mass": (2,),
    }
    for name, array in got.items():
        np.testing.assert_array_equal(array, view.get(model if name == "body_mass" else state, name)[1])
    assert binding.read(state, attributes="joint_q")["joint_q"].size == model.joint_coord_count // 2
    assert binding.query(binding.stage.query(type_name="PhysicsSphericalJoint")).paths == ["/ball", "/backball"]


def test_writes_reach_one_world_and_not_the_stage(binding):
    model, state, control = binding.model, binding.model.state(), binding.model.control()
    query = binding.query(paths=["/slide", "/hinge", "/loose"])
    values = {"joint_q": (0.1, 0.2), "joint_target_qd": 3.0, "body_mass": [7.0], "shape_material_ke": 400.0}
    binding.write(values, state=state, control=control, query=query)
    got = binding.read(state, control=control, query=query, attributes=values)
    assert {name: array.tolist() for name, array in got.items()} == {
        "joint_q": [0.1, 0.2],
        "joint_target_qd": [3, 3],
        "body_mass": [7],
        "shape_material_ke": [400],
    }
    assert np.flatnonzero(model.body_mass == 7).tolist() == [18]
    assert np.count_nonzero(control.joint_target_qd) == 2
    binding.stage.advance_write_floor(2)
    assert not any(name.startswith("state:") for name in binding.stage.attributes)


def test_actuators_and_free_joints_are_reached_by_path():
    motor = 'def MjcActuator "motor" { rel mjc:target = </slide> }\n'
    stage = populated(
        body("a", (1, 0, 0)) + body("loose", (0, 5, 0)) + joint("Prismatic", "slide", (None, "a")) + motor
    )
    binding = attach_ovstage(stage)
    model, state, control = binding.model, binding.model.state(), binding.model.control()
    query = binding.query(paths=["/motor", "/loose_free_joint", "/a"])
    binding.write(
        {"ctrl": 6.0, "body_mass": 2.0, "joint_qd": (0, 1, 0, 0, 0, 0)}, state=state, control=control, query=query
    )
    SolverMuJoCo(model).step(state, state, control, None, 0.01)
    np.testing.assert_allclose(np.diag(state.body_qd), (0.03, 1))

    builder = kinestage.ModelBuilder()
    kinestage.add_ovstage(builder, stage)
    builder.add_usd(stage.info.source.text)
    with pytest.raises(ValueError, match="label_prefix"):
        attach_ovstage(stage, builder.finalize()).query(paths="/motor")


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"joint_qd": (1, 2, 3)}, ValueError, r"shape \(2,\)"),
        ({"joint_qd": (1, np.nan)}, ValueError, "finite"),
        ({"joint_qd": "fast"}, ValueError, "numbers"),
        ({"joint_type": 0}, ValueError, "structure"),
        ({"joint_dampign": 1}, KeyError, "joint_damping"),
        ({"body_mass": 1}, ValueError, "belongs to 'body'"),
        ({"joint_f": 1}, TypeError, "control="),
    ],
)
def test_a_bad_write_changes_nothing(binding, values, error, message):
    state = binding.model.state()
    before = snapshot(state)
    with pytest.raises(error, match=message):
        binding.write({"joint_q": 1.0} | values, state=state, query=binding.query(paths=["/hinge", "/slide"]))
    assert not changed(before, state)


def test_bad_queries(binding):
    with pytest.raises(ValueError, match=r"'/hinj'.*'/hinge'"):
        binding.query(paths=["/hinj"])
    with pytest.raises(ValueError, match="more than once"):
        binding.query(paths=["/a", "/a"])
    with pytest.raises(ValueError, match="not both"):
        binding.query(binding.stage.query(), paths=["/a"])
    with pytest.raises(TypeError, match="paths="):
        binding.query(["/a"])
    with pytest.raises(ValueError, match="this binding"):
        binding.read(query=attach_ovstage(zoo()).query(), attributes="body_mass")
