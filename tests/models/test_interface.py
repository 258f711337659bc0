"""Everything downstream of a model goes through its `predict`, wherever the model came from."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import dynuq
from dynuq import DynamicsModel, InputError, Prediction, Space, Task, Transitions
from dynuq.agents import ModelEnv, ModelVectorEnv, Planner
from dynuq.evaluation import evaluate_rollouts

NOISE = 0.1
TASK = Task("walk", action_space=Space((-1.0,), (1.0,)), time_limit=20)


def walk(seed, episodes=100):
    """x moves by the action, with noise. The reward is -|x|."""
    rng = np.random.default_rng(seed)
    action = rng.uniform(-1, 1, (episodes, 20))
    x = np.c_[np.zeros(episodes), (action + NOISE * rng.normal(size=action.shape)).cumsum(1)]
    obs, after, ends = x[:, :-1].ravel(), x[:, 1:].ravel(), np.arange(action.size) % 20 == 19
    return Transitions(obs, action.ravel(), after, rewards=-np.abs(after), timeouts=ends, task=TASK)


def truth(obs, action):
    return action, torch.full_like(action, NOISE**2)


@pytest.fixture(scope="module")
def exact():
    return dynuq.from_function(truth, walk(0))


def test_the_true_model_gets_the_true_scores(exact):
    test = walk(1)
    scores = dynuq.evaluate(exact, test)
    expected = stats.norm.logpdf(test.next_observations - test.observations, test.actions, NOISE).mean()
    assert scores.ll == pytest.approx(expected, abs=1e-5)
    assert scores.coverage[0.9] == pytest.approx(0.9, abs=0.02)
    assert evaluate_rollouts(exact, test).rmse[15] == pytest.approx(4 * NOISE, rel=0.15)


def test_its_reward_is_learned_scored_and_planned_with(exact):
    assert exact.predict_reward([[1.0], [-2.0]], [0.5], [[1.5], [-1.5]]).tolist() == pytest.approx(
        [-1.5, -1.5], abs=0.1
    )
    learned = dynuq.evaluate(exact, walk(1)).learned["reward"]
    assert learned["rmse"] < 0.1 * learned["std"]
    assert Planner(exact, horizon=1).predict(np.array([0.6]))[0].item() == pytest.approx(-0.6, abs=0.1)
    with pytest.raises(InputError, match="has not learned 'terminated'"):
        exact.predict_termination([0.0], [0.0], [0.0])


def test_a_learned_termination_is_a_chance_and_is_scored(pole, quick_fit):
    train, test = pole.replace(task=None).split((3, 1))
    model = quick_fit(train, epochs=40)
    chance = model.predict_termination(test.observations, test.actions, test.next_observations).numpy()
    assert 0 <= chance.min() < chance.max() <= 1
    assert dynuq.evaluate(model, test).learned["terminated"] == {
        "terminals": test.terminals.sum(),
        "expected": pytest.approx(chance.sum(), rel=1e-4),
        "found": (chance[test.terminals] > 0.5).sum(),
        "false_alarms": (chance[~test.terminals] > 0.5).sum(),
    }
    assert ((chance > 0.5) == test.terminals).mean() > 0.97


def test_a_band_of_few_particles_holds_its_share_of_further_ones(exact):
    given = ([[0.0]], np.zeros((4000, 1, 1)))
    few, further = (
        exact.simulate(*given, particles=20, generator=torch.Generator().manual_seed(k)) for k in (0, 1)
    )
    low, high = few.interval(0.9)
    inside = (low <= further.samples) & (further.samples <= high)
    assert inside.double().mean() == pytest.approx(0.9, abs=0.015)


def test_simulate_follows_the_actions_after_the_given_observations(exact):
    actions = np.random.default_rng(0).uniform(-1, 1, (2, 3, 6, 1))
    run = exact.simulate(np.array([[9.0], [9.0], [1.0]]), actions, particles=4000)
    assert_close(run.mean, torch.tensor(1 + actions[..., 2:, :].cumsum(2)), atol=1e-6, rtol=0)
    low, high = run.interval(0.9)
    width = stats.norm.ppf(0.95) * NOISE * torch.arange(1, 5).sqrt()[:, None].double()
    assert_close([high - run.mean, run.mean - low], [width.expand_as(high)] * 2, atol=0, rtol=0.1)
    with pytest.raises(InputError, match=r"obs\[None\]"):
        exact.simulate([0.0], actions)


def test_simulate_averages_angles_the_short_way_round():
    def two(obs, action):
        return torch.stack([action - 0.1, action + 0.1]), None

    angles = np.random.default_rng(0).uniform(-3, 3, (2, 100))
    model = dynuq.from_function(
        two, Transitions(angles[0], angles[0], angles[1], task=Task("dial", angles=[0]))
    )
    assert model.simulate([[3.0]], [[0.1]]).mean.item() == pytest.approx(3.1)


def test_a_model_from_elsewhere_can_be_recalibrated():
    timid = dynuq.from_function(
        lambda obs, action: (action, torch.ones_like(action)), walk(0).replace(rewards=None)
    )
    better = dynuq.calibrate(dynuq.calibrate(timid, walk(3), effort=0.01), walk(2), effort=0.2)
    assert dynuq.evaluate(timid, walk(1)).coverage[0.5] == 1
    assert dynuq.evaluate(better, walk(1)).coverage[0.5] == pytest.approx(0.5, abs=0.04)


def test_derived_columns_are_computed_for_a_function_too(fetch):
    model = dynuq.from_function(lambda obs, action: (torch.ones_like(obs), torch.zeros_like(obs)), fetch)
    after = model.step(fetch.observations[0], fetch.actions[0], noise=False)
    assert_close(after[6:9], torch.tensor(fetch.observations[0, 6:9]))
    assert_close(model.predict(fetch.observations[0], fetch.actions[0]).variance, model.variance_floor)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda obs, action: action, r"return \(mean, None\)"),
        (lambda obs, action: (action[:, 0], None), "observation columns"),
        (lambda obs, action: (action, -action.abs()), "log-variance"),
    ],
)
def test_a_wrong_function_is_refused_at_once(function, message):
    with pytest.raises(InputError, match=message):
        dynuq.from_function(function, walk(0))


class Reversed(DynamicsModel):
    def predict(self, obs, action):
        members = super().predict(obs, action).members
        return Prediction(replace(members, mean=-members.mean))


@pytest.mark.parametrize("way", ["subclass", "attribute"])
def test_overriding_predict_takes_effect_everywhere(quick_fit, tmp_path, way):
    data, test = walk(0), walk(1)
    quick_fit(data, epochs=20).save(tmp_path)
    model = Reversed.load(tmp_path)
    if way == "attribute":
        model, reversed_model = DynamicsModel.load(tmp_path), model
        model.predict = reversed_model.predict
    assert dynuq.evaluate(model, test).rmse > 1
    assert evaluate_rollouts(model, test).rmse[0] > 1
    assert model.simulate([[0.0]], [[0.8]]).mean.item() == pytest.approx(-0.8, abs=0.1)
    assert dynuq.calibrate(model, test, effort=0.01).predict([0.0], [0.8]).mean.item() == pytest.approx(
        -0.8, abs=0.1
    )
    assert Planner(model, horizon=1).predict(np.array([0.8]))[0].item() > 0.4
    for options in ({"uncertainty": False}, {"members": "episode"}):
        envs = ModelVectorEnv(model, data, 50, **options)
        envs.reset(seed=0)
        assert envs.step(np.full((50, 1), 0.8))[0].mean() == pytest.approx(-0.8, abs=0.1)
    assert ModelEnv(model, data).observation_space.shape == (1,)


def two_minds(obs, action):
    """The members disagree about positive actions, and negative ones are noisy."""
    return torch.stack([action, action + action.relu()]), (1e-4 + (-action).relu()).expand(2, -1, -1)


@pytest.mark.parametrize("particles", [0, 3])
@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (lambda run: -run.total(run.spread).mean(0), 1.0),
        (lambda run: -run.total(run.variances[..., 0]).mean(0), -1.0),
        (lambda run: -run.actions[0, :, 0] + 100 * (run.states[1, ..., 0] > 1).any(0), 0.5),
    ],
    ids=["a bonus for disagreement", "a bonus for noise", "a constraint on every member"],
)
def test_an_objective_sees_the_trajectories_and_their_uncertainty(objective, expected, particles):
    model = dynuq.from_function(two_minds, walk(0).replace(rewards=None))
    if particles and expected == 1.0:  # particles spread by their noise as well
        expected = -1.0
    action, _ = Planner(model, objective=objective, horizon=1, particles=particles).predict(np.zeros((2, 1)))
    assert action.ravel().tolist() == pytest.approx([expected] * 2, abs=0.1)


def test_an_objective_of_the_wrong_shape_is_refused(exact):
    with pytest.raises(InputError, match="one cost for each plan"):
        Planner(exact, objective=lambda run: run.costs).predict(np.zeros(1))
