from copy import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import late_plant

import dynuq
from dynuq.agents import Planner, Tracking
from dynuq.evaluation import evaluate_rollouts
from dynuq.training.adaptation.regression import regress

pytestmark = pytest.mark.slow


def cart(rows, seed, motor=1.0, pull=0.0, noise=0.01):
    """A mass on a spring, in episodes of 25 steps."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (25, rows // 25, 1))
    states = [rng.uniform(-1, 1, (rows // 25, 2))]
    for action in actions:
        x, v = states[-1].T
        change = np.c_[0.1 * v, 0.4 * motor * action[:, 0] - 0.2 * x - 0.1 * v + pull * np.cos(x)]
        states.append(states[-1] + change + rng.normal(0, noise, change.shape))
    arrays = (np.swapaxes(each, 0, 1).reshape(rows, -1) for each in (states[:-1], actions, states[1:]))
    return dynuq.Transitions(*arrays, timeouts=np.arange(rows) % 25 == 24, step_seconds=0.1)


def spring(obs, action):
    return torch.cat([0.1 * obs[:, 1:], 0.4 * action - 0.2 * obs[:, :1]], dim=1)


def network(inputs, outputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.Tanh(), torch.nn.Linear(8, outputs))


def scores(model, data):
    prediction, targets = model.predict(model.observations(data), data.actions), model.targets(data)
    held = (prediction.cdf(targets) - 0.5).abs() < 0.45
    return float((prediction.mean - targets).square().mean().sqrt()), float(held.double().mean())


BOTH = {"motor": 0.5, "pull": 0.15}


@pytest.fixture(scope="module")
def trained(quick_fit):
    return quick_fit(cart(1500, 0), cart(1000, 1), linear=True, epochs=10, calibrate=True, effort=0.1)


@pytest.fixture(scope="module")
def adapted(trained):
    return dynuq.adapt(trained, cart(100, 2, **BOTH))


@pytest.mark.parametrize("change", [{"motor": 0.3}, {"motor": -1}, {"pull": 0.15}, BOTH], ids=str)
def test_a_hundred_rows_restore_accuracy_and_honest_intervals(trained, change):
    model, test = dynuq.adapt(trained, cart(100, 2, **change)), cart(1000, 3, **change)
    rmse, coverage = scores(model, test)
    assert rmse < 0.012 < scores(trained, test)[0] / 4
    assert 0.85 < coverage < 0.95
    assert 0.8 < evaluate_rollouts(model, test, horizon=10).coverage[0.9][-1] < 0.99


def test_a_weaker_motor_is_found_as_such_despite_a_bad_reading(trained):
    recent = cart(50, 2, motor=0.3)
    recent.next_observations[10, 1] = recent.observations[11, 1] = recent.observations[11, 1] + 0.5
    assert dynuq.adapt(trained, recent).correction.gains.item() == pytest.approx(0.3, abs=0.02)


def test_more_noise_widens_the_intervals(trained):
    assert 0.85 < scores(dynuq.adapt(trained, cart(300, 2, noise=0.04)), cart(1000, 3, noise=0.04))[1] < 0.95


@pytest.mark.parametrize("rows", [25, 100, 2000])
def test_an_unchanged_system_changes_nothing(trained, adapted, rows):
    assert all(dynuq.adapt(trained, cart(rows, seed)).correction is None for seed in range(5, 10))
    test = cart(500, 3, **BOTH)
    assert scores(dynuq.adapt(adapted, cart(rows, 4, **BOTH)), test)[0] <= 1.01 * scores(adapted, test)[0]


def test_it_follows_many_changes_in_bounded_memory_and_finds_back(trained, adapted):
    model = adapted
    for seed, pull in enumerate([0.3, -0.1, 0.2, 0.4], 10):
        model = dynuq.adapt(model, cart(100, seed, pull=pull))
        assert scores(model, cart(500, 3, pull=pull))[0] < 0.02
    assert model.correction.offset.root.shape == adapted.correction.offset.root.shape
    assert dynuq.adapt(model, cart(100, 4)).correction is None
    assert trained.correction is None


@pytest.mark.parametrize(
    "settings",
    [
        {"prior": spring},
        {"network": network, "linear": True},
        {"head": "mixture", "linear": True},
        {"members": 1, "linear": True, "target": "1"},
    ],
    ids=["prior", "network", "mixture", "one member and column"],
)
def test_other_kinds_of_model_adapt_and_are_saved(settings, tmp_path):
    quick = {"epochs": 15, "members": 2, "calibrate": False, "progress": False}
    model = dynuq.fit(cart(1500, 0), **quick | ({} if "network" in settings else {"width": 16}) | settings)
    test, code = cart(500, 3, **BOTH), {name: settings.get(name) for name in ("network", "prior")}
    (model := dynuq.adapt(model, cart(100, 2, **BOTH))).save(tmp_path)
    assert scores(model, test)[0] < 0.015
    assert scores(dynuq.DynamicsModel.load(tmp_path, **code), test) == scores(model, test)


def test_a_gain_acts_on_the_past_actions_too(late_model):
    weak, test = (
        each.replace(actions=2 * each.actions) for each in (late_plant(2, seed=1), late_plant(seed=2))
    )
    model = dynuq.adapt(late_model, weak)
    assert model.correction.gains.item() == pytest.approx(0.5, abs=0.01)
    assert scores(model, test)[0] < scores(late_model, test)[0] / 100


def test_discrete_actions_get_an_offset(quick_fit):
    model = quick_fit(dynuq.collect("CartPole-v1", 1000), linear=True)
    env = gym.make("CartPole-v1")
    env.unwrapped.force_mag /= 2
    recent, test = (dynuq.collect(env, 150, seed=seed) for seed in (1, 2))
    assert scores(dynuq.adapt(model, recent), test)[0] < scores(model, test)[0] / 20


def test_simulation_jacobians_and_plans_follow_the_correction(trained, adapted):
    episode = cart(25, 4, noise=0, **BOTH)
    run = adapted.simulate(episode.observations[:1], episode.actions[:10])
    np.testing.assert_allclose(run.mean, episode.next_observations[:10], atol=0.05)
    assert adapted.linearize([0.0, 0.0], [0.0])[1].mean(0)[1, 0] == pytest.approx(0.2, abs=0.01)

    task = dynuq.Task("Cart", action_space=dynuq.Space((-1.0,), (1.0,)))
    planner = Planner(trained, task=task, objective=Tracking({1: 0.0}), horizon=1)
    assert planner.predict(np.zeros(2))[0] == pytest.approx(0, abs=0.05)
    planner.set_model(adapted)
    assert planner.predict(np.zeros(2))[0] == pytest.approx(-0.15 / 0.2, abs=0.05)


def test_recalibration_keeps_the_corrected_mean(adapted):
    test = cart(500, 3, **BOTH)
    rmse, coverage = scores(dynuq.calibrate(adapted, cart(500, 5, **BOTH), effort=0.2), test)
    assert rmse == pytest.approx(scores(adapted, test)[0], rel=1e-5)
    assert 0.85 < coverage < 0.95


def test_casadi_computes_the_corrected_step(adapted):
    after, _ = adapted.to_casadi()([0.3, -0.2], [0.5])
    np.testing.assert_allclose(after.full()[:, 0], adapted.step([0.3, -0.2], [0.5], noise=False), atol=1e-5)


def test_scores_on_the_rows_that_it_adapted_to_come_with_a_warning(adapted):
    with pytest.warns(dynuq.DataWarning, match="100% of the rows were adaptation rows"):
        dynuq.evaluate(adapted, cart(100, 2, **BOTH))


def test_the_report_finds_a_changed_system_and_advises_adapting(trained, adapted):
    stale, fresh = (
        str(dynuq.make_report(each, cart(500, 3, **BOTH), horizon=2)) for each in (trained, adapted)
    )
    assert "changed system: obs_1 did" in " ".join(stale.split())
    assert "dynuq.adapt(" in stale
    assert "changed" not in fresh


def test_what_cannot_be_adapted_is_refused_by_name(trained, quick_fit):
    recent, overridden = cart(100, 2, **BOTH), copy(trained)
    overridden.predict = lambda obs, action: trained.predict(obs, action)
    broken = cart(100, 2, **BOTH)
    broken.observations[3, 0] = np.nan
    for model, data, message in [
        (trained, recent[:9], "needs 10 sound transitions"),
        (trained, recent.replace(step_seconds=0.2), "time step"),
        (trained, late_plant(), "does not match"),
        (trained, broken, "NaN|not finite"),
        (trained, "recent.npz", "Transitions.load"),
        (overridden, recent, "predict of yours"),
        (dynuq.from_function(lambda *both: (spring(*both), None), recent), recent, "from_function"),
        (quick_fit(recent, loss="mse"), recent, "MSE"),
    ]:
        with pytest.raises(dynuq.InputError, match=message):
            dynuq.adapt(model, data)


def test_the_regression_finds_least_squares_weights_and_their_covariance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 4))
    y = x @ [1.0, -2.0, 0.0, 0.0] + rng.normal(size=2000)
    terms, errors = torch.tensor(x)[None], torch.tensor(y)[:, None]
    found = regress(terms, [2, 2], errors, torch.ones_like(errors), terms.new_zeros(1, 4, 4))
    np.testing.assert_allclose(found.weights.flatten()[:2], np.linalg.lstsq(x, y)[0][:2], atol=0.03)
    np.testing.assert_allclose(found.covariance[0].diag()[:2], 1 / 2000, rtol=0.3)
