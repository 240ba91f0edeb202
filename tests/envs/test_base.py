"""What `ModelEnv` does for any task."""

import logging

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import check_env
from scenes import copies

import kinestage as ks
from kinestage.envs import ModelEnv, SingleEnv

pytestmark = pytest.mark.xdist_group("envs")

PUCK = """
<mujoco><option timestep="0.01"/><worldbody><camera pos="0 0 2"/>
  <body name="puck"><joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/></body></worldbody>
  <actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


def pucks(count, text=PUCK):
    puck = ks.ModelBuilder()
    puck.add_mjcf(text)
    return copies(puck, count).finalize()


class Shove(ModelEnv):
    """A puck of random mass, from a random place, until it passes 0.05."""

    def __init__(self, count, **options):
        super().__init__(pucks(count), substeps=5, backend="native", **options)
        self.puck = self.model.view(bodies="puck")

    def randomize(self, worlds):
        self.puck.set(self.model, "body_mass", self.random.uniform(worlds, 0.5, 2), worlds=worlds)

    def start(self, worlds):
        self.solver.reset(self.state, worlds=worlds, joint_q=0.01 * self.random.normal(worlds))

    def judge(self, actions):
        return self.state.joint_q, self.state.joint_q > 0.05, {"effort": actions}

    def report(self):
        return {"mass": self.model.body_mass}


def run(env, steps, seed):
    env.reset(seed=seed)
    return [env.step(np.ones((env.num_envs, 1))) for _ in range(steps)]


def test_a_model_alone_is_an_environment():
    env = ModelEnv(pucks(2), substeps=5, backend="native")
    assert (env.single_action_space, env.observation_space.shape, env.dt) == (Box(-1, 1, (1,)), (2, 2), 0.05)
    observations, rewards, terminated, truncated, info = run(env, 4, None)[-1]
    np.testing.assert_allclose(observations[:, 1], 0.2)
    assert not (rewards.any() or terminated.any() or truncated.any() or info)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_worlds_are_as_many_single_environments(mode):
    """Gymnasium's own vector does the seeding, the time limit, the restarts and the infos of the other side."""
    singles = [lambda: gymnasium.wrappers.TimeLimit(SingleEnv(Shove(1)), 7)] * 3
    theirs = run(gymnasium.vector.SyncVectorEnv(singles, autoreset_mode=mode), 40, 5)
    ours = run(Shove(3, max_episode_steps=7, autoreset_mode=mode), 40, 5)
    assert np.any([each[2] for each in ours]) and np.any([each[3] & ~each[2] for each in ours])
    for step, other in zip(ours, theirs):
        for each in (step, other):
            each[4]["final_obs"] = list(each[4].get("final_obs", ()))
        np.testing.assert_equal(step, other)


def test_each_episode_moves_with_its_own_mass():
    steps = run(Shove(2, max_episode_steps=1), 6, 0)
    masses = np.array([info["mass"] for *_, info in steps[::2]])
    assert len(np.unique(masses)) == 6
    np.testing.assert_allclose([each[0][:, 1] for each in steps[::2]], 0.05 / masses)


def test_the_stream_of_the_batch_follows_the_seed_and_is_no_worlds():
    vector, single = Shove(2), SingleEnv(Shove(1))
    drawn = []
    for env, seed in ((vector, np.int64(4)), (vector, [4, 5]), (single, 4), (vector, 5)):
        env.reset(seed=seed)
        drawn.append(getattr(env, "vector", env).np_random.random())
    assert drawn[0] == drawn[1] == drawn[2] != drawn[3] and drawn[0] != np.random.default_rng(4).random()
    assert (vector.random.uniform([1, 0], [[0, 1], [2, 3]], [[1, 2], [3, 4]]) // 1 == [[0, 1], [2, 3]]).all()


def test_a_mask_and_a_list_of_seeds_choose_worlds():
    env, other = Shove(3, autoreset_mode="Disabled", max_episode_steps=2), Shove(3)
    before = run(env, 2, 0)[-1][0]
    with pytest.raises(ResetNeeded, match="world 0 has ended"):
        env.step(np.ones((3, 1)))
    observations, info = env.reset(seed=[None, 12, 3], options={"reset_mask": np.array([False, True, False])})
    assert (observations[::2] == before[::2]).all() and info["_mass"].tolist() == [False, True, False]
    assert (observations[1] == other.reset(seed=10)[0][2]).all()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_world_that_diverges_starts_again_and_leaves_the_others_alone(mode, caplog):
    env, calm = (Shove(3, autoreset_mode=mode) for _ in range(2))
    before, expected = run(env, 1, 0)[0][0], run(calm, 3, 0)
    env.state.joint_qd[1] = np.nan
    with caplog.at_level(logging.WARNING, "kinestage"):
        steps = [env.step(np.ones((3, 1))) for _ in range(2)]
    observations, rewards, terminated, truncated, info = steps[0]
    last, info = (info["final_obs"], info["final_info"]) if mode == "SameStep" else (observations, info)
    assert truncated.tolist() == info["diverged"].tolist() == [False, True, False]
    assert (last[1] == before[1]).all() and rewards[1] == 0 and not terminated.any()
    assert np.isfinite(steps[1][0]).all() and not steps[1][3].any() and (steps[1][0] == expected[2][0])[::2].all()
    assert [record.diagnostic_code for record in caplog.records] == ["episode-diverged"]


@pytest.mark.filterwarnings("ignore:.*(infinity|not having a spec)")
def test_gymnasiums_checks_and_wrappers_take_it():
    check_env(SingleEnv(Shove(1, render_mode="rgb_array", width=8, height=8)))
    wrappers = gymnasium.wrappers.vector
    env = wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(Shove(2, max_episode_steps=3)))
    steps = run(wrappers.NormalizeObservation(env), 3, 0)
    assert steps[-1][4][1]["episode"]["r"] == pytest.approx(sum(each[1][1] for each in steps))


def test_a_task_may_keep_and_scale_the_actions():
    class Halved(Shove):
        def act(self, actions):
            actions *= 0.5
            kept.append(actions)

    env, actions, kept = Halved(2), np.ones((2, 1)), []
    env.reset(seed=0)
    for _ in range(2):
        env.step(actions)
        actions += 1
    assert np.ravel(kept).tolist() == [0.5, 0.5, 1, 1]


def test_each_episode_starts_with_the_first_inputs():
    class Nudge(Shove):
        def act(self, actions):
            self.control.mujoco.ctrl += actions[:, 0]
            self.control.joint_f += actions[:, 0]

    env = Nudge(2)
    env.control.mujoco.ctrl[:] = 0.25
    first, again = run(env, 2, 0), run(env, 2, 0)
    np.testing.assert_equal(first, again)
    env.reset(options={"reset_mask": np.array([False, True])})
    assert (env.control.mujoco.ctrl.tolist(), env.control.joint_f.tolist()) == ([2.25, 0.25], [2, 0])


def test_observations_suit_a_space_that_was_assigned():
    env = Shove(2, max_episode_steps=1, autoreset_mode="SameStep")
    env.single_observation_space = space = Box(-9, 9, (2,), np.float32)
    observations, *_, info = run(env, 1, 0)[0]
    assert observations in env.observation_space and info["final_obs"][0] in space
    for observe, message in ((lambda: np.zeros((2, 3)), r"shape \(3,\), but the space"), (dict, "got a dict")):
        env.observe = observe
        with pytest.raises(ValueError, match=message):
            env.reset()


def test_mistakes_are_named_and_change_nothing():
    env = Shove(2)
    with pytest.raises(ResetNeeded, match="call reset"):
        env.step(np.ones((2, 1)))
    before = env.reset(seed=0)[0]
    for call, message in (
        (lambda: env.step(np.ones(2)), r"shape \(2, 1\), got \(2,\)"),
        (lambda: env.step([[0], [np.nan]]), "world 1 is not finite"),
        (lambda: env.reset(seed=[1]), "each of the 2 worlds"),
        (lambda: env.reset(options={"mask": 1}), "'mask'"),
        (lambda: env.reset(options={"reset_mask": [0, 1]}), "2 booleans"),
        (lambda: Shove(2, autoreset_mode="next"), "'NextStep', 'SameStep'"),
        (lambda: Shove(2, max_episode_steps=0), "max_episode_steps"),
        (lambda: SingleEnv(env), "one world"),
        (lambda: ModelEnv(pucks(1, PUCK.replace("<motor", "<!--").replace('1"/></act', '1"--></act'))), "no actuators"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert (env.observe() == before).all()
    env.judge = lambda actions: (actions, False, {})
    with pytest.raises(ValueError, match=r"rewards from judge must have shape \(2,\), got \(2, 1\)"):
        env.step(np.ones((2, 1)))
