"""The derived constants, compiled, against mj_setConst."""

import copy
import json
from unittest import mock

import mujoco
import numpy as np
import pytest
from fused.random_models import RANDOMISED, perturbed, random_model
from fused.raw import raw_plan
from fused.test_chains import chain_model

from kinestage.fused import unsupported
from kinestage.fused.cpu import runtime
from kinestage.fused.physics.constants import derived_fields
from kinestage.fused.physics.model import field_of, fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # MuJoCo's remarks on odd, random models

INPUTS = ["qpos0", *(name for name in RANDOMISED if name in mujoco.MjModel._setconst_inputs)]
ALWAYS_READ = ("body_subtreemass", "body_invweight0", "dof_invweight0", "tendon_invweight0", "geom_rbound", "geom_aabb")
BOX = '<geom type="box" size=".1 .2 .3"/>'


def edited(model, seed, fields):
    rng, model = np.random.default_rng(seed), copy.copy(model)
    if "qpos0" in fields:
        mujoco.mj_integratePos(model, model.qpos0, rng.normal(size=model.nv), 0.1)
    return perturbed(model, seed, [name for name in fields if name != "qpos0"])


def read_by_a_step(model):
    return [
        *ALWAYS_READ,
        "eq_data",
        "geom_fluid",
        *["tendon_length0"] * (mujoco.mjtEq.mjEQ_TENDON in model.eq_type.tolist()),
        *["actuator_acc0"] * (mujoco.mjtGain.mjGAIN_MUSCLE in model.actuator_gaintype.tolist()),
    ]


def stale(model, name):
    """A derived field with NaN wherever mj_setConst writes."""
    values = np.array(getattr(model, name))
    if name == "eq_data":
        on_bodies = model.eq_objtype == mujoco.mjtObj.mjOBJ_BODY
        values[on_bodies & (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT), 3:6] = np.nan
        values[on_bodies & (model.eq_type == mujoco.mjtEq.mjEQ_WELD) & (values[:, 11] != 0), 3:10] = np.nan
    else:
        values[..., 6 if name == "geom_fluid" else 0 :] = np.nan
    return values


def no_step(*_):
    """Stands in for the step kernel, which would take far longer to compile."""


def check(base, fields, *, worlds=None):
    """Derive the constants of worlds that differ from `base` in some fields, from stale ones, and then again."""
    worlds, derived = worlds or [edited(base, seed, fields) for seed in range(2)], derived_fields(base, fields)
    values = {name: np.array([(stale if name in derived else field_of)(w, name) for w in worlds]) for name in fields}
    with mock.patch.object(runtime, "trace_step", no_step):
        kernels = runtime.Kernels([raw_plan(base, len(worlds), values)], np.dtype(np.float64), 1)
    found = kernels._parameters[0].derived
    assert found.keys() == derived
    first = copy.deepcopy(found)
    for name, values in found.items():
        np.testing.assert_allclose(values, [getattr(w, name) for w in worlds], rtol=1e-9, atol=1e-12, err_msg=name)
        values[...] = np.nan
    kernels.update({0: np.arange(len(worlds))}, fields)
    np.testing.assert_equal(found, first)


@pytest.mark.parametrize("seed", range(8))
def test_every_input_edited(seed):
    check(random_model(seed), INPUTS)


@pytest.mark.parametrize("field", INPUTS)
def test_one_input_edited(field):
    models = (random_model(seed, bodies=3) for seed in range(INPUTS.index(field), 100))
    check(next(model for model in models if model.neq), [field])


@pytest.mark.parametrize("seed", range(40))
def test_no_other_field_that_a_step_reads_changes(seed):
    features = [name for i, name in enumerate(("tendons", "actuators", "equalities", "fluid")) if seed >> i & 1]
    base = random_model(seed, features if seed < 16 else ("tendons", "actuators", "equalities", "fluid"), bodies=3)
    for field in {*INPUTS, *RANDOMISED}:
        world = edited(base, seed, [field])
        for name in set(read_by_a_step(base)) - derived_fields(base, [field]) - {field}:
            message = f"{name} after an edit of {field}"
            np.testing.assert_allclose(getattr(world, name), getattr(base, name), 1e-10, 1e-12, err_msg=message)


@pytest.mark.parametrize("features", [("tendons",), ("actuators",), ("tendons", "equalities")])
def test_values_that_vary_stay_out_of_the_fingerprint(features):
    base, fields = random_model(0, features, bodies=3), ["body_mass", "body_pos", "dof_armature", "actuator_gear"]
    varying = {*fields, *derived_fields(base, fields)}
    assert fingerprint(edited(base, 0, fields), varying) == fingerprint(base, varying)


def test_few_fields_are_derived():
    inertial = {"body_invweight0", "dof_invweight0", "tendon_invweight0"}
    for model in map(random_model, range(6)):
        assert not derived_fields(model, ["geom_friction", "dof_damping", "opt.gravity", "actuator_gainprm"])
        assert derived_fields(model, ["body_mass"]) - {"actuator_acc0"} == inertial | {"body_subtreemass"}
    plain = random_model(0, ())
    assert derived_fields(plain, ["geom_size", "site_pos", "actuator_gear"]) == {"geom_rbound", "geom_aabb"}


def test_wrapping_chains():
    check(chain_model("scrambled", 0), INPUTS)


SCENES = {
    "simple sliders, whose armature MuJoCo ignores": f"""
        <worldbody>
          <body><joint name="j" type="slide" armature="9"/><joint type="slide" axis="1 0 0"/>{BOX}</body>
        </worldbody>
        <actuator><muscle joint="j" lengthrange="0 1" armature="3"/></actuator>""",
    "mocap bodies, one of them a base": f"""
        <worldbody>
          <body name="a" mocap="true" pos="1 2 3" euler="10 20 30">
            {BOX} <body name="b" pos="0 1 0"><joint pos="0 0 1" axis="1 1 0"/>{BOX}<site name="b"/></body>
          </body>
          <body name="c" mocap="true" pos="0 0 1" euler="50 0 5"><site name="c" pos="1 0 0"/></body>
        </worldbody>
        <tendon><spatial><site site="b"/><site site="c"/></spatial></tendon>
        <equality>
          <weld body1="c" body2="b" anchor=".1 .2 .3"/> <connect body1="b" body2="a" anchor="1 0 1"/>
        </equality>""",
    "no joints": f"""
        <worldbody><site name="a"/><body pos="1 0 0">{BOX}<site name="b"/></body></worldbody>
        <tendon><spatial name="t"><site site="a"/><site site="b"/></spatial></tendon>
        <actuator><motor tendon="t"/></actuator>""",
    "everything disabled": f"""
        <option><flag constraint="disable" actuation="disable" spring="disable" damper="disable"/></option>
        <worldbody><body name="a" pos="0 0 1"><joint name="j" pos="1 0 0"/>{BOX}</body></worldbody>
        <equality><weld body1="a" active="false"/></equality>
        <actuator><muscle joint="j" lengthrange="0 1"/></actuator>""",
}


def scene(name):
    return mujoco.MjModel.from_xml_string(f"<mujoco>{SCENES[name]}</mujoco>")


@pytest.mark.parametrize("name", SCENES)
def test_corner_cases(name):
    check(scene(name), INPUTS)


def test_a_weld_that_is_automatic_in_some_worlds():
    base = scene("mocap bodies, one of them a base")
    given = copy.copy(base)
    given.eq_data[0, 11] = 0
    fields = ["body_pos", "eq_data"]
    check(given, fields, worlds=[edited(base, 0, fields), edited(given, 1, fields)])


@pytest.mark.parametrize("part", range(4))
def test_corpus(corpus, part):
    entries = [entry for entry in json.loads((corpus / "index.json").read_text()) if entry.get("mjcf")]
    for entry in entries[part::4]:
        model = mujoco.MjModel.from_xml_path(str(corpus / entry["mjcf"]))
        if unsupported(model) is None:
            check(model, INPUTS)
