import numpy as np
import pytest
import scoringrules
import torch
from hypothesis import given, strategies as st
from scipy import stats
from torch.testing import assert_close

from dynuq import InputError
from dynuq.distributions import Gaussian, Mixture, StudentT
from dynuq.losses import beta_nll, gaussian_nll, moment_matching, mse

seeds = st.integers(0, 2**32)


def draw(seed):
    mean, log_variance, target = torch.tensor(np.random.default_rng(seed).normal(0, 2, (3, 7, 3)))
    return mean.requires_grad_(), log_variance.exp().requires_grad_(), target


@given(seeds)
def test_nll_is_the_log_score(seed):
    mean, variance, target = (tensor.detach() for tensor in draw(seed))
    ours, std = gaussian_nll(mean, variance, target), variance.sqrt().numpy()
    np.testing.assert_allclose(ours, -stats.norm.logpdf(target, mean, std))
    near = ((target - mean).abs() < 20 * variance.sqrt()).numpy()  # beyond, its density underflows
    np.testing.assert_allclose(
        ours[near], scoringrules.logs_normal(target.numpy()[near], mean.numpy()[near], std[near])
    )


@given(seeds, st.floats(0, 1))
def test_beta_nll_has_the_gradients_of_equations_10_and_11(seed, beta):
    mean, variance, target = draw(seed)
    loss = beta_nll(mean, variance, target, beta)
    of_mean, of_variance = torch.autograd.grad(loss.sum(), (mean, variance))
    std = variance.sqrt()
    assert_close(loss, std ** (2 * beta) * gaussian_nll(mean, variance, target))
    assert_close(of_mean, (mean - target) / std ** (2 - 2 * beta))
    assert_close(of_variance, (variance - (target - mean) ** 2) / (2 * std ** (4 - 2 * beta)))


@given(seeds)
def test_moment_matching_has_the_gradients_of_equations_7_and_8(seed):
    mean, variance, target = draw(seed)
    loss, error, std = moment_matching(mean, variance, target), (target - mean).abs(), variance.sqrt()
    of_mean, of_variance = torch.autograd.grad(loss.sum(), (mean, variance))
    assert_close(loss, error**2 + (error - std) ** 2)
    assert_close(of_mean, 2 * (mean - target))
    assert_close(of_variance, (std - error) / std)


@given(seeds)
def test_mse_is_half_the_square_and_beta_one_shares_its_gradient(seed):
    mean, variance, target = draw(seed)
    assert_close(mse(mean, target), (mean - target) ** 2 / 2)
    assert_close(
        *(
            torch.autograd.grad(loss.sum(), mean)
            for loss in (mse(mean, target), beta_nll(mean, variance, target, 1))
        )
    )


@pytest.mark.parametrize("beta", [-0.1, 1.5, float("nan")])
def test_beta_out_of_range_is_refused(beta):
    with pytest.raises(InputError, match="between 0 and 1"):
        beta_nll(*draw(0), beta)


@pytest.mark.parametrize("beta", [0.25, 0.5, 1.0])
def test_the_student_ts_gradients_are_the_nlls_times_their_weights(beta):
    mean, scale, df = (
        torch.tensor(each, requires_grad=True) for each in ([0.0, 1.0], [0.5, 2.0], [3.0, 9.0])
    )
    target = torch.tensor([4.0, 0.5])
    ours = torch.autograd.grad(StudentT(mean, scale, df).weighted_nll(target, beta).sum(), (mean, scale, df))
    nll = -torch.distributions.StudentT(df, mean, scale.sqrt()).log_prob(target)
    suggested = (df * scale + (target - mean) ** 2) / (df + 1)
    for found, plain, weight in zip(
        ours, torch.autograd.grad(nll.sum(), (mean, scale, df)), (suggested, scale, scale), strict=True
    ):
        torch.testing.assert_close(found, plain * weight**beta)


@pytest.mark.parametrize("beta", [0.25, 0.5, 1.0])
def test_the_mixtures_gradients_are_the_nlls_times_each_components_weight(beta):
    given = [[0.0, 1.0, -1.0], [0.0, 2.0, 5.0], [0.5, 1.0, 4.0]]
    logits, means, variances = parameters = [torch.tensor([each], requires_grad=True) for each in given]
    target, laws = torch.tensor([1.5]), torch.distributions
    ours = Mixture(logits.log_softmax(-1), Gaussian(means, variances)).weighted_nll(target, beta)
    nll = -laws.MixtureSameFamily(
        laws.Categorical(logits=logits), laws.Normal(means, variances.sqrt())
    ).log_prob(target)
    weights = ((logits.softmax(-1) * variances**beta).sum(), variances**beta, variances**beta)
    for found, plain, weight in zip(
        *(torch.autograd.grad(each.sum(), parameters) for each in (ours, nll)), weights, strict=True
    ):
        torch.testing.assert_close(found, plain * weight)
