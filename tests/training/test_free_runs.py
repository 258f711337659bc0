"""Training on a model's own predictions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import late_plant

import dynuq
from dynuq.training.config.resolve import resolve
from dynuq.training.multistep.unroll import unrolled


def free_run_error(model):
    data = late_plant(episodes=1, length=300, seed=5)
    run = model.simulate(data.observations[:20], data.actions, particles=1)
    return np.sqrt(np.mean((run.mean.numpy() - data.next_observations[19:]) ** 2))


def test_unrolling_removes_the_bias_that_sensor_noise_gives_one_step_training(quick_fit):
    data, settings = late_plant(noise=0.05, length=100), {"history": 2, "linear": True, "epochs": 50}
    one_step, many_steps = (free_run_error(quick_fit(data, unroll=steps, **settings)) for steps in (0, 10))
    assert many_steps < 0.7 * one_step


def pushed_one_way(seed, sign=1):
    """A symmetric plant."""
    pushes, x = sign * np.random.default_rng(seed).uniform(0, 1, 600), np.zeros(601)
    for step, push in enumerate(pushes):
        x[step + 1] = 0.8 * x[step] + np.tanh(2 * push)
    return dynuq.Transitions(x[:-1], pushes, x[1:])


@pytest.mark.slow
def test_unrolling_trains_on_the_mirror_images_too(quick_fit):
    task = dynuq.Task("plant", physics=dynuq.Physics(mirrors=[dynuq.Mirror([0], [0])]))
    model = quick_fit(pushed_one_way(0), task=task, unroll=3, epochs=40, batch_size=64)
    seen, mirrored = (dynuq.evaluate(model, pushed_one_way(1, sign)).rmse for sign in (1, -1))
    assert mirrored < 2 * seen


@pytest.mark.slow
def test_unrolling_trains_the_variance_by_the_chosen_loss(quick_fit):
    """This loss wants a variance that is far too large."""

    def timid(mean, variance, target):
        return (mean - target).square() + (variance.log() - 1).square()

    data = late_plant(noise=0.05, length=100)
    first = quick_fit(data, epochs=20, history=2)
    further = quick_fit(data, loss=timid, unroll=2, epochs=40, history=2, batch_size=64)
    usual, chosen = (
        each.predict(each.observations(data), data.actions).aleatoric / each.target_std.square()
        for each in (first, further)
    )
    assert usual.median() < 1
    assert chosen.median().log().item() == pytest.approx(1, abs=0.1)


def test_unrolling_under_the_faithful_loss_trains_the_mean_as_mse_does(quick_fit):
    data = late_plant(noise=0.05, length=100)
    before = quick_fit(data, loss="faithful", epochs=1)
    config = resolve({"loss": "faithful", "unroll": 2, "epochs": 5})
    mean_only = replace(before, ensemble=replace(before.ensemble, has_variance=False))
    faithful, mse = (
        unrolled(each, data, None, config).predict(data.observations, data.actions)
        for each in (before, mean_only)
    )
    torch.testing.assert_close(faithful.mean, mse.mean)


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
