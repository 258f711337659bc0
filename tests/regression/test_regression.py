"""Plain regression, and the settings and diagnostics that the papers' experiments rest on."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import stats
from torch.testing import assert_close

import dynuq
from dynuq import regression
from dynuq.evaluation import jacobian_variance, sampling_probability

X = np.random.default_rng(0).uniform(-1, 1, (400, 2))
Y = 100 + 3 * X[:, 0] + np.random.default_rng(1).normal(0, 0.1 + 0.5 * (X[:, 1] > 0))
QUICK = {"members": 1, "layers": 1, "width": 16, "epochs": 4, "batch_size": 64, "progress": False}
QUICK |= {"device": "cpu", "precision": "fp32"}


def fit(x=X, y=Y, **options):
    return regression.fit(x, y, **QUICK | options)


def fit_many(runs, y=Y, **options):
    return regression.fit_many(X, y, runs, **QUICK | options)


def test_it_learns_the_mean_and_the_noise_in_the_datas_units():
    model = fit(epochs=100, members=2)
    prediction = model.predict([[0.5, -0.5], [0.5, 0.5]])
    assert prediction.mean[:, 0].tolist() == pytest.approx([101.5, 101.5], abs=0.15)
    assert prediction.variance[:, 0].sqrt().tolist() == pytest.approx([0.1, 0.6], rel=0.3)


def test_scores_equal_scipys():
    model = fit()
    scores, prediction = model.evaluate(torch.tensor(X), Y), model.predict(X)
    mean, std = prediction.mean[:, 0].numpy(), prediction.variance[:, 0].sqrt().numpy()
    assert scores.ll == pytest.approx(stats.norm.logpdf(Y, mean, std).mean())
    assert (scores.rmse, scores.decomposition.ll) == pytest.approx(
        (np.mean((Y - mean) ** 2) ** 0.5, scores.ll)
    )
    assert fit(loss=dynuq.losses.mse).evaluate(X, Y).ll is None


def test_runs_side_by_side_equal_runs_alone():
    runs = [
        {"loss": "mm", "seed": 3, "rows": range(200), "epochs": 3},
        {"loss": "nll", "learning_rate": 1e-3, "rows": range(200, 400), "epochs": 7},
    ]
    shared = {"schedule": "constant", "validation": None, "validate_every": 2, "dropout": 0.1}
    for run, model in zip(runs, fit_many(runs, **shared), strict=True):
        rows = list(run.pop("rows"))
        alone = fit(X[rows], Y[rows], **run, **shared)
        assert_close(model.predict(X).mean, alone.predict(X).mean, atol=1e-4, rtol=0)
        assert [each["epoch"] for each in model.history] == [*range(2, run["epochs"], 2), run["epochs"]]
        assert model.best_epochs == [run["epochs"]]


def test_validation_rows_select_the_weights_and_are_not_trained_on():
    contrary = np.where(np.arange(400) < 100, 200 - Y, Y)
    (model,) = fit_many([{"validation_rows": range(100)}], contrary, epochs=40, validate_every=1)
    best = max(model.history, key=lambda record: record["val_ll"])
    assert model.best_epochs == [best["epoch"]] and best["epoch"] < 10
    assert model.evaluate(X[:100], contrary[:100]).ll == pytest.approx(best["val_ll"], rel=1e-4)
    assert model.history[-1]["train_rmse"] < 0.6


def test_a_diverging_run_is_returned_as_its_error():
    broken, sound = fit_many([{"learning_rate": 1e9}, {}])
    assert isinstance(broken, dynuq.DivergenceError) and np.isfinite(sound.evaluate(X, Y).ll)
    with pytest.raises(dynuq.DivergenceError):
        fit(learning_rate=1e9)


def test_without_whitening_the_network_sees_raw_units():
    barely = {"learning_rate": 1e-9, "initialization": "xavier"}
    assert fit(whiten=False, **barely).predict([0.0, 0.0]).mean.item() == pytest.approx(0, abs=1e-5)
    assert fit(**barely).predict(X.mean(0)).mean.item() == pytest.approx(100, abs=0.5)


def test_an_interrupted_call_goes_on_to_the_same_model(tmp_path, monkeypatch):
    def stop(epoch, model):
        if epoch == 3:
            raise KeyboardInterrupt

    monkeypatch.setenv("DYNUQ_SAVE_SECONDS", "0")
    options, seen = {"checkpoint": tmp_path, "dropout": 0.2}, {}
    with pytest.raises(KeyboardInterrupt):
        fit(watch=stop, **options)
    with pytest.raises(dynuq.InputError, match="other data"):
        fit(y=-Y, **options)
    resumed = fit(watch=seen.__setitem__, **options)
    assert torch.equal(resumed.predict(X).mean, fit(dropout=0.2).predict(X).mean)
    assert list(seen) == [3, 4] and not torch.equal(seen[3].predict(X).mean, seen[4].predict(X).mean)
    assert list(tmp_path.iterdir()) == []


def test_a_saved_model_predicts_the_same_and_is_no_dynamics_model(tmp_path, model):
    fitted, path = fit(head="student-t", calibrate=True), tmp_path / "model.safetensors"
    fitted.save(path)
    assert regression.RegressionModel.load(path).evaluate(X, Y) == fitted.evaluate(X, Y)
    assert fitted.evaluate(X, Y).ll > fit(head="student-t").evaluate(X, Y).ll
    with pytest.raises(dynuq.InputError, match=r"RegressionModel\.load"):
        dynuq.DynamicsModel.load(path)
    model.save(path, overwrite=True)
    with pytest.raises(dynuq.InputError, match=r"DynamicsModel\.load"):
        regression.RegressionModel.load(path)


def test_monte_carlo_dropout_spreads_about_the_plain_prediction():
    model = fit(dropout=0.3, epochs=20)
    sampled = model.monte_carlo_dropout(2000, torch.Generator().manual_seed(0)).predict(X[:20])
    assert_close(sampled.mean, model.predict(X[:20]).mean, atol=0.1, rtol=0)
    assert sampled.epistemic.min() > 0.01


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fit(y=Y[1:]), "400 rows and y has 399"),
        (lambda: fit(y=np.where(Y > 103, np.nan, Y)), "y has NaN"),
        (lambda: fit(validation=15), "between 0 and 1"),
        (lambda: fit(validation=(Y, Y)), "same columns"),
        (lambda: fit(validation=None, calibrate=True), "needs validation data"),
        (lambda: fit(target="object"), "for transitions"),
        (lambda: fit().predict(Y), r"x \[\.\.\., 2\]"),
        (lambda: fit().monte_carlo_dropout(5), "trained with dropout"),
        (lambda: fit_many([{"width": 4}]), "cannot differ in width"),
        (lambda: fit_many([{"rows": [400]}]), "from 0 to 399"),
        (lambda: fit_many([{"rows": range(50)}, {}]), "equally many"),
        (lambda: fit_many([{"epochs": 1}, {}]), "constant"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(dynuq.InputError, match=cause):
        call()


@pytest.mark.slow
@given(st.integers(1, 4), st.floats(0.1, 3))
def test_jacobian_variance_of_a_parabola_is_the_balls_second_moment(columns, radius):
    x = torch.arange(2.0 * columns).view(2, columns)
    found = jacobian_variance(lambda x: x**2 / 2, x, radius, samples=4000)
    assert found.tolist() == pytest.approx([radius**2 * columns / (columns + 2)] * 2, rel=0.05)
    assert jacobian_variance(torch.nn.Linear(columns, 3), x, radius).max() < 1e-10


def test_jacobian_variance_takes_both_kinds_of_model(model, slide):
    rows = np.hstack([slide.observations, slide.actions])[:5]
    assert (jacobian_variance(lambda x: model.hidden(x[:, :4], x[:, 4:])[0], rows, 0.5) > 0).all()
    fitted = fit()
    assert jacobian_variance(lambda x: fitted.hidden(x)[0], X[:5], 1e-7).max() < 1e-9  # between the kinks
    with pytest.raises(dynuq.InputError, match="Pick a member"):
        jacobian_variance(fitted.hidden, X[:5], 0.5)


@given(st.floats(0, 1))
def test_mse_under_the_sampling_probability_has_beta_nlls_gradient(beta):
    mean, variance = torch.zeros(400, dtype=torch.float64, requires_grad=True), torch.tensor(X[:, 0] ** 2)
    target = torch.tensor(Y)
    weighted = sampling_probability(variance, beta) @ dynuq.losses.mse(mean, target)
    found, wanted = (
        torch.autograd.grad(loss, mean)[0]
        for loss in (weighted, dynuq.losses.beta_nll(mean, variance, target, beta).sum())
    )
    assert_close(found / found.sum(), wanted / wanted.sum())
