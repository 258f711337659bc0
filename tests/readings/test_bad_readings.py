"""Bad readings are named and count nowhere, and rare real events are left alone."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings, strategies as st

import dynuq
from dynuq import DataWarning, Transitions
from dynuq.agents import MOPO, ModelEnv, estimate_return

SMALL = {"members": 2, "width": 32, "layers": 2, "progress": False}
SEEDS = st.integers(0, 999)


@pytest.fixture(scope="module")
def pendulum():
    return dynuq.collect("Pendulum-v1", 4000)


def bad_rows(data):
    return sorted({each.row for each in data.bad_readings()})


def spoilt(data, array, rows, value, column=0):
    values = getattr(data, array).astype(np.float64)
    column_values = values.reshape(len(data), -1)[:, column]
    column_values[rows] = column_values.mean() + 10 * column_values.std() if value == "10σ" else value
    return data.replace(**{array: values})


def logged(data, rows, value, column=0):
    """Wrong in both records of a state, as a log's would be."""
    rows, after = np.atleast_1d(rows), spoilt(data, "next_observations", rows, value, column)
    following = rows[data.continues()[rows]] + 1
    return spoilt(after, "observations", following, after.next_observations[rows[0], column], column)


def heater(seed=0, level=65535.0, share=0.08, delay=0, noise=0.01, idle=0.0):
    rng, x = np.random.default_rng(seed), np.full(2001, 20.0)
    u = np.where(rng.random(2000) < share, level, rng.uniform(0, idle, 2000))
    for t in range(2000):
        x[t + 1] = x[t] - 0.05 * (x[t] - 20) + (t >= delay) * u[t - delay] / level + noise * rng.normal()
    return Transitions(x[:-1], u, x[1:])


def impacts(seed=0, wall=1.0, stiffness=200.0, noise=0.05):
    rng, x = np.random.default_rng(seed), np.zeros((3001, 2))
    u = rng.uniform(-1, 1, 3000)
    for t in range(3000):
        free = 0.9 * x[t, 0] + 0.3 * u[t]
        x[t + 1] = min(free, wall), stiffness * max(free - wall, 0) + noise * rng.normal()
    return Transitions(x[:-1], u, x[1:])


@settings(max_examples=16)
@given(
    st.sampled_from(
        ["ObjectSlide", "FetchPickAndPlace", "CartPole-v1", "Acrobot-v1", "Hopper-v5", "Ant-v5", "Reacher-v5"]
    ),
    st.integers(100, 600),
    SEEDS,
)
@pytest.mark.slow
def test_a_simulator_loses_no_row(name, rows, seed):
    data = dynuq.collect(name, rows, seed=seed).replace(task=None)
    assert len(data.sound()) == rows


def test_the_experts_lose_no_row(slide, fetch):
    assert bad_rows(slide) == []
    assert bad_rows(fetch) == []


@given(
    SEEDS,
    st.sampled_from([65535.0, 9999.0, 1e6, 255.0]),
    st.sampled_from([0.002, 0.08, 0.92]),
    st.sampled_from([{}, {"delay": 5}, {"idle": 100.0}]),
)
def test_a_switch_at_full_scale_loses_no_row(seed, level, share, more):
    assert bad_rows(heater(seed, level, share, **more)) == []


@given(SEEDS, st.floats(0.8, 1.1), st.sampled_from([200.0, 5000.0]), st.sampled_from([0.0, 0.05]))
def test_impacts_lose_no_row(seed, wall, stiffness, noise):
    assert bad_rows(impacts(seed, wall, stiffness, noise)) == []


@given(SEEDS, st.sampled_from([2, 3, 5]), st.integers(1, 4))
def test_heavy_tails_lose_no_row(seed, degrees, columns):
    obs, action, change = np.random.default_rng(seed).standard_t(degrees, size=(3, 1500, columns))
    assert bad_rows(Transitions(obs, action, obs + 3 * change)) == []


def test_a_lasting_jump_a_kick_and_rare_rewards_are_real():
    action, rewards = np.random.default_rng(0).normal(size=(2, 2000))
    action[[500, 900]], rewards[7], rewards[[300, 1500]] = 80, 10_000, -1e6
    states = np.cumsum(np.append(0, action))
    assert (
        bad_rows(Transitions(states[:-1], action, states[1:], rewards=rewards, terminals=rewards < -99)) == []
    )


@pytest.mark.slow
def test_a_heaters_effect_is_learned():
    model = dynuq.fit(heater(), epochs=30, **SMALL)
    off, on = model.predict([[21.0], [21.0]], [[0.0], [65535.0]]).mean[:, 0].tolist()
    assert on - off == pytest.approx(1, abs=0.1)


def test_a_part_keeps_what_the_whole_shows():
    """Alone, a few rows cannot show that a weak heater's commands are real."""
    data = heater(noise=1.0).replace(timeouts=np.arange(2000) % 50 == 49)
    assert [bad_rows(part) for part in data.split((0.9, 0.05, 0.05))] == [[], [], []]


def test_a_value_that_is_changed_in_place_is_screened_anew(pendulum):
    part = pendulum.split()[0]
    part.actions[5] = -99999
    assert bad_rows(part) == [5]


@given(
    st.sampled_from(["observations", "actions", "next_observations", "rewards", "desired_goals", "logged"]),
    st.sampled_from([-99999, 99999, -999, 65535, 1e6, 3.4e38]),
    st.lists(st.integers(0, 599), min_size=1, max_size=5, unique=True),
    st.integers(0, 24),
)
def test_a_placeholder_is_found_in_any_column(fetch, array, value, rows, column):
    if array == "logged":
        data, following = logged(fetch, rows, value, column), [k + 1 for k in rows if fetch.continues()[k]]
    else:
        width = getattr(fetch, array).reshape(600, -1).shape[1]
        data, following = spoilt(fetch, array, rows, value, column % width), []
    assert bad_rows(data) == sorted({*rows, *following})


@pytest.fixture(scope="module")
def cart():
    """A log that no Task describes, so that its bounds and its reward come from its rows."""
    rng, x = np.random.default_rng(0), np.zeros((301, 2))
    u = rng.uniform(-1, 1, (300, 1))
    for t in range(300):
        x[t + 1] = x[t, 0] + 0.1 * x[t, 1], 0.9 * x[t, 1] + 0.2 * u[t, 0] - 0.1 * x[t, 0]
    x += 0.001 * rng.normal(size=x.shape)
    return Transitions(x[:-1], u, x[1:], rewards=-(x[1:, 0] ** 2), timeouts=np.arange(300) % 30 == 29)


def results_of(data, probe):
    """What every consumer of a dataset makes of it."""
    model = dynuq.fit(data, epochs=2, linear=True, **SMALL)
    env, agent, scores = ModelEnv(model, data), MOPO(data, model=model), dynuq.evaluate(model, data)
    outside = dynuq.from_function(lambda obs, action: (0 * obs, None), data)
    return {
        "fit": model.predict(*probe).variance.tolist(),
        "reward": model.predict_reward(*probe, probe[0]).tolist(),
        "calibrate": dynuq.calibrate(model, data).predict(*probe).variance.tolist(),
        "evaluate": (scores.rmse, scores.ll),
        "baselines": str(scores.baselines),
        "rollouts": str(dynuq.evaluation.evaluate_rollouts(model, data, horizon=3).rmse),
        "starts": [env.reset(seed=seed)[0].tolist() for seed in range(20)],
        "bounds": (env.action_space, agent.action_space),
        "penalty": agent.penalty,
        "return": estimate_return(model, lambda obs: -obs[:, :1], data, episodes=2),
        "from_function": outside.target_std.tolist(),
    }


@pytest.mark.filterwarnings("ignore::dynuq.DataWarning")
@pytest.mark.parametrize("array", ["actions", "rewards", "state", "sample_weights"])
@settings(max_examples=2)
@given(st.sampled_from([-99999, 1e6]), st.integers(0, 298), st.integers(0, 1))
@pytest.mark.slow
def test_a_placeholder_changes_every_result_as_leaving_its_row_out_does(cart, array, value, row, column):
    kept = np.arange(len(cart)) != row
    if array == "state":
        data, kept[row + 1] = logged(cart, row, value, column), False
    elif array == "sample_weights":
        data = spoilt(cart, "actions", row, 30.0).replace(sample_weights=kept * 1.0)
    else:
        data = spoilt(cart, array, row, value)
    probe = (cart.observations[:5], cart.actions[:5])
    assert results_of(data, probe) == results_of(cart[kept], probe)


def test_rows_of_no_weight_do_not_widen_the_intervals():
    rng, bad = np.random.default_rng(0), np.arange(3000) >= 2000
    obs, u = rng.normal(size=(2, 3000))
    after = obs + np.where(bad, -0.5, 0.1) * u + 0.01 * rng.normal(size=3000)
    data = Transitions(obs, u, after, timeouts=np.arange(3000) % 20 == 19)
    model = dynuq.fit(data, weights=1.0 - bad, epochs=20, **SMALL)
    assert model.predict(obs[:500, None], u[:500, None]).variance.sqrt().median() < 0.03


@pytest.mark.parametrize("value", [-99999, 1234567.8])
@pytest.mark.parametrize("array", ["observations", "actions", "next_observations", "rewards"])
@pytest.mark.parametrize("row", [0, 199])
def test_inspect_names_a_bad_reading(pendulum, cli, array, value, row):
    spoilt(pendulum, array, row, value * (10 if array == "rewards" and value > 0 else 1)).save("data.npz")
    result = cli("inspect data.npz --json").json
    assert result["suspicious_rows"] == [row]
    assert result["task_disagreements"] == []


def test_a_spike_that_the_next_row_contradicts_is_found(cart):
    assert bad_rows(logged(cart, 100, "10σ")) == [100, 101]


def test_a_sensor_that_drops_to_zero_for_a_while_is_found():
    room = heater(share=0.5, level=1.0)
    warm = room.replace(observations=room.observations + 273, next_observations=room.next_observations + 273)
    assert bad_rows(logged(warm, [40, 41, 42, 900], 0.0)) == [40, 41, 42, 43, 900, 901]


def test_a_frequent_placeholder_is_found(pendulum):
    rows = np.arange(10, 4000, 40)
    assert bad_rows(spoilt(pendulum, "actions", rows, 9999)) == rows.tolist()


def test_a_placeholder_among_discrete_actions_is_left_out():
    data = dynuq.collect("CartPole-v1", 300)
    data.actions[7] = -99999
    with pytest.warns(DataWarning, match="in row 7 "):
        assert dynuq.fit(data, epochs=1, **SMALL).features.discrete_actions.low == (0,)


@pytest.mark.parametrize("name", ["Pendulum-v1", "HalfCheetah-v5"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_reset_that_was_recorded_as_a_step_is_found(name, mode):
    envs = gym.make_vec(name, 1, "sync", {"autoreset_mode": mode}, max_episode_steps=50)
    envs.action_space.seed(0)
    (obs,), rows = envs.reset(seed=0)[0], []
    for _ in range(1000):
        (after,), _, _, (truncated,), _ = envs.step(action := envs.action_space.sample())
        rows.append((obs, action[0], obs := after, truncated))
    *arrays, timeouts = map(np.array, zip(*rows, strict=True))
    resets = np.flatnonzero(timeouts[:-1]) + (mode is AutoresetMode.NEXT_STEP)
    assert bad_rows(Transitions(*arrays, timeouts=timeouts)) == resets.tolist()


@pytest.fixture(scope="module")
def clean_rmse(pendulum):
    *parts, test = pendulum.split()
    with warnings.catch_warnings(action="error"):
        return dynuq.evaluate(dynuq.fit(*parts, epochs=15, **SMALL), test).rmse


@pytest.mark.filterwarnings("ignore::dynuq.DataWarning")
@pytest.mark.parametrize("value", [-99999, 321.5, "10σ"])
@pytest.mark.parametrize("part", [0, 1], ids=["training", "validation"])
@pytest.mark.slow
def test_one_bad_reading_does_not_spoil_a_model(pendulum, clean_rmse, part, value):
    *parts, test = pendulum.split()
    parts[part] = logged(parts[part], 5, value, column=2)
    assert dynuq.evaluate(dynuq.fit(*parts, epochs=15, **SMALL), test).rmse < 1.3 * clean_rmse


@pytest.mark.slow
def test_without_robust_every_value_is_kept(pendulum, clean_rmse):
    train, val, test = pendulum.split()
    model = dynuq.fit(logged(train, 5, 1e6), val, epochs=15, robust=False, **SMALL)
    assert dynuq.evaluate(model, test).rmse > 2 * clean_rmse


def test_a_state_that_is_recorded_twice_is_mended_exactly(pendulum, quick_fit):
    train, val = pendulum.split((3, 1))
    wrong = train.replace(observations=train.observations.copy())
    wrong.observations[5, 0] = -99999
    with pytest.warns(DataWarning):
        means = [quick_fit(each, val).predict(val.observations, val.actions).mean for each in (train, wrong)]
    assert torch.equal(*means)
    assert wrong.observations[5, 0] == -99999


def test_selection_shrugs_off_a_bad_reading_that_nothing_gives_away(quick_fit):
    """Where the noise is tiny, an ordinary value is thousands of σ out."""
    obs, action = np.random.default_rng(0).uniform(-1, 1, (2, 3000))
    train, val = Transitions(obs, action, obs + np.sin(2 * action)).split((2, 1))
    wrong = spoilt(val, "next_observations", np.argmin(val.next_observations), 1.9)
    robust, plain = (
        dynuq.evaluate(quick_fit(train, wrong, epochs=40, robust=each), val) for each in (True, False)
    )
    assert robust.rmse < 0.7 * plain.rmse


def test_train_names_the_rows_of_the_file(pendulum, cli):
    spoilt(pendulum, "actions", 3210, 1e6).save("data.npz")
    with warnings.catch_warnings(action="always"):
        trained = cli("train data.npz --out run --epochs 1 --members 1 --split 9,1,0")
    assert "'data.npz' has suspicious values in row 3210 " in trained.err


def test_regression_leaves_out_placeholders():
    x = np.linspace(-1, 1, 1000)
    y = np.where(np.arange(1000) % 300 == 7, 5000.0, x**2)
    with pytest.warns(DataWarning, match="rows 7, 307, 607, 907 "):
        model = dynuq.regression.fit(x, y, members=1, width=16, epochs=60, progress=False)
    assert model.evaluate(x, x**2).rmse < 0.05


def test_rows_of_no_weight_do_not_widen_a_regressions_intervals():
    x, noise = np.random.default_rng(0).normal(size=(2, 1500))
    bad = np.arange(1500) % 3 == 0
    y = np.where(bad, -5 * x, x) + 0.01 * noise
    model = dynuq.regression.fit(x, y, weights=1.0 - bad, calibrate=True, epochs=30, **SMALL)
    assert model.predict(x).variance.sqrt().median() < 0.03


def test_regression_keeps_a_switch_at_full_scale():
    data = heater()
    x, y = np.hstack([data.observations, data.actions]), data.next_observations - data.observations
    assert dynuq.regression.fit(x, y, epochs=30, **SMALL).evaluate(x, y).rmse < 0.05


def test_the_paper_presets_keep_every_row(slide):
    for preset in ("paper", "paper-fetch"):
        assert dynuq.fit(slide, preset=preset, epochs=1, progress=False).config["robust"] is False
