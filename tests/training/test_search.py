"""Choosing a model's settings by its free runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import late_plant

import dynuq
from dynuq.training.dynamics import DynamicsProblem
from dynuq.training.search import choice

SMALL = {"preset": "logs", "unroll": 2, "epochs": 2, "calibrate": False}


def free_run_error(model):
    data = late_plant(episodes=1, length=300, seed=5)
    run = model.simulate(data.observations[:20], data.actions, particles=1)
    return np.sqrt(np.mean((run.mean.numpy() - data.next_observations[19:]) ** 2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:no network")
def test_a_search_finds_the_delay_and_says_so(capsys):
    model = dynuq.fit(late_plant(episodes=150, length=20), linear=True, cubic=False, **SMALL)
    assert model.config["history"] >= 2
    assert f"history {model.config['history']}" in capsys.readouterr().err.partition("Chose")[2]
    assert free_run_error(model) < 1e-3


def test_a_search_never_returns_a_network_that_is_worse_than_least_squares(monkeypatch):
    real = DynamicsProblem.unrolled_model

    def spoiled(*given):
        model = real(*given)
        model.ensemble = replace(model.ensemble, parameters=torch.ones_like(model.ensemble.parameters))
        return model

    monkeypatch.setattr(DynamicsProblem, "unrolled_model", spoiled)
    data = late_plant(episodes=1, length=400, noise=1e-3)
    with pytest.warns(dynuq.DataWarning, match="the result is linear"):
        model = dynuq.fit(data, history=4, linear=False, progress=False, **SMALL)
    assert free_run_error(model) < 0.01


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:no network")
def test_a_resumed_search_repeats_no_trial_and_gives_the_same_model(cli, monkeypatch):
    late_plant(episodes=150, length=20).save("log.npz")
    command, real, calls = (
        "train log.npz --preset logs --unroll 2 --epochs 2 --no-calibrate",
        choice._trained,
        [],
    )

    def stopped_once(*given, **keywords):
        calls.append(given)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*given, **keywords)

    whole = cli(f"{command} --out whole")
    monkeypatch.setattr(choice, "_trained", stopped_once)
    assert cli(f"{command} --out parts").status != 0
    rest = cli(f"{command} --out parts --resume")
    assert rest.err.count("Tried") == whole.err.count("Tried") - 2
    first, second = (dynuq.DynamicsModel.load(f"{name}/model.safetensors") for name in ("whole", "parts"))
    assert torch.equal(first.ensemble.parameters, second.ensemble.parameters)
