import re

import numpy as np
import pytest

import kinestage as ks
from kinestage.selection import ArticulationView
from kinestage.solvers import mujoco


def robot(label="robot", floating=True, links=3):
    builder, joints = ks.ModelBuilder(), []
    for link in range(links):
        builder.add_shape_sphere(builder.add_link(label=f"{label}/link{link}"), radius=0.1, label=f"ball{link}")
        root = builder.add_joint_free if floating else builder.add_joint_fixed
        add = builder.add_joint_revolute if link else root
        joints.append(add(parent=link - 1, child=link, parent_xform=ks.transform((link, 0, 0)), label=f"joint{link}"))
    builder.add_articulation(joints, label=label)
    tendon = mujoco.add_tendon_fixed(builder, [(joints[1], 2.0)], label="cord")
    mujoco.add_actuator_motor(builder, mujoco.ActuatorTarget.joint(joints[-1]), label="tip")
    mujoco.add_actuator_motor(builder, mujoco.ActuatorTarget.tendon(tendon), label="winch")
    return builder


def scene(*worlds):
    builder = ks.ModelBuilder()
    for members in worlds:
        builder.begin_world()
        for member in members:
            builder.add_builder(member)
        builder.end_world()
    return builder.finalize()


def test_evenly_spaced_rows_are_live_and_masks_choose_articulations():
    model = scene(*3 * [[robot(), robot("post", False, 2), robot()]])
    view, state = ArticulationView(model, re.compile("rob.t")), model.state()
    assert (view.world_count, view.count_per_world, view.link_shapes) == (3, 2, [[0], [1], [2]])
    assert view.joint_dof_names[5:] == ["joint0:5", "joint1", "joint2"] and view.is_floating_base
    positions, roots = view.get_dof_positions(state), view.get_root_transforms(state)
    state.joint_q[:] = np.arange(57)
    assert positions[2, 1].tolist() == list(range(48, 57)) and roots.shape == (3, 2, 7)

    mask, before = np.array([[0, 1], [0, 0], [1, 0]], bool), state.body_q.copy()
    view.set_root_transforms(state, np.tile([0, 0, 9, 0, 0, 0, 1], (3, 2, 1)), mask)
    view.eval_fk(state, mask)
    assert np.flatnonzero(state.joint_q == 9).tolist() == [9, 12, 40]
    assert np.flatnonzero((state.body_q != before).any(1)).tolist() == [5, 6, 7, 16, 17, 18]
    view.set_dof_velocities(state, np.ones((3, 2, 8)), [False, True, False])
    assert np.flatnonzero(state.joint_qd).tolist() == [*range(17, 25), *range(26, 34)]


def test_filters_actuators_and_tendons():
    model = scene(*2 * [[robot("post", False, 2), robot(links=5)]])
    view = ArticulationView(
        model, "robot", exclude_joint_types=[ks.JointType.FREE], exclude_joints="*3", include_links=[1, 4]
    )
    control = model.control()
    view.set_dof_forces(control, [[[1, 2, 3]], [[4, 5, 6]]])
    assert control.joint_f.reshape(2, -1)[:, 7:].tolist() == [[1, 2, 0, 3], [4, 5, 0, 6]]
    assert view.get_dof_forces(control).tolist() == [[[1, 2, 3]], [[4, 5, 6]]]
    assert (view.shape_names, view.tendon_names, view.link_names) == (["ball1", "ball4"], ["cord"], ["link1", "link4"])
    view.set_attribute("mujoco.ctrl", control, [[[1, 2]], [[3, 4]]])
    assert control.mujoco.ctrl.tolist() == [0, 0, 1, 2, 0, 0, 3, 4]
    assert view.get_attribute("mujoco.tendon_coef", model).tolist() == [[[2]], [[2]]]

    posts = ArticulationView(model, "post")
    posts.set_root_transforms(model, [[[0, 0, z, 0, 0, 0, 1]] for z in (1, 2)])
    assert model.state().body_q[[0, 7], 2].tolist() == [1, 2] and posts.get_root_velocities(model) is None


def test_worlds_and_structures_that_differ_need_asking_for():
    model = scene([robot()], [robot("post", False, 2)], [robot(links=4)])
    with pytest.raises(ValueError, match="every world"):
        ArticulationView(model, "robot")
    with pytest.raises(ValueError, match="joint layout"):
        ArticulationView(model, "*")
    with pytest.raises(KeyError, match=r"nearest are \['robot'"):
        ArticulationView(model, "robots")
    view = ArticulationView(model, "robot", homogeneous=False)
    assert (view.world_ids.tolist(), view.joint_count, view.get_root_transforms(model).shape) == (
        [0, 2],
        None,
        (2, 1, 7),
    )
    with pytest.raises(AttributeError, match="unavailable"):
        view.get_dof_positions(model)
    with pytest.raises(ValueError, match=r"shape \(2, 1, 7\)"):
        view.set_root_transforms(model, np.zeros(7))
    with pytest.raises(ValueError, match=r"shape \(2, 1, 7\), got \(2, 7, 1\)"):
        view.set_root_transforms(model, np.zeros((2, 7, 1)))
    with pytest.raises(ValueError, match="Boolean mask"):
        view.eval_fk(model.state(), np.array([0, 1]))


def test_the_parameters_of_newtons_actuators():
    wp, actuators = pytest.importorskip("warp"), pytest.importorskip("newton.actuators")
    view = ArticulationView(scene(*2 * [[robot("post", False, 2), robot()]]), "robot", exclude_joints="joint0")
    control = actuators.ActuatorControlPD(kp=wp.array([1.0, 2.0, 3.0, 4.0]), kd=wp.zeros(4))
    actuator = actuators.Actuator(indices=wp.array([17, 0, 7, 8], dtype=wp.uint32), control=control)
    assert view.get_actuator_parameter(actuator, control, "kp").tolist() == [[3, 4], [0, 1]]
    view.set_actuator_parameter(actuator, control, "kp", [[5, 6], [7, 8]], mask=[False, True])
    assert control.kp.numpy().tolist() == [8, 2, 3, 4]


def test_indices_are_no_mask():
    robot, builder = ks.ModelBuilder(), ks.ModelBuilder()
    robot.add_shape_sphere(robot.add_body(label="ball"), radius=0.1)
    builder.replicate(robot, 2)
    view = ks.selection.ArticulationView(builder.finalize(), "ball*")
    assert view.get_model_articulation_mask([0, 1]).tolist() == [False, True]
    with pytest.raises(ValueError, match="Boolean mask"):
        view.get_model_articulation_mask([1, 3])
