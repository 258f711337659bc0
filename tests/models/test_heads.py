"""The Student-t and mixture heads, and the losses from later work."""

import math

import numpy as np
import pytest
import scoringrules
import torch
from hypothesis import given, strategies as st
from scipy import special, stats

import dynuq
from dynuq import losses
from dynuq.agents import ModelVectorEnv, Planner
from dynuq.distributions import HEADS, Mixture
from dynuq.distributions.base import VARIANCE_FLOOR

OTHER_HEADS = ["student-t", "mixture"]


@given(st.integers(0, 2**32))
def test_a_mixture_is_its_weighted_gaussians(seed):
    generator = torch.Generator().manual_seed(seed)
    mixture = Mixture.from_outputs(2 * torch.randn(18, generator=generator, dtype=torch.float64))
    weights, parts = (
        mixture.log_weights.exp().numpy(),
        stats.norm(mixture.components.mean, mixture.components.variance.sqrt()),
    )
    samples = mixture.map(lambda x: x.expand(3000, 2, 3)).sample(generator)
    each = parts.logpdf(samples[..., None])
    np.testing.assert_allclose(mixture.log_prob(samples), special.logsumexp(each, b=weights, axis=-1))
    pit = (parts.cdf(samples[..., None]) * weights).sum(-1)
    np.testing.assert_allclose(mixture.cdf(samples), pit, atol=1e-12)
    np.testing.assert_allclose(mixture.variance + mixture.mean**2, (parts.moment(2) * weights).sum(-1))
    assert stats.kstest(pit.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("head", HEADS)
@given(st.integers(0, 2**32), st.sampled_from([1, 30, 1000]))
def test_no_head_passes_the_floors_ceiling(head, seed, size):
    outputs = (
        size * torch.randn(50, HEADS[head].outputs, generator=torch.Generator().manual_seed(seed)).double()
    )
    outputs[:25] = -outputs[:25, :1].abs()  # all components on one spot, and as narrow as can be
    prediction = HEADS[head].from_outputs(outputs)
    assert prediction.log_prob(prediction.mean).max() <= 1e-9 - 0.5 * math.log(math.tau * VARIANCE_FLOOR)
    assert prediction.variance.isfinite().all()


@pytest.mark.slow
def test_heads_fit_the_noise_that_they_are_for(quick_fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 1))
    for head, noise in (
        ("mixture", rng.choice([-1, 1], x.shape) + 0.1 * rng.normal(size=x.shape)),
        ("student-t", rng.standard_t(2.2, x.shape)),
    ):
        train, test = dynuq.Transitions(x, x, x + noise).split((1, 1))
        own, gaussian = (
            dynuq.evaluate(quick_fit(train, head=name, epochs=40), test) for name in (head, "gaussian")
        )
        assert own.ll > gaussian.ll + 0.15 and own.coverage[0.5] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("head", OTHER_HEADS)
@pytest.mark.slow
def test_everything_that_takes_a_model_takes_them(slide, quick_fit, tmp_path, head, calibrate):
    quick_fit(slide, head=head, epochs=6, calibrate=calibrate).save(tmp_path)
    model = dynuq.DynamicsModel.load(tmp_path)
    scores = dynuq.evaluate(model, slide)
    assert scores.decomposition.ll == pytest.approx(scores.ll) and scores.rmse < scores.target_std

    row, count = slide[40:41], 4000
    for uncertainty in [True] if calibrate else [False, True]:  # one member alone is only nearly recalibrated
        envs = ModelVectorEnv(model, row, count, uncertainty=uncertainty)
        envs.reset(seed=0)
        change = envs.step(row.actions.repeat(count, 0))[0]["observation"] - row.observations
        assert (
            stats.kstest(model.predict(row.observations, row.actions).cdf(change)[:, 2], "uniform").pvalue
            > 1e-4
        )
    start = {"observation": row.observations[0], "desired_goal": row.desired_goals[0]}
    assert abs(Planner(model, horizon=3, particles=2).predict(start)[0]) <= 1

    action = torch.tensor(row.actions, requires_grad=True)
    assert torch.autograd.grad(model.step(row.observations, action).sum(), action)[0].abs() > 0
    further = quick_fit(slide[:1500], init=model, members=2, epochs=1, learning_rate=1e-9, calibrate=False)
    means = (each.predict(slide.observations, slide.actions).mean for each in (further, model))
    torch.testing.assert_close(*means, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "loss", ["mm", "crps", "faithful", lambda mean, variance, target: (mean - target) ** 2]
)
def test_a_loss_of_two_moments_refuses_other_heads(slide, loss):
    with pytest.raises(dynuq.InputError, match="--head gaussian"):
        dynuq.fit(slide, loss=loss, head="mixture")


def test_gaussian_crps_is_scoringrules():
    mean, std, target = np.random.default_rng(0).lognormal(size=(3, 100))
    ours = losses.gaussian_crps(*map(torch.tensor, (mean, std**2, target)))
    np.testing.assert_allclose(ours, scoringrules.crps_normal(target, mean, std))


@pytest.mark.parametrize(("loss", "sigma"), [("mm", 0.798), ("mm-unbiased", 1), ("crps", 1), ("faithful", 1)])
def test_each_loss_finds_the_sigma_that_it_claims(quick_fit, loss, sigma):
    x, noise = np.random.default_rng(0).normal(size=(2, 8000, 1))
    model = quick_fit(dynuq.Transitions(x, x, 2 * x + noise), loss=loss, epochs=1, batch_size=16)
    assert model.predict(x, x).aleatoric.sqrt().median() == pytest.approx(sigma, abs=0.07)


def test_faithful_trainings_mean_is_exactly_that_of_mse(slide, quick_fit):
    options = {"epochs": 4, "validate_every": 4, "clip": 0.1}
    faithful, mse = (
        quick_fit(slide, loss=loss, **options).predict(slide.observations, slide.actions)
        for loss in (losses.faithful, "mse")
    )
    torch.testing.assert_close(faithful.mean, mse.mean, atol=1e-6, rtol=0)


@pytest.mark.parametrize("head", HEADS.values())
def test_at_beta_0_every_head_has_the_gradient_of_its_nll(head):
    generator = torch.Generator().manual_seed(0)
    outputs, target = (
        torch.randn(50, size, generator=generator, dtype=torch.float64) for size in (2 * head.outputs, 2)
    )
    prediction = head.from_outputs(outputs.requires_grad_())
    values = (prediction.weighted_nll(target, 0.0), -prediction.log_prob(target))
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), outputs, retain_graph=True)[0] for each in values)
    )


@pytest.mark.parametrize("rows", [7, 150])  # many rows take another kernel
@pytest.mark.parametrize(
    "settings", [{"loss": "mse"}, {"layers": 1, "activation": "tanh"}, *({"head": head} for head in HEADS)]
)
def test_the_frozen_pass_predicts_what_the_model_does(slide, quick_fit, settings, rows):
    model = quick_fit(slide, epochs=1, **settings)
    obs, action = (torch.tensor(each[:rows]) for each in (slide.observations, slide.actions))
    frozen, expected = model.forward_pass().frozen(), model.predict(obs, action).members
    own_rows = (obs.expand(2, -1, -1), action.expand(2, -1, -1))
    torch.testing.assert_close(frozen.means(*own_rows), expected.mean.float(), atol=1e-6, rtol=1e-5)
    torch.testing.assert_close(frozen(*own_rows).variance, expected.variance.float(), atol=0, rtol=1e-4)
