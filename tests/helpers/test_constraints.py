"""Tendons, contact pairs and equalities against the same MJCF elements in plain MuJoCo."""

import itertools

import mujoco as mj
import numpy as np
import pytest
from helpers.twins import PLACEMENTS, assert_same_motion, build_rig, element, pose, rig_mjcf, wxyz

import kinestage
from kinestage import spatial
from kinestage.solvers import SolverMuJoCo, mujoco
from kinestage.solvers.mujoco import JointAxis, ObjectRef, TendonWrapGeom, TendonWrapPulley, TendonWrapSite

everywhere = pytest.mark.parametrize("placement", PLACEMENTS)

SOFT = {"solref": (0.05, 0.8), "solimp": (0.8, 0.9, 0.01, 0.4, 3.0)}
TENDON_SETTINGS = {
    "defaults and a spring": {"stiffness": 20.0},
    "everything": {
        "stiffness": 15.0,
        "damping": 0.7,
        "frictionloss": 0.3,
        "limited": True,
        "limit_range": (0.3, 0.5),
        "margin": 0.02,
        "solref_limit": (-200.0, -20.0),
        "solimp_limit": SOFT["solimp"],
        "solref_friction": (0.03, 1.0),
        "solimp_friction": (0.7, 0.8, 0.002, 0.5, 2.0),
        "springlength": (0.2, 0.25),
    },
}


def tendon_attributes(settings):
    return {key.replace("limit_range", "range").replace("_", ""): value for key, value in settings.items()}


def path_of(rig, steps):
    """Return the helper's path and the MJCF children for sites' names, (geom, sidesite) pairs and divisors."""
    path, children = [], ""
    for step in steps:
        if isinstance(step, str):
            path.append(TendonWrapSite(getattr(rig, step)))
            children += element("site", site=step)
        elif isinstance(step, tuple):
            path.append(TendonWrapGeom(*(getattr(rig, name) for name in step)))
            children += element("geom", **dict(zip(("geom", "sidesite"), step)))
        else:
            path.append(TendonWrapPulley(step))
            children += element("pulley", divisor=step)
    return path, children


@everywhere
@pytest.mark.parametrize("name", TENDON_SETTINGS)
def test_tendons_match_mjcf(name, placement):
    builder, rig = build_rig()
    settings, attributes = TENDON_SETTINGS[name], tendon_attributes(TENDON_SETTINGS[name])
    joints = [(rig.hinge, 0.5), (rig.slide, -2.0), (JointAxis(rig.d6, 2), 0.8), (JointAxis(rig.d6, 0), 1.0)]
    assert mujoco.add_tendon_fixed(builder, joints, armature=0.2, **settings) == 0
    children = "".join(element("joint", joint=j, coef=c) for j, (_, c) in zip(("hinge", "slide", "yaw", "x"), joints))
    elements = element("fixed", children, armature=0.2, **attributes)
    paths = [
        ("arm_site", "head_site", "fore_site"),
        ("post", ("drum", "beside"), "puck_site"),
        (2.0, "post", ("globe",), "puck_site", 3.0, "arm_site", "head_site"),
    ]
    for row, steps in enumerate(paths, 1):
        path, children = path_of(rig, steps)
        assert mujoco.add_tendon_spatial(builder, path, **settings) == row
        elements += element("spatial", children, **attributes)
    _, data = assert_same_motion(builder, f"<tendon>{elements}</tendon>", placement)
    assert (data.wrap_obj >= 0).any(), "no tendon touches its shape"


def test_a_path_is_accepted_exactly_where_mujoco_compiles_it():
    builder, rig = build_rig()
    steps = ("post", "arm_site", ("drum", "beside"), ("globe",), 2.0)
    paths = [path for size in (1, 2, 3) for path in itertools.product(steps, repeat=size)]
    paths += [("post", *middle, "puck_site") for middle in itertools.product(steps, repeat=2)]
    for each in paths:
        path, children = path_of(rig, each)
        try:
            mj.MjModel.from_xml_string(rig_mjcf(f"<tendon><spatial>{children}</spatial></tendon>", pose((0, 0, 0)), {}))
        except ValueError:
            with pytest.raises(ValueError, match=r"path\[\d\]"):
                mujoco.add_tendon_spatial(builder, path)
        else:
            mujoco.add_tendon_spatial(builder, path)


def test_chain_of_cylinders_is_longer_than_the_straight_line():
    builder = kinestage.ModelBuilder()
    body = builder.add_body(xform=pose((3, 0, 0)), mass=1.0, inertia=np.eye(3))
    path = [TendonWrapSite(builder.add_site(-1))]
    for x in (1, 2):
        idler = builder.add_shape_cylinder(-1, xform=pose((x, 0, 0)), radius=0.5)
        path.append(TendonWrapGeom(idler, builder.add_site(-1, xform=pose((x, 1, 0)))))
    mujoco.add_tendon_spatial(builder, [*path, TendonWrapSite(builder.add_site(body))])
    model = builder.finalize()
    length = SolverMuJoCo(model).outputs(model.state(), None, ["tendon_length"]).tendon_length
    assert length[0] == pytest.approx(2 * (np.sqrt(0.75) + 0.5 * np.pi / 6) + 1)  # two tangents, two arcs, the top


@everywhere
@pytest.mark.parametrize("condim", [1, 3, 4, 6])
def test_pairs_match_mjcf(condim, placement):
    builder, rig = build_rig(cone="elliptic")
    settings = SOFT | {"condim": condim, "solreffriction": (0.04, 1.0), "margin": 0.01, "gap": 0.005}
    settings["friction"] = (0.05, 0.08, 0.01, 0.002, 0.003)
    # The first pair is filtered out twice over: by its flags, and as parent and child.
    assert mujoco.add_contact_pair(builder, rig.knob, rig.block, **settings) == 0
    assert mujoco.add_contact_pair(builder, rig.floor, rig.puck_geom) == 1
    elements = element("pair", geom1="knob", geom2="block", **settings)
    elements += element("pair", geom1="floor", geom2="puck_geom", solreffriction=(0.02, 1.0))
    touching = []

    def count_contacts(model, data):
        mj.mj_collision(model, data)
        touching.append(data.ncon)

    assert_same_motion(builder, f"<contact>{elements}</contact>", placement, prepare=count_contacts, cone="elliptic")
    assert set(touching) == {2}


def hold_at_start(model, data):
    """MuJoCo closes an equality at qpos0; make its only one hold in the configuration of `data` instead."""
    first, second = ((*data.xpos[b], *np.roll(data.xquat[b], -1)) for b in (model.eq_obj1id[0], model.eq_obj2id[0]))
    relative = spatial.compose(spatial.invert(first), second)
    if model.eq_type[0] == mj.mjtEq.mjEQ_WELD:
        model.eq_data[0, 3:10] = (*relative[:3], *wxyz(relative[3:]))
    else:
        model.eq_data[0, 3:6] = spatial.compose(spatial.invert(relative), (*model.eq_data[0, :3], 0, 0, 0, 1))[:3]


BODY_PAIRS = [("head", "puck"), ("wrist", "base"), ("base", "head"), ("head", "arm")]


@everywhere
@pytest.mark.parametrize(("first", "second"), BODY_PAIRS)
@pytest.mark.parametrize(
    ("tag", "arguments"), [("connect", {"anchor": (0.1, -0.2, 0.3)}), ("weld", {"torquescale": 0.3})]
)
def test_connect_and_weld_hold_the_initial_pose(tag, arguments, first, second, placement):
    builder, rig = build_rig()
    getattr(mujoco, f"add_equality_{tag}")(builder, getattr(rig, first), getattr(rig, second), **arguments, **SOFT)
    extra = f"<equality>{element(tag, body1=first, body2=second, **arguments, **SOFT)}</equality>"
    assert_same_motion(builder, extra, placement, prepare=hold_at_start)


@everywhere
@pytest.mark.parametrize(("first", "second"), BODY_PAIRS[:3])
def test_weld_with_a_pose_matches_mjcf(first, second, placement):
    builder, rig = build_rig()
    relpose = pose((0.1, 0.3, 0.8), (1, 2, -1), 0.9)
    mujoco.add_equality_weld(builder, getattr(rig, first), getattr(rig, second), relpose=(relpose.p, relpose.q), **SOFT)
    weld = element("weld", body1=first, body2=second, relpose=(*relpose.p, *wxyz(relpose.q)), **SOFT)
    assert_same_motion(builder, f"<equality>{weld}</equality>", placement)


@everywhere
@pytest.mark.parametrize("tag", ["connect", "weld"])
def test_site_endpoints_match_mjcf(tag, placement):
    builder, rig = build_rig()
    add, elements = getattr(mujoco, f"add_equality_{tag}"), ""
    for first, second, active in [
        ("head_site", "post", True),
        ("puck_site", "arm_site", True),
        ("post", "arm_site", False),
    ]:
        add(builder, ObjectRef.site(getattr(rig, first)), ObjectRef.site(getattr(rig, second)), enabled=active, **SOFT)
        elements += element(tag, site1=first, site2=second, active=active, **SOFT)
    assert_same_motion(builder, f"<equality>{elements}</equality>", placement)


@everywhere
def test_joint_and_tendon_equalities_match_mjcf(placement):
    builder, rig = build_rig()
    coupling = mujoco.add_tendon_fixed(builder, [(rig.slide, 1.5)])
    path, children = path_of(rig, ("post", "puck_site"))
    cord = mujoco.add_tendon_spatial(builder, path)
    quartic = (0.02, 0.5, -0.3, 0.2, 0.4)
    rows = [
        mujoco.add_equality_joint(builder, JointAxis(rig.d6, 1), rig.hinge, polycoef=quartic, **SOFT),
        mujoco.add_equality_joint(builder, JointAxis(rig.d6, 2), JointAxis(rig.d6, 0)),
        mujoco.add_equality_joint(builder, rig.hinge, rig.slide, polycoef=(0.1,)),
        mujoco.add_equality_tendon(builder, coupling, cord, polycoef=quartic),
        mujoco.add_equality_tendon(builder, cord, polycoef=(-0.05,), **SOFT),
    ]
    assert rows == list(range(5))
    tendons = element("fixed", '<joint joint="slide" coef="1.5"/>', name="coupling")
    tendons += element("spatial", children, name="cord")
    equalities = [
        element("joint", joint1="pitch", joint2="hinge", polycoef=quartic, **SOFT),
        element("joint", joint1="yaw", joint2="x"),
        element("joint", joint1="hinge", joint2="slide", polycoef=(0.1, 0, 0, 0, 0)),
        element("tendon", tendon1="coupling", tendon2="cord", polycoef=quartic),
        element("tendon", tendon1="cord", polycoef=(-0.05, 0, 0, 0, 0), **SOFT),
    ]
    assert_same_motion(builder, f"<tendon>{tendons}</tendon><equality>{''.join(equalities)}</equality>", placement)


def test_worlds_can_refer_to_global_shapes():
    builder = kinestage.ModelBuilder()
    floor, hook = builder.add_ground_plane(), builder.add_site(-1, xform=pose((0, 0, 2)))
    for height in (0.099, 0.5):
        builder.begin_world()
        body = builder.add_body(xform=pose((0, 0, height)))
        ball, eye = builder.add_shape_sphere(body, radius=0.1), builder.add_site(body)
        mujoco.add_contact_pair(builder, floor, ball, condim=1, label="landing")
        mujoco.add_tendon_spatial(builder, [TendonWrapSite(hook), TendonWrapSite(eye)], label="cord")
        builder.end_world()
    model = builder.finalize()
    outputs = SolverMuJoCo(model).outputs(model.state(), None, ["tendon_length", "contacts"])
    np.testing.assert_allclose(outputs.tendon_length, [1.901, 1.5])
    assert outputs.contacts.world.tolist() == [0]
