"""Models go to other processes and other devices."""

import copy
import pickle

import numpy as np
import pytest
import torch
from conftest import late_plant
from torch import nn

import dynuq

TASK = dynuq.Task("", action_space=dynuq.Space((-1,), (1,)))
DATA = late_plant(episodes=8, length=25).replace(rewards=np.linspace(0, 1, 200), task=TASK)
SMALL = {"epochs": 1, "members": 2, "progress": False}


def prior(obs, action):
    return action @ torch.tensor([[0.01]])


class Recurrent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cell, self.last = nn.GRU(inputs, 4, batch_first=True), nn.Linear(4, outputs)

    def forward(self, inputs):
        return self.last(self.cell(inputs[:, None])[0][:, 0])


def guess(obs, action):
    return 0.1 * action, 1 + 0 * obs


KINDS = {
    "default": lambda: dynuq.fit(DATA, width=4, **SMALL),
    "own parts": lambda: dynuq.fit(DATA, history=1, linear=True, prior=prior, network=Recurrent, **SMALL),
    "function": lambda: dynuq.calibrate(dynuq.from_function(guess, DATA), DATA),
}


@pytest.fixture(scope="module", params=KINDS)
def recalibrated(request):
    return KINDS[request.param]()


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_of_a_planner_or_an_environment_goes_on_alike(recalibrated, copied):
    planner, env = dynuq.agents.Planner(recalibrated, horizon=2), dynuq.agents.ModelEnv(recalibrated, DATA)
    observation, _ = env.reset(seed=0)
    action, _ = planner.predict(observation)
    np.testing.assert_array_equal(copied(planner).predict(observation)[0], planner.predict(observation)[0])
    np.testing.assert_array_equal(copied(env).step(action)[0], env.step(action)[0])


@pytest.mark.parametrize(
    ("device", "cause"), [("mps", "float64"), ("cuda:99", "needs a GPU"), ("tpu", "no device")]
)
def test_a_device_that_cannot_work_is_refused_by_name(recalibrated, device, cause):
    with pytest.raises(dynuq.InputError, match=cause):
        recalibrated.to(device)
