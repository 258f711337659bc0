"""One log, kept in the ways that people keep them, always gives the same transitions."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.signal
from hypothesis import given, strategies as st

import dynuq
from dynuq.formats import read
from dynuq.formats.adjustments import with_longer_step
from dynuq.formats.earlier import as_trained_on

STATES = np.random.default_rng(0).normal(size=(3, 11, 2)).cumsum(1).round(4)
ACTIONS = np.random.default_rng(1).normal(size=(3, 11, 1)).round(4)
TABLE = pd.DataFrame(np.c_[np.arange(11) / 10, STATES[0], ACTIONS[0]], columns=["time", "x", "v", "u"])
NAMED, NUMBERED = ({"obs": obs, "actions": u, "one_episode": True} for obs, u in (("x,v", "u"), ("1,2", "3")))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_holds(data, episodes):
    np.testing.assert_array_equal(data.observations, STATES[:episodes, :-1].reshape(-1, 2))
    np.testing.assert_array_equal(data.actions, ACTIONS[:episodes, :-1].reshape(-1, 1))
    np.testing.assert_array_equal(data.next_observations, STATES[:episodes, 1:].reshape(-1, 2))
    assert data.episode_ends().tolist() == [10, 20, 30][:episodes]


def with_units(path):
    pd.concat([pd.DataFrame([["s", "m", "m/s", "1"]], columns=TABLE.columns), TABLE]).to_csv(
        path, index=False
    )


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("a.csv", lambda path: TABLE.to_csv(path, header=False, index=False), NUMBERED),
        ("a.csv", lambda path: TABLE.to_csv(path, header=False, index=False, sep=";", decimal=","), NUMBERED),
        ("a.txt", lambda path: np.savetxt(path, TABLE, header="a title"), NUMBERED),
        ("a.csv", lambda path: pd.DataFrame(TABLE.to_numpy()).to_csv(path, index=False), NUMBERED),
        ("a.csv", with_units, NAMED),
        ("a.xlsx", lambda path: TABLE.to_excel(path, startrow=2), NAMED),
        ("a.parquet", TABLE.to_parquet, NAMED),
        ("a.npy", lambda path: np.save(path, TABLE), NUMBERED),
        ("a.npy", lambda path: np.save(path, TABLE.to_records()), NAMED),
        ("a.mat", lambda path: scipy.io.savemat(path, {k: v.to_numpy() for k, v in TABLE.items()}), NAMED),
        ("a.mat", lambda path: scipy.io.savemat(path, {"log": TABLE.to_numpy().T}), NUMBERED),
        ("a.npz", lambda path: np.savez(path, observations=STATES[0], actions=ACTIONS[0, :-1]), {}),
        (
            "a.csv",
            lambda path: TABLE.assign(u=TABLE.u.shift()).to_csv(path),
            NAMED | {"action_first": True},
        ),
    ],
)
def test_one_episode(name, write, options):
    write(name)
    assert_holds(read(name, **options), 1)


def robomimic(path):
    with h5py.File(path, "w") as file:
        for number, states, actions in zip((1, 2, 10), STATES, ACTIONS, strict=True):
            arrays = {"obs/pos": states[:-1], "next_obs/pos": states[1:], "actions": actions[:-1]}
            for name, values in (arrays | {"dones": np.arange(10) > 6}).items():
                file[f"data/demo_{number}/{name}"] = values


def lerobot(path):
    (folder := path / "data/chunk-000").mkdir(parents=True)
    for number in range(3):
        columns = {"observation.state": list(STATES[number]), "action": list(ACTIONS[number])}
        table = pd.DataFrame(columns | {"timestamp": TABLE.time, "episode_index": number})
        table.to_parquet(folder / f"episode_00000{number}.parquet")


def imitation(path):
    flat = {"obs": STATES.reshape(-1, 2), "acts": ACTIONS[:, :-1].ravel(), "rews": np.arange(30.0)}
    np.savez(path, **flat, indices=[10, 20], terminal=[False] * 3)


def padded(path):
    states, actions = (np.pad(each, ((0, 0), (0, 4), (0, 0))) for each in (STATES, ACTIONS))
    np.savez(path, observations=states, actions=actions)


def sheets(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"operator": ["A"], "rig": [1]}).to_excel(book, sheet_name="notes")
        for number in range(3):
            table = pd.DataFrame(np.c_[STATES[number], ACTIONS[number]], columns=["x", "v", "u"])
            table.to_excel(book, sheet_name=f"run {number}")


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("a.npz", lambda path: np.savez(path, observations=STATES, actions=ACTIONS, t=TABLE.time), {}),
        ("a.npz", lambda path: np.savez(path, observations=STATES, actions=ACTIONS[:, :-1, 0]), {}),
        ("a.npz", padded, {}),
        ("a.npz", imitation, {"obs": "obs", "actions": "acts"}),
        ("a.hdf5", robomimic, {"obs": "obs/pos"}),
        ("dataset", lerobot, {}),
        ("a.xlsx", sheets, NAMED),
    ],
)
def test_several_episodes(name, write, options, tmp_path):
    write(tmp_path / name)
    assert_holds(read(name, **options), 3)


def test_states_and_actions_in_separate_files():
    TABLE[["time", "x", "v"]].to_csv("states.csv", index=False)
    TABLE[["time", "u"]][:-1].to_csv("pushes.csv", index=False)
    assert_holds(read(["pushes.csv", "states.csv"], obs="x,v", actions="u"), 1)
    np.savetxt("u.txt", ACTIONS[0])
    assert_holds(read(["states.csv", "u.txt"], **NAMED), 1)
    np.save("observations.npy", STATES)
    np.save("actions.npy", ACTIONS)
    assert_holds(read("*.npy"), 3)

    TABLE[["time", "u"]].assign(time=2 * TABLE.time).to_csv("pushes.csv", index=False)
    with pytest.raises(dynuq.InputError, match="different times"):
        read(["states.csv", "pushes.csv"], **NAMED)


def test_an_ending_after_the_last_action_is_that_transitions():
    np.savez(
        "a.npz", observations=STATES, actions=ACTIONS[:, :-1], terminals=np.arange(30).reshape(3, 10) == 19
    )
    assert np.flatnonzero(read("a.npz").terminals).tolist() == [19]


SECONDS = np.delete(np.arange(40), [20]) / 50


@pytest.mark.parametrize(
    ("name", "values", "unit"),
    [
        ("t", SECONDS + np.random.default_rng(0).normal(0, 1e-3, 39), None),
        ("Time [ms]", 1000 * SECONDS, "s"),
        ("elapsedTime_us", 1e6 * SECONDS, "s"),
        ("%time", 1_700_000_000 * 10**9 + (1e9 * SECONDS).astype(np.int64), "s"),
        ("Timestamp", pd.Timestamp("2024-01-01 23:59:59.5") + pd.to_timedelta(SECONDS, "s"), "s"),
    ],
)
def test_a_clock_gives_the_time_step_and_no_transition_spans_a_gap(name, values, unit):
    pd.DataFrame({name: values, "x": SECONDS, "v": 0, "u": 1}).to_csv("a.csv", index=False)
    with pytest.warns(dynuq.DataWarning, match="missing or repeated in 1 place,"):
        data = read("a.csv", **NAMED)
    assert data.next_observations[:, 0] - data.observations[:, 0] == pytest.approx([0.02] * 37)
    assert (data.meta["time_step"], data.meta["time_unit"]) == (pytest.approx(0.02, rel=0.01), unit)
    assert len(read("a.csv", **NAMED, time="none")) == 38


@pytest.mark.parametrize(("name", "values"), [("T", np.sin(np.arange(11.0))), ("time", np.arange(11) // 4)])
def test_a_temperature_or_a_coarse_clock_cuts_nothing(name, values):
    TABLE.drop(columns="time").assign(**{name: values}).to_csv("a.csv")
    assert_holds(read("a.csv", **NAMED), 1)


@pytest.mark.parametrize(
    ("name", "write", "options", "message"),
    [
        ("a.csv", TABLE[::-1].to_csv, NAMED, "runs backwards"),
        ("a.csv", lambda path: TABLE.to_csv(path, header=False), NAMED, "no header"),
        ("a.csv", TABLE.assign(x=np.arange(11) * 100 % 360).to_csv, NAMED | {"angles": "x"}, "radians"),
        (
            "a.csv",
            lambda path: Path(path).write_text("0,n/a,2,3\n1,1,2,3\n2,1,2,3"),
            NUMBERED,
            "in row 1,",
        ),
        ("a.json", TABLE.to_json, NAMED, "a .json file, a format that"),
        ("a.feather", TABLE.to_feather, NAMED, "a .feather file, a format that"),
        ("a.npy", lambda path: np.save(path, {"x": 1}), NAMED, "pickled"),
        ("a.hdf5", robomimic, {"obs": "*/obs/pos", "actions": "*/*/actions"}, "several groups"),
    ],
)
def test_what_could_be_misread_is_refused(name, write, options, message):
    write(name)
    with pytest.raises(dynuq.InputError, match=message):
        read(name, **options)


def test_an_angle_passes_zero_the_short_way(cli):
    TABLE.assign(x=(6 + TABLE.time) % (2 * np.pi)).to_csv("a.csv")
    result = cli("convert a.csv --obs x,v --actions u --one-episode --angles x --every 2 --out a.npz")
    assert "Time step: 0.2, by 'time'" in result.out
    data = dynuq.Transitions.load("a.npz")
    assert data.task.angles == (0,)
    assert data.next_observations[:, 0] - data.observations[:, 0] == pytest.approx([0.2] * 9)


def test_a_large_angle_is_not_taken_for_radians_unasked():
    TABLE.assign(x=90 + TABLE.time).to_csv("a.csv")
    with pytest.raises(dynuq.InputError, match="--radians"):
        read("a.csv", **NAMED, angles="x")
    assert np.abs(read("a.csv", **NAMED, angles="x", radians=True).observations[:, 0]).max() < np.pi


@given(st.integers(2, 12), st.integers(1, 8), st.integers(0, 3))
def test_a_longer_step_uses_every_phase_and_a_split_keeps_them_together(every, episodes, seed):
    rows = np.arange(100.0 * episodes)
    data = with_longer_step(
        dynuq.Transitions(rows, rows, rows + 1, rewards=1 + 0 * rows, timeouts=rows % 100 == 99), every
    )
    assert len(data) == episodes * (101 - every)
    assert len(data.stretch_ends()) == len(data.episode_ends()) == episodes * every
    np.testing.assert_allclose(data.next_observations, data.observations + every)
    np.testing.assert_allclose(data.actions, data.observations + (every - 1) / 2)
    np.testing.assert_allclose(data.rewards, every)
    parts = data.split(seed=seed)
    owners = np.concatenate([np.full(len(part), k) for k, part in enumerate(parts)])
    in_time = owners[np.argsort(np.concatenate([part.observations[:, 0] for part in parts]))]
    assert (np.diff(in_time) != 0).sum() <= max(episodes - 1, 2)


@pytest.mark.parametrize("array", ["actions", "rewards"])
def test_a_longer_step_leaves_a_placeholder_to_the_screen(array):
    pushes = np.random.default_rng(0).uniform(-1, 1, 2000)
    states = scipy.signal.lfilter([0, 0.1], [1, -0.9], np.append(pushes, 0))
    arrays = {"actions": pushes, "rewards": -(states[1:] ** 2)}
    arrays[array][700] = -99999
    data = with_longer_step(dynuq.Transitions(states[:-1], next_observations=states[1:], **arrays), 5)
    assert [(each.array, each.value) for each in data.bad_readings()] == [(array, -99999)] * 5


ROW = np.arange(40.0)


@pytest.mark.parametrize(
    ("more", "kept"),
    [
        ({"timestamp": ROW + (ROW > 20), "episode": 0 * ROW}, ROW < 39),  # gaps were not heeded at first
        (
            {"timestamp": (ROW / 80).round(2), "episode": 0 * ROW},
            np.diff((ROW / 80).round(2), append=9) < 0.015,
        ),
        ({"dones": np.isin(ROW, [9, 14, 39])}, ~np.isin(ROW, [9, 14, 39])),
        ({"terminals": ROW == 9, "timeouts": ROW == 39}, ~np.isin(ROW, [9, 39])),
    ],
)
def test_a_run_of_an_earlier_release_still_finds_its_rows(more, kept):
    np.savez("a.npz", observations=ROW, actions=ROW, **more)
    then = dynuq.Transitions(ROW, ROW, ROW + 1)[kept]
    assert as_trained_on(Path("a.npz"), then.fingerprint()).fingerprint() == then.fingerprint()
