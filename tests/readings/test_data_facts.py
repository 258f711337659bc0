"""A dataset settles its time step and its angles, and models keep them."""

import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

import dynuq
from dynuq import DynamicsModel, InputError, Transitions
from dynuq.agents import ModelEnv, Planner, Tracking

SMALL = {"members": 2, "width": 32, "layers": 2, "progress": False}


def lag(**named):
    obs, u = np.random.default_rng(len(str(named))).normal(size=(2, 200))
    return Transitions(obs, u, obs + 0.1 * u, rewards=obs, timeouts=np.arange(200) % 20 == 19, **named)


@pytest.fixture(scope="module")
def slow_model():
    return dynuq.fit(lag(step_seconds=0.1), epochs=1, **SMALL)


def test_the_time_step_stays_with_parts_files_and_models(slow_model, tmp_path):
    data = lag(step_seconds=0.1)
    data.save(tmp_path / "data.npz")
    slow_model.save(tmp_path / "model.safetensors")
    kept = [
        data[:5],
        data.replace(meta={}),
        *data.split(),
        Transitions.join([lag(), data]),
        Transitions.load(tmp_path / "data.npz"),
    ]
    kept += [slow_model, DynamicsModel.load(tmp_path / "model.safetensors")]
    assert {each.step_seconds for each in kept} == {0.1}


def test_nothing_makes_up_a_time_step():
    assert lag().step_seconds is None


@pytest.mark.parametrize("other", [{"step_seconds": 0.01}, {"meta": {"time_step": 0.01, "time_unit": None}}])
@pytest.mark.parametrize(
    "use",
    [
        dynuq.evaluate,
        dynuq.calibrate,
        ModelEnv,
        lambda model, data: dynuq.fit(data, init=model),
        lambda model, data: dynuq.fit(lag(step_seconds=0.1), data),
        lambda model, data: Transitions.join([lag(step_seconds=0.1), data]),
    ],
)
def test_two_time_steps_are_never_mixed(slow_model, use, other):
    with pytest.raises(InputError, match="time step"):
        use(slow_model, lag(**other))


@pytest.mark.parametrize(
    "other", [{}, {"step_seconds": 0.102}, {"meta": {"time_step": 1, "time_unit": "steps"}}]
)
def test_a_step_that_may_be_the_same_is_accepted(slow_model, other):
    assert dynuq.evaluate(slow_model, lag(**other)).rmse > 0


def laps(low, high, seed=0, rows=3000):
    """A heading that turns by up to 1/100 of its period a step."""
    steer, period = np.random.default_rng(seed).uniform(0, 1, rows), high - low
    heading = (np.append(0, np.cumsum(0.01 * period * steer)) - low) % period + low
    return Transitions(heading[:-1], steer, heading[1:])


BOUNDS = [(-math.pi, math.pi), (0.0, math.tau), (-180.0, 180.0), (0.0, 360.0), (0.0, 4096.0)]


@given(st.sampled_from(BOUNDS), st.integers(0, 999), st.integers(250, 3000))
def test_a_column_that_wraps_is_found(bounds, seed, rows):
    assert laps(*bounds, seed, rows).circles() == {0: bounds}


@given(st.integers(0, 999), st.floats(0.3, 1.0))
def test_noise_a_switch_and_a_bounce_do_not_wrap(seed, size):
    rng, speed = np.random.default_rng(seed), [3.0]
    for _ in range(999):
        speed.append(-speed[-1] if speed[-1] < -2.9 else speed[-1] - 0.0981)
    columns = [
        rng.normal(0, size, 1000),
        rng.uniform(-3, 3, 1000),
        255.0 * (rng.random(1000) < size / 2),
        speed,
    ]
    states = np.column_stack(columns)
    assert Transitions(states[:-1], None, states[1:]).circles() == {}


@pytest.mark.parametrize("bounds", [BOUNDS[0], BOUNDS[3]])
def test_a_model_simulates_and_plans_across_a_wrap(bounds, tmp_path):
    (low, high), period = bounds, bounds[1] - bounds[0]
    dynuq.fit(laps(low, high), epochs=15, **SMALL).save(tmp_path / "model.safetensors")
    model, start = DynamicsModel.load(tmp_path / "model.safetensors"), high - 0.05 * period
    end = model.simulate([[start]], np.full((30, 1), 0.5)).mean[-1, 0]
    assert end == pytest.approx(low + 0.1 * period, abs=0.01 * period)
    task = dynuq.Task("car", action_space=dynuq.Space((0.0,), (1.0,)))
    planner = Planner(model, task=task, objective=Tracking({0: low + 0.2 * period}), horizon=3)
    assert planner.predict(np.array([start]))[0][0] > 0.8


def test_a_log_without_inputs_is_learned_and_simulated():
    time = np.arange(600) * 0.02
    swing = np.c_[np.cos(3 * time), -3 * np.sin(3 * time)]
    model = dynuq.fit(Transitions(swing[:-1], None, swing[1:]), epochs=1, history=1, linear=True, **SMALL)
    assert np.allclose(model.simulate(swing[:2], np.zeros((20, 0))).mean, swing[2:21], atol=1e-3)
