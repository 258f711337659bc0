"""MBPO's help, while rewards are rare."""

import numpy as np
import pytest
import torch

import dynuq
from dynuq.agents import MBPO
from dynuq.agents.imagination.curiosity import Curiosity, near_rare_rewards, surprises_of
from dynuq.agents.imagination.rollouts import Rollouts
from dynuq.agents.imagination.settings import RolloutSettings


@pytest.fixture(scope="module")
def swings():
    return dynuq.collect("Pendulum-v1", 2000).replace(task=None)


@pytest.fixture(scope="module")
def model(swings, quick_fit):
    return quick_fit(swings)


def curiosity_of(model, data, reach=1.0):
    return Curiosity.of(model, data, surprises_of(data), 1.0, reach)


def near(data):
    return np.flatnonzero(near_rare_rewards(data, surprises_of(data))).tolist()


@pytest.mark.parametrize(("reach", "copies", "paid"), [(0.1, 1, True), (0.2, 1, False), (0.1, 4, False)])
def test_dense_rewards_get_it_only_early_and_under_a_poor_model(model, swings, reach, copies, paid):
    assert (curiosity_of(model, dynuq.Transitions.join([swings] * copies), reach) is not None) == paid


def test_a_region_that_is_often_reached_gets_none(model, swings):
    assert curiosity_of(model, swings.replace(rewards=(swings.rewards > -6) * 1.0), reach=0.1) is None


def test_a_reward_for_staying_alive_gets_none(model, swings):
    ends = swings.timeouts
    alive = swings.replace(rewards=np.ones(len(swings)), terminals=ends, timeouts=np.zeros_like(ends))
    assert curiosity_of(model, alive) is None


@pytest.mark.parametrize("price", [0.0, 0.1])
def test_before_any_reward_it_grows_with_the_members_disagreement(model, swings, price):
    bonus = curiosity_of(model, swings.replace(rewards=-price * swings.actions[:, 0] ** 2))
    sure, unsure = bonus(torch.tensor([0.01, 0.1]))
    assert unsure > sure
    assert bonus.of_real.mean() == pytest.approx(0, abs=1e-5)


def test_the_steps_before_a_rare_reward_are_near_it_within_their_episode(swings):
    rewards = np.zeros(len(swings))
    rewards[[50, 203]] = 1
    assert near(swings.replace(rewards=rewards)) == [*range(40, 51), *range(200, 204)]


def test_no_step_is_singled_out_if_rewards_are_dense(swings):
    assert not near(swings)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "paid"), [({}, True), ({"curiosity": 0}, False)])
def test_mbpo_pays_it_by_default_and_stores_the_real_rewards(settings, paid):
    tiny = {"members": 2, "width": 8, "epochs": 1}
    agent = MBPO("MlpPolicy", "MountainCarContinuous-v0", learning_starts=50, model_settings=tiny, **settings)
    agent.learn(52).imaginer.pool.real_ratio = 1.0
    assert bool(agent.imaginer.pool.sample(200).rewards.max() > 0) == paid
    assert agent.transitions.rewards.max() <= 0


@pytest.mark.parametrize(("regional", "real_share"), [(True, 0.0), (False, 1.0)])
def test_rollouts_start_beside_the_real_states_only_if_a_region_pays(swings, quick_fit, regional, real_share):
    data = swings.replace(rewards=(swings.rewards > -2) * 1.0) if regional else swings
    agent = MBPO("MlpPolicy", "Pendulum-v1", task=dynuq.Task("Swing"), device="cpu")
    rollouts = Rollouts(agent, quick_fit(data, physics=False), data, agent.task, curiosity=1.0)
    steps, _ = rollouts.run(agent, RolloutSettings(), 100, 1, torch.Generator().manual_seed(0), reach=1.0)
    assert np.isin(steps.rows.obs[:, 2], data.observations[:, 2]).mean() == pytest.approx(
        real_share, abs=0.05
    )
