"""Histories, linear paths and priors, on a plant whose equations are known."""

import numpy as np
import pytest
import torch
from conftest import late_plant
from hypothesis import given, strategies as st
from scipy import signal

import dynuq
from dynuq.agents import ModelEnv
from dynuq.evaluation import evaluate_rollouts
from dynuq.models.components.past import Past, Rest


@given(st.integers(1, 5), st.lists(st.integers(1, 8), min_size=1, max_size=4))
def test_a_past_is_shifted_exactly_and_stays_in_its_episode(steps, lengths):
    lengths = [*lengths, steps + 2]
    values, ends = np.arange(1.0, sum(lengths) + 1), np.cumsum(lengths) - 1
    data = dynuq.Transitions(values, -values, values + 1, timeouts=np.isin(np.arange(len(values)), ends))
    rows = Past(steps, 1, Rest((0.0,)), from_starts=True).attached(data)
    first = np.repeat(values[ends - lengths + 1], lengths)[:, None]
    earlier = values[:, None] - np.arange(1, steps + 1)
    np.testing.assert_array_equal(rows.observations[:, 1::2], np.maximum(earlier, first))
    np.testing.assert_array_equal(rows.observations[:, 2::2], np.where(earlier >= first, -earlier, 0))
    np.testing.assert_array_equal(rows.continues(), ~data.timeouts)


def test_a_free_run_is_the_plants(late_model):
    actions = np.random.default_rng(1).uniform(-1, 1, (60, 1))
    outputs = signal.lfilter([0, 0, 0, 0.1], [1, -1.6, 0.7], np.append(actions, 0))[:, None]
    run = late_model.simulate(outputs[:10], actions)
    np.testing.assert_allclose(run.mean, outputs[10:], atol=1e-3)


def test_steps_and_an_environment_follow_the_same_run(late_model):
    data = late_plant(episodes=1)
    env = ModelEnv(
        late_model, data, members="mean", task=dynuq.Task("", reward=lambda obs, *rest: obs[:, -1])
    )
    obs, _ = env.reset(seed=0)
    state = late_model.with_past(obs[None], np.zeros((0, 1)))
    for action, before, after in zip(
        data.actions[:9], data.observations, data.next_observations, strict=False
    ):
        (obs, reward, *_), state = env.step(action), late_model.step(state, action, noise=False)
        assert [obs.item(), state[0].item(), reward] == pytest.approx([*after, *after, *before], abs=1e-3)


def test_the_jacobians_have_the_plants_poles_and_delay(late_model):
    a, b = (each.mean(0).numpy() for each in late_model.linearize(np.zeros(5), np.zeros(1)))
    response = [(np.linalg.matrix_power(a, k) @ b)[0, 0] for k in range(8)]
    expected = signal.lfilter([0, 0, 0.1], [1, -1.6, 0.7], np.eye(8)[0])
    np.testing.assert_allclose(response, expected, atol=1e-3)


def test_each_members_jacobians_are_its_finite_differences(quick_fit, pole):
    model, obs, action = quick_fit(pole, activation="tanh"), pole.observations[:3], pole.actions[:3] * 1.0
    a, b = model.linearize(obs, action)
    assert (a.shape, b.shape) == ((2, 3, 4, 4), (2, 3, 4, 1))
    ahead, behind = (model.step(obs + [0, 0, side, 0], action, 1, noise=False) for side in (0.01, -0.01))  # noqa: RUF005
    np.testing.assert_allclose(a[1, :, :, 2], (ahead - behind) / 0.02, atol=1e-3)


def test_only_the_present_is_scored_beside_the_baselines(late_model):
    scores = dynuq.evaluate(late_model, data := late_plant(seed=1))
    assert (scores.n, scores.target_names) == (len(data), ["obs_0"])
    assert scores.baselines["linear_history"] < 0.2 * scores.baselines["linear"]
    rollouts = evaluate_rollouts(late_model, data, horizon=12)
    assert rollouts.rmse[-1] < 0.01 * rollouts.baseline_rmse("linear")[-1]


def test_a_single_recordings_first_rows_have_no_past_and_are_left_out(quick_fit):
    train, val, test = late_plant(episodes=1, length=600).split()
    assert dynuq.evaluate(quick_fit(train, val, history=3, linear=True), test).n == len(test) - 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict([0.0], [0.0]), "with_past"),
        (lambda model: model.simulate(np.zeros((2, 1)), np.zeros((9, 1))), "history=2"),
        (lambda model: dynuq.evaluate(model, late_plant()[::2]), "in a row"),
        (lambda model: dynuq.fit(late_plant(), init=model, history=3), "keeps init's history"),
        (lambda model: dynuq.fit(late_plant(), history=50), "lower the history"),
        (lambda model: dynuq.fit(late_plant()[::2], unroll=3), "in a row"),
    ],
)
def test_mistakes_are_named(late_model, call, message):
    with pytest.raises(dynuq.InputError, match=message):
        call(late_model)


def drag(obs, action):
    return obs @ torch.tensor([[-0.1]], dtype=torch.float32)


def test_a_model_keeps_its_history_and_asks_for_its_prior(quick_fit, tmp_path):
    model = quick_fit(data := late_plant(), history=2, cubic=True, prior=drag, unroll=2)
    model.save(tmp_path)
    given = (model.observations(data), data.actions)
    loaded = dynuq.DynamicsModel.load(tmp_path, prior=drag)
    assert torch.equal(loaded.predict(*given).mean, model.predict(*given).mean)
    with pytest.raises(dynuq.InputError, match="--prior module:function"):
        dynuq.DynamicsModel.load(tmp_path)
    with pytest.raises(dynuq.InputError, match="something other"):
        dynuq.DynamicsModel.load(tmp_path, prior=lambda obs, action: -0.11 * obs)


def test_a_prior_that_returns_the_next_observation_is_noticed(quick_fit):
    with pytest.warns(dynuq.DataWarning, match="must return the change"):
        quick_fit(late_plant(), prior=lambda obs, action: obs)


def test_a_prior_without_a_gradient_is_not_taken_for_constant(quick_fit):
    model = quick_fit(late_plant(), prior=lambda obs, action: -0.1 * obs.detach().numpy())
    with pytest.raises(dynuq.InputError, match="gradient"):
        model.linearize([0.0], [0.0])
