"""Simulations end, and move their goals, as the data does. Planners do not flee into an ending."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import dynuq
from dynuq import InputError, Task, Transitions
from dynuq.agents import ICEM, ModelEnv, Planner, Tracking, estimate_return

SMALL = {"members": 2, "width": 32, "layers": 2, "progress": False}
BOUNDS = dynuq.Space((-1.0,), (1.0,))


def walks(ends):
    rng, rows = np.random.default_rng(0), []
    for _ in range(150):
        x = 0.3 * rng.normal()
        for step in range(50):
            u = rng.uniform(-1, 1)
            before, x = x, 0.8 * x + 0.3 * u + 0.1 * rng.normal()
            rows.append((before, u, x, 1 + 0.01 * x, end := ends(x, rng), step == 49 and not end))
            if end:
                break
    *steps, rewards, terminals, timeouts = map(np.array, zip(*rows, strict=True))
    return Transitions(*steps, rewards=rewards, terminals=terminals, timeouts=timeouts)


@pytest.mark.parametrize(
    "ends",
    [
        lambda x, rng: rng.random() < 0.1,
        lambda x, rng: x > 0.7,
        lambda x, rng: rng.random() < 0.3 * (x > 0.3),
    ],
    ids=["by chance", "for certain", "by chance in one region"],
)
@pytest.mark.slow
def test_simulated_episodes_last_as_long_as_the_real_ones(ends, tmp_path):
    data, rng = walks(ends), np.random.default_rng(1)
    dynuq.fit(data, epochs=15, **SMALL).save(tmp_path / "model.safetensors")
    model = dynuq.DynamicsModel.load(tmp_path / "model.safetensors")
    estimate = estimate_return(model, lambda obs: rng.uniform(-1, 1, (len(obs), 1)), data, episodes=200)
    assert estimate.mean == pytest.approx(data.rewards.sum() / 150, rel=0.15)


@pytest.mark.slow
def test_a_goal_that_is_reached_is_replaced_as_in_the_data():
    rng, rows, x, goal = np.random.default_rng(0), [], 0.0, 1.0
    for _ in range(2000):
        u = np.clip(5 * (goal - x) + 0.3 * rng.normal(), -1, 1)
        rows.append((x, u, x := x + 0.1 * u, goal, reached := abs(x - goal) <= 0.05))
        goal = rng.uniform(-1, 1) if reached else goal
    *steps, goals, rewards = map(np.array, zip(*rows, strict=True))
    task = Task("chase", achieved_goal=[0], reward=lambda o, a, n, g: (n - g).abs().sum(-1) <= 0.05)
    data = Transitions(*steps, desired_goals=goals, rewards=rewards * 1.0, task=task)
    model = dynuq.fit(data, epochs=5, **SMALL)

    def policy(obs):
        return np.clip(5 * (obs["desired_goal"] - obs["achieved_goal"]), -1, 1)

    estimate = estimate_return(model, policy, data, task=task, episodes=8, max_episode_steps=200)
    assert estimate.mean == pytest.approx(rewards.sum() / 10, rel=0.2)


def test_a_goal_that_drifts_drifts_in_the_model():
    u = np.random.default_rng(0).uniform(-1, 1, 200)
    x, goals = np.append(0, np.cumsum(0.1 * u)), np.sin(np.arange(200) / 10)
    task = Task("chase", achieved_goal=[0], reward=lambda o, a, n, g: -(n - g).abs().sum(-1))
    data = Transitions(x[:-1], u, x[1:], desired_goals=goals, task=task)
    env = ModelEnv(dynuq.fit(data, epochs=1, **SMALL), data, task=task)
    env.reset(seed=0)
    assert np.allclose([env.step([0.0])[0]["desired_goal"][0] for _ in range(20)], goals[1:21])


def own_distance(run):
    return run.total((run.states[1:, ..., 0] - 0.5).square() + run.states[1:, ..., 1].square()).mean(0)


@pytest.mark.parametrize("objective", [Tracking({0: 0.5, 1: 0.0}), own_distance], ids=["Tracking", "own"])
@pytest.mark.slow
def test_a_planner_does_not_drop_the_pole_to_stop_its_cost(default_pole_model, objective):
    env, planner = gym.make("InvertedPendulum-v5"), Planner(default_pole_model, objective=objective)
    obs, falls = env.reset(seed=0)[0], []
    for step in range(30):
        obs, _, fell, *_ = env.step(planner.predict(obs, episode_start=step == 0)[0])
        falls.append(fell)
    assert not any(falls)


@pytest.fixture(scope="module")
def walker():
    obs, u = np.random.default_rng(0).uniform(-1, 1, (2, 100))
    return dynuq.from_function(lambda obs, action: (0.1 * action, None), Transitions(obs, u, obs + 0.1 * u))


def arrives(obs, action, next_obs, goal):
    return next_obs[..., 0] > 0.05


@pytest.mark.parametrize(
    "known", [{"success": arrives}, {"reward": lambda obs, *rest: -torch.ones_like(obs[..., 0])}]
)
def test_a_planner_still_goes_for_an_ending_that_is_the_goal(walker, known):
    task = Task(
        "walk", action_space=BOUNDS, terminated=arrives, cost=lambda o, a, n, g: 1 - n[..., 0], **known
    )
    assert Planner(walker, task=task).predict(np.zeros(1))[0][0] > 0.5


@pytest.mark.parametrize("reading", [np.nan, np.inf])
def test_a_planner_refuses_a_reading_that_is_not_finite_and_keeps_its_plan(walker, reading):
    task = Task("walk", action_space=BOUNDS)
    disturbed, calm = (Planner(walker, task=task, objective=Tracking({0: 0.03})) for _ in range(2))
    with pytest.raises(InputError, match="not finite in column 0"):
        disturbed.predict(np.array([reading]))
    assert disturbed.predict(np.zeros(1))[0] == calm.predict(np.zeros(1))[0]


def test_a_planner_refuses_to_choose_among_costs_that_are_all_nan(walker):
    task = Task("walk", action_space=BOUNDS, cost=lambda o, a, n, g: (n[..., 0] - 9).sqrt())
    with pytest.raises(InputError, match="no plan has a cost"):
        Planner(walker, task=task).predict(np.zeros(1))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, ICEM(candidates=64, iterations=5, std=0.2)),
        ("icem", ICEM(candidates=64, iterations=5, std=0.2)),
        ({"candidates": 32}, ICEM(candidates=32, iterations=5, std=0.2)),
        (ICEM(), ICEM()),
    ],
)
def test_a_planners_settings_are_merged_over_the_tasks(walker, given, expected):
    planning = {"optimizer": {"candidates": 64, "iterations": 5, "std": 0.2}}
    task = Task("walk", action_space=BOUNDS, reward=arrives, planning=planning)
    assert Planner(walker, given, task=task).optimizer == expected


@pytest.mark.filterwarnings("ignore::dynuq.DataWarning")
@pytest.mark.slow
def test_a_return_is_estimated_on_the_observations_that_the_agent_was_trained_on():
    envs, data = VecNormalize(make_vec_env("Pendulum-v1", seed=0)), dynuq.collect("Pendulum-v1", 400)
    agent = SAC("MlpPolicy", envs, learning_starts=1000, buffer_size=100, seed=0).learn(50)
    model = dynuq.fit(data, epochs=1, **SMALL)
    policies = (agent, lambda obs: agent.predict(envs.normalize_obs(obs), deterministic=True)[0])
    own, right = (estimate_return(model, each, data, episodes=2, max_episode_steps=5) for each in policies)
    assert own == right
