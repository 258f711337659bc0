"""State that only a goal environment's `achieved_goal` holds is part of the state everywhere."""

import gymnasium as gym
import numpy as np
import pytest
from conftest import write_minari
from stable_baselines3 import SAC

import dynuq
from dynuq.agents import MBPO, PETS, ModelEnv, Planner

TINY = {"members": 2, "width": 16, "layers": 1, "epochs": 2}


class Rover(gym.Env):
    """It starts at zero, and its `observation` has its position only if it is `whole`."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, whole=False):
        box, self._shown = gym.spaces.Box(-9, 9, (1,)), slice(2 if whole else 1)
        own = gym.spaces.Box(-9, 9, (1 + whole,))
        self.observation_space = gym.spaces.Dict(observation=own, achieved_goal=box, desired_goal=box)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.observe(), {}

    def step(self, action):
        self.state = np.float32([action[0], self.state[1] + 0.1 * action[0]])
        return self.observe(), -abs(float(self.state[1]) - 1), False, False, {}

    def observe(self):
        goals = {"achieved_goal": self.state[1:], "desired_goal": np.ones(1, np.float32)}
        return {"observation": self.state[self._shown], **goals}


gym.register("Rover-v0", Rover, max_episode_steps=20)


def from_minari(env, folder, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder))
    write_minari(env, "rover/dictionary-v0")
    return dynuq.formats.read("rover/dictionary-v0")


SOURCES = {
    "collect": lambda env, *_: dynuq.collect(env, 60),
    "PETS": lambda env, *_: PETS(env, seed=0).learn(60).transitions,
    "buffer": lambda env, *_: dynuq.formats.from_replay_buffer(
        SAC("MultiInputPolicy", env, buffer_size=100, seed=0).learn(60)
    ),
    "Minari": from_minari,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_the_position_is_in_the_state_once(source, whole, tmp_path, monkeypatch):
    data = SOURCES[source](gym.make("Rover-v0", whole=whole), tmp_path, monkeypatch)
    assert data.observations.shape[1] == 2
    assert np.allclose(
        (data.next_observations - data.observations)[:, 1], 0.1 * data.actions[:, 0], atol=1e-5
    )


def test_a_model_environment_and_a_planner_see_the_real_observations():
    data, real = dynuq.collect("Rover-v0", 1000), gym.make("Rover-v0")
    model = dynuq.fit(data, progress=False, **TINY | {"epochs": 40, "linear": True})
    env = ModelEnv(model, data)
    assert env.observation_space == real.observation_space
    env.reset(seed=0)
    assert env.step([1.0])[0]["achieved_goal"] == pytest.approx([0.1], abs=0.01)
    assert Planner(model).predict(real.reset()[0])[0] > 0


def test_mbpo_imagines_it_and_remembers_it(tmp_path):
    agent = MBPO(
        "MultiInputPolicy", "Rover-v0", learning_starts=40, gradient_steps=1, model_settings=TINY, seed=0
    ).learn(50)
    agent.save(tmp_path / "agent.zip")
    again = MBPO.load(tmp_path / "agent.zip", "Rover-v0").learn(5)
    assert again.transitions.observations.shape == (55, 2)
