"""Noise that carries over from step to step, on random walks whose true correlation is known."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import signal, stats

import dynuq
from dynuq.agents import ModelVectorEnv, Planner
from dynuq.distributions import Gaussian, Mixture, StudentT
from dynuq.evaluation import evaluate_rollouts
from dynuq.evaluation.multistep.replay import Windows
from dynuq.models.simulation.noise import Noise, Persistence

STEPS = 30
TASK = dynuq.Task(
    "Walk", action_space=dynuq.Space((-1.0,), (1.0,)), reward=lambda obs, *rest: 0 * obs[..., 0]
)


def walks(correlation, episodes=900):
    """The state moves by the action, and by noise with a standard deviation of 0.3."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (episodes, STEPS, 1))
    white = rng.normal(0, 0.3 * (1 - correlation**2) ** 0.5, (episodes, 2 * STEPS, 1))
    noise = signal.lfilter([1], [1, -correlation], white, axis=1)[:, STEPS:]
    states = np.pad(actions + noise, ((0, 0), (1, 0), (0, 0))).cumsum(1) + rng.normal(0, 50, (episodes, 1, 1))
    columns = (part.reshape(-1, 1) for part in (states[:, :-1], actions, states[:, 1:]))
    ends = np.arange(episodes * STEPS) % STEPS == STEPS - 1
    return dynuq.Transitions(*columns, timeouts=ends, task=TASK).split((1, 1, 1))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(0.7, id="a missed force"),
        pytest.param(-0.5, id="sensor noise", marks=pytest.mark.slow),
    ],
)
def fitted(request, quick_fit):
    train, val, test = walks(request.param)
    raw = quick_fit(train, val, epochs=10, task=TASK)
    return request.param, raw, dynuq.calibrate(raw, val), test


def true_spread(correlation):
    lags = np.abs(np.subtract.outer(np.arange(STEPS), np.arange(STEPS)))
    return 0.3 * np.sqrt((correlation**lags).sum())


def test_the_correlation_is_found(fitted):
    correlation, _, model, _ = fitted
    assert model.persistence.exact.correlation.item() == pytest.approx(correlation, abs=0.12)


@pytest.mark.slow
def test_bands_become_honest_thirty_steps_ahead_and_score_better(fitted):
    _, raw, model, test = fitted
    before, after = (evaluate_rollouts(each, test, starts=800) for each in (raw, model))
    assert abs(before.coverage[0.5][-1] - 0.5) > 0.15
    assert after.coverage[0.5][-1] == pytest.approx(0.5, abs=0.08)
    assert after.coverage[0.9][-1] == pytest.approx(0.9, abs=0.06)
    assert after.crps[-1] < before.crps[-1]


def simulated(model, test):
    return model.simulate(np.zeros((1, 1)), np.zeros((STEPS, 1)), particles=2000).samples[:, -1, 0]


def stepped(model, test, **options):
    envs = ModelVectorEnv(model, test, 2000, task=TASK, **options)
    envs.reset(seed=0, options={"state": [0.0]})
    return [envs.step(np.zeros((2000, 1)))[0] for _ in range(STEPS)][-1]


def planned(model, test):
    seen = []

    def objective(trajectories):
        seen.append(trajectories.states[-1, :, 0, 0])
        return trajectories.costs.mean(0)

    def standing_still(cost, guesses, generator):
        cost(guesses)
        return guesses

    settings = {"task": TASK, "horizon": STEPS, "particles": 1000, "objective": objective}
    Planner(model, standing_still, **settings).predict(np.zeros(1))
    return seen[0]


@pytest.mark.parametrize(
    "ends", [simulated, stepped, lambda *both: stepped(*both, uncertainty=False), planned]
)
def test_everything_that_simulates_draws_that_noise(fitted, ends):
    correlation, _, model, test = fitted
    assert np.asarray(ends(model, test)).std() == pytest.approx(true_spread(correlation), rel=0.2)


def test_a_seeded_reset_forgets_the_earlier_noise(fitted):
    envs, action = ModelVectorEnv(fitted[2], fitted[3], 3, task=TASK), np.zeros((3, 1))
    first, second = ((envs.reset(seed=1), envs.step(action))[1][0] for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_it_is_stored(fitted, tmp_path):
    _, _, model, test = fitted
    model.save(tmp_path)
    assert torch.equal(simulated(dynuq.DynamicsModel.load(tmp_path), test), simulated(model, test))


def test_shuffled_rows_show_no_persistence(fitted):
    _, raw, _, test = fitted
    assert dynuq.calibrate(raw, test[np.arange(0, 2000, 2)]).persistence is None


def test_a_restarted_trajectory_owes_nothing_to_the_last_one():
    noise = Noise(Persistence(torch.tensor([0.9])), torch.Generator().manual_seed(0))
    before = noise.advance(4000)[:, 0]
    noise.restart(torch.arange(2000))
    after = noise.advance(4000)[:, 0]
    assert stats.pearsonr(before[:2000], after[:2000]).statistic == pytest.approx(0, abs=0.07)
    assert stats.pearsonr(before[2000:], after[2000:]).statistic == pytest.approx(0.9, abs=0.02)


def test_each_trajectory_s_factor_starts_at_one_and_tends_to_the_gain():
    noise = Noise(Persistence(torch.zeros(1), gain=0.5), torch.Generator().manual_seed(0))
    assert noise.advance(3)[:, -1].tolist() == [1, 1, 1]
    for _ in range(100):
        noise.advance(3)
    noise.restart(torch.tensor([1]))
    assert noise.advance(3)[:, -1].tolist() == pytest.approx([0.5, 1, 0.5], abs=1e-3)


@given(st.floats(2.1, 200), st.sampled_from(["gaussian", "student-t", "mixture"]))
def test_draws_from_given_normals_keep_their_distribution(df, head):
    ones, generator = torch.ones(3000, 1, dtype=torch.float64), torch.Generator().manual_seed(0)
    pair = torch.stack([ones, 3 * ones], -1)
    own = {
        "gaussian": Gaussian(ones, 4 * ones),
        "student-t": StudentT(ones, 4 * ones, df * ones),
        "mixture": Mixture((pair / 4).log(), StudentT(pair, pair, df + 0 * pair)),
    }[head]
    normals = torch.randn(ones.shape, generator=generator, dtype=ones.dtype)
    drawn = own.sample_from(normals, generator)
    assert stats.kstest(own.cdf(drawn)[:, 0], "uniform").pvalue > 1e-3
    assert stats.spearmanr(normals, drawn).statistic > 0.75


def test_rollouts_start_anywhere_and_stay_in_their_episode(slide):
    first, lengths = Windows.draw(slide, 30, 180, np.random.default_rng(0))
    assert (first % 30 + lengths == 30).all()
    assert (lengths == 30).sum() >= 90
    assert (slide.observations[first, 3] > 0).sum() > 20  # the block already slides


def test_a_trajectory_keeps_its_offset_until_it_begins_anew():
    noise = Noise(Persistence(torch.zeros(1), drift=0.5), torch.Generator().manual_seed(0))

    def offsets():
        return torch.stack([noise.advance(1000)[:, 0] for _ in range(400)]).mean(0)

    before = offsets()
    noise.restart(torch.arange(500))
    pairs = torch.stack([before, offsets()])
    assert before.std() == pytest.approx(0.5, rel=0.1)
    assert abs(pairs[:, :500].corrcoef()[0, 1]) < 0.15 and pairs[:, 500:].corrcoef()[0, 1] > 0.95


@pytest.mark.slow
def test_bands_of_long_runs_allow_for_a_bias_that_single_steps_hide(quick_fit, tmp_path):
    rng, episodes, steps = np.random.default_rng(0), 60, 600
    actions, bias = rng.uniform(-1, 1, (episodes, steps, 1)), rng.normal(0, 0.015, (episodes, 1, 1))
    changes = actions + bias + rng.normal(0, 0.1, actions.shape)
    states = np.pad(changes, ((0, 0), (1, 0), (0, 0))).cumsum(1) + rng.normal(0, 500, bias.shape)
    columns = (part.reshape(-1, 1) for part in (states[:, :-1], actions, states[:, 1:]))
    data = dynuq.Transitions(*columns, timeouts=np.arange(episodes * steps) % steps == steps - 1)
    train, val, test = data.split((1, 1, 1))
    task = dynuq.Task("Drift", physics=dynuq.Physics(ignored=[0]))
    quick_fit(train, val, task=task, unroll=2, calibrate=True).save(tmp_path / "model.safetensors")
    model = dynuq.DynamicsModel.load(tmp_path / "model.safetensors")
    with_drift = evaluate_rollouts(model, test, horizon=500).coverage[0.9][-1]
    model.persistence = model.persistence._replace(exact=model.persistence.exact._replace(drift=0.0))
    without = evaluate_rollouts(model, test, horizon=500).coverage[0.9][-1]
    assert without < 0.75 and with_drift == pytest.approx(0.9, abs=0.07)
