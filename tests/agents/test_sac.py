"""The tuned update is SB3's."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger
from torch import nn

from dynuq.agents.sac.agent import TunedSAC
from dynuq.agents.sac.update import TunedUpdate
from dynuq.envs.making import make_env


def filled(env, policy, **settings):
    settings = {"policy_kwargs": {"net_arch": [24, 16]}, "learning_rate": 3e-3} | settings
    agent = TunedSAC(policy, make_env(env), learning_starts=10**6, seed=0, device="cpu", **settings).learn(
        150
    )
    agent.set_logger(Logger(None, []))
    return agent


class OneBatch:
    def __init__(self, samples):
        self.samples = samples

    def sample(self, *arguments, **keywords):
        return self.samples


@pytest.mark.parametrize(
    ("env", "policy", "settings"),
    [
        ("Hopper", "MlpPolicy", {}),
        ("Hopper", SAC.policy_aliases["MlpPolicy"], {"ent_coef": 0.3, "gamma": 0.9, "tau": 0.1}),
        (
            "Pendulum",
            "MlpPolicy",
            {"policy_kwargs": {"net_arch": {"pi": [8], "qf": [8, 8, 8]}, "n_critics": 3}},
        ),
        ("ObjectSlide", "MultiInputPolicy", {"target_entropy": 1.0}),
    ],
)
def test_it_moves_every_weight_and_logs_as_sb3_does(env, policy, settings):
    ours, theirs = (filled(env, policy, **settings) for _ in range(2))
    start, buffer = copy.deepcopy(ours.policy.state_dict()), ours.replay_buffer
    assert TunedUpdate.can_run(ours)
    for seed in range(5):
        theirs.replay_buffer = batch = OneBatch(buffer.sample(64))
        torch.manual_seed(seed)
        ours.train_on(batch, 1, 64)
        torch.manual_seed(seed)
        SAC.train(theirs, 1, 64)
        assert ours.logger.name_to_value == pytest.approx(theirs.logger.name_to_value, rel=1e-3, abs=1e-5)
    for name, weight in ours.policy.state_dict().items():
        torch.testing.assert_close(weight, theirs.policy.state_dict()[name], atol=1e-4, rtol=0)
        assert "extractor" in name or not torch.equal(weight, start[name])


def test_sb3_can_go_on_from_its_optimisers_and_it_from_sb3s():
    ours, theirs = (filled("Pendulum", "MlpPolicy") for _ in range(2))
    ours.replay_buffer = theirs.replay_buffer = batch = OneBatch(ours.replay_buffer.sample(64))
    for seed in range(4):
        torch.manual_seed(seed)
        ours.train_on(batch, 1, 64) if seed % 2 else SAC.train(ours, 1, 64)
        torch.manual_seed(seed)
        SAC.train(theirs, 1, 64)
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("keywords", [{"activation_fn": nn.Tanh}, {"optimizer_class": torch.optim.SGD}])
def test_other_networks_get_sb3s_own_update(keywords):
    agent = filled("Pendulum", "MlpPolicy", policy_kwargs=keywords)
    before, buffer = agent.actor.mu.weight.clone(), agent.replay_buffer
    agent.train_on(OneBatch(buffer.sample(8)), 2, 8)
    assert not TunedUpdate.can_run(agent) and not torch.equal(before, agent.actor.mu.weight)
    assert agent.replay_buffer is buffer and agent._n_updates == 2


def test_the_actor_takes_part_in_one_of_policy_delay_updates():
    agent = filled("Pendulum", "MlpPolicy", policy_delay=3)
    for _ in range(7):
        agent.train_on(OneBatch(agent.replay_buffer.sample(8)), 1, 8)
    steps = [int(next(iter(each.optimizer.state.values()))["step"]) for each in (agent.actor, agent.critic)]
    assert steps == [3, 7]


@pytest.mark.parametrize(("colour", "least", "most"), [(0, -0.1, 0.1), (1, 0.5, 0.95)])
def test_pink_exploration_persists_from_step_to_step(colour, least, most):
    agent = TunedSAC("MlpPolicy", gym.make("Pendulum-v1"), colour=colour, seed=0, device="cpu")
    agent._last_obs = np.zeros((1, 3), np.float32)
    actions = np.array([agent._sample_action(0)[0].item() for _ in range(1000)])
    assert least < np.corrcoef(actions[1:], actions[:-1])[0, 1] < most and 0.8 < actions.std() < 1.6
