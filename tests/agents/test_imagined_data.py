"""What MBPO and `Imagination` give an agent to learn from."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from sb3_contrib import TQC, CrossQ
from stable_baselines3 import SAC, TD3
from stable_baselines3.sac.policies import SACPolicy

import dynuq
from dynuq.agents import MBPO, Imagination, RolloutSettings
from dynuq.agents.imagination.imaginer import Imaginer
from dynuq.agents.imagination.mixed_buffer import MixedBuffer, Rows
from dynuq.agents.imagination.rollouts import Steps, with_returns

MODEL = {"members": 2, "width": 32, "layers": 2, "epochs": 2}
SMALL = {"policy_kwargs": {"net_arch": [16]}, "seed": 0, "device": "cpu"}


@pytest.fixture(scope="module")
def swings():
    return dynuq.collect("Pendulum", 1000)


def make(data, **options):
    usual = {"gradient_steps": 1, "rollouts": 100, "real_ratio": 0.0, "model_settings": MODEL}
    return MBPO("MlpPolicy", data.task.name, data=data, **SMALL | usual | options)


def batch_of(agent, rows=50):
    return agent.imaginer.pool.sample(rows)


def test_sac_trains_on_imagined_steps_that_obey_the_real_dynamics(pole):
    agent = make(pole, rollout_length=2, return_steps=1, model_settings=MODEL | {"epochs": 30}).learn(3)
    assert agent._n_updates == 3 and agent.replay_buffer.size() == 3
    batch, real, errors = batch_of(agent), gym.make("InvertedPendulum-v5").unwrapped, []
    for state, action, after in zip(*(column.numpy() for column in batch[:3]), strict=True):
        real.set_state(state[:2], state[2:])
        errors.append(np.abs(real.step(3 * action)[0] - after).max())
    assert 1e-5 < np.median(errors) < 0.1
    assert torch.equal(batch.dones[:, 0] > 0, batch.next_observations[:, 1].abs() > 0.2)


@pytest.mark.slow
def test_the_penalty_lowers_imagined_rewards_alone(pole):
    rewards = {
        (penalty, real): batch_of(
            make(pole, penalty=penalty, real_ratio=real, rollout_length=1).learn(1)
        ).rewards
        for penalty, real in ((0, 0), (1, 0), (2, 0), (1, 1))
    }
    assert {*rewards[0, 0].ravel().tolist(), *rewards[1, 1].ravel().tolist()} == {0, 1}
    taken = rewards[1, 0] - rewards[2, 0]
    assert (taken > 0).all()
    assert {*(rewards[1, 0] + taken).round(decimals=4).ravel().tolist()} <= {0, 1}


def test_blown_up_rollouts_never_reach_sac(pole):
    agent = make(pole, rollout_length=3, rollout_every=1).learn(1)
    agent.dynamics.ensemble.parameters[0] = torch.nan
    agent.imaginer = Imaginer(agent.imaginer.settings)  # the one that has drawn keeps a copy of the weights
    batch = batch_of(agent.learn(1, reset_num_timesteps=False), 500)
    assert agent.blown_up > 50 and (batch.next_observations != batch.observations).any(1).all()
    assert batch.next_observations.isfinite().all()


def test_a_loaded_agent_knows_how_far_its_rollouts_have_reached(pole, tmp_path):
    agent = make(pole, rollout_length=3).learn(1)
    agent.save(tmp_path / "agent.zip")
    assert MBPO.load(tmp_path / "agent.zip").imaginer.mean_length == agent.imaginer.mean_length > 1


@pytest.mark.slow
def test_a_better_model_or_more_trust_gives_longer_rollouts(swings):
    poor, good, trusting = (
        make(swings, model_settings=MODEL | {"epochs": epochs}, trust=trust).learn(1).imaginer.mean_length
        for epochs, trust in ((1, None), (100, None), (1, 100.0))
    )
    assert poor < 10 < good <= trusting == 20


@pytest.mark.parametrize(
    ("settings", "share"),
    [({"trust": 1e-6}, 1.0), ({"trust": 100.0}, 3 / 22), ({"rollout_length": 1}, 0.5)],
    ids=["not trusted", "trusted for 20 steps", "of a fixed length"],
)
def test_a_batch_has_fewer_real_rows_the_further_the_model_is_trusted(swings, settings, share):
    batch = batch_of(make(swings, real_ratio=None, **settings).learn(1), 220)
    real = np.isin(batch.next_observations[:, 2], swings.next_observations[:, 2])
    assert real.mean() == pytest.approx(share, abs=0.03)


def test_it_predicts_with_an_average_of_its_actor_also_after_loading(swings, tmp_path):
    agent = make(swings).learn(1)
    with torch.no_grad():
        agent.actor.mu.bias += 1
    before = agent.predict(swings.observations[:5], deterministic=True)[0]
    agent.policy.follow_actor(60, 10_000)
    agent.save(tmp_path / "agent.zip")
    after = MBPO.load(tmp_path / "agent.zip").predict(swings.observations[:5], deterministic=True)[0]
    assert np.arctanh(after / 2) - np.arctanh(before / 2) == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize(
    "length", [(1000, 1004, 1, 5), [1000, 1004, 1, 5], lambda steps: min(steps - 999, 5) if steps else 1]
)
def test_rollouts_follow_a_schedule_and_the_pool_retains_the_latest_draws(swings, length):
    agent, sizes = make(swings, rollout_length=length, rollout_every=1, retain=2), []
    for _ in range(6):
        agent.learn(1, reset_num_timesteps=False)
        sizes.append([len(draw.obs) // 100 for draw in agent.imaginer.draws])
    assert sizes == [[2], [2, 3], [3, 4], [4, 5], [5, 5], [5, 5]]


@pytest.mark.parametrize("elites", [None, 1])
def test_elites_leave_out_the_member_with_the_largest_error(swings, elites):
    agent = make(swings, elites=elites, rollout_length=1, model_settings=MODEL | {"epochs": 60}).learn(1)
    agent.dynamics.ensemble.parameters[0] *= -1
    batch = Imaginer(agent.imaginer.settings).pool_for(agent, agent.learner, 0).sample(300)
    expected = agent.dynamics.predict(batch.observations, 2 * batch.actions).members.mean[1]
    far = (batch.next_observations - batch.observations - expected).abs().amax(1) > 0.5
    assert far.float().mean() > 0.2 if elites is None else far.float().mean() < 0.02


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 5))
def test_returns_of_several_steps_are_those_of_a_plain_loop(lengths, count):
    rollout = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    place = torch.arange(len(rollout))
    reward, bonus = torch.randn(2, len(place), generator=torch.Generator().manual_seed(0))
    rows = Rows(place, place, place, place, reward, place, torch.full_like(reward, 0.9), place)
    found = with_returns(Steps(rows, rollout, bonus), count)
    for row in place.tolist():
        later = [each for each in place[row + 1 : row + count].tolist() if rollout[each] == rollout[row]]
        expected = reward[row] + sum(0.9 ** (each - row) * (reward[each] + bonus[each]) for each in later)
        assert found.reward[row] == pytest.approx(expected.item(), abs=1e-5)
        assert found.discount[row] == pytest.approx(0.9 ** (len(later) + 1))
        assert found.next_obs[row] == found.next_goal[row] == found.terminated[row] == row + len(later)


def test_the_papers_preset_has_its_settings_for_each_environment():
    hopper, cheetah = (
        MBPO("MlpPolicy", env, preset="paper", buffer_size=1) for env in ("Hopper", "HalfCheetah")
    )
    assert [RolloutSettings.of(hopper).length_at(steps) for steps in (0, 85_000, 10**6)] == [1, 8, 15]
    assert [(each.gradient_steps, each.target_entropy) for each in (hopper, cheetah)] == [(20, -1), (40, -3)]
    assert type(hopper.policy) is SACPolicy and (hopper.gamma, hopper.tau) == (0.99, 0.005)


@pytest.mark.slow
def test_the_papers_preset_refits_at_a_fixed_period_and_yields_to_options(cli):
    Path("short.toml").write_text(
        "[agent]\nlearning_starts = 300\nrefit_every = 5\nrollouts = 20\ngradient_steps = 1"
    )
    line = "learn Pendulum --agent mbpo --preset paper --config short.toml --width 8 --epochs 2 --episodes 1"
    assert cli(f"{line} --no-calibrate --steps 313 --out run").status == 0
    agent = MBPO.load("run/agent.zip")
    assert (agent.dynamics.members, agent.elites, agent.learner.fitted_rows) == (7, 5, 311)
    assert (agent.dynamics.config["width"], agent.dynamics.config["loss"]) == (8, "nll")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rollout_length": (5, 1, 1, 3)}, "A schedule is"),
        ({"rollout_length": 2.5}, "rollout_length must be"),
        ({"retain": 0}, "retain must be"),
        ({"trust": 0}, "trust must be"),
        ({"preset": "papers"}, "paper"),
        ({"n_steps": 3}, "return_steps"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(dynuq.InputError, match=message):
        MBPO("MlpPolicy", "Pendulum", **settings)


@pytest.mark.parametrize("kind", [SAC, TQC, CrossQ])
def test_other_agents_draw_their_batches_from_the_imagination(kind, monkeypatch, tmp_path):
    drawn, sample = [], MixedBuffer.sample
    monkeypatch.setattr(
        MixedBuffer, "sample", lambda *args, **keywords: drawn.append(sample(*args, **keywords)) or drawn[-1]
    )
    agent, imagination = (
        kind("MlpPolicy", "Pendulum-v1", learning_starts=50, **SMALL),
        Imagination(model_settings=MODEL, real_ratio=0.5),
    )
    agent.learn(55, imagination).learn(5, imagination, reset_num_timesteps=False)
    real = imagination.transitions
    assert len(drawn) == agent._n_updates == 10
    np.testing.assert_allclose(real.actions, 2 * agent.replay_buffer.actions[:60, 0], atol=1e-6)
    np.testing.assert_array_equal(real.observations, agent.replay_buffer.observations[:60, 0])
    assert np.isin(agent.replay_buffer.sample(50).observations[:, 2], real.observations[:, 2]).all()
    assert np.isin(drawn[-1].next_observations[:, 2], real.next_observations[:, 2]).sum() == 256 / 2
    agent.save(tmp_path / "agent.zip")
    assert kind.load(tmp_path / "agent.zip").num_timesteps == 60


def test_an_agent_without_a_stochastic_actor_is_refused():
    with pytest.raises(dynuq.InputError, match="TD3 is none"):
        TD3("MlpPolicy", "Pendulum-v1").learn(1, Imagination())
