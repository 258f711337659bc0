"""A learned reward that is paid in a region, of a point that visits it in a few episodes."""

import numpy as np
import pytest
import torch

import dynuq
from dynuq.training.data.examples import Examples
from dynuq.training.reward_inputs import deciding_inputs

EPISODES, STEPS = 16, 150


def wandering(seed, paid):
    """Two columns drift around zero. Four more say nothing of the reward, but tell the episodes apart."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (EPISODES, STEPS, 2))
    states = np.zeros((EPISODES, STEPS + 1, 6))
    states[..., 2:] = rng.normal(size=(EPISODES, 1, 4))
    pull = np.where(np.arange(EPISODES) % 4 == 0, 0.0, 0.8)[:, None]
    states[:, 0, :2] = pull
    for step in range(STEPS):
        states[:, step + 1, :2] = 0.8 * states[:, step, :2] + 0.2 * pull + 0.3 * actions[:, step]
    obs, after = states[:, :-1].reshape(-1, 6), states[:, 1:].reshape(-1, 6)
    ends = np.arange(len(obs)) % STEPS == STEPS - 1
    return dynuq.Transitions(obs, actions.reshape(-1, 2), after, rewards=paid(after), timeouts=ends)


def in_the_disc(states):
    return (np.linalg.norm(states[:, :2], axis=1) < 0.35).astype(float)


def chosen(data):
    examples = Examples(torch.tensor(data.next_observations), torch.tensor(data.rewards)[:, None])
    return deciding_inputs(examples, data.rewards).nonzero()[:, 0].tolist()


def test_the_columns_of_the_region_are_found():
    assert chosen(wandering(0, in_the_disc)) == [0, 1]


def test_a_smooth_reward_keeps_every_input():
    assert chosen(wandering(0, lambda states: states[:, 0])) == [*range(6)]


def test_a_reward_by_chance_keeps_every_input():
    coin = np.random.default_rng(1).integers(2, size=EPISODES * STEPS).astype(float)
    assert chosen(wandering(0, lambda states: coin)) == [*range(6)]


@pytest.mark.slow
def test_a_model_expects_the_reward_in_episodes_unlike_those_that_met_it():
    small = {"members": 1, "width": 8, "layers": 1, "calibrate": False, "physics": False}
    model, new = dynuq.fit(wandering(0, in_the_disc), **small), wandering(1, in_the_disc)
    expected = model.predict_reward(new.observations, new.actions, new.next_observations).numpy(force=True)
    assert np.mean((expected - new.rewards) ** 2) < 0.15 * new.rewards.var()
