"""Small hand-built scenes, and ways to run them, for the model and solver tests."""

import numpy as np

import kinestage as ks
from kinestage import spatial
from kinestage.solvers import SolverMuJoCo

NO_CONTACT = ks.ShapeConfig(has_shape_collision=False)
TETRAHEDRON = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], [0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3]


def random_pose(rng, reach=0.3):
    return ks.transform(rng.uniform(-reach, reach, 3), rng.normal(size=4))


def cube_mesh(side):
    corners = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]) * side / 2
    quads = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    return ks.Mesh(corners, [index for a, b, c, d in quads for index in (a, b, c, a, c, d)])


def random_tree(seed, **options):
    """Every joint type, in awkward frames and away from rest, with no contacts."""
    rng = np.random.default_rng(seed)
    builder = ks.ModelBuilder(**options)

    def axis():
        return ks.JointDofConfig(axis=rng.normal(size=3), anchor=rng.uniform(-0.1, 0.1, 3))

    joints = []
    for kind in ["free", *rng.permutation(["revolute", "prismatic", "ball", "fixed", "d6", "free", "stack"])]:
        parent = int(rng.integers(builder.body_count)) if joints else -1
        body = builder.add_link(xform=random_pose(rng), label=f"{kind}{len(joints)}")
        builder.add_shape_box(body, xform=random_pose(rng, 0.1), hx=0.05, hy=0.08, hz=0.11, cfg=NO_CONTACT)
        frames = {"parent_xform": random_pose(rng), "child_xform": random_pose(rng), "label": f"j{len(joints)}"}
        if kind == "free":
            joint = builder.add_joint_free(body, parent=parent, **frames)
        elif kind == "d6":
            joint = builder.add_joint_d6(parent, body, linear_axes=[axis()], angular_axes=[axis(), axis()], **frames)
        elif kind == "stack":
            motions = [(ks.DofType.LINEAR, axis()), (ks.DofType.BALL, axis())]
            joint = builder.add_joint_motions(ks.JointType.D6, parent, body, motions, **frames)
        else:
            extra = {"axis": rng.normal(size=3)} if kind in ("revolute", "prismatic") else {}
            if extra:
                extra["custom_attributes"] = {"mujoco:dof_ref": rng.uniform(-1, 1)}
            joint = getattr(builder, f"add_joint_{kind}")(parent, body, **frames, **extra)
        joints.append(joint)
    builder.add_articulation(joints)
    for kind, coord in set(zip(builder.joint_dof_type, builder.joint_dof_coord)):
        if kind >= ks.DofType.LINEAR:
            builder.joint_q[coord] = np.random.default_rng([seed, coord]).uniform(-0.5, 0.5)
        elif kind == ks.DofType.BALL:
            builder.joint_q[coord : coord + 4] = random_pose(np.random.default_rng([seed, coord])).q
    builder.joint_qd[:] = rng.uniform(-1, 1, builder.joint_dof_count).tolist()
    return builder


def slider(mass=1.0, **joint):
    builder = ks.ModelBuilder(gravity=(0, 0, 0))
    body = builder.add_link(mass=mass, inertia=np.eye(3), label="cart")
    builder.add_articulation([builder.add_joint_prismatic(-1, body, label="rail", **joint)])
    return builder


def dropped(add_shape, height=0.5, **options):
    """One free body over a floor."""
    builder = ks.ModelBuilder(**options)
    builder.add_ground_plane()
    add_shape(builder, builder.add_body(xform=ks.transform((0, 0, height))))
    return builder


def copies(builder, count, **options):
    scene = ks.ModelBuilder()
    scene.replicate(builder, count, **options)
    return scene


def run(model, steps, control=None, state=None, **options):
    model = model if isinstance(model, ks.Model) else model.finalize()
    state = state or model.state()
    SolverMuJoCo(model, **options).step(state, state, control or model.control(), None, None, substeps=steps)
    return state


def assert_same_poses(actual, expected, tolerance=1e-12):
    gap = spatial.transform_multiply(spatial.transform_inverse(expected), actual)
    assert np.abs(gap[..., :3]).max() <= tolerance
    assert np.abs(spatial.quat_to_rotvec(gap[..., 3:])).max() <= tolerance
