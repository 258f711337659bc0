"""MBPO's critic as a planner's terminal value, as in examples/plan_with_a_critic.py."""

import runpy
from functools import partial

import numpy as np
import pytest
import torch
from conftest import ROOT

import dynuq
from dynuq.agents import MBPO, Planner

EXAMPLE = runpy.run_path(ROOT / "examples/plan_with_a_critic.py")
SMALL = {"members": 2, "width": 16, "layers": 1, "epochs": 40}


@pytest.mark.parametrize("side", [-1, 1])
def test_the_planner_heads_for_the_states_that_the_critic_values(side):
    data = dynuq.collect("Pendulum", 400)
    agent = MBPO("MlpPolicy", "Pendulum", data=data, model_settings=SMALL, buffer_size=1, seed=0).learn(1)
    agent.value = lambda states, goals: 100 * side * states[..., 2]
    planner = Planner(agent.dynamics, horizon=3, objective=partial(EXAMPLE["cost_with_critic"], agent))
    assert side * planner.predict(np.float32([-1, 0, 0]))[0].item() > 1


def test_a_value_is_the_least_of_the_critics_for_the_policys_action(slide):
    agent = MBPO("MultiInputPolicy", "ObjectSlide", buffer_size=1, seed=0, policy_kwargs={"n_critics": 2})
    states, goals = slide.observations[:6], slide.desired_goals[:3]
    observations = {
        "observation": states,
        "achieved_goal": states[:, 2:3],
        "desired_goal": np.r_[goals, goals],
    }
    packed = agent.policy.obs_to_tensor(observations)[0]
    expected = torch.minimum(*agent.critic(packed, agent.actor(packed, deterministic=True)))
    torch.testing.assert_close(agent.value(states.reshape(2, 3, -1), goals), expected.view(2, 3))


@pytest.mark.slow
def test_the_example_runs():
    returns = EXAMPLE["main"](steps=30, episodes=1, learning_starts=25, model_settings=SMALL)
    assert np.isfinite([*returns.values()]).all()
