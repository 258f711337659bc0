"""A goal environment gets its cost from `achieved_goal`, `compute_reward` and its data."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import ROOT, examples
from hypothesis import given, strategies as st
from stable_baselines3.common.vec_env import SubprocVecEnv

import dynuq
from dynuq.agents import PETS, Planner
from dynuq.agents.online.finds import rediscovered
from dynuq.envs.making import make_env
from dynuq.tasks.shaping import ShapedDistance, with_shaped_cost


class Point(gym.Env):
    """A point that the actions move. Its columns are (y, a constant, x)."""

    action_space = gym.spaces.Box(-1, 1, (2,))

    def __init__(self, reward=lambda offset: -1.0 * (np.linalg.norm(offset) > 0.1)):
        place, self._reward = gym.spaces.Box(-9, 9, (2,), np.float64), reward
        own = gym.spaces.Box(-9, 9, (3,), np.float64)
        self.observation_space = gym.spaces.Dict(observation=own, achieved_goal=place, desired_goal=place)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return self.observe(), {}

    def step(self, action):
        self.place = self.place + 0.1 * action
        reward = self.compute_reward(self.place, self.goal, {})
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return self._reward(achieved - desired)

    def observe(self):
        own = np.array([self.place[1], 1.0, self.place[0]])
        return {"observation": own, "achieved_goal": self.place, "desired_goal": self.goal.copy()}


gym.register("Point-v0", Point, max_episode_steps=25)


@given(st.floats(1e-3, 50), st.sampled_from([(0, -1), (1, 0)]))
def test_the_goals_columns_and_radius_are_found(radius, rewards):
    task = dynuq.collect(Point(lambda offset: rewards[int(np.linalg.norm(offset) > radius)]), 2).task
    assert task.achieved_goal == (2, 0)
    assert task.goal_radius == pytest.approx(radius, rel=1e-3)


@pytest.mark.parametrize(
    ("reward", "radius"),
    [
        (lambda offset: -np.linalg.norm(offset), 0),
        (lambda offset: -abs(offset[0]), None),
        (lambda offset: np.linalg.norm(offset), None),
        (lambda offset: 0.0, None),
    ],
    ids=["dense", "one column counts", "a goal to flee", "constant"],
)
def test_only_a_reward_that_falls_with_the_distance_is_shaped(reward, radius):
    assert dynuq.collect(Point(reward), 2).task.goal_radius == radius


@pytest.mark.slow
def test_the_radius_is_found_in_another_process():
    envs = SubprocVecEnv([Point], "fork")
    assert PETS(envs).task.goal_radius == 0.1
    envs.close()


@pytest.mark.slow
def test_learn_reaches_sparse_goals_with_no_task_and_its_model_controls(cli):
    learned = cli("learn Point-v0 --steps 550 --effort 0.2 --out run --json")
    assert "Learning with PETS, since the environment has goals" in learned.err
    assert learned.json["success_rate"] >= 0.9
    assert cli("control Point-v0 --model run --episodes 3 --json").json["success_rate"] == 1


def test_a_users_own_reward_is_not_shaped(quick_fit):
    model = quick_fit(dynuq.collect("Point-v0", 100))
    assert isinstance(Planner(model).task.cost, ShapedDistance)
    own = dynuq.Task("Point-v0", reward=lambda obs, action, after, goal: after[..., 0])
    assert Planner(model, task=own).task.cost is None


@pytest.mark.slow
@pytest.mark.parametrize(("name", "pushes"), [("FetchPush", True), ("FetchPickAndPlace", False)])
def test_an_object_is_carried_only_if_goals_lie_in_the_air(name, pushes):
    data = dynuq.collect(gym.wrappers.TransformReward(make_env(name), float), 1000)
    task = dynuq.discover(data)
    assert (task.effector_position, task.goal_radius) == ((0, 1, 2), 0.05)
    assert (0.04 < task.push_distance < 0.09) == pushes
    assert task == dynuq.Task.from_json(task.to_json())


@pytest.mark.parametrize(("push_distance", "best"), [(0.0, 0.0), (0.1, -0.1)])
def test_the_effector_is_drawn_to_the_object_or_behind_it(push_distance, best):
    places = torch.linspace(-0.3, 0.3, 61)
    states = torch.stack([torch.zeros(61), places], dim=1)
    costs = ShapedDistance((0,), (1,), push_distance)(None, None, states, torch.ones(1))
    assert places[costs.argmin()] == pytest.approx(best, abs=0.006)


def test_a_push_is_worth_its_penalty_though_the_members_disagree_by_more_than_half_of_it():
    bodies = {
        "achieved_goal": (0,),
        "object_position": (0,),
        "effector_position": (1,),
        "push_distance": 0.08,
    }
    task = with_shaped_cost(dynuq.Task("Push", goal_radius=0.05, **bodies))
    waiting, pushed = task.cost(None, None, torch.tensor([[0.0, -0.08], [0.1, 0.06]]), torch.ones(1))
    assert pushed + task.planning["penalty"] * 0.06 < waiting


def test_an_agent_gives_up_an_effector_that_few_touches_had_suggested():
    names = {}
    exec(examples(ROOT / "docs/your-goals.md", "python")[0], names)
    data = dynuq.collect(gym.wrappers.TimeLimit(names["Puck"](), 50), 800)
    swapped = replace(data.task, object_position=(2, 3), effector_position=(1, 0))
    assert rediscovered(data.task, swapped, data).effector_position == (0, 1)
