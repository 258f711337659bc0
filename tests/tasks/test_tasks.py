from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import dynuq
from dynuq import InputError
from dynuq.envs import check_task, get_task
from dynuq.envs.making import make_env, task_of
from dynuq.envs.spaces import describe
from dynuq.tasks.resolve import ENV_IDS

APPROXIMATE = {"Hopper": 0.01, "HalfCheetah": 0.25, "Walker2d": 0.03, "Ant": 0.15, "Humanoid": 0.02}


@pytest.mark.parametrize("name", ENV_IDS)
def test_built_in_tasks_give_the_real_rewards_and_terminations(name):
    task, env = get_task(name), make_env(name)
    real = describe(name, env.observation_space, env.action_space, env.spec.max_episode_steps)
    data = dynuq.collect(name, 500 if task.goal_space else 2000)
    check_task(task, data, tolerance=APPROXIMATE.get(name, 1e-5))
    assert task.with_spaces_of(real) == data.task and data.terminals.any() == bool(task.terminated)
    for stated in ("observation_space", "action_space", "goal_space", "time_limit"):
        assert getattr(task, stated) in (None, getattr(real, stated))


@pytest.mark.parametrize("name", [name for name in ENV_IDS if get_task(name).goal_space])
def test_goal_tasks_agree_with_the_environment_on_both_sides_of_the_threshold(name):
    task, env = get_task(name), make_env(name)
    observation, _ = env.reset(seed=0)
    achieved = observation["achieved_goal"]
    np.testing.assert_array_equal(observation["observation"][list(task.achieved_goal)], achieved)
    goals = achieved + np.geomspace(0.01, 1, 200)[:, None] * np.random.default_rng(0).normal(
        size=(200, len(achieved))
    )
    paid = env.unwrapped.compute_reward(np.broadcast_to(achieved, goals.shape), goals, None)
    np.testing.assert_array_equal(task.reward(None, None, observation["observation"], goals), paid)
    np.testing.assert_array_equal(task.success(None, None, observation["observation"], goals), paid == 0)
    assert {*paid} == {0, -1}


@pytest.mark.parametrize("name", ["Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid"])
def test_a_runners_reward_and_ending_hold_at_speed_and_at_any_height(name):
    """Random actions never run, so the body is thrown."""
    task, env, rng = get_task(name), make_env(name).unwrapped, np.random.default_rng(0)
    errors, rewards, endings = [], [], []
    for seed in range(200):
        env.reset(seed=seed)
        pose, velocity = env.data.qpos.copy(), env.data.qvel.copy()
        pose[2 if name in ("Ant", "Humanoid") else 1] += rng.uniform(0, 1)
        velocity[0] = rng.uniform(-8, 8)
        env.set_state(pose, velocity)
        before = env.step(env.action_space.sample() * 0)[0]
        action = rng.uniform(env.action_space.low, env.action_space.high)
        after, reward, ended, *_ = env.step(action)
        step = (*map(torch.from_numpy, (before, action, after)), None)
        errors.append(task.reward(*step).item() - reward)
        rewards.append(reward)
        endings.append((bool(task.terminated and task.terminated(*step)), ended))
    assert np.sqrt(np.mean(np.square(errors))) < 0.05 * np.std(rewards)
    assert {*endings} == {(False, False)} | (
        {(True, True)} if name not in ("Hopper", "HalfCheetah") else set()
    )


def test_files_from_before_walker_had_a_task_still_match_it(quick_fit):
    data, env = dynuq.collect("Walker2d-v5", 200), make_env("Walker2d")
    old = data.replace(task=describe("Walker2d-v5", env.observation_space, env.action_space))
    assert dynuq.evaluate(quick_fit(old[:100]), data[100:]).n == 100


def test_an_altered_environment_does_not_get_the_built_in_task():
    assert task_of(gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1"))).name == "Pendulum"
    assert task_of(gym.make("Hopper-v5", forward_reward_weight=2)).reward is None
    assert task_of(gym.wrappers.TransformReward(gym.make("Pendulum-v1"), abs)).reward is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": lambda obs, action, next_obs, goal: obs[..., 0]}, "reward differs.*\n.*row"),
        ({"terminated": lambda obs, action, next_obs, goal: obs[..., 0] > -3}, "terminated differs"),
        ({"cost": lambda obs, action, next_obs, goal: obs[:, 0]}, "leading dimensions"),
        ({"derived": {3: (0, 1)}}, "column 0 minus 1"),
        ({"achieved_goal": (0, 1)}, "goals have 1"),
    ],
)
def test_checker_names_what_is_wrong(slide, change, message):
    with pytest.raises(InputError, match=message):
        check_task(replace(get_task("ObjectSlide"), **change), slide)


@pytest.mark.slow
def test_fetch_slides_cost_knows_where_mujoco_stops_the_puck():
    data = dynuq.collect("FetchSlide", 1000, policy="expert")
    states = data.next_observations.reshape(-1, 50, 25)
    speeds = np.linalg.norm(states[..., 14:16] + states[..., 20:22], axis=-1)
    stops = (speeds[:, -1] < 1e-3) & (speeds.max(1) > 0.02) & (states[:, -1, 5] > 0.4)
    sliding, rest = states[stops, speeds[stops].argmax(1) + 6], states[stops, -1, 3:6]
    sliding[:, 0] = -1.0  # a gripper so far away costs 0.2
    missed = data.task.cost(None, None, torch.tensor(sliding), torch.tensor(rest)) - 0.2
    assert np.median(abs(missed)) < 0.02
