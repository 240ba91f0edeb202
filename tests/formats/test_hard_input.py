import codecs
import os
import pickle
import re

import numpy as np
import pytest
from formats.mjcf_oracle import build, our_run
from formats.mjcf_scenes import ARM, SCENES, dropped, mjcf, obj, write
from formats.urdf_text import ROBOT, joint, link, mesh_part, urdf

import kinestage as ks

INVALID, UNSUPPORTED = ks.InvalidPhysicsError, ks.UnsupportedPhysicsError
BALL = dropped('size=".1"')


def including(name):
    return f'<mujoco><include file="{name}"/></mujoco>'


def attaching(name):
    return mjcf("", f'<asset><model name="m" file="{name}"/></asset>')


def copies(count, inside):
    return f'<replicate count="{count}">{inside}</replicate>'


BAD_MJCF = [
    ("", INVALID, "empty"),
    (b"\x89PNG\0\1", INVALID, "not XML"),
    (mjcf(ARM)[:300], INVALID, "parse error"),
    (ROBOT, INVALID, "add_urdf"),
    (mjcf('<body><geom sise=".1"/></body>'), INVALID, "sise"),
    (mjcf('\n<body pos="0 nan 0"/>'), INVALID, 'line 2, <body>: pos="0 nan 0"'),
    (mjcf(dropped('size="inf"')), INVALID, 'size="inf"'),
    (mjcf(dropped('name="g" size="0"')), INVALID, "size 0 must be positive.*'g'"),
    (mjcf(dropped('name="g" size=".1" mass="-1"')), INVALID, "mass.*negative.*'g'"),
    (mjcf(dropped('name="g" size=".1" friction="-1"')), INVALID, "'g'.*mu -1"),
    (mjcf('<body><joint name="j" armature="-.1"/><geom size="1"/></body>'), INVALID, "'j'.*armature -0.1"),
    (mjcf(BALL, '<option timestep="0"/>'), INVALID, "timestep"),
    (mjcf(BALL, '<actuator><motor joint="ghost"/></actuator>'), INVALID, "ghost"),
    (SCENES["servos"].replace('pos=".1 0 0"', 'pos=".1 2e9 0"'), INVALID, "length range of actuator 9"),
    (including("gone.xml"), FileNotFoundError, "gone.xml"),
    (including("a.xml"), INVALID, "cycle: a.xml -> a.xml"),
    ({"a.xml": including("b.xml"), "b.xml": including("a.xml")}, INVALID, "cycle: b.xml -> a.xml -> b.xml"),
    ({"a.xml": attaching("d/b.xml"), "d/b.xml": attaching("../a.xml")}, INVALID, "cycle"),
    ({"a.xml": including("b.xml"), "b.xml": ""}, INVALID, "b.xml: it is empty"),
    (mjcf(copies(10**9, '<geom size="1"/>')), UNSUPPORTED, "<replicate>.*elements"),
    (mjcf(copies(100, copies(100, BALL))), UNSUPPORTED, "10000 bodies"),
    (
        {
            "a.xml": attaching("b.xml").replace(
                "<worldbody>", "<worldbody>" + copies(99, '<attach model="m" prefix="p"/>')
            )
        }
        | {"b.xml": mjcf(copies(99, BALL))},
        UNSUPPORTED,
        "bodies",
    ),
    (mjcf("<body>" * 2000 + "</body>" * 2000), UNSUPPORTED, "nested"),
    (mjcf(BALL, '<size nkey="2000000000"/>'), UNSUPPORTED, "keyframes"),
    (mjcf("", '<asset><hfield name="h" nrow="40000" ncol="40000" size="1 1 1 1"/></asset>'), UNSUPPORTED, "hfield"),
    (mjcf('<flexcomp name="cloth" count="3 3 1" dim="2"/>'), UNSUPPORTED, "flex 'cloth'"),
    (mjcf(BALL, '<extension><plugin plugin="acme.magnet"/></extension>'), UNSUPPORTED, "acme.magnet"),
    (
        mjcf(
            ARM,
            '<extension><plugin plugin="mujoco.pid"/></extension>'
            '<actuator><plugin joint="elbow" plugin="mujoco.pid"/></actuator>',
        ),
        UNSUPPORTED,
        "mujoco.pid",
    ),
]

PAIR = link("a") + link("b")
BAD_URDF = [
    ("", INVALID, "empty"),
    (ROBOT[:400], INVALID, "not well-formed.*line"),
    (mjcf(ARM), INVALID, "add_mjcf"),
    (urdf(), INVALID, "no link"),
    (urdf("<xacro:arm/>"), INVALID, "xacro"),
    (urdf(link("a", mass="${m}")), INVALID, "xacro: name 'm' is not defined"),
    (urdf(link("a", mass="$(arg m)")), INVALID, "xacro_args={'m'"),
    (urdf('<xacro:include filename="$(find p)/a.xacro"/>'), FileNotFoundError, "a.xacro.*packages={'p'"),
    (urdf('<xacro:include filename="a.xml"/>'), INVALID, "xacro.*recursion"),
    (urdf(link("a", mass="${[each.__class__ for each in [1]]}")), INVALID, "may not use the attribute __class__"),
    (urdf(link("a").replace('iyy="0.1"', "")), INVALID, "link 'a'.*iyy"),
    (urdf(link("a", origin='<origin xyz="0,1 0,2 0,3"/>')), INVALID, "decimal points"),
    (urdf(link("a", origin='<origin rpy="1 0 0" quat_xyzw="0 0 0 1"/>')), INVALID, "both rpy and quat_xyzw"),
    (urdf(link("a")) + link("b"), INVALID, "junk after"),
    (urdf("<deformable/>"), UNSUPPORTED, "deformable"),
    ('<?xml version="1.0" encoding="klingon"?>' + ROBOT, INVALID, "klingon"),
    (urdf(link("a"), link("a")), INVALID, "two links are named 'a'"),
    (urdf(link("a", mass="nan")), INVALID, "link 'a'.*mass"),
    (urdf(link("a", mass=-1)), INVALID, "link 'a'.*non-negative"),
    (urdf(link("a", mass="1,5")), INVALID, 'value="1,5"'),
    (ROBOT.replace('radius=".1"', 'radius="0"'), INVALID, "link 'base'.*positive"),
    (ROBOT.replace('<sphere radius=".1"/>', "<cone/>"), INVALID, "geometry"),
    (ROBOT.replace('xyz="0 1 1"', 'xyz="0 0 0"'), INVALID, "'shoulder'.*axis"),
    (ROBOT.replace('xyz="0 .1 .5"', 'xyz="0 .1"'), INVALID, "joint 'shoulder'.*3 finite numbers"),
    (ROBOT.replace('joint="shoulder"', 'joint="ghost"'), INVALID, "mimics 'ghost'"),
    (ROBOT.replace('joint="shoulder"', 'joint="flange"'), INVALID, "mimics 'flange'"),
    (ROBOT.replace("<dynamics", '<mimic joint="grip"/><dynamics'), INVALID, "shoulder -> grip -> shoulder"),
    (urdf(PAIR, joint("j", "hinge", "a", "b")), INVALID, "'hinge'.*revolute"),
    (urdf(PAIR, joint("j", "fixed", "a", "c")), INVALID, "child 'c'"),
    (urdf(PAIR, joint("j", "fixed", "a", "a")), INVALID, "cycle.*a -> a"),
    (urdf(PAIR, joint("j", "fixed", "a", "b"), joint("k", "fixed", "b", "a")), INVALID, "cycle.*a -> b -> a"),
    (urdf(PAIR, joint("j", "fixed", "a", "b"), joint("k", "fixed", "a", "b")), INVALID, "both 'j' and 'k'"),
    (urdf(link("a", mesh_part("collision", "package://p/a.stl"))), FileNotFoundError, "packages={'p'"),
    (urdf(*(link(i) + joint(i, "fixed", i, i + 1) for i in range(1100)), link(1100)), UNSUPPORTED, "deep"),
]


def used_builder():
    builder = ks.ModelBuilder()
    builder.add_shape_sphere(builder.add_body())
    return builder


def snapshot(builder):
    return pickle.dumps((builder.settings, {name: t.count for name, t in builder.tables.by_name.items() if t.count}))


@pytest.mark.parametrize(
    ("method", "files", "error", "words"),
    [pytest.param("add_mjcf", *case, id=f"mjcf {case[2]}") for case in BAD_MJCF]
    + [pytest.param("add_urdf", *case, id=f"urdf {case[2]}") for case in BAD_URDF],
)
def test_bad_files_are_refused_by_cause(method, files, error, words, tmp_path, monkeypatch, capfd):
    path = write(tmp_path, files if isinstance(files, dict) else {"a.xml": files})
    monkeypatch.chdir(tmp_path)
    builder, present = used_builder(), os.listdir()
    before = snapshot(builder)
    with pytest.raises(error, match=words):
        getattr(builder, method)(path)
    assert snapshot(builder) == before
    assert os.listdir() == present
    assert not any(capfd.readouterr())


@pytest.mark.parametrize("method", ["add_mjcf", "add_urdf"])
def test_sources_that_are_no_file(method, tmp_path):
    add = getattr(ks.ModelBuilder(), method)
    for source, error in (
        (tmp_path / "gone.xml", FileNotFoundError),
        (tmp_path, OSError),
        (3, TypeError),
        ("", INVALID),
    ):
        with pytest.raises(error):
            add(source)


def test_words_that_look_like_trouble_are_not():
    world = (
        '<!-- <flexcomp/> <replicate count="999999999"> -- --><body name="nan" mocap="true"><site name="inf"/></body>'
    )
    assert build(mjcf(world, "<default><flex/></default>")).body_label == ["nan"]


MESHED = {
    ".xml": mjcf(ARM + dropped('type="mesh" mesh="m"'), '<asset><mesh name="m" file="größe/石.obj"/></asset>'),
    ".urdf": ROBOT.replace("</link>", mesh_part("collision", "größe/石.obj") + "</link>", 1),
}


@pytest.mark.parametrize("suffix", MESHED)
def test_marks_line_ends_and_names_change_nothing(suffix, tmp_path, monkeypatch):
    text = '<?xml version="1.0"?>\n' + re.sub(r'"(lower|arm)"', '"Ünterarm 腕"', MESHED[suffix])
    saved = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
    folder = tmp_path / "ordner ü 場所"
    write(folder, {f"clean{suffix}": text, "mödel.TXT": saved, "größe/石.obj": obj().replace(b"\n", b"\r\n")})
    monkeypatch.chdir(folder)
    runs = []
    for source in (folder / f"clean{suffix}", "mödel.TXT", saved.decode()):
        builder = ks.ModelBuilder()
        (builder.add_mjcf if suffix == ".xml" else builder.add_urdf)(source)
        assert builder.body_label[1] == "Ünterarm 腕"
        runs.append(our_run(builder.finalize(), np.zeros((5, 0)))[0])
    np.testing.assert_array_equal(runs[1:], runs[:1] * 2)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16", "Shift_JIS"])
def test_each_file_is_read_in_the_encoding_that_it_declares(encoding, tmp_path):
    name, declaration = "腕" if encoding == "Shift_JIS" else "é", f'<?xml version="1.0" encoding="{encoding}"?>'
    attached = '<asset><model name="m" file="d/c.xml"/></asset><include file="b.xml"/>'
    texts = {
        "a.xml": mjcf(f'<body name="a{name}"/><attach model="m" body="c{name}" prefix=""/>', attached),
        "b.xml": mjcf(f'<body name="b{name}"/>'),
        "d/c.xml": mjcf(f'<body name="c{name}"/>'),
        "r.urdf": urdf(link(name)),
    }
    path = write(tmp_path, {file: (declaration + text).encode(encoding) for file, text in texts.items()})
    assert sorted(build(path).body_label) == [letter + name for letter in "abc"]
    assert build(tmp_path / "r.urdf").body_label == build(declaration + texts["r.urdf"]).body_label == [name]


NUMBERS = ("0", "-1", "nan", "inf", "1e308", "1e-320", "2000000000", "", "x", "1 2")


def mutate(text, rng):
    """Cut the text short, drop or double an element, or change a number or a name."""
    pattern, options = [
        (r"(?s)(?<=.).+\Z", ("",)),
        (r"<[^<>]*/>", ("", r"\g<0>\g<0>")),
        (r' \w+="[^"]*"', ("",)),
        (r'(?<=[" ])-?[\d.]+(?=[" ])', NUMBERS),
        (r'(?<=[" ])-?[\d.]+(?=[" ])', NUMBERS),
        (r'(?<=")[a-z]\w*(?=")', ("world", "ghost", "", "upper", "base")),
    ][rng.integers(6)]
    start = rng.integers(len(text))
    match = re.compile(pattern).search(text, start) or re.search(pattern, text)
    return text[: match.start()] + match.expand(rng.choice(options)) + text[match.end() :] if match else text


MUTATED = ["tendons", "servos", "equalities", "sensors", "actuators with several inputs", "joint stacks", "urdf"]


@pytest.mark.parametrize("name", MUTATED)
def test_mutated_files_import_or_are_refused(name):
    rng, outcomes = np.random.default_rng(MUTATED.index(name)), set()
    for _ in range(40):
        text, builder = mutate(SCENES.get(name, ROBOT), rng), used_builder()
        before = snapshot(builder)
        try:
            (builder.add_urdf if name == "urdf" else builder.add_mjcf)(text)
        except (INVALID, UNSUPPORTED):
            assert snapshot(builder) == before
            outcomes.add("refused")
        else:
            assert np.isfinite(builder.finalize().tables.read("body_q")).all()
            outcomes.add("imported")
    assert outcomes == {"refused", "imported"}
