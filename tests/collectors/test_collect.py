import random
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer

import dynuq
from dynuq import InputError
from dynuq.envs import get_task
from dynuq.envs.making import make_env


def assert_same(first, second):
    assert first.arrays().keys() == second.arrays().keys()
    for name, array in first.arrays().items():
        np.testing.assert_array_equal(array, second.arrays()[name], err_msg=name)


def episodes(data):
    return [data[rows] for rows in np.split(np.arange(len(data)), data.episode_ends()[:-1])]


def success_rate(data):
    return np.mean(data.rewards[data.timeouts] == 0)


@pytest.mark.parametrize("name", ["Pendulum-v1", "Acrobot-v1", "Hopper-v5", "FetchPickAndPlace"])
def test_rows_are_what_the_environment_did(name):
    data, env = dynuq.collect(name, 230), make_env(name)
    state = lambda observation: observation["observation"] if isinstance(observation, dict) else observation  # noqa: E731
    assert len(data) == 230
    for number, episode in enumerate(episodes(data)):
        observation, _ = env.reset(seed=number)
        for row, action in enumerate(episode.actions):
            np.testing.assert_array_equal(episode.observations[row], state(observation))
            observation, reward, terminated, _, _ = env.step(action if env.action_space.shape else action[0])
            np.testing.assert_array_equal(episode.next_observations[row], state(observation))
            assert (episode.rewards[row], episode.terminals[row]) == (np.float32(reward), terminated)


@pytest.mark.parametrize("name", ["ObjectSlide", "CartPole-v1"])
def test_native_vector_environments_never_store_a_reset_as_a_step(name):
    data = dynuq.collect(name, 9000)
    within = ~(data.terminals | data.timeouts)[:-1]
    np.testing.assert_array_equal(data.next_observations[:-1][within], data.observations[1:][within])
    assert np.abs(data.next_observations - data.observations)[:, 0].max() <= 0.51
    assert data.terminals[-1] != data.timeouts[-1]


@pytest.mark.parametrize(("name", "policy"), [("Hopper-v5", "random"), ("FetchPickAndPlace", "expert")])
@pytest.mark.slow
def test_data_does_not_depend_on_jobs(name, policy):
    assert_same(*(dynuq.collect(name, 220, policy=policy, seed=3, jobs=jobs) for jobs in (1, 2)))


def test_a_policy_on_the_global_generators_repeats_and_leaves_them_alone():
    def policy(observation):
        return [np.random.uniform(-1, 1) + random.random() - torch.rand(()).item()]  # noqa: NPY002

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    first, second = (dynuq.collect("ObjectSlide", 100, policy=policy, jobs=jobs) for jobs in (1, 2))
    assert_same(first, second)
    assert first.actions.std() > 0.3 and states() == before


@pytest.mark.parametrize(("name", "transitions"), [("ObjectSlide", 9000), ("Pendulum-v1", 2000)])
def test_seeds_share_no_episode(name, transitions):
    starts = [
        episode.observations[0].tobytes()
        for seed in range(3)
        for episode in episodes(dynuq.collect(name, transitions, seed=seed))
    ]
    assert len(set(starts)) == len(starts)


@pytest.mark.slow
def test_experts_succeed_without_noise_and_mix_it_by_default(slide, fetch):
    assert success_rate(dynuq.collect("ObjectSlide", 6000, policy="expert", noise=0)) > 0.9
    assert success_rate(dynuq.collect("FetchPickAndPlace", 400, policy="expert", noise=0)) == 1
    assert success_rate(dynuq.collect("FetchPush", 500, policy="expert", noise=0)) >= 0.9
    assert success_rate(dynuq.collect("FetchSlide", 750, policy="expert", noise=0)) > 0.25
    assert 0.2 < success_rate(slide) < 0.9
    assert np.mean(np.abs(fetch.next_observations - fetch.observations)[:, 3:6].max(1) > 1e-4) > 0.5


def test_each_episode_draws_one_noise_level():
    data = dynuq.collect("Pendulum-v1", 2000, policy=lambda observation: [0.0], noise=(0.01, 0.5))
    assert {round(float(np.log10(episode.actions.std()))) for episode in episodes(data)} == {-2, 0}


def test_fetch_task_describes_the_real_environment(fetch):
    task = get_task("FetchPickAndPlace")
    assert fetch.task == task and fetch.observations.dtype == np.float64
    for column, (first, second) in task.derived.items():
        np.testing.assert_allclose(
            fetch.observations[:, column], fetch.observations[:, first] - fetch.observations[:, second]
        )
    arrays = (fetch.observations, fetch.actions, fetch.next_observations, fetch.desired_goals)
    np.testing.assert_array_equal(task.reward(*map(torch.tensor, arrays)), fetch.rewards)
    assert {*fetch.rewards} == {0, -1}


@pytest.mark.parametrize(
    ("name", "make_agent"),
    [
        ("Pendulum-v1", lambda env: PPO("MlpPolicy", env, use_sde=True, device="cpu")),
        ("CartPole-v1", lambda env: DQN("MlpPolicy", env, buffer_size=100, device="cpu")),
        (
            "ObjectSlide",
            lambda env: SAC(
                "MultiInputPolicy", env, buffer_size=100, replay_buffer_class=HerReplayBuffer, device="cpu"
            ),
        ),
    ],
)
@pytest.mark.slow
def test_a_saved_agent_acts_as_it_did_before_saving(name, make_agent, tmp_path):
    agent = make_agent(make_env(name))
    agent.save(tmp_path / "agent.zip")
    data = dynuq.collect(name, 40, policy=tmp_path / "agent.zip")
    observations = data.observations
    if data.desired_goals is not None:
        observations = {
            "observation": observations,
            "achieved_goal": observations[:, 2:3],
            "desired_goal": data.desired_goals,
        }
    np.testing.assert_allclose(
        data.actions[:, 0], agent.predict(observations, deterministic=True)[0].ravel(), atol=1e-6
    )
    with pytest.raises(InputError, match="trained on this environment"):
        dynuq.collect("Acrobot-v1", 5, policy=tmp_path / "agent.zip")


def test_own_environment_that_reuses_its_buffer_and_never_ends():
    class Counter(gym.Env):
        observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        action_space = gym.spaces.Discrete(2, start=1)

        def reset(self, *, seed=None, options=None):
            self.count = np.zeros(1)
            return self.count, {}

        def step(self, action):
            self.count += action
            return self.count, 0.0, False, False, {}

    gym.register("Counter-v0", entry_point=Counter, disable_env_checker=True)
    data = dynuq.collect(Counter(), 20, policy=lambda observation, rng: rng.integers(1, 3))
    np.testing.assert_array_equal(data.next_observations - data.observations, data.actions)
    assert {*data.actions[:, 0]} == {1, 2} and data.timeouts.tolist() == [False] * 19 + [True]
    assert_same(dynuq.collect("Counter-v0", 20, jobs=2), dynuq.collect(Counter, 20))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("FrozenLake-v1", {}, "FlattenObservation"),
        ("CartPole-v1", {"policy": "expert"}, "no scripted expert"),
        ("CartPole-v1", {"noise": 0.1}, "continuous actions"),
        ("CartPole-v1", {"policy": lambda observation: 0.5}, "not in Discrete"),
        ("Pendulum-v1", {"policy": lambda observation: [np.nan]}, "finite"),
        ("Pendulum-v1", {"policy": lambda observation: None}, "returned None"),
        ("Pendulum-v1", {"task": "ObjectSlide"}, "4 observation columns"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        dynuq.collect(name, 10, **options)


@pytest.mark.slow
def test_jobs_follow_the_program_into_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    for name, torque in (("first_lab", 1.0), ("second_lab", -1.0)):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path(f"{name}.py").write_text(f"def policy(observation):\n    return [{torque}]\n")
        assert (dynuq.collect("Pendulum-v1", 400, policy=f"{name}:policy", jobs=2).actions == torque).all()
