import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import special, stats

from dynuq import InputError, Prediction
from dynuq.distributions import Gaussian


def mixture(seed, shape=(3, 3, 2)):
    rng = np.random.default_rng(seed)
    mean, std = rng.normal(0, 2, shape), rng.uniform(0.2, 1.5, shape)
    return Prediction(Gaussian(torch.tensor(mean), torch.tensor(std**2))), stats.norm(mean, std)


@given(st.integers(0, 2**32))
def test_density_and_cdf_are_those_of_the_equal_mixture(seed):
    prediction, members = mixture(seed)
    values = np.random.default_rng(seed).normal(size=(3, 3, 2))  # three values a row, as many as members
    joint = [special.logsumexp(members.logpdf(value).sum(-1), axis=0) - np.log(3) for value in values]
    np.testing.assert_allclose(prediction.log_prob(values), joint)
    np.testing.assert_allclose(prediction.cdf(values[0]), members.cdf(values[0]).mean(0), atol=1e-12)
    second = special.logsumexp(members.logpdf(values[0])[..., 1], axis=0) - np.log(3)
    np.testing.assert_allclose(prediction.marginal([1]).log_prob(values[0, :, 1:]), second)


def test_variances_add_up_to_that_of_the_samples():
    prediction, members = mixture(0)
    samples = prediction.sample((100_000,), generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(prediction.aleatoric, members.var().mean(0))
    np.testing.assert_allclose(prediction.epistemic, members.mean().var(0))
    np.testing.assert_allclose(samples.var(0), prediction.variance, rtol=0.03)
    np.testing.assert_allclose(samples.mean(0), prediction.mean, atol=0.03)
    assert stats.kstest(prediction.cdf(samples)[:, 0, 0], "uniform").pvalue > 0.001


def test_a_sample_takes_all_dimensions_from_one_member():
    mean = torch.tensor([[-9.0, -9.0], [9.0, 9.0]])
    signs = Prediction(Gaussian(mean, torch.ones(2, 2))).sample(200, torch.Generator().manual_seed(0)).sign()
    assert torch.equal(signs[:, 0], signs[:, 1]) and abs(signs.mean()) < 0.3


def test_a_value_of_another_size_is_not_broadcast():
    with pytest.raises(InputError, match="2 dimensions"):
        mixture(0)[0].log_prob(torch.zeros(3, 1))
