"""Scores against scoringrules, scipy, scikit-learn and uncertainty-toolbox."""

import numpy as np
import pytest
import scoringrules
import torch
import uncertainty_toolbox
from hypothesis import given, strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import dynuq
from dynuq.evaluation import bootstrap, crps, detect_shift, energy_score, evaluate_rollouts
from dynuq.evaluation.one_step.ranking import sparsification


@pytest.fixture(scope="module")
def held_out():
    return dynuq.collect("ObjectSlide", 1500, policy="expert", seed=1)


def predict(model, data):
    return model.predict(data.observations.astype(float), data.actions)


def changes(data):
    return data.next_observations.astype(float) - data.observations


@given(st.integers(0, 2**32), st.integers(2, 9), st.integers(1, 4))
def test_sample_scores_are_scoringrules_fair_ones(seed, count, dimensions):
    rng = np.random.default_rng(seed)
    samples, target = rng.normal(size=(count, 5, dimensions)), rng.normal(size=(5, dimensions))
    ours = (torch.tensor(samples), torch.tensor(target))
    np.testing.assert_allclose(
        crps(*ours), scoringrules.crps_ensemble(target, samples, m_axis=0, estimator="fair"), atol=1e-12
    )
    np.testing.assert_allclose(
        energy_score(*ours),
        scoringrules.es_ensemble(target, samples.swapaxes(0, 1), estimator="fair"),
        atol=1e-12,
    )


def test_an_ensembles_scores_are_those_of_its_mixture(model, held_out):
    scores, prediction, target = (
        dynuq.evaluate(model, held_out, target="state"),
        predict(model, held_out),
        changes(held_out),
    )
    means, stds = prediction.members.mean.numpy(), prediction.members.variance.sqrt().numpy()
    for d, own in enumerate(scores.dimensions.values()):
        mixture = (target[:, d], means[..., d].T, stds[..., d].T)
        assert own.crps == pytest.approx(scoringrules.crps_mixnorm(*mixture).mean())
        assert own.ll == pytest.approx(-scoringrules.logs_mixnorm(*mixture).mean())
    pit = stats.norm(means, stds).cdf(target).mean(0)
    assert scores.coverage[0.9] == np.mean((pit >= 0.05) & (pit <= 0.95))
    np.testing.assert_allclose(scores.pit_histogram(), np.histogram(pit, 10, (0, 1), density=True)[0])

    samples = prediction.sample(60, torch.Generator().manual_seed(1)).numpy().swapaxes(0, 1)
    expected = scoringrules.es_ensemble(target, samples, estimator="fair").mean()
    assert scores.energy_score == pytest.approx(expected, rel=0.02)


def test_one_gaussians_calibration_is_uncertainty_toolboxs(slide, held_out, quick_fit):
    model = quick_fit(slide, members=1, target="object", epochs=10)
    scores, prediction = dynuq.evaluate(model, held_out), predict(model, held_out)
    theirs = (
        prediction.mean.numpy()[:, 0],
        prediction.variance.sqrt().numpy()[:, 0],
        changes(held_out)[:, 2],
    )
    levels, held = uncertainty_toolbox.get_proportion_lists_vectorized(*theirs)
    np.testing.assert_allclose(scores.reliability(levels), held, atol=1e-3)
    assert scores.calibration_error == pytest.approx(
        uncertainty_toolbox.mean_absolute_calibration_error(*theirs), abs=1e-4
    )
    assert scores.sharpness == pytest.approx(uncertainty_toolbox.sharpness(theirs[1]))
    assert scores.crps == pytest.approx(uncertainty_toolbox.crps_gaussian(*theirs))
    assert scores.ll == pytest.approx(-uncertainty_toolbox.nll_gaussian(*theirs))
    assert scores.decomposition.shape == pytest.approx(0, abs=1e-9)


def test_strata_are_the_tasks(model, held_out):
    scores, moving = dynuq.evaluate(model, held_out), np.abs(changes(held_out)[:, 2]) > 1e-4
    for name, rows in {"moving": moving, "resting": ~moving, "contact": held_out.contacts}.items():
        alone = dynuq.evaluate(model, held_out[rows])
        assert (scores.strata[name].n, scores.strata[name].ll) == (
            rows.sum(),
            pytest.approx(alone.ll, rel=1e-4),
        )
    assert scores.strata["resting"].at_floor and not scores.strata["moving"].at_floor
    squares = np.sort(scores.residuals[:, 0] ** 2)
    assert scores.worst_share == pytest.approx(squares[-15:].sum() / squares.sum())


@pytest.mark.slow
def test_fetch_contacts_are_the_steps_that_carry_the_block(fetch):
    lifted = fetch.next_observations[:, 5] > 0.47
    far = np.linalg.norm(fetch.next_observations[:, 6:9], axis=1) > 0.15
    assert lifted.any() and fetch.contacts[lifted].mean() > 0.9 and fetch.contacts[far].mean() < 0.1


def test_an_mse_model_has_only_the_scores_of_its_mean(slide, held_out, quick_fit):
    scores = dynuq.evaluate(quick_fit(slide, loss="mse", members=1), held_out)
    assert scores.coverage is None and scores.crps == pytest.approx(np.abs(scores.residuals).mean())
    assert scores.decomposition.reduction == pytest.approx(np.log(scores.target_std / scores.rmse))


def test_sparsification_tells_a_perfect_ranking_from_a_random_one():
    squares, noise = np.random.default_rng(0).exponential(size=(2, 50_000))
    assert sparsification(squares, squares**3).area == 0
    np.testing.assert_allclose(sparsification(squares, noise).by_uncertainty, 1, atol=0.06)


def test_error_bars_are_those_of_episodes_not_rows():
    means = np.random.default_rng(0).normal(size=200)
    (replicates,) = bootstrap.resampled_means(
        np.repeat(means, 30)[None], np.repeat(np.arange(200), 30), seed=0
    )
    expected = stats.bootstrap([means], np.mean, method="percentile", random_state=0).confidence_interval
    assert bootstrap.interval(replicates) == pytest.approx(tuple(expected), abs=0.02)


def test_auroc_is_scikit_learns(slide, quick_fit):
    model, familiar = quick_fit(slide, target="object"), slide[:600]
    other = dynuq.collect("ObjectSlide", 900)
    epistemic = np.concatenate([predict(model, data).epistemic[:, 0] for data in (familiar, other)])
    expected = roc_auc_score(np.arange(1500) >= 600, epistemic)
    assert detect_shift(model, familiar, other).aurocs["disagreement"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_rollouts_of_a_random_walk_spread_as_the_root_of_time(quick_fit):
    rng = np.random.default_rng(0)
    actions = rng.normal(size=(400, 25, 1))
    states = np.pad(np.cumsum(actions + rng.normal(0, 0.5, actions.shape), axis=1), ((0, 0), (1, 0), (0, 0)))
    columns = (part.reshape(-1, 1) for part in (states[:, :-1], actions, states[:, 1:]))
    train, test = dynuq.Transitions(*columns, timeouts=np.arange(10_000) % 25 == 24).split((1, 1), seed=0)
    scores = evaluate_rollouts(quick_fit(train, epochs=20), test)
    assert (len(scores.n), scores.n[0], scores.n[-1]) == (25, 400, 200)  # none runs on into the next episode
    np.testing.assert_allclose(scores.rmse, 0.5 * np.arange(1, 26) ** 0.5, rtol=0.2)
    assert scores.coverage[0.9].mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_noisy_object_slide_teaches_its_true_sigma(quick_fit):
    train, test = dynuq.collect("NoisyObjectSlide", 24_000).split((5, 1), seed=0)
    truth = 0.02 * (0.1 + np.abs(test.observations[:, 3]))
    few, many = (
        predict(quick_fit(part, target="object", members=3, width=32, epochs=40), test)
        for part in (train[:1500], train)
    )
    assert np.median(many.aleatoric[:, 0].sqrt().numpy() / truth) == pytest.approx(1, abs=0.15)
    assert many.epistemic.median() < few.epistemic.median() / 2
