"""`Model.to_casadi`, against the model's own step and autograd."""

from copy import copy

import casadi
import numpy as np
import pytest
import torch
from conftest import ROOT, late_plant
from torch import nn

import dynuq
from dynuq.jobs.runs.folder import read_with_rows
from dynuq.models.export import step
from dynuq.models.storage.user_functions import NO_CODE


def assert_same(model, obs, actions):
    """On rows that the export has not checked itself on."""
    function, obs, actions = model.to_casadi(), np.float64(obs), np.float64(actions).reshape(len(obs), -1)
    after, variance = (each.full().T for each in function.map(len(obs))(obs.T, actions.T))
    np.testing.assert_allclose(after, model.step(obs, actions, noise=False), rtol=1e-6, atol=1e-6)
    expected = model.predict(obs, actions).variance
    np.testing.assert_allclose(variance[:, model.features.columns], expected, rtol=1e-3, atol=1e-12)
    return function


def assert_same_derivatives(function, model, obs, action):
    """In both of CasADi's modes. IPOPT also needs second derivatives."""
    symbols, row = function.mx_in(), (np.asarray(obs, float), np.asarray(action, float))
    both, (after, variance) = casadi.vertcat(*symbols), function(*symbols)
    backward = casadi.horzcat(*(casadi.gradient(each, both) for each in casadi.vertsplit(after))).T
    hessian = casadi.hessian(casadi.sumsqr(after) + casadi.sum1(variance), both)[0]
    results = [casadi.jtimes(after, both, casadi.DM.eye(both.numel())), backward, hessian]
    *jacobians, second = (each.full() for each in casadi.Function("all", symbols, results)(*row))
    expected = torch.cat(model.linearize(*row), -1).mean(0)
    np.testing.assert_allclose(jacobians, [expected, expected], rtol=1e-4, atol=1e-5)
    assert np.isfinite(second).all()


def with_buffers(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, outputs)
    )


class Recurrent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.cell, self.last = nn.LSTM(1, 3, batch_first=True), nn.Linear(3, outputs)

    def forward(self, x):
        return self.last(self.cell(x[..., None])[0][:, -1])


def drag(obs, action):
    change = torch.zeros_like(obs)
    change[:, 0] = -0.1 * obs[:, 0].sin() + 0.01 * action[:, 0].clamp(-0.5, 0.5)
    return change


CALIBRATED = {"calibrate": True, "effort": 0.05}


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "relu", **CALIBRATED},
        {"activation": "tanh", "head": "student-t", **CALIBRATED},
        pytest.param({"activation": "silu", "head": "mixture", **CALIBRATED}, marks=pytest.mark.slow),
        {"network": Recurrent, "width": None},
        {"loss": "mse", "members": 1},
        {"history": 2, "cubic": True, "prior": drag},
        pytest.param({"network": with_buffers, "width": None}, marks=pytest.mark.slow),
    ],
    ids=lambda settings: "-".join(getattr(each, "__name__", str(each)) for each in settings.values()),
)
def test_each_kind_of_model_gives_its_step_and_its_derivatives(settings, quick_fit):
    model, other = quick_fit(late_plant(noise=0.01), **settings), late_plant(episodes=1, noise=0.01, seed=1)
    obs = model.observations(other)
    function = assert_same(model, obs, other.actions)
    assert_same_derivatives(function, model, obs[9], other.actions[9])


def test_a_derived_columns_variance_is_the_sum_of_its_two_sources(quick_fit):
    free = late_plant(noise=0.01), late_plant(noise=0.01, seed=1)

    def columns(name):
        first, second = (getattr(each, name) for each in free)
        return np.hstack([first, first - second, second, np.ones_like(first)])

    task = dynuq.Task("Gap", derived={1: (0, 2)})
    data = dynuq.Transitions(
        columns("observations"), free[0].actions, columns("next_observations"), task=task
    )
    model = quick_fit(data, **CALIBRATED)
    function = assert_same(model, data.observations[:20], data.actions[:20])
    assert_same_derivatives(function, model, data.observations[9], data.actions[9])
    variance = function(data.observations[9], data.actions[9])[1].full()[:, 0]
    assert variance[1] == pytest.approx(variance[0] + variance[2])


@pytest.mark.slow
def test_a_built_in_task_with_its_physics(fetch, quick_fit):
    model = quick_fit(fetch)
    assert model.features.physics.scales
    assert_same(model, fetch.observations[:40], fetch.actions[:40])


def test_a_stored_model_without_real_rows_and_with_scales_periods_and_ignored_columns():
    model = dynuq.DynamicsModel.load(ROOT / "tests/samples/v2/physics.safetensors")
    function = assert_same(model, [[1.0, 2.0], [0.2, -7.0]], [[0.5], [0.0]])
    assert_same_derivatives(function, model, [0.2, -7.0], [0.5])


@pytest.fixture(scope="module")
def cart():
    return dynuq.collect("CartPole-v1", 300)


def test_a_discrete_action_is_its_number_and_any_other_gives_nan(cart, quick_fit):
    model = quick_fit(cart, history=1)
    function = assert_same(model, (obs := model.observations(cart))[:30], cart.actions[:30])
    assert np.isnan([function(obs[0].numpy(), action)[0].full() for action in (0.5, -1, 2)]).all()


def test_a_lost_reading_gives_nan(late_model):
    after, _ = late_model.to_casadi()([np.nan, 0, 0, 0, 0], 0)
    assert np.isnan(after.full()[0, 0])


def test_a_system_without_actions(quick_fit):
    data = late_plant(noise=0.01).replace(actions=None)
    model = quick_fit(data)
    after, _ = model.to_casadi()(0.3, [])
    assert float(after) == pytest.approx(model.step([0.3], [], noise=False).item(), abs=1e-6)


def test_a_recalibrated_model_from_a_function():
    data = late_plant(noise=0.01)
    model = dynuq.from_function(lambda obs, action: (drag(obs, action), 0.01 + obs.square()), data)
    model = dynuq.calibrate(model, late_plant(episodes=4, noise=0.01, seed=1))
    assert_same(model, data.observations[:20], data.actions[:20])


def test_a_replaced_predict_is_what_is_exported(cart, quick_fit):
    original = quick_fit(cart)
    model = copy(original)
    model.predict = lambda obs, action: original.predict(2 * torch.as_tensor(obs), action)
    assert_same(model, cart.observations[:20], cart.actions[:20])


def test_a_run_is_checked_on_real_rows_that_its_model_file_does_not_hold(late_model, tmp_path):
    dynuq.save_run(tmp_path, late_model, train=(data := late_plant()))
    rows = torch.cat(read_with_rows(tmp_path, NO_CODE).sample_rows, 1)
    real = np.hstack([late_model.observations(data), data.actions])
    assert sum(row in real.tolist() for row in rows.tolist()) == 32
    assert late_model.sample_rows.actions[5].numpy().tobytes() not in late_model.to_bytes()


def test_a_prior_that_mixes_rows_fails_the_check(quick_fit):
    model = quick_fit(late_plant(), prior=lambda obs, action: 0.1 * (obs - obs.mean(0)))
    with pytest.raises(dynuq.InputError, match="next_observation comes out differently"):
        model.to_casadi()


@pytest.mark.parametrize(("name", "factor"), [("mean", 1.05), ("variance", 1.05), ("mean", np.nan)])
def test_the_check_notices_a_small_error(model, name, factor):
    rows = model.sample_rows
    wrong = {name: factor * getattr(model.predict(*rows), name)}
    with pytest.raises(dynuq.InputError, match=f"its {name}"):
        step.check_same(model, rows, wrong, tolerance=1e-3)


def test_a_model_of_some_columns_has_no_next_observation(cart, quick_fit):
    with pytest.raises(dynuq.InputError, match="--target state"):
        quick_fit(cart, target="0").to_casadi()
