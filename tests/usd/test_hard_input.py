"""Malformed and unsupported scenes get an error that names the prim, and leave the builder alone."""

import re
from pathlib import Path

import numpy as np
import pytest
from usd_scenes import BODY, GROUND, ball, compiled, cube, joint, load, locked, mesh, prim, site, text

import kinestage as ks

TRIANGLE = [(0, 0, 0), (1, 0, 0), (0, 1, 0)]
A = cube("a")
HINGE = joint("Revolute", "j", None, "a")


def hinge(*lines, **options):
    return A + joint("Revolute", "x", None, "a", *lines, **options)


def on_hinge(kind, *lines):
    return A + HINGE + site("s") + site("t") + prim(kind, "x", "", *lines)


MALFORMED = [
    *((cube("x", size=size), "size") for size in ("nan", "inf", 0, -1)),
    *((cube("x", f"float physics:mass = {mass}"), "physics:mass") for mass in ("nan", "inf", -1)),
    (cube("x", 'string physics:mass = "heavy"'), "heavy"),
    (cube("x", "float physics:velocity = 1"), "3 numbers"),
    (cube("x", "float3 physics:diagonalInertia = (1, -1, 1)"), "diagonalInertia"),
    (cube("x", "double[] newton:inertia = [1, 2]"), "2 entries"),
    (cube("x", "double[] newton:inertia = [1, 1, 1, 5, 0, 0]"), "positive definite"),
    (cube("x", scale=(1, 0, 1)), "scale"),
    (cube("x", at=(np.nan, 0, 0)), "NaN"),
    (cube("x", scale=(np.inf, 1, 1)), "infinite"),
    (cube("x", "int mjc:condim = 2"), "condim"),
    (cube("x", "double[] mjc:solref = [1, 2, 3]"), "at most 2"),
    (prim("Capsule", "x", BODY, 'token axis = "W"'), "X, Y, Z"),
    (prim("Scope", "x", "PhysicsRigidBodyAPI"), "Xformable"),
    (prim("PhysicsScene", "x", "", "int newton:timeStepsPerSecond = 0"), "positive"),
    (mesh("x", TRIANGLE, [(0, 1, 7)]), "from 0 to 2"),
    (mesh("x", [], []), "0 points"),
    (mesh("x", [(np.nan, 0, 0), *TRIANGLE], [(1, 2, 3)]), "finite"),
    (mesh("x", TRIANGLE, [(0, 1, 2)]).replace("[3]", "[4]"), "add up to 4"),
    (A + joint("Revolute", "x", "gone", "a"), "/gone"),
    (A + joint("Revolute", "x", "a", "a"), "same prim"),
    (hinge("float physics:lowerLimit = 2", "float physics:upperLimit = 1"), "lowerLimit"),
    (hinge("quatf physics:localRot0 = (0, 0, 0, 0)"), "localRot0"),
    (hinge("float newton:damping = -1"), "newton:damping"),
    (hinge("rel newton:mimicJoint = </a>", schemas="NewtonMimicAPI"), "another enabled joint"),
    (hinge(schemas="MjcEqualityWeldAPI"), "fixed joint"),
    (on_hinge("MjcActuator"), "mjc:target"),
    (on_hinge("MjcActuator", "rel mjc:target = </j>", 'token mjc:ctrlLimited = "true"'), "ctrlRange"),
    (on_hinge("MjcTendon", "rel mjc:path = [</s>, </t>]", "int[] mjc:path:indices = [0, 2]"), "indices"),
    (on_hinge("MjcTendon", "rel mjc:path = [</s>, </a>]"), "sites, spheres and cylinders"),
    (
        on_hinge("MjcTendon", 'token mjc:type = "fixed"', "rel mjc:path = </j>", "double[] mjc:path:coef = [1, 2]"),
        "coef",
    ),
    (on_hinge("MjcKeyframe", "double[] mjc:qpos = [1, 2]"), "needs 1"),
]
UNSUPPORTED = [
    (prim("TetMesh", "x", "PhysicsVolumeDeformableSimAPI"), "deformable"),
    (prim("Mesh", "x", "PhysxParticleClothAPI"), "deformable"),
    (prim("PhysxPhysicsGearJoint", "x"), "GearJoint"),
    (prim("NewtonActuator", "x"), "Newton actuators"),
    (prim("BasisCurves", "x", "PhysicsCollisionAPI"), "cannot collide"),
    (prim("Plane", "x", BODY), "infinite"),
    (cube("x", "int physxRigidBody:lockedPosAxis = 1"), "D6"),
    (cube("x", schemas=BODY + " PhysxTendonAttachmentRootAPI:t"), "spatial tendons"),
    (on_hinge("MjcActuator", "rel mjc:target = </j>", 'token mjc:dynType = "user"'), "callback"),
]


@pytest.mark.parametrize(
    ("error", "prims", "cause"),
    [(ks.InvalidPhysicsError, *each) for each in MALFORMED]
    + [(ks.UnsupportedPhysicsError, *each) for each in UNSUPPORTED],
    ids=lambda value: value if isinstance(value, str) and len(value) < 32 else "",
)
@pytest.mark.filterwarnings("error")
def test_the_error_names_the_prim_and_the_cause(error, prims, cause):
    builder = ks.ModelBuilder()
    with pytest.raises(error, match=f"/x: .*{cause}"):
        builder.add_usd(text(prims))
    assert (builder.body_count, builder.shape_count, builder.settings.adopted) == (0, 0, False)


def test_one_error_lists_every_offender():
    with pytest.raises(ks.UnsupportedPhysicsError, match=r"(?s)/a, /b: deformable.*/c: a PhysxPhysicsGearJoint"):
        load(
            *(prim("Mesh", name, "PhysicsSurfaceDeformableSimAPI") for name in "ab"), prim("PhysxPhysicsGearJoint", "c")
        )


@pytest.mark.parametrize("unit", ["0", "-1", "nan"])
def test_units_must_be_positive(unit):
    with pytest.raises(ks.InvalidPhysicsError, match="metersPerUnit"):
        load(A, header=f"metersPerUnit = {unit}")


def test_an_empty_stage_imports_as_nothing(caplog):
    assert load().body_count == 0
    assert [record.diagnostic_code for record in caplog.records] == ["no-bodies"]


def test_names_stay_text(tmp_path):
    path = tmp_path / "größe 1.usda"
    path.write_text(
        text(cube("würfel"), joint("Revolute", "关节", None, "würfel")), encoding="utf-8-sig", newline="\r\n"
    )
    maps = ks.ModelBuilder().add_usd(path)
    assert (maps["path_body_map"], maps["path_joint_map"]) == ({"/würfel": 0}, {"/关节": 0})


def test_bodies_nested_a_thousand_deep():
    nest = ""
    for _ in range(1000):
        nest = ball("b", nest, at=(0.2, 0, 0))
    assert load(nest).body_q[-1, 0] == pytest.approx(200)


TETRAHEDRON = [*TRIANGLE, (0, 0, 1)], [(0, 2, 1), (0, 1, 3), (1, 2, 3), (2, 0, 3)]
VALID = text(
    prim(
        "PhysicsScene",
        "scene",
        "MjcSceneAPI",
        "float physics:gravityMagnitude = 9",
        "int newton:timeStepsPerSecond = 500",
    ),
    GROUND,
    prim(
        "Material",
        "m",
        "PhysicsMaterialAPI",
        "float physics:dynamicFriction = 0.5",
        "float newton:contactStiffness = 900",
    ),
    cube(
        "a",
        "float physics:mass = 2",
        "float3 physics:diagonalInertia = (1, 1, 1)",
        site("s"),
        at=(0, 0, 1),
        scale=(1, 2, 1),
    ),
    prim(
        "Capsule",
        "b",
        BODY,
        "double height = 0.3",
        "double radius = 0.1",
        "rel material:binding:physics = </m>",
        site("s"),
        turn=(0, 0, 0, 1),
    ),
    mesh("c", *TETRAHEDRON, "double[] mjc:solref = [0.02, 1]", schemas=BODY, at=(2, 0, 0), scale=(1, 1, 1)),
    mesh("d", TRIANGLE, [(0, 1, 2)], at=(4, 0, 0)),
    joint(
        "Revolute",
        "j",
        None,
        "a",
        "float physics:lowerLimit = -9",
        "float drive:angular:physics:stiffness = 2",
        pos0=(0, 0, 1),
        schemas="PhysicsDriveAPI:angular",
    ),
    joint(
        "Prismatic",
        "k",
        "a",
        "b",
        "rel newton:mimicJoint = </j>",
        "float newton:mimicCoef1 = 2",
        pos1=(0, 0, 1),
        axis="Z",
        schemas="NewtonMimicAPI",
    ),
    joint("", "l", "b", "c", locked("transX", "rotY"), pos0=(2, 0, 0)),
    joint(
        "Spherical",
        "n",
        "c",
        "a",
        "float physics:coneAngle0Limit = 30",
        "float physics:coneAngle1Limit = 30",
        pos1=(2, 0, -1),
    ),
    joint("Distance", "o", None, "c", "float physics:maxDistance = 3"),
    prim(
        "MjcTendon",
        "t",
        "",
        "rel mjc:path = [</a/s>, </b/s>]",
        "int[] mjc:path:indices = [0, 1]",
        "double mjc:range:max = 2",
    ),
    prim("MjcActuator", "u", "", "rel mjc:target = </t>", "double[] mjc:gear = [2]", "double mjc:ctrlRange:max = 1"),
)
REPLACEMENTS = {
    r"(?<![\w:.])-?\d[\d.]*": ["0", "-1", "nan", "inf", "-inf", "1e30", "1e-30", "7"],
    r"</[\w/]+>": ["</gone>", "</a>", "</b/s>", "</j>", "</k>", "</m>", "</u>", "</scene>", "</a.size>"],
    r"(?<=def )\w+": [
        "Xform",
        "Mesh",
        "Plane",
        "Cone",
        "PhysicsJoint",
        "PhysicsFixedJoint",
        "MjcTendon",
        "PointInstancer",
    ],
    r"(?<== )\[[^\]]*\]": ["[]", "[1]", "['MjcSiteAPI']", "['PhysicsRigidBodyAPI']", "['MjcEqualityJointAPI']"],
    r"(?m)^(?:float|double|int|rel|point3f)\S* (\S+) = .*$": [
        "",
        r'string \1 = "x"',
        r"float2 \1 = (1, 2)",
        r"int[] \1 = [1]",
        r"rel \1 = </a>",
    ],
}


def mutated(rng):
    source = VALID
    for _ in range(rng.integers(1, 3)):
        pattern = rng.choice(list(REPLACEMENTS))
        matches = list(re.finditer(pattern, source))
        match = matches[rng.integers(len(matches))]
        source = source[: match.start()] + match.expand(rng.choice(REPLACEMENTS[pattern])) + source[match.end() :]
    return source[: rng.integers(6, len(source))] if rng.random() < 0.03 else source


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(4))
def test_a_mutated_scene_is_imported_whole_or_refused(seed):
    rng, imported = np.random.default_rng(seed), 0
    for _ in range(75):
        builder = ks.ModelBuilder()
        try:
            builder.add_usd(mutated(rng))
            model = builder.finalize()
            assert np.isfinite(model.state().body_q).all()
            assert np.isfinite(model.body_inertia).all()
            compiled(model)
            imported += 1
        except (ks.InvalidPhysicsError, ks.UnsupportedPhysicsError):
            pass
    assert 10 < imported < 70


def test_the_manual_lists_every_diagnostic_code():
    root = Path(ks.__file__).parent
    sources = (root / "bridge" / "usd.py").read_text() + "".join(
        path.read_text() for folder in ("stage", "bridge/importer") for path in (root / folder).glob("*.py")
    )
    found = set(re.findall(r'"([a-z]+(?:-[a-z]+)+)"', sources)) - {"utf-8-sig"}
    manual = (Path(__file__).parents[2] / "docs" / "usd.md").read_text()
    assert len(found) > 20
    assert {code for code in found if f"`{code}`" not in manual} == set()
