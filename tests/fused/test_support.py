import subprocess
import sys

import mujoco
import numpy as np
import pytest
from fused.random_models import random_model

from kinestage.fused import support
from kinestage.fused.support import unsupported

ROPE = '<flexcomp name="rope" type="grid" count="3 1 1" spacing=".1 .1 .1" dim="1"/>'


def scene(*, top="", joint="", geom=""):
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <worldbody>
        <site name="anchor" pos="-1 0 0"/>
        <camera name="eye" mode="targetbody" target="arm"/>
        <geom name="drum0" type="cylinder" size=".1 .1" pos="-.6 0 0"/> <site name="side0" pos="-.6 .3 0"/>
        <geom name="drum1" type="cylinder" size=".1 .1" pos="-.3 0 0"/> <site name="side1" pos="-.3 .3 0"/>
        <body name="arm">
          <joint name="hinge" {joint}/> <geom size=".1" {geom}/> <site name="tip" pos=".3 0 0"/>
        </body>
      </worldbody>
      {top}
    </mujoco>""")


def tendon(path):
    return (
        f'<tendon><spatial name="rope" stiffness="1"><site site="anchor"/>{path}<site site="tip"/></spatial></tendon>'
    )


def worlds(model, field):
    return np.stack([getattr(model, field)] * 3)


@pytest.mark.parametrize("seed", range(10))
def test_accepts_the_covered_features(seed):
    assert unsupported(random_model(seed), {}) is None


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"top": '<option integrator="discrete" solver="CG"/>'}, "other than Newton"),
        ({"top": '<option integrator="discrete"/>', "geom": 'fluidshape="ellipsoid"'}, "ellipsoid"),
        ({"top": '<option integrator="discrete" iterations="2"/>' + tendon("")}, "fewer than 10"),
        ({"top": '<option noslip_iterations="2"><flag primalnoslip="enable"/></option>'}, "primalnoslip"),
        ({"top": '<option><flag sleep="enable"/></option>'}, "sleep"),
        ({"top": '<option><flag diagexact="enable"/></option>'}, "diagexact"),
        ({"top": '<sensor><user dim="1"/></sensor>'}, "user"),
        ({"top": '<sensor><framepos objtype="camera" objname="eye"/></sensor>'}, "camera"),
        ({"top": '<actuator><general joint="hinge" gaintype="user"/></actuator>'}, "user"),
        ({"top": '<actuator><general joint="hinge" dyntype="user" actdim="2"/></actuator>'}, "user"),
        ({"top": tendon('<site site="side0" capstan=".3"/>')}, "capstan"),
        ({"joint": 'stiffness="1" springyield=".1"'}, "plastic"),
        ({"top": f"<worldbody>{ROPE}</worldbody>"}, "flexes"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_names_what_it_refuses(parts, words):
    assert words in unsupported(scene(**parts), {})


def test_refuses_few_iterations_with_a_limited_tendon_around_another_tree():
    drum = '<worldbody><body><joint/><geom name="pulley" size=".1"/></body></worldbody>'
    model = scene(top=drum + tendon('<geom geom="pulley"/>'))
    model.opt.iterations = 2
    assert unsupported(model, {}) is None
    model.tendon_limited = True
    assert "iterations" in unsupported(model, {})
    model.opt.iterations = 100
    assert unsupported(model, {}) is None
    model.opt.noslip_iterations = 1
    assert "noslip" in unsupported(model, {})


@pytest.mark.parametrize("option", ['solver="PGS"', 'noslip_iterations="1"'])
def test_refuses_sweeps_over_contacts_whose_order_is_in_doubt(option):
    for geoms in (1, 2):
        model = mujoco.MjModel.from_xml_string(
            f"""<mujoco><option {option}/><asset><hfield name="hills" nrow="2" ncol="2" size="1 1 1 1"/></asset>
            <worldbody><geom type="hfield" hfield="hills"/><body><freejoint/>{'<geom size=".1"/>' * geoms}</body>
            </worldbody></mujoco>"""
        )
        assert ("height field" in str(unsupported(model))) == (geoms == 2)


def test_refuses_a_sparse_limit_on_a_tendon_that_only_its_geom_can_stretch():
    drum = '<worldbody><body><joint/><geom name="pulley" size=".1" pos="0 .1 0"/></body></worldbody>'
    for end, refused in (("tip", False), ("side0", True)):
        model = scene(top=drum + tendon('<geom geom="pulley"/>').replace("tip", end))
        model.tendon_limited = True
        assert unsupported(model, {}) is None
        model.opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        assert ("sparse" in str(unsupported(model, {}))) == refused


def test_refuses_too_many_trees():
    model = scene(top="<worldbody>" + '<body><joint/><geom size=".1"/></body>' * 70 + "</worldbody>")
    assert "71 trees" in unsupported(model, {})


def test_refuses_values_that_no_enum_has():
    model = scene()
    model.opt.enableflags = 1 << 25
    assert str(1 << 25) in unsupported(model, {})
    model = scene()
    model.geom_type[0] = 77
    assert "77" in unsupported(model, {})


def test_every_field_of_this_mujoco_is_classified():
    assert support._unknown_fields() == ()


def test_refuses_a_field_that_it_does_not_know_once_it_is_set(monkeypatch):
    monkeypatch.setattr(support, "PER_WORLD", support.PER_WORLD - {"dof_armature"})
    monkeypatch.setattr(support, "_unknown_fields", support._unknown_fields.__wrapped__)
    assert unsupported(scene(), {}) is None
    assert "dof_armature" in unsupported(scene(joint='armature="1"'), {})


def test_refuses_a_user_callback():
    model = scene()
    mujoco.set_mjcb_passive(lambda model, data: None)
    try:
        assert "mjcb_passive" in unsupported(model, {})
    finally:
        mujoco.set_mjcb_passive(None)


def test_checks_the_values_of_every_world():
    model = scene(top=tendon('<geom geom="drum0"/>') + '<actuator><pid joint="hinge" slewmax="1"/></actuator>')
    assert unsupported(model, {"body_mass": worlds(model, "body_mass") * [[1], [2], [3]]}) is None
    for field, index, words in [
        ("wrap_capstan", (1,), "capstan"),
        ("geom_condim", (2,), "geom_condim"),
        ("geom_fluid", (2, 0), "fluid model"),
        ("wrap_prm", (1,), "side site"),
        ("tendon_armature", (0,), "armature"),
        ("actuator_gainprm", (0, 0), "states"),
    ]:
        values = worlds(model, field)
        values[2][index] += 1
        assert words in unsupported(model, {field: values}), field


def test_does_not_load_the_compiler():
    code = "import sys, kinestage.fused.support; sys.exit('llvmlite' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
