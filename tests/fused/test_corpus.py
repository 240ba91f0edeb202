"""Third-party models, stepped by the compiled kernel and by MuJoCo."""

import json

import mujoco
import numpy as np
import pytest
from fused.random_models import random_state
from fused.raw import RawKernel
from fused.rollouts import check_rollout, check_steps, vigorous_controls

from kinestage.fused import unsupported

MODELS = 43
REFUSED = {"kitchen_sink": "sdf"}
WORLDS = 3


@pytest.fixture(scope="module")
def entries(corpus):
    listed = [entry for entry in json.loads((corpus / "index.json").read_text()) if entry.get("mjcf")]
    assert len(listed) == MODELS
    return listed


def starts_for(model, entry):
    """The model's own initial state, and some near it."""
    starts = [mujoco.MjData(model)] + [random_state(model, seed, spread=0.1, speed=0.5) for seed in range(1, WORLDS)]
    for data in starts:
        data.qpos[2:3] += entry.get("root_lift", 0)
        data.qfrc_applied = data.xfrc_applied = data.act = 0  # at random, these make some models diverge
    return starts


@pytest.mark.parametrize("index", range(MODELS))
def test_matches_mujoco_or_is_refused(corpus, entries, index):
    entry = entries[index]
    model = mujoco.MjModel.from_xml_path(str(corpus / entry["mjcf"]))
    if entry["name"] in REFUSED:
        assert REFUSED[entry["name"]] in unsupported(model, {})
        return
    if entry["name"] == "dcmotor":  # under its own integrator MuJoCo diverges within three steps
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if entry["name"] == "tendon_sidesites":  # a side site is exactly as near to either way round, so rounding chooses
        model.site_pos += np.random.default_rng(0).uniform(-0.01, 0.01, model.site_pos.shape)
    models, starts, controls = [model] * WORLDS, starts_for(model, entry), vigorous_controls(model, 200, WORLDS)
    kernel = RawKernel(models)
    check_rollout(kernel, models, starts, controls)
    check_steps(kernel, models, starts, controls[:40])


@pytest.mark.parametrize("name", ["humanoid", "unitree_g1", "franka_panda", "car"])
def test_float32_stays_close_and_finite(corpus, entries, name):
    entry = next(entry for entry in entries if entry["name"] == name)
    model, worlds = mujoco.MjModel.from_xml_path(str(corpus / entry["mjcf"])), 3 * WORLDS
    models, starts = [model] * worlds, starts_for(model, entry) * 3
    controls = vigorous_controls(model, round(10 / model.opt.timestep), worlds)
    if name == "unitree_g1":  # at full range, its few solver iterations let it diverge in MuJoCo too
        controls *= 0.3
    kernel = RawKernel(models, np.float32)
    check_steps(kernel, models, starts, controls[:20])
    _, state, diverged = kernel.rollout(starts, controls)
    assert not diverged
    assert np.isfinite(state["qvel"]).all()
    np.testing.assert_allclose(state["time"].ravel(), [start.time + 10 for start in starts])
