from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given, strategies as st
from stable_baselines3.common.env_checker import check_env as check_sb3_env

from dynuq import InputError
from dynuq.envs import get_task

ID = "dynuq/ObjectSlide-v0"
REFERENCE = Path(__file__).parents[3] / "shared/data/object_slide_reference.npz"


def step_from(state, action, goal=3.0):
    env = gym.make(ID)
    env.reset(options={"state": state, "goal": goal})
    return env.step(np.array([action], dtype=np.float32))


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_passes_both_libraries_checkers():
    check_env(gym.make(ID, render_mode="rgb_array").unwrapped)
    check_sb3_env(gym.make(ID).unwrapped)
    assert gym.spec(ID).max_episode_steps == 30


@pytest.mark.skipif(not REFERENCE.exists(), reason="needs the authors' recorded episodes")
def test_reproduces_the_authors_simulator():
    recorded, env = dict(np.load(REFERENCE)), gym.make(ID)
    steps = []
    for state, goal, action in zip(
        *map(recorded.get, ("observations", "desired_goals", "actions")), strict=True
    ):
        env.reset(options={"state": state, "goal": goal})
        observation, reward, _, _, info = env.step(action)
        steps.append((observation["observation"], reward, info["is_contact"]))
    states, rewards, contacts = map(np.array, zip(*steps, strict=True))
    np.testing.assert_allclose(states, recorded["next_observations"], atol=1e-4, rtol=0)
    np.testing.assert_array_equal(rewards, recorded["rewards"])
    np.testing.assert_array_equal(contacts, recorded["contacts"])


@pytest.mark.parametrize(
    ("state", "action", "expected", "contact"),
    [
        pytest.param([-3, 0, -1, 0], 7.0, [-2.95, 0.5, -1, 0], False, id="action is clipped"),
        pytest.param([-4, 4.9, 0, 0], 1.0, [-3.5, 5, 0, 0], False, id="speed is limited"),
        pytest.param([-2.3, 2, -2, 0], 0.0, [-2.2, 0, -1.614715, 3.85285], True, id="contact"),
        pytest.param([-2.25, 5, -2, 0], 0.0, [-2.2, 0, -1.014715, 9.85285], True, id="no tunnelling"),
        pytest.param([-3, 0, 1, 0.1], 0.0, [-3, 0, 1, 0], False, id="friction stops"),
        pytest.param([-0.6, 3, 4.9, 3], 0.0, [-0.5, 0, 5, 0], False, id="right walls"),
        pytest.param([-4.9, -3, 0, 0], 0.0, [-5, 0, 0, 0], False, id="left wall"),
    ],
)
def test_steps_worked_out_from_the_rules(state, action, expected, contact):
    observation, _, _, _, info = step_from(state, action)
    np.testing.assert_allclose(observation["observation"], expected, atol=1e-5)
    assert info["is_contact"] is contact


@pytest.mark.parametrize(("goal", "reward"), [(2.49, 0.0), (2.51, -1.0), (1.51, 0.0)])
def test_reward_is_zero_within_half_a_unit(goal, reward):
    _, paid, _, _, info = step_from([-3, 0, 2, 0], 0.0, goal)
    assert (paid, info["is_success"]) == (reward, reward == 0)


def test_batched_rewards_of_environment_and_task_are_those_paid(slide):
    batched = gym.make(ID).unwrapped.compute_reward(
        slide.next_observations[:, 2:3], slide.desired_goals, None
    )
    np.testing.assert_array_equal(batched, slide.rewards)
    arrays = (slide.observations, slide.actions, slide.next_observations, slide.desired_goals)
    np.testing.assert_array_equal(get_task("ObjectSlide").reward(*map(torch.tensor, arrays)), slide.rewards)
    assert {*slide.rewards} == {0, -1}


@given(st.integers(0, 2**32), st.floats(-1, 1))
def test_vector_version_follows_single_environments(seed, bias):
    rng, envs, singles = np.random.default_rng(seed), gym.make_vec(ID, 3), [gym.make(ID) for _ in range(3)]
    envs.reset(seed=seed)
    for env, state, goal in zip(singles, envs.state, envs.goal, strict=True):
        env.reset(options={"state": state, "goal": goal})
    for _ in range(30):
        actions = (bias + rng.uniform(-1, 1, (3, 1))).astype(np.float32)
        batch, rewards, _, truncated, info = envs.step(actions)
        assert batch in envs.observation_space
        for i, env in enumerate(singles):
            observation, reward, _, cut, own = env.step(actions[i])
            assert observation["observation"].tolist() == batch["observation"][i].tolist()
            assert (reward, cut, own["is_contact"]) == (rewards[i], truncated[i], info["is_contact"][i])
    assert truncated.all()
    batch, rewards, _, truncated, _ = envs.step(actions)
    assert not (truncated.any() or rewards.any() or batch["observation"][:, [1, 3]].any())


def test_starts_fill_their_stated_ranges():
    start, _ = gym.make_vec(ID, 5000).reset(seed=0)
    agent, _, block, _ = start["observation"].T
    for values, bounds in (
        (agent, (-4.9, -2.9)),
        (block - agent, (1, 2)),
        (start["desired_goal"], (0.5, 4.5)),
    ):
        np.testing.assert_allclose((values.min(), values.max()), bounds, atol=0.01)


def test_picture_shows_the_block_where_it_is():
    env, columns = gym.make(ID, render_mode="rgb_array"), []
    for block in (0.0, 2.6):
        env.reset(options={"state": [-3, 0, block, 0], "goal": 4.0})
        columns.append(np.nonzero((env.render() == (230, 159, 0)).all(-1))[1].mean())
    np.testing.assert_allclose(columns, [320, 480], atol=1.5)


def test_misshapen_placement_is_refused():
    with pytest.raises(InputError, match="state"):
        gym.make(ID).reset(options={"state": [0, 0]})
