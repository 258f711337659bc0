import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import late_plant
from hypothesis import given, settings, strategies as st
from scipy import signal

import dynuq
from dynuq.evaluation import detect_shift


def record(rows, seed, correlation=0.0, bias=0.0, length=None):
    """Each of two columns moves by 0.1 × the action - 0.1 × itself, with noise of 0.01."""
    rng = np.random.default_rng(seed)
    actions, fresh = rng.uniform(-1, 1, (rows, 1)), rng.normal(0, 0.01, (rows, 2))
    noise = signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], fresh, axis=0)
    pushes = (0.1 * actions + noise + [0, bias]).reshape(-1, length or rows, 2)
    after = signal.lfilter([1], [1, -0.9], pushes, axis=1)
    before = np.pad(after[:, :-1], ((0, 0), (1, 0), (0, 0)))
    return dynuq.Transitions(before.reshape(-1, 2), actions, after.reshape(-1, 2), step_seconds=0.1)


def steps(data):
    return list(zip(data.observations, data.actions, data.next_observations, strict=True))


def alarms(monitor, data):
    found = []
    for index, row in enumerate(steps(data)):
        if monitor.update(*row):
            found.append(index)
            monitor.reset()
    return found


@pytest.fixture(scope="module")
def exact():
    return dynuq.from_function(lambda x, u: (0.1 * (u - x), torch.full_like(x, 1e-4)), record(200, 0))


@pytest.fixture
def monitor(exact):
    return dynuq.Monitor(exact, record(2000, 1))


def test_the_alarm_comes_soon_names_the_column_and_stays_on(monitor):
    assert alarms(monitor, record(200, 2)) == []
    states = [monitor.update(*row) for row in steps(record(40, 3, bias=0.08))]
    assert 4 <= states.index(True) < 10
    assert monitor.columns == ["obs_1"]
    assert all(monitor.update(*row) for row in steps(record(200, 4)))
    monitor.reset()
    assert (monitor.changed, monitor.columns, monitor.evidence) == (False, [], 0)


def test_it_keeps_the_rows_since_the_change_with_their_episodes(monitor):
    changed = record(40, 3, bias=0.2, length=20)
    for row in steps(record(200, 2)) + steps(changed):
        monitor.update(*row)
    recent = monitor.recent()
    assert 38 <= len(recent) == monitor.steps_changed <= 40
    np.testing.assert_array_equal(recent.next_observations, changed.next_observations[-len(recent) :])
    assert (len(recent.episode_ends()), recent.step_seconds) == (2, 0.1)


def test_a_bias_of_two_standard_deviations_is_noticed(monitor):
    assert monitor.scan(record(300, 3, bias=0.02))[0] < 100


@pytest.mark.parametrize(("correlation", "rate"), [(0, 1e-5), (0.9, 1e-5), (0.99, 1e-5), (0.9, 1e-3)])
def test_false_alarms_stay_under_the_rate_with_correlated_errors(exact, correlation, rate):
    monitor = dynuq.Monitor(exact, record(2000, 1, correlation), false_alarms=rate)
    assert len(monitor.scan(record(50_000, 2, correlation))) <= max(50_000 * rate, 1)
    assert monitor.scan(record(20, 3, correlation, bias=2.0))


def test_a_higher_rate_of_false_alarms_buys_an_earlier_alarm(exact):
    strict, loose = (dynuq.Monitor(exact, record(2000, 1), false_alarms=rate) for rate in (1e-9, 1e-2))
    changed = record(500, 3, bias=0.025)
    assert loose.scan(changed)[0] < strict.scan(changed)[0]


@settings(max_examples=15)
@given(st.integers(0, 58), st.integers(0, 1), st.floats(-1e300, 1e300))
def test_no_single_bad_reading_raises_the_alarm(exact, row, column, value):
    data = record(60, 2)
    data.next_observations[row, column] = data.observations[row + 1, column] = value
    assert dynuq.Monitor(exact, record(300, 1)).scan(data) == []


def test_scan_finds_the_alarms_of_update_with_a_history_and_episodes(quick_fit):
    model = quick_fit(late_plant(noise=0.002), history=2, linear=True)
    monitor = dynuq.Monitor(model, late_plant(noise=0.002, seed=1))
    same, changed = late_plant(8, 20, 0.002, seed=2), late_plant(4, 20, 0.002, seed=3)
    same.next_observations[30] = same.observations[31] = 99
    data = dynuq.Transitions.join([same, changed.replace(actions=3 * changed.actions)])
    found = monitor.scan(data)
    assert len(same) < found[0] < len(same) + 40
    assert alarms(monitor, data) == found


def test_it_takes_a_goal_environments_dictionaries(model):
    monitor = dynuq.Monitor(model, dynuq.collect("ObjectSlide", 600, seed=1))
    env = gym.make("dynuq/ObjectSlide-v0")
    obs, _ = env.reset(seed=0)
    after = env.step(np.ones(1))[0]
    after["observation"][0] += 3
    monitor.update(obs, np.ones(1), after)
    assert 0 < monitor.evidence < 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (([0, np.nan], [0], [0, 0]), "obs is not finite in column 1"),
        (([0, 0], [np.inf], [0, 0]), "action is not finite"),
        (([0, 0], [0], [0, 0, 0]), "next_obs has 2 numbers"),
        ((np.zeros((5, 2)), np.zeros((5, 1)), np.zeros((5, 2))), "use scan"),
        (([0, 0], "left", [0, 0]), "action has 1 numbers"),
    ],
)
def test_a_bad_transition_is_refused_and_changes_nothing(monitor, row, message):
    alarms(monitor, record(3, 3, bias=0.2))
    before = (monitor.evidence, monitor.steps_changed)
    with pytest.raises(dynuq.InputError, match=message):
        monitor.update(*row)
    assert (monitor.evidence, monitor.steps_changed) == before != (0, 0)


def test_unusable_arguments_are_refused(exact, monitor, model, slide):
    for call, message in [
        (lambda: dynuq.Monitor(exact, record(50, 1)), "needs 100 transitions"),
        (lambda: dynuq.Monitor(exact, record(500, 1).replace(step_seconds=0.2)), "time step"),
        (lambda: dynuq.Monitor(exact, record(500, 1), false_alarms=0), "false_alarms"),
        (lambda: dynuq.Monitor(model, slide), "trained on"),
        (lambda: monitor.set_model(model), "Make a new Monitor"),
        (monitor.recent, "alarm is off"),
    ]:
        with pytest.raises(dynuq.InputError, match=message):
            call()


def test_detect_shift_sees_changed_dynamics_with_one_member(exact):
    shift = detect_shift(exact, record(500, 1), record(500, 2, bias=0.05))
    assert shift.signal == "errors"
    assert shift.auroc > 0.99
    assert detect_shift(exact, record(500, 1), record(500, 2)).auroc == pytest.approx(0.5, abs=0.06)
