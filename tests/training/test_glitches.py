"""Bad readings are named and do no harm, and rare real events are left alone."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st

import dynuq
from dynuq import DataWarning, Transitions
from dynuq.glitches import find_glitches

pytestmark = pytest.mark.usefixtures("short_calibration")


@pytest.fixture(scope="module")
def pendulum():
    return dynuq.collect("Pendulum-v1", 4000)


def spoilt(data, array, row, value, column=0):
    values = getattr(data, array).copy()
    column_values = values.reshape(len(data), -1)[:, column]
    column_values[row] = column_values.mean() + 10 * column_values.std() if value == "10σ" else value
    return data.replace(**{array: values})


def logged(data, row, value, column=0):
    after = spoilt(data, "next_observations", row, value, column)
    return spoilt(after, "observations", row + 1, after.next_observations[row, column], column)


@pytest.mark.parametrize("value", [-99999, 1e6, "10σ"])
@pytest.mark.parametrize("array", ["observations", "actions", "next_observations", "rewards"])
@pytest.mark.parametrize("row", [0, 57, 199])
def test_inspect_names_a_wild_value(pendulum, cli, array, value, row):
    spoilt(pendulum, array, row, value).save("data.npz")
    result = cli("inspect data.npz --json")
    assert result.json["suspicious_rows"] == [row]
    assert result.json["task_disagreements"] == []


@pytest.mark.parametrize("column", range(4))
def test_a_spike_no_larger_than_a_contact_is_found_and_contacts_are_not(column):
    data = dynuq.collect("ObjectSlide", 30_000)
    assert find_glitches(data) == []
    assert {each.row for each in find_glitches(logged(data, 1000, "10σ", column))} == {1000, 1001}


def test_fetch_has_no_glitches_even_when_the_block_is_seldom_touched(fetch):
    assert find_glitches(fetch) == []
    assert find_glitches(dynuq.collect("FetchPickAndPlace", 1000)) == []


@given(
    st.integers(0, 999), st.sampled_from(["normal", "exponential", "laplace", "uniform"]), st.integers(1, 4)
)
def test_sound_data_has_no_glitches(seed, distribution, columns):
    obs, action, change = getattr(np.random.default_rng(seed), distribution)(size=(3, 1500, columns))
    assert find_glitches(Transitions(obs, action, obs + 3 * change)) == []


def test_a_lasting_jump_a_kick_and_a_sparse_reward_are_real():
    rng = np.random.default_rng(0)
    action = rng.normal(size=2000)
    action[[500, 900]] = 80
    states = np.cumsum(np.append(0, action))
    data = Transitions(states[:-1], action, states[1:], rewards=1000.0 * (np.arange(2000) == 7))
    assert find_glitches(data) == []


def test_a_frequent_placeholder_is_found(pendulum):
    rows = np.arange(10, 4000, 40)
    assert [each.row for each in find_glitches(spoilt(pendulum, "actions", rows, -9999))] == rows.tolist()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_reset_that_was_recorded_as_a_step_is_found(mode):
    envs = gym.make_vec("Pendulum-v1", 1, "sync", {"autoreset_mode": mode}, max_episode_steps=50)
    envs.action_space.seed(0)
    (obs,), rows = envs.reset(seed=0)[0], []
    for _ in range(1000):
        (after,), _, _, (truncated,), _ = envs.step(action := envs.action_space.sample())
        rows.append((obs, action[0], obs := after, truncated))
    *arrays, timeouts = map(np.array, zip(*rows, strict=True))
    resets = np.flatnonzero(timeouts[:-1]) + (mode is AutoresetMode.NEXT_STEP)
    assert [each.row for each in find_glitches(Transitions(*arrays, timeouts=timeouts))] == resets.tolist()


@pytest.mark.parametrize("part", [0, 1], ids=["training", "validation"])
def test_a_glitch_does_not_decide_a_training(pendulum, quick_fit, part):
    *parts, test = pendulum.split()
    with warnings.catch_warnings(action="error"):
        clean = dynuq.evaluate(quick_fit(*parts, epochs=10), test).rmse
    parts[part] = logged(parts[part], 5, 1e6)
    with pytest.warns(DataWarning, match="suspicious values in rows 5, 6 "):
        assert dynuq.evaluate(quick_fit(*parts, epochs=10), test).rmse < 1.2 * clean
    with pytest.warns(DataWarning, match="kept"):
        assert dynuq.evaluate(quick_fit(*parts, epochs=10, robust=False), test).rmse > 2 * clean


def test_a_state_that_is_recorded_twice_is_mended_exactly(pendulum, quick_fit):
    train, val = pendulum.split((3, 1))
    wrong = spoilt(train, "observations", 5, -99999)
    with pytest.warns(DataWarning):
        means = [quick_fit(each, val).predict(val.observations, val.actions).mean for each in (train, wrong)]
    assert torch.equal(*means)
    assert wrong.observations[5, 0] == -99999


def test_selection_shrugs_off_a_glitch_that_nothing_gives_away(quick_fit):
    """Where the noise is tiny, an ordinary value is thousands of σ out."""
    obs, action = np.random.default_rng(0).uniform(-1, 1, (2, 3000))
    train, val = Transitions(obs, action, obs + action).split((2, 1))
    wrong = spoilt(val, "next_observations", np.argmin(val.next_observations), 1.9)
    robust, plain = (
        dynuq.evaluate(quick_fit(train, wrong, epochs=40, robust=each), val) for each in (True, False)
    )
    assert robust.rmse < 0.5 * plain.rmse


def test_train_names_the_rows_of_the_file(pendulum, cli):
    spoilt(pendulum, "actions", 3210, 1e6).save("data.npz")
    with warnings.catch_warnings(action="always"):
        trained = cli("train data.npz --out run --epochs 1 --members 1 --split 9,1,0")
        scored = cli("evaluate run --data data.npz")
    assert "'data.npz' has suspicious values in row 3210 " in trained.err
    assert "suspicious values may decide the RMSE and the LL: 3210" in " ".join(scored.out.split())


def test_regression_leaves_out_absurd_values():
    x = np.linspace(-1, 1, 1000)
    y = np.where(np.arange(1000) % 300 == 7, 5000.0, x**2)
    with pytest.warns(DataWarning, match="rows 7, 307, 607, 907 "):
        model = dynuq.regression.fit(x, y, members=1, width=16, epochs=60, progress=False)
    assert model.evaluate(x, x**2).rmse < 0.05


def test_the_paper_presets_keep_every_row(slide):
    for preset in ("paper", "paper-fetch"):
        assert dynuq.fit(slide, preset=preset, epochs=1, progress=False).config["robust"] is False
