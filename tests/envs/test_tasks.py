"""The five tasks against Gymnasium's own, from the same seeds and actions."""

import inspect

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.utils.env_checker import check_env

import kinestage.envs

pytestmark = pytest.mark.xdist_group("envs")

OTHER_KEYWORDS = {
    "Ant": {
        "main_body": "aux_2",
        "contact_force_range": (-40, 90),
        "contact_cost_weight": 1e-4,
        "healthy_z_range": (0.45, 0.9),
        "frame_skip": 7,
    },
    "HalfCheetah": {"forward_reward_weight": 2.0, "ctrl_cost_weight": 0.3, "reset_noise_scale": 0.2, "frame_skip": 1},
    "Hopper": {"healthy_state_range": (-6, 6), "healthy_angle_range": (-0.5, 0.4), "healthy_reward": 3.0},
    "Walker2d": {"terminate_when_unhealthy": False, "healthy_z_range": (1.2, 1.25), "healthy_angle_range": (-0.3, 0.3)},
    "Humanoid": {
        "contact_cost_range": (0.01, 0.05),
        "include_cinert_in_observation": False,
        "include_qfrc_actuator_in_observation": False,
        "healthy_z_range": (1.2, 1.4),
    },
}

ROBOT = """
<mujoco><option integrator="implicitfast" timestep="0.004" cone="elliptic"/>
  <worldbody><geom type="plane" size="0 0 1"/><body name="post" pos="1 0 0"><geom size=".1"/></body>
    <body name="trunk" pos="0 0 .22" euler="10 20 30"><freejoint/><geom type="box" size=".2 .1 .1" pos=".05 0 0"/>
      <site name="imu"/>
      <body name="tail" pos="-.2 0 0"><joint type="ball" damping=".1"/>
        <geom size=".07" pos="-.1 0 -.1" condim="6"/></body>
      <body name="leg" pos=".3 0 0"><joint name="hip" axis="0 1 0" ref="20"/><geom size=".08" pos="0 0 -.1"/></body>
    </body>
  </worldbody>
  <equality><connect body1="trunk" body2="post" anchor="0 0 .3" solref=".2 1"/></equality>
  <actuator><position joint="hip" kp="20" ctrlrange="-1 1"/></actuator>
  <sensor><accelerometer site="imu"/></sensor>
</mujoco>"""


def assert_same(ours, theirs, where):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{where} {key}")
    elif isinstance(theirs, tuple) or np.asarray(theirs).dtype == object:
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert a is None if b is None else assert_same(a, b, f"{where} {index}") is None
    else:
        assert (np.shape(ours), np.asarray(ours).dtype) == (np.shape(theirs), np.asarray(theirs).dtype), where
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6, err_msg=where)


def race(name, mode, steps, **keywords):
    """Compare all that both return, and count the episodes that ended."""
    ours = gymnasium.make_vec(f"kinestage/{name}-v5", 3, autoreset_mode=mode, **keywords)
    theirs = gymnasium.make_vec(f"{name}-v5", 3, vector_kwargs={"autoreset_mode": mode}, **keywords)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.observation_structure == theirs.get_attr("observation_structure")[0]
    assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]
    assert_same(ours.reset(seed=7), theirs.reset(seed=7), "reset")
    theirs.action_space.seed(0)
    ends = np.zeros(2, int)
    for step in range(steps):
        actions = theirs.action_space.sample()
        result = theirs.step(actions)
        assert_same(ours.step(actions), result, f"step {step}")
        ends += np.sum(result[2:4], 1)
    return ends


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log when Gymnasium loads the HalfCheetah


@pytest.mark.parametrize("name", OTHER_KEYWORDS)
def test_episodes_are_gymnasiums(name):
    terminated, truncated = race(name, "NextStep", 70, max_episode_steps=30)
    assert truncated if name == "HalfCheetah" else terminated


@pytest.mark.parametrize("name", OTHER_KEYWORDS)
def test_keywords_mean_what_they_do_in_gymnasium(name):
    keywords = OTHER_KEYWORDS[name] | {"exclude_current_positions_from_observation": False}
    assert race(name, "SameStep", 50, max_episode_steps=20, **keywords).sum() >= 6


@pytest.mark.parametrize("name", OTHER_KEYWORDS)
def test_every_keyword_has_gymnasiums_default(name):
    theirs = inspect.signature(load_env_creator(gymnasium.spec(f"{name}-v5").entry_point)).parameters
    defaults = {key: each.default for key, each in theirs.items() if key not in ("kwargs", "default_camera_config")}
    assert getattr(kinestage.envs, name).defaults() == defaults


def test_a_robot_of_the_users_own(tmp_path):
    (tmp_path / "robot.xml").write_text(ROBOT)
    keywords = {"main_body": "leg", "contact_force_range": (-1e4, 1e4), "terminate_when_unhealthy": False}
    assert race("Ant", "NextStep", 30, xml_file="./robot.xml", max_episode_steps=12, **keywords).sum()


def test_a_given_state():
    ours, theirs = gymnasium.make_vec("kinestage/Humanoid-v5", 2), gymnasium.make("Humanoid-v5").unwrapped
    ours.reset(seed=0)
    theirs.reset(seed=0)
    rng, other = np.random.default_rng(0), ours.qpos[0].copy()
    qpos, qvel = theirs.init_qpos + rng.uniform(-0.3, 0.3, 24), rng.normal(0, 2, 23)
    ours.set_state(qpos, qvel, worlds=[1])
    theirs.set_state(qpos, qvel)
    assert (ours.qpos[0] == other).all()
    actions = rng.uniform(-1, 1, (2, 17))
    assert_same(tuple(each[1] for each in ours.step(actions)[:2]), theirs.step(actions[1])[:2], "step")
    with pytest.raises(ValueError, match=r"qvel must have shape \(2, 23\)"):
        ours.set_state(qpos, qpos)


def test_an_edit_in_the_middle_of_an_episode():
    ours, theirs = gymnasium.make_vec("kinestage/Ant-v5", 1), gymnasium.make_vec("Ant-v5", 1)
    for step in range(10):
        if step == 0:
            assert_same(ours.reset(seed=1), theirs.reset(seed=1), "reset")
        if step == 5:
            ours.model.set_gravity((1, 0, -20))
            ours.solver.notify_model_changed()
            theirs.envs[0].unwrapped.model.opt.gravity = (1, 0, -20)
        assert_same(ours.step(np.full((1, 8), 0.3)), theirs.step(np.full((1, 8), 0.3)), f"step {step}")


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", OTHER_KEYWORDS)
def test_gymnasiums_checks_pass(name):
    env = gymnasium.make(f"kinestage/{name}-v5", width=32, height=24)
    check_env(env.unwrapped)
    assert env.unwrapped.dt == gymnasium.make(f"{name}-v5").unwrapped.dt
    assert_same(env.reset(seed=3), gymnasium.make(f"{name}-v5").reset(seed=3), "reset")
    assert EnvSpec.from_json(env.spec.to_json()) == env.spec


def test_pictures_follow_the_robot():
    env = gymnasium.make_vec("kinestage/Hopper-v5", 2, render_mode="rgb_array", width=40, height=30)
    env.reset(seed=0)
    env.set_state(env.init_qpos + np.eye(6)[0] * [[0], [5]], env.init_qvel)
    here, there = env.render()
    assert here.shape == (30, 40, 3) and len(np.unique(here[:12])) > 3
    assert np.abs(here.astype(int) - there)[:12].max() <= 1


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"default_camera_config": {}}, TypeError, "'default_camera_config'; its keywords are xml_file, "),
        ({"frame_skip": 2.5}, ValueError, "frame_skip must be an integer"),
        ({"max_geom": 5}, TypeError, "'max_geom'"),
        ({"render_mode": "depth_array"}, ValueError, "render_mode must be 'rgb_array'"),
        ({"backend": "native"}, ValueError, "backend must be 'fused'"),
        ({"main_body": "nose"}, ValueError, "main_body must be one of.*torso"),
        ({"camera_name": "track", "camera_id": 0}, ValueError, "not both"),
        ({"xml_file": "missing.xml"}, FileNotFoundError, "missing.xml"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(keywords, error, message):
    with pytest.raises(error, match=message):
        gymnasium.make_vec("kinestage/Ant-v5", 2, **keywords)
