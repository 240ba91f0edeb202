"""One rig in awkward frames, made with builder calls and as MJCF, and the comparison of their motion."""

from types import SimpleNamespace

import mujoco
import numpy as np

import kinestage
from kinestage import GeoType, JointDofConfig, ShapeConfig, spatial
from kinestage.solvers import SolverMuJoCo

PLACEMENTS = ("as built", "add_builder", "replicate")
MASS, COM, INERTIA = 1.3, (0.03, -0.02, 0.04), (0.05, 0.06, 0.08, 0.004, -0.003, 0.002)


def pose(position, axis=(0, 0, 1), angle=0.0):
    return kinestage.transform(position, kinestage.quat_from_axis_angle(axis, angle))


# Each link hangs from the one before: the joint frame in the parent and in the child, then its MuJoCo joints.
CHAIN = {
    "arm": (pose((0.1, 0.2, 1.5), (1, 2, 3), 0.7), pose((0.2, -0.1, 0.1), (3, 1, -1), 0.9), ["hinge"]),
    "fore": (pose((0.2, 0.1, -0.1), (0, 1, 1), -0.5), pose((-0.1, 0.1, 0.0), (1, 0, 1), 1.2), ["slide"]),
    "wrist": (pose((0.0, 0.2, 0.1), (1, 1, 0), 0.4), pose((0.1, 0.0, -0.1), (2, -1, 1), -0.8), ["x", "pitch", "yaw"]),
    "head": (pose((0.1, 0.1, 0.1), (1, 0, 2), 1.1), pose((0.0, -0.2, 0.1), (1, 3, 1), 0.6), ["ball"]),
}
# The type, the axis in the joint frame, dof_ref and the initial joint_q.
AXES = {
    "hinge": ("hinge", (0.6, 0.0, 0.8), 0.3, 0.25),
    "slide": ("slide", (0.0, 0.8, 0.6), -0.1, 0.05),
    "x": ("slide", (1.0, 0.0, 0.0), 0.02, -0.04),
    "pitch": ("hinge", (0.0, 1.0, 0.0), -0.4, 0.3),
    "yaw": ("hinge", (0.0, 0.0, 1.0), 0.2, -0.2),
}
TRAVEL = 0.26
BALL_TURN = kinestage.quat_from_axis_angle((1, -2, 1), 0.5)
PUCK = pose((0.6, -0.4, 0.099), (2, 1, 1), 0.8)
SITES = {
    "post": ("base", pose((-0.5, 0.3, 1.0), (1, 1, 1), 0.5)),
    "beside": ("base", pose((0.05, 0.0, 0.9))),
    "arm_site": ("arm", pose((0.1, 0.1, 0.0), (0, 1, 2), 0.3)),
    "fore_site": ("fore", pose((0.0, -0.1, 0.2), (2, 1, 0), -0.6)),
    "head_site": ("head", pose((0.1, 0.05, -0.1), (1, 0, 1), 1.0)),
    "puck_site": ("puck", pose((0.02, 0.03, 0.01), (1, 2, 0), 0.7)),
}
# The body, type, size and pose. Only the floor and the puck collide of their own accord.
GEOMS = {
    "floor": ("base", "plane", (0.0, 0.0, 1.0), pose((0, 0, 0))),
    "drum": ("base", "cylinder", (0.2, 0.3, 0.0), pose((0.05, 0.0, 0.5), (1, 0, 0), 1.5)),
    "globe": ("base", "sphere", (0.25, 0.0, 0.0), pose((0.1, 0.0, 0.5))),
    "block": ("arm", "box", (0.1, 0.2, 0.1), pose((0.0, 0.1, 0.0), (1, 1, 0), 0.3)),
    "knob": ("fore", "sphere", (0.35, 0.0, 0.0), pose((0.05, 0.0, 0.0))),
    "puck_geom": ("puck", "sphere", (0.1, 0.0, 0.0), pose((0, 0, 0))),
}
COLLIDING = ("floor", "puck_geom")


def text(value):
    """Return a helper's argument as an MJCF attribute's value."""
    if isinstance(value, bool | str):
        return str(value).lower()
    return " ".join(map(repr, np.ravel(value).tolist()))


def element(tag, children="", **attributes):
    return f"<{tag} " + " ".join(f'{key}="{text(value)}"' for key, value in attributes.items()) + f">{children}</{tag}>"


def wxyz(xyzw):
    return (xyzw[3], *xyzw[:3])


def _at(frame):
    return {"pos": frame[:3], "quat": wxyz(frame[3:])}


def build_rig(**options):
    """Return a builder with the rig, and its rows by name. The world is called `base`."""
    builder, rows = kinestage.ModelBuilder(**options), {"base": -1}
    xx, yy, zz, xy, xz, yz = INERTIA
    link = {"mass": MASS, "com": COM, "inertia": [[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]], "lock_inertia": True}
    parent, joints = -1, []
    for name, (in_parent, in_child, axes) in CHAIN.items():
        rows[name] = child = builder.add_link(label=name, **link)
        frames = {"parent_xform": in_parent, "child_xform": in_child}
        if name == "head":
            rows["ball"] = builder.add_joint_ball(parent, child, **frames)
            builder.joint_q[-4:] = BALL_TURN
        else:
            frames["custom_attributes"] = {"mujoco:dof_ref": [AXES[axis][2] for axis in axes]}
            configs = [JointDofConfig(axis=AXES[axis][1], limit_lower=-TRAVEL, limit_upper=TRAVEL) for axis in axes]
            if name == "wrist":
                rows["d6"] = builder.add_joint_d6(
                    parent, child, linear_axes=configs[:1], angular_axes=configs[1:], **frames
                )
            else:
                add = builder.add_joint_revolute if name == "arm" else builder.add_joint_prismatic
                rows[axes[0]] = add(parent, child, axis=configs[0], **frames)
            builder.joint_q[-len(axes) :] = [AXES[axis][3] for axis in axes]
        joints.append(builder.joint_count - 1)
        parent = child
    builder.add_articulation(joints)
    rows["puck"] = builder.add_body(xform=PUCK, label="puck", **link)
    rows["free"] = builder.joint_count - 1
    for name, (body, frame) in SITES.items():
        rows[name] = builder.add_site(rows[body], xform=frame, scale=(0.3,) * 3, label=name)
    for name, (body, kind, size, frame) in GEOMS.items():
        cfg = ShapeConfig(has_shape_collision=name in COLLIDING)
        rows[name] = builder.add_shape(
            body=rows[body], type=GeoType[kind.upper()], scale=size, xform=frame, cfg=cfg, label=name
        )
    return builder, SimpleNamespace(**rows)


def _contents(body):
    parts = [element("site", name=name, size=0.3, **_at(at)) for name, (on, at) in SITES.items() if on == body]
    for name, (on, kind, size, at) in GEOMS.items():
        masks = dict.fromkeys(("contype", "conaffinity"), int(name in COLLIDING))
        if on == body:
            parts.append(element("geom", name=name, type=kind, size=size, mass=0, **masks, **_at(at)))
    if body != "base":
        parts.append(element("inertial", mass=MASS, pos=COM, fullinertia=INERTIA))
    return "".join(parts)


def rig_mjcf(extra, placement, options):
    """Return the rig as MJCF. A static body stands in for the builder's world, so that it can be moved too."""
    chain = ""
    for name, (in_parent, in_child, axes) in reversed(CHAIN.items()):
        joints = ""
        for axis in axes:
            attributes = {"type": "ball"}
            if axis in AXES:
                kind, direction, ref, _ = AXES[axis]
                attributes = {"type": kind, "ref": ref, "springref": ref, "range": (ref - TRAVEL, ref + TRAVEL)}
                attributes["axis"] = spatial.rotate(in_child.q, direction)
            joints += element("joint", name=axis, pos=in_child.p, **attributes)
        frame = spatial.compose(in_parent, spatial.invert(in_child))
        chain = element("body", joints + _contents(name) + chain, name=name, **_at(frame))
    base = element("body", _contents("base") + chain, name="base", **_at(placement))
    puck = element("body", '<freejoint name="free"/>' + _contents("puck"), name="puck", **_at(placement * PUCK))
    option = element("option", integrator="implicitfast", **options)
    return f'<mujoco><compiler angle="radian"/>{option}<worldbody>{base}{puck}</worldbody>{extra}</mujoco>'


def oracle(extra, placement=spatial.IDENTITY, **options):
    """Return plain MuJoCo's model of the rig with more elements, and its data in the rig's initial configuration."""
    model = mujoco.MjModel.from_xml_string(rig_mjcf(extra, placement, options))
    data = mujoco.MjData(model)
    for name, (_, _, ref, start) in AXES.items():
        data.joint(name).qpos = ref + start
    in_child = CHAIN["head"][1].q
    data.joint("ball").qpos = wxyz(spatial.qmul(spatial.qmul(in_child, BALL_TURN), spatial.conj(in_child)))
    mujoco.mj_kinematics(model, data)
    return model, data


def _placed(builder, placement):
    """Return the builder to finalize, and where the rig stands in each of its worlds."""
    if placement == "as built":
        return builder, [spatial.IDENTITY]
    scene, poses = (
        kinestage.ModelBuilder(),
        [pose((1.0, -2.0, 0.5), (1, 2, 6), 1.0), pose((-3.0, 0.5, 0.0), angle=-2.0)],
    )
    if placement == "replicate":
        scene.replicate(builder, xforms=poses)
        return scene, poses
    # The first copy fills every table, so that each reference of the second has to be offset.
    for each in poses[::-1]:
        scene.begin_world()
        scene.add_builder(builder, each, label_prefix="rig")
        scene.end_world()
    return scene, poses[::-1]


def assert_same_motion(builder, extra, placement, *, prepare=None, steps=40, **options):
    """Step the builder's rig and plain MuJoCo's under the same random controls, and compare all that they report.

    `prepare(model, data)` may edit MuJoCo's model. Returns the last world's MuJoCo model and data.
    """
    scene, poses = _placed(builder, placement)
    model = scene.finalize()
    solver, state, control = SolverMuJoCo(model, backend="native", threads=1), model.state(), model.control()
    oracles = [oracle(extra, each, **options) for each in poses]
    for mj, data in oracles if prepare else ():
        prepare(mj, data)
    random = np.random.default_rng(5)
    for _ in range(4):
        ctrl = random.uniform(-1.0, 2.0, (len(poses), oracles[0][0].nu))
        control.mujoco.ctrl[:] = ctrl.ravel()
        solver.step(state, state, control, None, None, substeps=steps // 4)
        for (mj, data), inputs in zip(oracles, ctrl):
            data.ctrl = inputs
            mujoco.mj_step(mj, data, steps // 4)

    names = {"actuator_force": "actuator_force", "tendon_length": "ten_length", "sensordata": "sensordata"}
    outputs = solver.outputs(state, control, names)
    for world, (mj, data) in enumerate(oracles):
        mujoco.mj_forward(mj, data)
        assert not data.warning.number.any()
        for name, field in names.items():
            ours = outputs[name].reshape(len(poses), -1)[world]
            np.testing.assert_allclose(ours, getattr(data, field), rtol=1e-7, atol=1e-7, err_msg=name)
        ours = state.body_q.reshape(len(poses), -1, 7)[world]
        np.testing.assert_allclose(ours[:, :3], data.xpos[2:], rtol=0, atol=1e-9)
        np.testing.assert_allclose(spatial.quat_to_matrix(ours[:, 3:]).reshape(-1, 9), data.xmat[2:], rtol=0, atol=1e-9)
    return oracles[-1]
