import math

import numpy as np
import pytest
import torch

import dynuq
from dynuq.agents.online.refits import ANEW_UNTIL_FOR_SAC


def wheel(force):
    """Its angle counts whole turns."""
    pushes = np.random.default_rng(0).uniform(-1, 1, 300).repeat(5)
    states = [np.array([0.0, 1.0])]
    for push in pushes:
        angle, speed = states[-1]
        speed += 0.3 * (push + force(angle) - 0.2 * (speed - 1))
        states.append(np.array([angle + 0.2 * speed, speed]))
    rewards = np.cos(np.array(states)[1:, 0])
    return dynuq.Transitions(states[:-1], pushes[:, None], states[1:], rewards=rewards)


@pytest.mark.parametrize(
    ("force", "periods"),
    [
        (lambda angle: 0.2 * np.sin(angle), {0: math.tau}),
        (lambda angle: 0.2 * np.sin(angle) - 0.002 * angle, {}),
        (lambda angle: 0.2 * np.sin(1.7 * angle), {}),
        (lambda angle: 0.0, {}),
    ],
    ids=["unbalanced", "with a cable that winds up", "not in radians", "balanced"],
)
def test_a_period_is_found_only_if_the_effect_repeats_each_turn(force, periods):
    assert dynuq.discover(wheel(force)).physics.periods == periods


@pytest.mark.slow
def test_sac_sees_the_angle_without_its_turns(tmp_path):
    data, tiny = wheel(lambda angle: 0.2 * np.sin(angle)), {"members": 2, "width": 8, "epochs": 1}
    dynuq.agents.MOPO(data, model_settings=tiny, seed=0).learn(1).save(tmp_path / "agent.zip")
    agent = dynuq.agents.MOPO.load(tmp_path / "agent.zip")
    first, turned, other = agent.actor(
        torch.tensor([[1, 1], [1 + 3 * math.tau, 1], [2, 1]]), deterministic=True
    )
    assert torch.allclose(first, turned, atol=1e-5)
    assert not torch.allclose(first, other, atol=1e-5)


def test_an_agent_that_finds_the_angle_late_starts_from_new_weights():
    data, tiny = wheel(lambda angle: 0.2 * np.sin(angle)), {"members": 2, "width": 8, "epochs": 1}
    learner = dynuq.agents.ModelLearner(data[:800], model_settings=tiny, anew_until=ANEW_UNTIL_FOR_SAC)
    learner.update()
    assert not learner.model.features.physics.periods
    learner.data = data
    learner.update()
    assert learner.model.features.physics.periods == {0: math.tau}
