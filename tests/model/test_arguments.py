"""Arguments and edits that must count, or be refused before they cost anything."""

import tracemalloc

import numpy as np
import pytest
from scenes import copies, random_tree, slider

import kinestage as ks

AXIS = ks.JointDofConfig


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (TypeError, "label", lambda b: b.add_link(label=3)),
        (TypeError, "label", lambda b: b.add_shape_box(0, label=3)),
        (TypeError, "mass", lambda b: b.add_link(mass="1")),
        (TypeError, "copy_count", lambda b: b.replicate(slider(), 2.5)),
        (TypeError, "ModelBuilder", lambda b: b.replicate(slider().finalize(), 2)),
        (ValueError, "limit_angle", lambda b: b.add_joint_ball(-1, 0, limit_angle=-1.0)),
        (ValueError, "D6", lambda b: b.add_joint(ks.JointType.BALL, -1, 0, angular_axes=[AXIS(), AXIS(damping=1)])),
        (ValueError, "D6", lambda b: b.add_joint(ks.JointType.BALL, -1, 0, linear_axes=[AXIS()])),
        (ks.UnsupportedPhysicsError, "ROD", lambda b: b.add_joint(ks.JointType.ROD, -1, 0)),
        (ValueError, "iterations", lambda b: b.set_options(iterations=1.5)),
    ],
)
def test_a_bad_argument_is_named(error, words, call):
    builder = slider()
    with pytest.raises(error, match=words):
        call(builder)
    assert (builder.body_count, builder.joint_count, builder.shape_count) == (1, 1, 0)


def test_absurd_numbers_of_worlds_are_refused_before_anything_is_allocated():
    small, large = slider(), copies(slider(), 1000, separate_worlds=False)
    tracemalloc.start()
    try:
        for builder, count in ((small, 2 * 10**6), (large, 10**6)):
            with pytest.raises(ValueError, match="too many"):
                copies(builder, count)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_long_build_keeps_its_early_rows_editable():
    builder = ks.ModelBuilder()
    links = [builder.add_link(label=str(link)) for link in range(3000)]
    joints = [builder.add_joint_fixed(link - 1, link) for link in links]
    builder.add_articulation(joints)
    for link in (0, 1500, 2999):
        builder.add_shape_box(link)
    model = builder.finalize()
    assert np.flatnonzero(model.body_mass).tolist() == [0, 1500, 2999]
    assert model.body_label == [str(link) for link in links]
    assert model.joint_child.tolist() == links
    assert not model.joint_articulation.any()


def test_replicate_takes_arrays():
    poses = np.array([ks.transform((x, 0, 0)) for x in (1, 2)])
    scene = copies(slider(), None, xforms=poses, label_prefixes=np.array(["a", "b"]))
    assert scene.body_label == ["a/cart", "b/cart"]
    assert scene.finalize().state().body_q[:, 0].tolist() == [1, 2]


def test_settings_on_a_free_joint_count():
    builder = ks.ModelBuilder()
    builder.add_joint(
        ks.JointType.FREE, -1, builder.add_link(), linear_axes=[AXIS(axis=k, damping=2) for k in range(3)]
    )
    assert builder.joint_damping == [2.0] * 6


def test_an_older_spelling_beats_the_default():
    builder = ks.ModelBuilder()
    builder.default_joint_cfg.target_q = 1.0
    builder.add_joint_revolute(-1, builder.add_link(), target_pos=2.0)
    assert builder.joint_target_q == [2.0]


def test_a_scene_added_to_a_begun_world_leaves_the_other_worlds_gravity():
    scene = ks.ModelBuilder()
    for extra in (None, ks.ModelBuilder(gravity=(0, 0, -1.6))):
        scene.begin_world()
        scene.add_body()
        if extra:
            scene.add_builder(extra)
        scene.end_world()
    assert scene.finalize().gravity[:2, 2].tolist() == [-9.81, -1.6]


def test_the_later_edit_of_a_lone_worlds_gravity_counts():
    model = slider().finalize()
    model.set_gravity((0, 0, -1))
    model.gravity[0] = (0, 0, -2)
    model.settle()
    assert model.gravity[0, 2] == -2


@pytest.mark.parametrize("key", ["body_q", "body_qd"])
def test_editing_a_free_body_instead_of_its_joint_is_reported(key, caplog):
    builder = ks.ModelBuilder()
    builder.add_body()
    builder.get_field(key)
    builder.finalize()
    assert not caplog.records
    builder.get_field(key)[0][0] = 1.0
    builder.finalize()
    assert [record.diagnostic_code for record in caplog.records] == ["body-state-ignored"]


def test_a_view_refuses_indices_in_the_place_of_a_mask():
    model = copies(slider(), 3).finalize()
    with pytest.raises(ValueError, match="world_mask"):
        model.view(joints="rail").set(model.state(), "joint_q", 1.0, world_mask=[0, 2, 1])


def test_kinematics_refuses_a_foreign_state_and_unknown_articulations():
    model, foreign = slider().finalize(), random_tree(0).finalize().state()
    with pytest.raises(ValueError, match="other bodies"):
        ks.eval_fk(model, model.joint_q, model.joint_qd, foreign)
    with pytest.raises(ValueError, match="other bodies"):
        ks.eval_ik(model, foreign, model.joint_q, model.joint_qd)
    with pytest.raises(IndexError, match="indices"):
        ks.eval_fk(model, model.joint_q, model.joint_qd, model.state(), indices=[7])
