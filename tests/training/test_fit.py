import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dynuq
from dynuq import DivergenceError, DivergenceWarning, InputError, Transitions, losses
from dynuq.training.config.resolve import resolve, resolve_uncalibrated
from dynuq.training.data.checked import TrainingData
from dynuq.training.fit import fit_many, refit


def noisy_line(rows, seed=0):
    """The change is twice the action, with a noise of σ = 0.1 + 0.4 · observation."""
    rng = np.random.default_rng(seed)
    obs, action = rng.uniform(0, 1, (2, rows))
    return Transitions(obs, action, obs + 2 * action + (0.1 + 0.4 * obs) * rng.normal(size=rows))


def means(model, data):
    return model.predict(data.observations, data.actions).members.mean


OTHER_LOSSES = [("nll", 1), ("beta-nll:1", 1), ("mm", 0.798)]


@pytest.mark.parametrize(
    ("loss", "factor"),
    [("beta-nll", 1), *(pytest.param(*case, marks=pytest.mark.slow) for case in OTHER_LOSSES)],
)
def test_learns_a_known_mean_and_noise(quick_fit, loss, factor):
    model, grid = quick_fit(noisy_line(12_000), loss=loss, epochs=15), np.linspace(0.2, 0.8, 4)[:, None]
    prediction = model.predict(grid, grid)
    np.testing.assert_allclose(prediction.mean, 2 * grid, atol=0.05)
    np.testing.assert_allclose(prediction.aleatoric.sqrt(), factor * (0.1 + 0.4 * grid), rtol=0.12)


def test_members_disagree_far_from_the_data(quick_fit):
    epistemic = (
        quick_fit(noisy_line(4000), members=4, epochs=15).predict([[0.5], [9.0]], [[0.5], [9.0]]).epistemic
    )
    assert epistemic[1] > 100 * epistemic[0] > 0


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["beta-nll", "mse"])
def test_each_member_keeps_its_best_epoch_by_its_true_score(quick_fit, loss):
    train, val = noisy_line(20), noisy_line(300, seed=1)
    model = quick_fit(train, val, loss=loss, epochs=300, width=64, validate_every=3)
    members, actual = model.predict(val.observations, val.actions).members, model.targets(val)
    for member in range(2):
        history = [record for record in model.history if record["member"] == member]
        best = max(history, key=lambda record: -record["val_rmse"] if loss == "mse" else record["val_ll"])
        assert best["epoch"] < 300
        assert (members.mean[member] - actual).square().mean().sqrt() == pytest.approx(
            best["val_rmse"], rel=1e-4
        )
        if loss != "mse":
            assert members.log_prob(actual)[member].mean() == pytest.approx(best["val_ll"], abs=1e-4)


def test_patience_stops_each_member_on_its_own(quick_fit):
    model = quick_fit(
        noisy_line(20), noisy_line(300, seed=1), epochs=500, members=3, patience=7, validate_every=1
    )
    for member in range(3):
        history = [record for record in model.history if record["member"] == member]
        assert history[-1]["epoch"] == max(history, key=lambda record: record["val_ll"])["epoch"] + 7


def test_the_seed_decides_everything_and_global_generators_are_untouched(slide, quick_fit):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    first, again, other = (means(quick_fit(slide, seed=seed, bootstrap=True), slide) for seed in (0, 0, 1))
    assert torch.equal(first, again) and states() == before
    assert not any(torch.allclose(one, two) for one, two in ((first[0], first[1]), (first[1], other[0])))


def test_side_by_side_equals_one_at_a_time(slide, quick_fit):
    train, val = slide.split((3, 1))
    small = {
        "epochs": 2,
        "members": 2,
        "width": 16,
        "device": "cpu",
        "precision": "fp32",
        "activation": "silu",
        "calibrate": False,
    }
    recipes = [small | {"loss": "mm", "seed": 1}, small | {"loss": "beta-nll:0.25", "seed": 2}]
    for recipe, model in zip(
        recipes, fit_many(TrainingData.check(train, val), list(map(resolve, recipes))), strict=True
    ):
        assert_close(means(model, val), means(quick_fit(train, val, **recipe), val), atol=1e-3, rtol=0)


def test_a_function_serves_as_the_loss(slide, quick_fit):
    own = quick_fit(slide, loss=lambda mean, variance, target: losses.moment_matching(mean, variance, target))
    assert own.config["loss"] == "custom" and torch.equal(
        means(own, slide), means(quick_fit(slide, loss="mm"), slide)
    )
    assert quick_fit(slide, loss=losses.mse).config["loss"] == "mse"
    with pytest.raises(InputError, match="one value an element"):
        quick_fit(slide, loss=lambda mean, variance, target: (mean - target).square().mean())


def test_init_trains_a_copy_further(slide, quick_fit):
    train, val = slide.split((3, 1))
    start = quick_fit(train, val, target="object", loss="mm", epochs=2)
    before = means(start, val)
    further = dynuq.fit(train, val, init=start, epochs=20, progress=False)
    assert torch.equal(means(start, val), before) and further.config["loss"] == "mm"
    assert further.history[0]["val_rmse"] == pytest.approx(start.history[-2]["val_rmse"], rel=1e-4)
    assert dynuq.evaluate(further, val).rmse < 0.7 * dynuq.evaluate(start, val).rmse
    with pytest.raises(InputError, match="width"):
        dynuq.fit(train, val, init=start, width=8)


def test_units_and_offsets_make_no_difference(quick_fit):
    plain = noisy_line(500)
    odd = Transitions(
        1e3 + 1e-6 * plain.observations, 1e8 * plain.actions, 1e3 + 1e-6 * plain.next_observations
    )
    usual, scaled = (dynuq.evaluate(quick_fit(data, activation="silu"), data) for data in (plain, odd))
    assert scaled.rmse == pytest.approx(1e-6 * usual.rmse, rel=1e-3)
    assert scaled.ll == pytest.approx(usual.ll - np.log(1e-6), abs=1e-3)


def test_constant_columns_and_fewer_rows_than_a_batch(quick_fit):
    line = noisy_line(30)
    obs, after = (
        np.hstack([values, np.full((30, 1), 0.1)]) for values in (line.observations, line.next_observations)
    )
    data = Transitions(obs, np.ones(30, dtype=int), after)
    scores = dynuq.evaluate(quick_fit(data), data)
    assert np.isfinite([scores.rmse, scores.ll]).all() and scores.target == "state"


def test_divergence_is_an_error_when_nothing_is_left(slide, quick_fit):
    with pytest.raises(DivergenceError, match=r"(?s)diverged.*2 of 2 members.*learning-rate"):
        quick_fit(slide, learning_rate=1e4)


@pytest.mark.parametrize(("broken", "left"), [(slice(1, 2), 2), (slice(0, 3), 3)])
def test_late_divergence_is_a_warning_and_the_model_stays_usable(slide, quick_fit, broken, left):
    steps = iter(range(10**6))

    def loss(mean, variance, target):
        factor = torch.ones(3, 1, 1)
        factor[broken] = torch.nan if next(steps) > 15 else 1.0
        return factor * losses.gaussian_nll(mean, variance, target)

    with pytest.warns(DivergenceWarning, match="by epoch 2"):
        model = quick_fit(slide, loss=loss, members=3)
    assert model.members == left and np.isfinite(dynuq.evaluate(model, slide).ll)


@pytest.mark.filterwarnings("error")
def test_a_refit_makes_no_remarks_and_takes_the_shape_of_its_model(quick_fit):
    idle = noisy_line(300).replace(actions=np.zeros(300))
    start = quick_fit(noisy_line(300), loss="mm")
    further = refit(resolve_uncalibrated({"epochs": 1}), idle, idle, dynuq.Task("Line"), init=start)
    assert (further.members, further.config["width"], further.config["loss"]) == (2, 16, "mm")


def test_weights_of_a_users_network_that_are_of_no_use_are_refused(quick_fit):
    line = noisy_line(300)
    start = quick_fit(line, network=torch.nn.Linear, width=None)
    with pytest.raises(InputError, match="Train a new model"):
        dynuq.fit(line.replace(actions=1000 * line.actions), init=start, progress=False)
