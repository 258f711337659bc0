from types import SimpleNamespace

import numpy as np
import pytest

import dynuq
from dynuq.agents import estimate_return
from dynuq.envs.making import make_env
from dynuq.jobs.agents.measure import measure_policy


@pytest.fixture(scope="module")
def swings():
    return dynuq.collect("Pendulum", 10_000)


@pytest.fixture(scope="module")
def swing_model(swings, quick_fit):
    return quick_fit(swings, epochs=30, width=32)


def damping(gain):
    return lambda obs: np.clip(-gain * obs[..., 2:], -2, 2)


@pytest.mark.slow
def test_estimates_are_near_the_real_returns(swings, swing_model):
    for gain in (1, 0):
        found = estimate_return(swing_model, damping(gain), swings)
        agent = SimpleNamespace(predict=lambda obs, *_, gain=gain, **__: (damping(gain)(obs), None))
        real = measure_policy([make_env("Pendulum") for _ in range(30)], agent, 30, 0)["mean_return"]
        assert found.trusted and found.mean == pytest.approx(real, rel=0.15)
        assert found.mean == pytest.approx(np.mean(found.members)) and found.spread > 0
        assert estimate_return(swing_model, agent, swings) == found


def test_a_policy_that_leaves_the_data_is_flagged(quick_fit):
    gentle = dynuq.collect("Pendulum", 2000, policy=lambda obs, rng: rng.uniform(-0.2, 0.2, 1))
    with pytest.warns(dynuq.DataWarning, match="cannot be trusted.*outside the data"):
        found = estimate_return(quick_fit(gentle), damping(-5), gentle, episodes=2)
    assert found.outside > 0.9 and not found.trusted and "not trusted" in str(found)


def test_an_episode_earns_nothing_after_its_end(pole, pole_model):
    found = estimate_return(pole_model, lambda obs: np.full((len(obs), 1), 1.5), pole)
    assert 2 < found.mean < 6


def test_falls_that_the_data_has_never_seen_are_flagged(pole, pole_model):
    upright = pole[np.abs(pole.observations[:, 1]) < 0.03]
    with pytest.warns(dynuq.DataWarning, match="of the episodes terminate outside the data"):
        estimate_return(pole_model, lambda obs: np.zeros((len(obs), 1)), upright, episodes=4)
