"""An agent's dataset, model and settings are used rightly, or are refused at once."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import dynuq
from dynuq import InputError
from dynuq.agents import MBPO, MOPO, PETS, Imagination, Planner
from dynuq.agents.imagination.rollouts import Rollouts

SMALL = {"members": 2, "width": 8, "layers": 1, "epochs": 2}
QUICK_SAC = {"policy_kwargs": {"net_arch": [8]}, "batch_size": 16, "seed": 0}


@pytest.fixture(scope="module")
def swings():
    return dynuq.collect("Pendulum", 400)


def after_a_few_steps(kind, data):
    """The actions of what it has learned."""
    if kind is MOPO:
        agent = MOPO(data.replace(task=None), model_settings=SMALL, **QUICK_SAC).learn(2)
    elif kind is MBPO:
        agent = MBPO("MlpPolicy", "Pendulum", data=data, model_settings=SMALL, **QUICK_SAC).learn(1)
    elif kind is PETS:
        agent = PETS(
            "Pendulum", data=data, model_settings=SMALL, planner_settings={"horizon": 2}, seed=0
        ).learn(1)
    else:
        agent = SAC("MlpPolicy", "Pendulum-v1", learning_starts=0, **QUICK_SAC)
        agent.learn(1, Imagination(data=data, model_settings=SMALL))
    return agent.predict(data.observations[:3], deterministic=True)[0]


@pytest.mark.filterwarnings("ignore:the dataset has bad readings")
@pytest.mark.parametrize("kind", [MOPO, MBPO, PETS, Imagination])
def test_a_placeholder_and_a_row_of_weight_zero_count_as_little_as_absent_rows(kind, swings):
    spoiled = {name: getattr(swings, name).copy() for name in ("actions", "rewards")}
    spoiled["actions"][77], spoiled["rewards"][150], spoiled["rewards"][222] = -99999, -99999, -40
    data = swings.replace(**spoiled, sample_weights=np.arange(400) != 222)
    without = data[np.delete(np.arange(400), [77, 150, 222])]
    np.testing.assert_array_equal(after_a_few_steps(kind, data), after_a_few_steps(kind, without))


def test_mopo_holds_an_action_that_never_changed(swings):
    data = swings.replace(task=None, actions=np.c_[swings.actions, np.full(400, -1.0)])
    with pytest.warns(dynuq.DataWarning, match="never changes"):
        actions = after_a_few_steps(MOPO, data)
    assert np.isfinite(actions).all()
    assert (actions[:, 1] == -1).all()


def test_mopo_keeps_unbounded_actions_within_those_seen(swings):
    task = dynuq.Task("Free", action_space=dynuq.Space((-np.inf,), (np.inf,)))
    assert MOPO(swings.replace(task=task)).action_space.high == swings.actions.max()


def test_only_an_agent_that_never_acts_may_search_for_its_model(swings):
    assert MOPO(swings, model_settings={"preset": "logs"}).learner.config.search
    with pytest.raises(InputError, match="too often to search"):
        PETS("Pendulum", model_settings={"preset": "logs"})


def test_imagining_on_another_device_leaves_the_callers_model_where_it_is(swings, quick_fit, monkeypatch):
    model, moved = quick_fit(swings), []
    agent = MOPO(swings, model=model, **QUICK_SAC)
    monkeypatch.setattr(dynuq.DynamicsModel, "to", lambda self, device: moved.append(self) or self)
    agent.device = torch.device("cpu", 0)
    agent.learn(1)
    assert [each is model for each in moved] == [False]


@pytest.mark.parametrize("settings", [{}, {"history": 2}, {"unroll": 2}])
@pytest.mark.parametrize("kind", [MOPO, MBPO])
def test_elites_are_ranked_on_rows_that_the_model_was_not_trained_on(kind, settings, swings, monkeypatch):
    start = {"data": swings} | ({"policy": "MlpPolicy", "env": "Pendulum"} if kind is MBPO else {})
    agent = kind(**start, model_settings=SMALL | settings, elites=1, **QUICK_SAC).learn(1)
    model, ranked_on = agent.dynamics, []
    targets = model.targets
    monkeypatch.setattr(model, "targets", lambda data: ranked_on.append(data) or targets(data))
    assert len(Rollouts(agent, model, swings, agent.task).ranked_members) == model.members
    assert model.overlap(ranked_on[0]) == {"validation": 1}


def test_a_column_that_float32_cannot_resolve_is_refused(swings):
    far = {
        name: getattr(swings, name) + np.float64([0, 5.4e6, 0])
        for name in ("observations", "next_observations")
    }
    with pytest.raises(InputError, match="column 1 varies too little"):
        after_a_few_steps(MOPO, swings.replace(**far))


def test_a_wrapper_that_changes_the_reward_is_honoured():
    class Downward(gym.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, -float(observation[0]), *rest

    with pytest.warns(dynuq.DataWarning):
        agent = PETS(Downward(gym.make("Pendulum-v1")), model_settings=SMALL, seed=0).learn(200)
    task = Planner(agent.dynamics, task=agent.task).task
    assert (task.reward, task.cost) == (None, None)


@pytest.mark.parametrize(
    ("agent", "line", "message"),
    [
        ("mbpo", "learning_rate = 'x'", "learning_rate must be"),
        ("mbpo", "learning_rate = -1", "learning_rate must be"),
        ("mbpo", "ent_coef = 'automatic'", "ent_coef must be"),
        ("mbpo", "target_entropy = 'x'", "target_entropy must be"),
        ("mbpo", "train_freq = [1, 'week']", "train_freq must be"),
        ("mbpo", "gamma = 2", "gamma must be"),
        ("mbpo", "batch_size = 0", "batch_size must be"),
        ("mbpo", "use_sde = 'no'", "use_sde must be"),
        ("mbpo", "action_noise = 0.1", "ActionNoise"),
        ("mbpo", "policy_kwargs = {activation_fn = 'relu'}", "policy_kwargs"),
        ("mbpo", "policy_kwargs = {net_arch = 'x'}", "policy_kwargs"),
        ("mbpo", "replay_buffer_kwargs = {x = 1}", "draws its own batches"),
        ("mbpo", "use_sde = true\npolicy_delay = 2", "has no policy_delay"),
        ("pets", "refit_every = 0", "refit_every must be"),
        ("pets", "[planner]\nlimits = {nowhere = [0, 1]}", "nowhere"),
        ("pets", "[planner]\nmargin = -1", "margin must be"),
        ("pets", "[planner.optimizer]\ntemperature = 1", "temperature"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_step(cli, agent, line, message):
    Path("bad.toml").write_text(f"[agent]\n{line}")
    result = cli(f"learn Pendulum --agent {agent} --config bad.toml --out run")
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: MOPO(data, gradient_steps=3), "never acts"),
        (lambda data: MOPO(data, learning_rat=3), "learning_rate"),
        (lambda data: PETS("Pendulum", planner_settings={"horizn": 3}), "horizon"),
        (lambda data: PETS("Pendulum", gamma=0.9), "unknown setting"),
        (lambda data: MBPO("MlpPolicy", "Pendulum", data="file.npz"), "Transitions.load"),
        (lambda data: Imagination(rollout=3), "rollouts"),
    ],
)
def test_a_wrong_keyword_is_refused_by_the_constructor(swings, make, message):
    with pytest.raises(InputError, match=message):
        make(swings)


@pytest.mark.slow
def test_control_and_pets_search_as_the_task_says_unless_told_otherwise(cli, monkeypatch):
    searches = []

    def measure(envs, policy, *rest, **named):
        searches.append((policy.optimizer.candidates, policy.optimizer.iterations))
        return {}

    monkeypatch.setattr("dynuq.jobs.agents.control.measure_policy", measure)
    data = dynuq.collect("FetchSlide", 100)
    agent = PETS(
        "FetchSlide", data=data, model_settings=SMALL, planner_settings={"optimizer": {"candidates": 20}}
    )
    agent.learning_starts = 0
    agent.learn(0).dynamics.save("model.safetensors")
    cli("control FetchSlide --model model.safetensors --json")
    cli("control FetchSlide --model model.safetensors --json --candidates 20")
    measure(None, agent.planner)
    assert searches == [(64, 5), (20, 5), (20, 5)]


def test_collect_refuses_an_agent_of_rescaled_actions_and_takes_it_under_that_wrapper():
    rescaled = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(-1), np.float32(1))
    agent = SAC("MlpPolicy", rescaled, buffer_size=1, **QUICK_SAC)
    with pytest.raises(InputError, match="RescaleAction"):
        dynuq.collect("Pendulum", 5, policy=agent)
    assert len(dynuq.collect(rescaled, 5, policy=agent)) == 5


def test_a_dataset_of_rescaled_actions_starts_an_agent_only_under_that_wrapper():
    raw = gym.make("MountainCarContinuous-v0")
    data = dynuq.collect(rescaled := gym.wrappers.RescaleAction(raw, np.float32(0), np.float32(1)), 20)
    with pytest.raises(InputError, match="same wrappers"):
        PETS(raw, data=data)
    assert PETS(rescaled, data=data).real_steps == 20


def test_collect_refuses_a_file_that_lacks_its_statistics_and_takes_the_agent(tmp_path):
    agent = PPO("MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1")), n_steps=4, batch_size=4, n_epochs=1)
    agent.learn(4).save(tmp_path / "agent.zip")
    with pytest.raises(InputError, match="VecNormalize"):
        dynuq.collect("Pendulum", 5, policy=tmp_path / "agent.zip")
    assert len(dynuq.collect("Pendulum", 5, policy=agent)) == 5


def test_goals_move_in_real_and_imagined_rows_as_they_did_in_the_data():
    actions = np.random.default_rng(0).uniform(-0.1, 0.1, 200)
    places, steps = np.append(0, actions.cumsum()), np.arange(200) % 20
    task = dynuq.Task(
        "Chase", achieved_goal=[0], reward=lambda obs, action, after, goal: -(after - goal).abs()[..., 0]
    )
    rewards, goals = -abs(places[1:] - steps), steps * 1.0
    data = dynuq.Transitions(
        places[:-1], actions, places[1:], rewards=rewards, desired_goals=goals, timeouts=steps == 19
    )
    agent = MOPO(data, task=task, model_settings=SMALL, real_ratio=0.5, return_steps=1, **QUICK_SAC).learn(1)
    batch = agent.imaginer.pool.sample(100)
    before, after = (each["desired_goal"] for each in (batch.observations, batch.next_observations))
    torch.testing.assert_close(after, (before + 1).clamp(max=19))
