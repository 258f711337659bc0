import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import stats
from sklearn.isotonic import IsotonicRegression

from dynuq import InputError
from dynuq.evaluation import decompose
from dynuq.evaluation.one_step.decomposition import decompose_residuals, normal_residuals

SEEDS = st.integers(0, 2**32)


def predictions(seed, rows=200, dimensions=2):
    """Imperfect means, and variances with ties."""
    rng = np.random.default_rng(seed)
    variance = np.exp(rng.normal(0, 2, (rows, dimensions)).round(1))
    signal = rng.normal(0, 5, variance.shape)
    return signal, variance, signal + rng.standard_t(4, variance.shape) * variance ** rng.uniform(-0.2, 0.7)


@given(SEEDS, st.integers(2, 300), st.integers(1, 4), st.sampled_from([0, 1e-3, 0.5]))
def test_the_terms_add_up_to_the_ll(seed, rows, dimensions, floor):
    mean, variance, target = predictions(seed, rows, dimensions)
    gaussian = decompose(mean, variance, target, floor=floor)
    expected = stats.norm(mean, np.maximum(variance, floor) ** 0.5).logpdf(target).sum(1).mean()
    assert gaussian.ll == pytest.approx(expected, abs=1e-6) and gaussian.shape == 0
    assert gaussian.resolution >= 0 and gaussian.miscalibration >= 0

    log_prob = stats.t(3, mean, variance**0.5).logpdf(target).sum(1)
    terms = decompose(mean, variance, target, log_prob=log_prob, floor=floor)
    total = terms.baseline + terms.reduction + terms.resolution - terms.miscalibration + terms.shape
    assert total == pytest.approx(log_prob.mean(), abs=1e-6)


@given(SEEDS, st.floats(1e-3, 1e3))
def test_scaling_residuals_and_sigma_together_moves_reduction_alone(seed, factor):
    mean, variance, target = predictions(seed)
    before = decompose(mean, variance, target).to_json()
    after = decompose(target - factor * (target - mean), factor**2 * variance, target).to_json()
    assert after == pytest.approx(
        before | {"reduction": before["reduction"] - 2 * math.log(factor)}, abs=1e-6
    )


def test_resolution_agrees_with_scikit_learns_isotonic_regression():
    mean, variance, target = (column[:, 0] for column in predictions(0))
    squares = (target - mean) ** 2
    best = IsotonicRegression().fit_transform(variance, squares)
    each, overall = (stats.norm(mean, np.sqrt(v)).logpdf(target).mean() for v in (best, squares.mean()))
    terms = decompose(*map(torch.tensor, (mean, variance, target)))
    assert terms.resolution == pytest.approx(each - overall)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mean_noise", "variance_noise", "factor", "expected"),
    [
        (0, 0, 1, (-1.383, 0.197, 0.034, 0.0)),
        (0, 0, None, (-1.418, 0.197, 0.0, 0.0)),
        (0, 0, 4, (-1.702, 0.197, 0.034, 0.319)),
        (0, 1, 1, (-1.528, 0.197, 0.014, 0.125)),
        (1, 0.01, 1, (-1.758, -0.150, 0.008, 0.0)),
    ],
)
def test_reference_values(mean_noise, variance_noise, factor, expected):
    """On the process in appendix A.3 of "Quantification vs. Reduction". No factor is one global variance."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 5, 10**6)
    mean, variance = np.sin(np.pi * x), np.cos(2 * np.pi * x) ** 2 + 0.5
    target = rng.normal(mean, variance**0.5)
    if variance_noise:
        variance = (variance + variance**3 / variance_noise) / rng.gamma(2 + variance**2 / variance_noise)
    stated = mean_noise + factor * variance if factor else variance.mean()
    terms = decompose(rng.normal(mean, mean_noise**0.5), stated, target)
    measured = (terms.baseline, terms.ll, terms.reduction, terms.resolution, terms.miscalibration)
    assert measured == pytest.approx((-1.615, *expected), abs=0.005)


def test_a_term_is_undefined_without_errors_or_spread_unless_there_is_a_floor():
    target = np.arange(5.0)
    assert math.isnan(decompose(target, 1, target).reduction)
    assert math.isnan(decompose(target, 1, np.full(5, 0.1)).baseline)
    assert decompose(target, 1e-6, target, floor=1e-4).ll == pytest.approx(stats.norm(0, 0.01).logpdf(0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean": np.zeros((3, 1))}, "must all be"),
        ({"target": [0, np.nan, 0]}, "row 1"),
        ({"variance": -1}, "negative"),
        ({"log_prob": np.zeros((3, 1))}, "joint"),
    ],
)
def test_bad_predictions_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        decompose(**{"mean": np.zeros(3), "variance": 1, "target": np.arange(3)} | change)


@pytest.mark.parametrize("width", [1.0, 0.3])
def test_a_student_ts_terms_stay_small_however_wild_a_row_is(width):
    """The honest claim has no miscalibration. That of a claim too narrow is near what rescaling wins back."""
    errors = np.append(stats.t(3).rvs(20_000, random_state=0), 1e5)[:, None]
    claim = stats.t(3, scale=width)
    pit, log_density, variances = claim.cdf(errors), claim.logpdf(errors), np.full_like(errors, claim.var())
    normal = normal_residuals(*map(torch.tensor, (pit, log_density, variances))).numpy()
    terms = decompose_residuals(errors, variances, errors, log_density.mean(), np.zeros(1), normal)
    won_back = stats.t(3).logpdf(errors).mean() - log_density.mean()
    assert terms.miscalibration == pytest.approx(won_back, rel=0.2, abs=0.02)
    assert abs(terms.shape) < 10
    assert terms.ll == pytest.approx(log_density.mean())


def test_a_gaussians_normal_residuals_are_its_residuals():
    errors, claim = np.array([-300.0, -15.0, -1.0, 0.5, 13.0, 40.0]), stats.norm(0, 2)
    given = (claim.cdf(errors), claim.logpdf(errors), np.full(6, 4.0))
    np.testing.assert_allclose(normal_residuals(*map(torch.tensor, given)), errors, rtol=1e-5)
