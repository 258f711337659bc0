"""MBPO's bonus, while rewards are rare."""

import numpy as np
import pytest
import torch

import dynuq
from dynuq.agents import MBPO
from dynuq.agents.imagination.bonus import Bonus


@pytest.fixture(scope="module")
def swings():
    return dynuq.collect("Pendulum-v1", 2000).replace(task=None)


@pytest.fixture(scope="module")
def model(swings, quick_fit):
    return quick_fit(swings)


def on_top(data):
    return (data.next_observations[:, 0] > 0.97).astype(np.float32)


def test_dense_rewards_get_none(model, swings):
    assert Bonus.of(model, swings, 1.0) is None


def test_a_reward_for_staying_alive_gets_none(model, swings):
    ends = swings.timeouts
    alive = swings.replace(rewards=np.ones(len(swings)), terminals=ends, timeouts=np.zeros_like(ends))
    assert Bonus.of(model, alive, 1.0) is None


@pytest.mark.parametrize("price", [0.0, 0.1])
def test_before_any_reward_it_grows_with_the_members_disagreement(model, swings, price):
    bonus = Bonus.of(model, swings.replace(rewards=-price * swings.actions[:, 0] ** 2), 1.0)
    sure, unsure = bonus(torch.zeros(2, 3), torch.tensor([0.01, 0.1]))
    assert unsure > sure
    assert bonus.of_real.mean() == pytest.approx(0, abs=1e-5)


def test_after_some_rewards_it_leads_toward_their_states(model, swings):
    bonus, angles = Bonus.of(model, swings.replace(rewards=on_top(swings)), 1.0), torch.linspace(0, 2.5, 6)
    states = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1)
    assert (bonus(states, torch.ones(6)).diff() < 0).all()


def test_it_is_no_reason_to_put_off_a_rewarded_ending(model, swings):
    rewards = on_top(swings)
    data = swings.replace(rewards=rewards, terminals=rewards > 0, timeouts=swings.timeouts & (rewards == 0))
    assert Bonus.of(model, data, 1.0).of_real.max() <= 0


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "paid"), [({}, True), ({"bonus": 0}, False)])
def test_mbpo_pays_it_by_default_and_stores_the_real_rewards(settings, paid):
    tiny = {"members": 2, "width": 8, "epochs": 1}
    agent = MBPO("MlpPolicy", "MountainCarContinuous-v0", learning_starts=50, model_settings=tiny, **settings)
    agent.learn(52).imaginer.pool._real_ratio = 1.0
    assert bool(agent.imaginer.pool.sample(200).rewards.max() > 0) == paid
    assert agent.transitions.rewards.max() <= 0
