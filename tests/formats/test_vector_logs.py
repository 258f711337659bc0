"""Every stored transition happened, whichever way a loop over a vector environment has logged it."""

from functools import cache

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.buffers import ReplayBuffer

import dynuq
from dynuq import InputError
from dynuq.formats import from_replay_buffer, read

NEXT, SAME = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@cache
def logged(mode, count, name="CartPole-v1"):
    """What a plain loop stores, as [time, environments, ...]."""
    envs = gym.make_vec(name, count, "sync", {"autoreset_mode": mode}, max_episode_steps=25)
    obs, rng, rows = envs.reset(seed=0)[0], np.random.default_rng(0), []
    for _ in range(300):
        action = rng.integers(2, size=count)
        after, reward, terminal, timeout, _ = envs.step(action)
        rows.append((obs, action, after, reward, terminal, timeout))
        obs = (
            envs.reset(options={"reset_mask": ended})[0]
            if mode is AutoresetMode.DISABLED and (ended := terminal | timeout).any()
            else after
        )
    names = ("observations", "actions", "next_observations", "rewards", "terminals", "timeouts")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def flat(arrays, *without):
    return {name: np.concatenate(own) for name, own in arrays.items() if name not in without}


def assert_happened(data, arrays):
    """CartPole's Euler step moves each position by 0.02 times its speed."""
    known = data.with_known_next()
    moves = (known.next_observations - known.observations)[:, ::2]
    np.testing.assert_allclose(moves, 0.02 * known.observations[:, 1::2], atol=1e-6)
    assert len(known) > 0.85 * arrays["actions"].size
    assert data.terminals.sum() == pytest.approx(arrays["terminals"].sum(), abs=arrays["actions"].shape[1])
    falling = data.observations[data.terminals]
    assert (np.abs(falling[:, 2] + 0.02 * falling[:, 3]) > 0.209).all()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("without", [(), ("rewards",), ("next_observations",)])
@pytest.mark.parametrize("kept", ["alone", "stacked", "labelled", "timed"])
def test_no_reset_becomes_a_step(mode, without, kept):
    arrays, rows = logged(mode, 1 if kept == "alone" else 4), np.arange(1200)
    more = {"labelled": {"env_id": rows % 4}, "timed": {"step": rows // 4}}.get(kept, {})
    stacked = {name: own for name, own in arrays.items() if name not in without}
    np.savez("log.npz", **stacked if kept == "stacked" else flat(stacked), **more)
    assert_happened(read("log.npz"), arrays)


@pytest.mark.parametrize("name", ["Acrobot-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_a_reset_that_moves_no_further_than_a_step_is_found(name, mode):
    arrays = logged(mode, 4, name)
    np.savez("log.npz", **flat(arrays, "rewards"))
    ends = (arrays["terminals"] | arrays["timeouts"])[:-1].sum()
    assert 1200 - len(read("log.npz").with_known_next()) == ends + (4 if mode is SAME else 0)


def test_environments_that_take_turns_show_by_their_next_observations():
    np.savez("log.npz", **flat(arrays := logged(NEXT, 4)))
    assert_happened(read("log.npz"), arrays)


def test_environments_that_take_turns_show_by_a_shared_time_limit():
    arrays = logged(SAME, 4, "MountainCar-v0")
    np.savez("stacked.npz", **{name: own for name, own in arrays.items() if name != "next_observations"})
    np.savez("log.npz", **flat(arrays, "next_observations"))
    assert read("log.npz").fingerprint() == read("stacked.npz").fingerprint()


def test_turns_that_nothing_confirms_need_their_number():
    np.savez("log.npz", **flat(arrays := logged(SAME, 4), "next_observations"))
    with pytest.raises(InputError, match="--envs 4"):
        read("log.npz")
    assert_happened(read("log.npz", envs=4), arrays)


def test_episodes_that_take_turns_show_by_their_labels():
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(5), 40))
    steps = pd.Series(rows).groupby(rows).cumcount()
    pd.DataFrame({"episode": rows, "x": 100 * rows + steps, "u": 0}).to_csv("log.csv", index=False)
    data = read("log.csv", obs="x", actions="u")
    assert (data.next_observations - data.observations).ravel().tolist() == [1] * 195


def test_flags_that_come_with_the_next_start_end_the_row_before():
    """As in the rollouts of CleanRL's PPO."""
    arrays = logged(SAME, 4)
    late = {name: np.pad(arrays[name][:-1], ((1, 0), (0, 0))) for name in ("terminals", "timeouts")}
    np.savez("log.npz", observations=arrays["observations"], actions=arrays["actions"], **late)
    assert_happened(read("log.npz"), arrays)


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_a_buffer_that_your_own_loop_filled_has_no_resets(mode):
    arrays, env = logged(mode, 4), gym.make("CartPole-v1")
    buffer = ReplayBuffer(2000, env.observation_space, env.action_space, n_envs=4)
    for obs, action, after, reward, terminal, timeout in zip(*arrays.values(), strict=True):
        infos = [{"TimeLimit.truncated": own} for own in timeout & ~terminal]
        buffer.add(obs, after, action, reward, terminal | timeout, infos)
    assert_happened(from_replay_buffer(buffer), arrays)


def test_a_rig_that_runs_on_between_episodes_keeps_its_step_responses():
    pushes, states = np.repeat([1.0, -1.0] * 5, 100), np.zeros(1001)
    for row, push in enumerate(pushes):
        states[row + 1] = 0.2 * states[row] + push
    arrays = {"observations": states[:-1], "actions": pushes, "next_observations": states[1:]}
    np.savez("log.npz", **arrays, timeouts=np.arange(1000) % 100 == 99)
    assert len(read("log.npz")) == 1000


@pytest.fixture(scope="module")
def car():
    return dynuq.collect(gym.make("MountainCarContinuous-v0", max_episode_steps=100), 600)


def test_a_done_column_that_is_never_true_marks_nothing(car):
    np.savez("log.npz", observations=car.observations, actions=car.actions, over=car.terminals)
    with pytest.raises(InputError, match="never true"):
        read("log.npz", done="over")
    assert len(read("log.npz", done="over", episode_length=100)) == 594


def test_a_time_limit_that_done_leaves_out_is_found(car):
    np.savez("log.npz", observations=car.observations, actions=car.actions, done=np.arange(600) == 499)
    with pytest.raises(InputError, match="--episode-length 100"):
        read("log.npz")
    assert len(read("log.npz", episode_length=100)) == 594
    assert len(read("log.npz", timeout="done")) == 598


def with_placeholders(states):
    states = states.copy()
    states[7::50, 0] = -99999
    return states


def test_placeholders_do_not_hide_a_time_limit(car):
    states = with_placeholders(car.observations)
    np.savez("log.npz", observations=states, actions=car.actions, done=np.arange(600) == 499)
    with pytest.raises(InputError, match="--episode-length 100"):
        read("log.npz")


@pytest.mark.parametrize("mode", [NEXT, SAME])
def test_placeholders_hide_neither_turns_nor_resets(mode):
    arrays = flat(logged(mode, 4), "next_observations")
    np.savez("clean.npz", **arrays)
    np.savez("log.npz", **arrays | {"observations": with_placeholders(arrays["observations"])})
    with pytest.raises(InputError, match="--envs 4"):
        read("log.npz")
    assert read("log.npz", envs=4).terminals.tolist() == read("clean.npz", envs=4).terminals.tolist()
