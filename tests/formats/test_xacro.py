import pytest
from formats.mjcf_oracle import build
from formats.mjcf_scenes import stl, write
from formats.urdf_text import joint, link, mesh_part, urdf

import kinestage as ks

FILES = {
    "src/checkout/urdf/r.urdf.xacro": urdf(
        '<xacro:arg name="side" default="left"/><xacro:arg name="tool" default="false"/>',
        '<xacro:include filename="$(find bot)/urdf/parts/*.xacro"/>',
        '<xacro:include filename="$(find absent)/a.xacro" optional="true"/>',
        "<gazebo><plugin>$(find absent)/controllers.yaml</plugin></gazebo>",
        '<link name="base"/><xacro:limb name="$(arg side)" parent="base"/>',
        """<xacro:if value="${'$(arg tool)' == 'true'}"><xacro:limb name="größe" parent="$(arg side)"/></xacro:if>""",
    ),
    "src/checkout/package.xml": "<package><name>bot</name></package>",
    "src/checkout/urdf/parts/limb.xacro": urdf(
        """<xacro:property name="sizes" value="${xacro.load_yaml('$(find bot)/sizes.yaml')}"/>""",
        '<xacro:macro name="limb" params="name parent"><!-- a -- b -->',
        link("${name}", mesh_part("collision", "file://$(find meshes)/a.stl"), mass="${2 * sizes.mass}"),
        joint("${name}_joint", "continuous", "${parent}", "${name}", '<origin xyz="0 0 ${sizes.turn / pi}"/>'),
        "</xacro:macro>",
    ),
    "src/checkout/sizes.yaml": "mass: 1.5\nturn: !degrees 90",
    "elsewhere/a.stl": stl(),
}


@pytest.mark.parametrize(
    ("arguments", "labels"), [(None, ["left"]), ({"side": "right", "tool": True}, ["right", "größe"])]
)
def test_macros_includes_and_arguments(arguments, labels, tmp_path, caplog, capfd):
    builder = ks.ModelBuilder()
    builder.add_urdf(write(tmp_path, FILES), packages={"meshes": tmp_path / "elsewhere"}, xacro_args=arguments)
    assert list(builder.body_label) == ["base", *labels]
    assert (builder.body_mass[1], builder.body_q[1][2], builder.shape_count) == (3, 0.5, len(labels))
    assert not caplog.records
    assert not any(capfd.readouterr())


def test_xacro_is_known_by_its_content(monkeypatch):
    monkeypatch.setenv("LINK_MASS", "4")
    assert build(urdf(link("a", mass="$(optenv LINK_MASS 1)"))).body_mass[0] == 4
    assert build(urdf(link("${a}"))).body_label == ["${a}"]  # a name that an exporter left, in plain URDF


def test_warnings_and_unused_arguments_are_diagnostics(caplog, capfd):
    text = urdf('<xacro:arg name="mass" default="1"/><xacro:property name="pi" value="3"/>', link("a", mass="${pi}"))
    assert build(text, xacro_args={"mas": 2}).body_mass[0] == 3
    assert [record.diagnostic_code for record in caplog.records] == ["xacro-warning"] * 2
    assert "['mas']; it has mass" in caplog.text
    assert not any(capfd.readouterr())


def test_the_library_is_left_as_it_was():
    import xacro

    before = xacro.parse, xacro.safe_eval, xacro.abs_filename_spec
    with pytest.raises(ks.InvalidPhysicsError, match="division"):
        build(urdf(link("a", mass="${1 / 0}")))
    assert (xacro.parse, xacro.safe_eval, xacro.abs_filename_spec) == before
