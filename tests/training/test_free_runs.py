"""Training on a model's own predictions, and choosing its settings by them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import late_plant

import dynuq
from dynuq.training.search import choice as searching


def free_run_error(model):
    data = late_plant(episodes=1, length=300, seed=5)
    run = model.simulate(data.observations[:20], data.actions, particles=1)
    return np.sqrt(np.mean((run.mean.numpy() - data.next_observations[19:]) ** 2))


def test_unrolling_removes_the_bias_that_sensor_noise_gives_one_step_training(quick_fit):
    data, settings = late_plant(noise=0.05, length=100), {"history": 2, "linear": True, "epochs": 50}
    one_step, unrolled = (free_run_error(quick_fit(data, unroll=steps, **settings)) for steps in (0, 10))
    assert unrolled < 0.7 * one_step


@pytest.mark.filterwarnings("ignore:no network")
def test_a_search_finds_the_delay_and_says_so(capsys, monkeypatch):
    monkeypatch.setattr("dynuq.training.search.scorer._HISTORIES", (0, 1, 4))
    monkeypatch.setattr("dynuq.training.search.scorer._FIFTHS", (0,))
    data = late_plant(episodes=1, length=400)
    model = dynuq.fit(data, preset="logs", linear=True, cubic=False, unroll=2, epochs=10)
    assert model.config["history"] == 4
    assert "history 4" in capsys.readouterr().err.partition("Chose")[2]
    assert free_run_error(model) < 1e-3


def test_a_search_never_returns_a_network_that_is_worse_than_least_squares(monkeypatch):
    real = searching.fit_dynamics

    def spoiled(data, configs, **options):
        (model,) = real(data, configs, **options)
        model.ensemble = replace(model.ensemble, parameters=torch.ones_like(model.ensemble.parameters))
        return [model]

    monkeypatch.setattr(searching, "fit_dynamics", spoiled)
    data = late_plant(episodes=1, length=400, noise=1e-3)
    with pytest.warns(dynuq.DataWarning, match="the result is linear"):
        model = dynuq.fit(data, preset="logs", history=4, linear=False, unroll=2, epochs=2, progress=False)
    assert free_run_error(model) < 0.01


@pytest.mark.parametrize(
    ("policy", "message"),
    [(lambda obs: -2 * obs, "follows from the observation"), (lambda obs: 0 * obs, "never changes")],
)
def test_poor_actions_are_named_in_training_and_in_the_report(quick_fit, policy, message):
    data = late_plant()
    with pytest.warns(dynuq.DataWarning, match=message):
        model = quick_fit(data.replace(actions=policy(data.observations)))
    assert message in " ".join(dynuq.make_report(model, late_plant(seed=1)).findings["Data"])


def noisy_walk(seed):
    pushes, noise = np.random.default_rng(seed).normal(size=(2, 601))
    readings = pushes.cumsum() + noise
    return dynuq.Transitions(readings[:-1], pushes[1:], readings[1:])


@pytest.mark.parametrize(
    ("plant", "advice"), [(late_plant, "Try --history"), (noisy_walk, "convert --every")]
)
def test_the_residuals_say_what_to_try(quick_fit, plant, advice):
    model = quick_fit(plant(seed=0), linear=True)
    assert advice in dynuq.make_report(model, plant(seed=1)).verdicts["Data"][-1]
