import pickle

import numpy as np
import pytest
from binding_scenes import (
    ASKEW,
    arm,
    assert_consistent,
    assert_same_poses,
    body,
    changed,
    imported,
    joint,
    populated,
    publish,
    shaken,
    snapshot,
    value,
    write,
    zoo,
)

import kinestage
from kinestage import attach_ovstage, spatial
from kinestage.stage import Stage

ANGLE = "state:angular:physics:position"


def test_a_binding_serves_its_own_world_alone():
    model = imported(stage := arm(), worlds=4)
    binding, state = attach_ovstage(stage, model, world=2), shaken(model)
    before = snapshot(state)
    binding.update_from_ovstage(state)
    np.testing.assert_array_equal(state.joint_q, before["joint_q"] * np.repeat([1, 1, 0, 1], 3))
    np.testing.assert_array_equal((state.body_q != before["body_q"]).any(axis=1), np.repeat([0, 0, 1, 0], 3))
    publish(binding, state)
    np.testing.assert_allclose(value(stage, "/c", "world:position"), (2.5, 0, 0), atol=1e-12)
    assert binding.world == 2
    with pytest.raises(ValueError, match="world="):
        attach_ovstage(stage, model)
    with pytest.raises(IndexError, match="world=4"):
        attach_ovstage(stage, model, world=4)


def test_two_stages_with_the_same_paths_share_a_model():
    stages, builder = (arm(), arm()), kinestage.ModelBuilder()
    builder.add_shape_sphere(builder.add_body(label="stranger"))
    kinestage.add_ovstage(builder, stages[0])
    kinestage.add_ovstage(builder, stages[1], xform=ASKEW)
    model = builder.finalize()
    state = shaken(model)
    before = snapshot(state)
    write(stages[1], ("/j1", ANGLE, 90))
    attach_ovstage(stages[1], model).update_from_ovstage(state)
    np.testing.assert_array_equal(state.joint_q, [*before["joint_q"][:10], 0, np.pi / 2, 0])
    np.testing.assert_allclose(state.body_q[6, :3], spatial.transform_point(ASKEW, (1, 1.5, 0)))
    with pytest.raises(ValueError, match="2 scenes"):
        attach_ovstage(arm(), model)


def test_copies_in_one_world_are_told_apart_by_prefix():
    scene, builder = kinestage.ModelBuilder(), kinestage.ModelBuilder()
    kinestage.add_ovstage(scene, stage := arm())
    builder.replicate(scene, 2, (0, 5, 0), separate_worlds=False, label_prefixes=["left", "right"])
    model = builder.finalize()
    binding, state = attach_ovstage(stage, model, label_prefix="right"), shaken(model)
    publish(binding, state)
    assert value(stage, "/j0", ANGLE) == pytest.approx(np.degrees(state.joint_q[3]))
    np.testing.assert_allclose(value(stage, "/a", "world:position"), state.body_q[3, :3] - (0, 2.5, 0))
    assert binding.read(query=binding.query(paths="/b"), attributes="shape_body")["shape_body"] == [4]
    for prefix in (None, "middle"):
        with pytest.raises(ValueError, match="'left', 'right'"):
            attach_ovstage(stage, model, label_prefix=prefix)

    builder = kinestage.ModelBuilder()
    builder.replicate(scene, 2, separate_worlds=False)
    with pytest.raises(ValueError, match="label_prefix"):
        attach_ovstage(stage, builder.finalize())


def test_a_saved_model_binds_to_another_stage_of_the_same_scene():
    model = pickle.loads(pickle.dumps(imported(zoo(0.01, "Y"), xform=ASKEW)))
    binding, state = attach_ovstage(zoo(0.01, "Y"), model), shaken(model)
    binding.update_from_ovstage(state)
    assert_same_poses(state.body_q, model.state().body_q)
    with pytest.raises(ValueError, match="'/d', '/e'"):
        attach_ovstage(arm(), model)


def test_a_body_that_the_application_attached_is_left_alone():
    builder = kinestage.ModelBuilder()
    kinestage.add_ovstage(builder, stage := arm())
    builder.add_articulation([builder.add_joint_revolute(2, builder.add_link(mass=1, label="tool"))])
    model = builder.finalize()
    state = shaken(model)
    before = snapshot(state)
    attach_ovstage(stage, model).update_from_ovstage(state)
    np.testing.assert_array_equal(state.joint_q, (0, 0, 0, before["joint_q"][3]))


def at(x):
    return spatial.transform((x, 0, 0))


def hand_built(labels=("/a", "/b", "/c", "/d"), joints=("/hinge", "/slide", "/six"), axis=(0, 0, 1)):
    builder = kinestage.ModelBuilder()
    links = [builder.add_link(label=label, xform=at(index), mass=1) for index, label in enumerate(labels)]
    frames = {"parent_xform": at(0.5), "child_xform": at(-0.5)}
    turns = [kinestage.JointDofConfig(axis=each) for each in ((0, -1, 0), (0, 0, 1))]
    made = [
        builder.add_joint_free(links[0]),
        builder.add_joint_revolute(*links[:2], axis=axis, label=joints[0], **frames),
        builder.add_joint_prismatic(*links[1:3], label=joints[1], **frames),
        builder.add_joint_d6(*links[2:], angular_axes=turns, label=joints[2], **frames),
    ]
    builder.add_articulation(made)
    return builder.finalize()


def stage_for_hand_built():
    quarter = "(0.70710678, 0.70710678, 0, 0)"  # about X, so the joint's Y is the bodies' Z
    hinge = (
        f'uniform token physics:axis = "Y"\nquatf physics:localRot0 = {quarter}\nquatf physics:localRot1 = {quarter}'
    )
    prims = [body(name, (index, 0, 0), 0.01) for index, name in enumerate("abcd")]
    prims += [joint("Revolute", "hinge", "ab", unit=0.01, extra=hinge), joint("", "six", "cd", unit=0.01)]
    return populated("".join([*prims, joint("Prismatic", "slide", "cb", ((-0.5, 0, 0), (0.5, 0, 0)), 0.01)]), 0.01, "Y")


@pytest.mark.parametrize("sense", [1, -1])
def test_a_hand_built_model_binds_by_label_with_the_stages_signs(sense):
    stage, model = stage_for_hand_built(), hand_built(axis=(0, 0, sense))
    binding, state = attach_ovstage(stage, model), model.state()
    state.joint_q = (1, 2, 3, 0, 0, 0, 1, np.pi / 2, 0.25, np.pi / 4, np.pi / 6)
    kinestage.eval_fk(model, state.joint_q, state.joint_qd, state)
    before = snapshot(state)
    publish(binding, state)
    np.testing.assert_allclose(value(stage, "/a", "world:position"), (100, 300, -200))
    got = [value(stage, "/hinge", ANGLE), value(stage, "/slide", "state:linear:physics:position")]
    got += [value(stage, "/six", f"state:{name}:physics:position") for name in ("rotY", "rotZ")]
    np.testing.assert_allclose(got, (90 * sense, -25, -45, 30))
    binding.update_from_ovstage(state, model.control())
    assert not changed(before, state)
    write(stage, ("/hinge", ANGLE, 10))
    binding.update_from_ovstage(state)
    assert np.degrees(state.joint_q[7]) == pytest.approx(10 * sense)
    assert_consistent(model, state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ("/a", "b", "/c", "/nowhere")}, "body labels 'b', '/nowhere'"),
        ({"labels": ("/a", "/b", "/c", "/a")}, "several bodies have the label '/a'"),
        ({"joints": (None, "/slide", "/six")}, "joint labels 'joint_2'"),
        ({"joints": ("/slide", "/hinge", "/six")}, "/slide is a PhysicsPrismaticJoint"),
        ({"joints": ("/hinge", "/slide", "/hinge")}, r"stand for '/hinge \(angular\)'"),
    ],
)
def test_labels_are_checked(options, message):
    with pytest.raises(ValueError, match=message):
        attach_ovstage(stage_for_hand_built(), hand_built(**options))


def test_wrong_arguments():
    with pytest.raises(TypeError, match="Stage"):
        attach_ovstage("scene.usda")
    with pytest.raises(TypeError, match="finalized"):
        attach_ovstage(arm(), kinestage.ModelBuilder())
    with pytest.raises(kinestage.StageError, match="empty"):
        attach_ovstage(Stage(), hand_built())
    with pytest.raises(ValueError, match="no bodies"):
        attach_ovstage(arm(), kinestage.ModelBuilder().finalize())


def test_a_scene_without_bodies_binds():
    binding = attach_ovstage(populated('def Cube "floor" (prepend apiSchemas = ["PhysicsCollisionAPI"]) {}'))
    state = binding.model.state()
    publish(binding, state)
    binding.update_from_ovstage(state, binding.model.control())
    assert binding.query().paths == ["/floor"]
