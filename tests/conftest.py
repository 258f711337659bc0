import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import minari
import numpy as np
import pytest
import torch
from hypothesis import settings
from minari.data_collector import EpisodeBuffer
from scipy import signal
from scipy.spatial.transform import Rotation

import dynuq
from dynuq import losses
from dynuq.cli import main
from dynuq.physics import Box
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.loop import train_members
from dynuq.training.engine.members.member import Member

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def slide():
    return dynuq.collect("ObjectSlide", 3000, policy="expert")


@pytest.fixture(scope="session")
def fetch():
    return dynuq.collect("FetchPickAndPlace", 600, policy="expert")


@pytest.fixture(scope="session")
def quick_fit():
    def fit(*data, **options):
        small = {"epochs": 3, "members": 2, "width": 16, "device": "cpu", "precision": "fp32"}
        return dynuq.fit(*data, progress=False, **small | {"calibrate": False} | options)

    return fit


@pytest.fixture(scope="session")
def model(slide, quick_fit):
    return quick_fit(slide, epochs=10, members=3)


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *more):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), *more])
        return Result(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def pole():
    return dynuq.collect("InvertedPendulum-v5", 3000)


@pytest.fixture(scope="session")
def pole_model(pole, quick_fit):
    return quick_fit(pole, epochs=40, width=32, members=3)


@pytest.fixture(scope="session")
def default_pole_model(pole):
    return dynuq.fit(pole, epochs=30, members=2, width=32, layers=2, progress=False)


CPU = torch.device("cpu")
MIXED = [
    Member(0, losses.OBJECTIVES["beta-nll"], 0.5, 1e-2),
    Member(1, losses.OBJECTIVES["nll"], 0.0, 1e-2),
    Member(2, losses.OBJECTIVES["mm"], 0.0, 3e-3),
    Member(3, losses.OBJECTIVES["mse"], 0.0, 1e-3),
]


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def table(rows=256):
    inputs = 3 * random(rows, 3) + 5
    return Examples(inputs, inputs[:, :2].sin() + 0.1 * random(rows, 2, seed=1))


def train(members, examples, validation, settings, **options):
    return train_members(starting_state(members, examples, validation, settings, CPU), settings, **options)


def config(**settings):
    small = {
        "width": 16,
        "layers": 2,
        "epochs": 4,
        "validate_every": 1,
        "batch_size": 64,
        "precision": "fp32",
    }
    return Config(**small | settings)


class Diary(gym.Wrapper):
    """Writes down each step as the environment saw it."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **options):
        self.last, info = self.env.reset(**options)
        self.first = True
        return self.last, info

    def step(self, action):
        after, reward, terminated, truncated, info = self.env.step(action)
        self.steps.append((self.last, np.array(action), after, reward, terminated, truncated, self.first))
        self.last, self.first = after, False
        return after, reward, terminated, truncated, info


def write_minari(env, name):
    diary, buffers = Diary(env), []
    diary.action_space.seed(0)

    def stacked(values):
        return (
            {key: np.stack([each[key] for each in values]) for key in values[0]}
            if isinstance(values[0], dict)
            else np.stack(values)
        )

    for seed in range(12):
        start, done = len(diary.steps), False
        diary.reset(seed=seed)
        while not done:
            done = any(diary.step(diary.action_space.sample())[2:4])
        before, actions, after, rewards, terminations, truncations, _ = map(
            list, zip(*diary.steps[start:], strict=True)
        )
        flags = {"rewards": rewards, "terminations": terminations, "truncations": truncations}
        buffers.append(
            EpisodeBuffer(observations=stacked(before + after[-1:]), actions=stacked(actions), **flags)
        )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    minari.create_dataset_from_buffers(name, buffers, env=None if "dictionary" in name else env, **spaces)
    return diary.steps


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def late_plant(episodes=12, length=50, noise=0.0, seed=0):
    """A damped oscillator, y[t + 1] = 1.6 y[t] - 0.7 y[t - 1] + 0.1 u[t - 2], that starts at rest."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (episodes, length + 1))
    outputs = signal.lfilter([0, 0, 0, 0.1], [1, -1.6, 0.7], actions) + rng.normal(0, noise, actions.shape)
    rows = (part.ravel() for part in (outputs[:, :-1], actions[:, :-1], outputs[:, 1:]))
    return dynuq.Transitions(*rows, timeouts=np.arange(episodes * length) % length == length - 1)


def spinning(episodes=40, in_world=False, seed=0):
    """A body under torques, in steps of 0.1 s: its w, x, y and z, its three rates, and its height."""
    rng = np.random.default_rng(seed)
    turn, spin = Rotation.random(episodes, rng), rng.normal(size=(episodes, 3))
    states, actions = [], rng.uniform(-1, 1, (21, episodes, 3))
    for action in actions:
        states.append(np.c_[turn.as_quat(scalar_first=True), spin, turn.as_matrix()[:, 2, 2]])
        spin = 0.98 * spin + 0.2 * action
        step = Rotation.from_rotvec(0.1 * spin)
        turn = step * turn if in_world else turn * step
    parts = (states[:-1], actions[:-1], states[1:])
    rows = (np.swapaxes(part, 0, 1).reshape(20 * episodes, -1) for part in parts)
    return dynuq.Transitions(*rows, timeouts=np.arange(20 * episodes) % 20 == 19)


SPINNING_BOX = dynuq.Task(
    "Box",
    quaternions=[(0, 1, 2, 3)],
    physics=dynuq.Physics(boxes=[Box((0, 1, 2, 3), 7, 2, (1, 2, 3), -4, (4, 5, 6))]),
)


@pytest.fixture(scope="session")
def late_model(quick_fit):
    return quick_fit(late_plant(), history=2, linear=True)
