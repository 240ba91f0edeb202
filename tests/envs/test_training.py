"""Training. That a policy learns is checked by the tutorial, whose code the manual's tests run."""

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete
from gymnasium.wrappers.vector import RescaleAction
from scenes import copies, slider

from kinestage.envs import ModelEnv
from kinestage.envs.training import RslEnv, train
from kinestage.examples import quadruped

pytestmark = pytest.mark.xdist_group("envs")


class Count(ModelEnv):
    """Observes its steps, and is rewarded with its action. World 0 terminates after two."""

    def __init__(self, **options):
        model = copies(slider(), 2).finalize()
        super().__init__(model, max_episode_steps=3, action_space=Box(-1, 2, (1,)), backend="native", **options)

    def act(self, actions):
        pass

    def observe(self):
        return self.episode_steps[:, None] * 1.0

    def judge(self, actions):
        return actions[:, 0], (self.episode_steps == 2) & [True, False], {}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_runner_sees_restarts_at_once_in_every_mode(mode):
    env = RslEnv(Count(autoreset_mode=mode))
    observations, rewards, ended, extras = zip(*(env.step(torch.tensor([[5.0], [0.5]])) for _ in range(4)))
    assert [each["policy"].ravel().tolist() for each in observations] == [[1, 1], [0, 2], [1, 0], [0, 1]]
    assert [each["final_obs"]["policy"].ravel().tolist() for each in extras] == [[1, 1], [2, 2], [1, 3], [2, 1]]
    assert torch.stack(rewards).tolist() == [[2, 0.5]] * 4
    assert torch.stack(ended).nonzero().tolist() == [[1, 0], [2, 1], [3, 0]]
    assert torch.stack([each["time_outs"] for each in extras]).nonzero().tolist() == [[2, 1]]


def test_a_seed_repeats_a_training_and_leaves_pytorchs_own_alone(capsys):
    before = torch.get_rng_state()
    first, again, other = (train(Count(), 2, seed=seed, layers=(4,), show=None) for seed in (1, 1, 2))
    assert first.act([[1]]) == again.act([[1]]) != other.act([[1]])
    assert (torch.get_rng_state() == before).all() and not capsys.readouterr().out
    assert set(first.act([[-1e9], [1e9]]).ravel()) & {-1, 2}


def test_a_wrapped_environment_trains_a_policy_that_can_be_kept(tmp_path):
    env = RescaleAction(Count(), 10, 13)
    assert RslEnv(env).step(torch.tensor([[99.0], [10.5]]))[1].tolist() == [2, -0.5]
    policy = train(env, 1, layers=(4,), show=None)
    torch.save(policy, tmp_path / "policy.pt")
    action = torch.load(tmp_path / "policy.pt", weights_only=False).act([1])
    assert action.tolist() == policy.act([[1]])[0].tolist() == [10]
    env.single_action_space = MultiDiscrete([2])
    with pytest.raises(ValueError, match="Box with one axis, not in MultiDiscrete"):
        train(env, 1)


def test_the_quadruped_stands_on_its_terrain_and_is_pushed():
    env = quadruped.Walk(32)
    env.reset(seed=0)
    steps = [env.step(np.zeros((32, 12))) for _ in range(150)]
    fell, truncated = np.any([each[2:4] for each in steps], 0)
    assert env.solver.backend == "fused" and not truncated.any()
    assert 0 < fell.mean() < 0.35  # with no policy, some tip over on a slope
    before, after = (np.hypot(*each[0][:, :2].T) for each in steps[-2:])
    assert np.median(before) < 0.02 and np.median(after) > 0.2
    assert (env.feet.get(env.state, "sensordata") > 0).mean() > 0.6
    assert len(np.unique(env.legs.get(env.model, "kp"))) == 32


def test_the_quadruped_example_runs_and_fails_its_check_untrained(tmp_path, capsys):
    video = tmp_path / "walk.mp4"
    with pytest.raises(SystemExit, match="does not walk"):
        quadruped.main(["--worlds", "8", "--iterations", "1", "--seconds", "0.08", "--out", str(video)])
    assert "iteration 1/1" in capsys.readouterr().out
    assert iio.imread(video).shape[0] == 2
