"""The plain step is the reference, and the losses as written have the last word."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import CPU, MIXED, config, table, train
from torch.testing import assert_close

import dynuq
from dynuq import InputError, Transitions, losses
from dynuq.training.engine.fast.step import TunedStep
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.members.member import Member

COMBINATIONS = [(loss, "gaussian") for loss in losses.OBJECTIVES]
COMBINATIONS += [(loss, head) for loss in ("nll", "beta-nll") for head in ("student-t", "mixture")]


def assert_steps_agree(members, examples, **settings):
    settings = config(activation="silu", **settings)
    tuned, plain = (
        train(members, examples, examples, replace(settings, fast=fast)) for fast in (True, False)
    )
    assert_close(
        plain.ensemble(examples.inputs).mean, tuned.ensemble(examples.inputs).mean, atol=1e-4, rtol=0
    )
    assert_close(
        plain.ensemble(examples.inputs).variance, tuned.ensemble(examples.inputs).variance, atol=0, rtol=1e-3
    )
    assert_close(plain.history.table, tuned.history.table, atol=1e-3, rtol=0, equal_nan=True)


@pytest.mark.parametrize(("loss", "head"), COMBINATIONS)
def test_the_plain_and_the_tuned_step_agree(loss, head):
    members = [Member(seed, losses.OBJECTIVES[loss], 0.5 * (loss == "beta-nll"), 1e-2) for seed in (0, 1)]
    assert_steps_agree(members, table(), head=head, clip=0.1)


def test_they_agree_on_mixed_members_with_every_option():
    weighted = replace(table(), weights=torch.arange(256.0) % 3)
    members = [*MIXED, replace(MIXED[0], objective=losses.OBJECTIVES["faithful"])]
    assert_steps_agree(members, weighted, dropout=0.2, weight_decay=0.1, bootstrap=True, drop_last=True)


@pytest.mark.parametrize("fast", [True, False])
def test_editing_beta_nll_changes_the_default_training(slide, quick_fit, monkeypatch, fast):
    def means(**options):
        return quick_fit(slide, fast=fast, **options).predict(slide.observations, slide.actions).mean

    expected = means(loss="mm")
    monkeypatch.setattr(
        losses,
        "beta_nll",
        lambda mean, variance, target, beta: losses.moment_matching(mean, variance, target),
    )
    assert torch.equal(means(), expected)


@pytest.mark.parametrize(
    ("loss", "beta"), [("nll", 0.0), ("beta-nll", 0.25), ("beta-nll", 0.5), ("beta-nll", 1.0)]
)
def test_the_unedited_losses_are_trained_without_autograd(loss, beta, monkeypatch):
    state = starting_state([Member(0, losses.OBJECTIVES[loss], beta, 1e-2)], table(), None, config(), CPU)
    step, before = TunedStep(state, config()), state.ensemble.parameters.clone()
    monkeypatch.delattr(torch.autograd, "grad")
    step(torch.arange(64)[None], torch.ones(()), 1, [])
    assert not torch.equal(state.ensemble.parameters, before)


@pytest.mark.parametrize("fast", [True, False])
def test_sample_weights_give_the_weighted_mean_and_variance(quick_fit, fast):
    """Half of the rows rise by 1 and half by 0, whatever the inputs."""
    obs, action = np.random.default_rng(0).normal(size=(2, 4000))
    rises = np.arange(4000) % 2
    model = quick_fit(Transitions(obs, action, obs + rises), weights=10 + 20 * rises, epochs=15, fast=fast)
    prediction = model.predict([0.0], [0.0])
    assert prediction.mean.item() == pytest.approx(0.75, abs=0.04)
    assert prediction.aleatoric.item() == pytest.approx(0.1875, abs=0.03)
    assert model.history[-1]["val_rmse"] == pytest.approx(0.1875**0.5, abs=0.02)


def test_weights_follow_their_rows_and_are_checked(slide, tmp_path):
    weighted = slide.replace(sample_weights=np.arange(len(slide)))
    Transitions.join([slide[:2], weighted[5:7]]).save(tmp_path / "joined.npz")
    joined = Transitions.load(tmp_path / "joined.npz")
    assert joined.sample_weights.tolist() == [1, 1, 5, 6]
    assert joined.episode_ends().tolist() == [2, 4]
    for weights, message in (
        ([1.0], "one row for each"),
        (-np.ones(len(slide)), "negative"),
        (np.zeros(len(slide)), "zero"),
    ):
        with pytest.raises(InputError, match=message):
            dynuq.fit(slide, weights=weights)
    with pytest.raises(InputError, match="different columns"):
        Transitions.join([slide, dynuq.collect("CartPole", 5)])


def test_regression_takes_weights():
    y = np.arange(2000) % 2
    model = dynuq.regression.fit(
        np.zeros(2000), y, weights=1 + 2 * y, members=1, width=8, epochs=30, progress=False
    )
    assert model.predict([0.0]).mean.item() == pytest.approx(0.75, abs=0.04)


def test_watch_gets_a_copy_at_each_validation_and_can_end_the_training(slide, quick_fit):
    class Pruned(Exception):
        pass

    def watch(epoch, model):
        seen.append(model)
        if epoch == 3:
            raise Pruned

    (train, val), seen = slide.split((3, 1)), []
    with pytest.raises(Pruned):
        quick_fit(train, val, members=1, epochs=9, watch=watch)
    for epoch, model in enumerate(seen, 1):
        assert model.history[-1]["epoch"] == epoch
        assert dynuq.evaluate(model, val, target="state").ll == pytest.approx(
            model.history[-1]["val_ll"], abs=1e-3
        )
    assert len(seen) == 3
