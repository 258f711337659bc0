"""Rows are in order of time, one step apart, and the dataset knows that step."""

import json
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from conftest import write_minari
from stable_baselines3 import SAC

import dynuq
from dynuq import InputError
from dynuq.formats import from_replay_buffer

pytestmark = pytest.mark.filterwarnings("ignore:by the clock")

ALL = np.arange(400)
WITH_GAP = np.r_[0:100, 130:400]
START = pd.Timestamp("2024-03-01")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def log(steps=ALL, **columns):
    """The state counts the steps, so a transition that happened adds exactly 1."""
    return pd.DataFrame({**columns, "x": steps * 1.0, "u": np.sin(steps)})


def read(source="log.csv", **options):
    if isinstance(source, pd.DataFrame):
        source.to_csv(source := "log.csv", index=False)
    return dynuq.formats.read(source, **{"obs": "x", "actions": "u", "one_episode": True} | options)


def changes(data):
    return (data.next_observations - data.observations).ravel().tolist()


def dated(steps, unit="s"):
    return START + pd.to_timedelta(steps, unit)


INDEXED = log(WITH_GAP).set_index(dated(WITH_GAP))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("log.csv", INDEXED.to_csv),
        ("log.parquet", INDEXED.to_parquet),
        ("log.xlsx", INDEXED.to_excel),
        ("log.csv", INDEXED.rename_axis("recorded").to_csv),
        ("log.csv", log(WITH_GAP).set_index(pd.to_timedelta(WITH_GAP, "s")).to_csv),
        ("log.csv", log().iloc[WITH_GAP].to_csv),
        ("log.csv", log(WITH_GAP, T=20 + WITH_GAP // 40 / 10, time=WITH_GAP).to_csv),
        ("log.csv", log(WITH_GAP, T=20 + np.arange(370) // 40 / 10, step=WITH_GAP).to_csv),
        ("log.csv", log(WITH_GAP, dt=np.diff(WITH_GAP, prepend=0) / 10).to_csv),
    ],
)
def test_a_gap_is_found_by_whichever_column_is_the_clock(name, write):
    write(name)
    assert changes(read(name)) == [1] * 368


@pytest.mark.parametrize(
    "column", [{"step": ALL // 50 % 2}, {"t": np.sin(ALL / 30).round(1)}, {"time": "noon"}]
)
def test_a_signal_with_the_name_of_a_clock_cuts_nothing(column):
    assert len(read(log(**column))) == 399


def test_a_count_of_steps_shows_the_ends_that_the_time_does_not():
    assert len(read(log(timestamp=1.7e9 + ALL, step=ALL % 100), one_episode=False)) == 396


def test_a_struct_goes_by_its_own_clock():
    fields = {name: column.to_numpy() for name, column in log(WITH_GAP, time=WITH_GAP).items()}
    scipy.io.savemat("log.mat", {"other": {"time": np.arange(370.0)}, "data": fields})
    assert changes(read("log.mat", obs="data.x", actions="data.u")) == [1] * 368


@pytest.mark.parametrize(
    ("form", "unit"),
    [
        ("%d.%m.%Y", "D"),
        ("%m/%d/%Y", "D"),
        ("%d/%m/%y", "D"),
        ("%Y%m%d", "D"),
        ("%d %b %Y", "D"),
        ("%d.%m.%Y %H:%M", "min"),
        ("%d/%m/%Y %H:%M:%S", "h"),
        ("%m/%d/%Y %I:%M %p", "h"),
        ("%H:%M:%S", "h"),
    ],
)
def test_a_column_of_dates_has_one_format(form, unit):
    data = read(log(ALL[:60], date=dated(ALL[:60], unit).strftime(form)))
    assert (len(data), data.step_seconds) == (59, pd.Timedelta(1, unit).total_seconds())


def test_a_time_of_day_takes_its_date_from_the_column_beside_it():
    times = dated(steps := np.r_[0:50, 74:100], "h")
    data = read(log(steps, Date=times.strftime("%d/%m/%Y"), Time=times.strftime("%H:%M:%S")))
    assert changes(data) == [1] * 74


def test_dates_that_may_be_days_or_months_apart_need_their_order():
    table = log(ALL[:12], date=dated(ALL[:12], "D").strftime("%d/%m/%Y"))
    with pytest.raises(InputError, match="--date-order dmy"):
        read(table)
    assert read(table, date_order="dmy").step_seconds == 86400


@pytest.mark.parametrize("rate", [30, 52, 60, 70, 80, 90, 96, 110, 125, 250, 1000])
def test_rounded_times_are_no_gaps(rate):
    data = read(log(time_s=(ALL / rate).round(2)))
    assert (len(data), data.step_seconds) == (399, pytest.approx(1 / rate, rel=0.01))


def test_rounded_times_are_no_gaps_in_short_episodes():
    assert len(read(log(time=(ALL % 40 / 80).round(2)), one_episode=False)) == 390


@pytest.mark.parametrize(
    ("steps", "rate"),
    [
        (ALL[np.random.default_rng(0).random(400) > 0.05], 100),
        (ALL[np.random.default_rng(0).random(400) > 0.3], 100),
        (ALL[ALL % 50 != 7], 100),
        (ALL[ALL % 5 != 2], 50),
        *[(np.delete(ALL, row), 80) for row in range(200, 204)],
    ],
)
def test_lost_rows_are_no_rounding(steps, rate):
    assert {*changes(read(log(steps, time=(steps / rate).round(2))))} == {1}


@pytest.mark.parametrize(
    "steps",
    [
        [0.02] * 240 + [0.005] * 160,
        [0.005] * 300 + [0.02] * 100,
        [0.01] * 200 + [0.0125] * 200,
        np.random.default_rng(0).exponential(0.01, 400),
    ],
)
def test_a_log_of_more_than_one_step_is_refused(steps):
    with pytest.raises(InputError, match="a model knows only one"):
        read(log(time=np.cumsum(steps)))
    assert read(time="none", step_seconds=0.01).step_seconds == 0.01


def test_a_change_of_rate_shows_under_a_coarse_clock():
    with pytest.raises(InputError, match=r"from 0\.1 to 0\.025"):
        read(log(time=np.r_[ALL[:200] // 10, 20 + ALL[:200] // 40]))


@pytest.mark.parametrize(
    "rows",
    [
        np.random.default_rng(0).permutation(400),
        np.r_[0:50, 51, 50, 52:200, 201:400, 200],
        np.argsort(ALL.astype(str)),
        np.repeat(ALL, 2),
        np.sort(np.r_[ALL, 17]),
    ],
    ids=["shuffled", "late", "sorted as text", "doubled", "repeated"],
)
@pytest.mark.parametrize("clock", [{"t": ALL / 10}, {"date": dated(ALL)}])
def test_rows_are_put_in_order_of_time(rows, clock):
    assert changes(read(log(**clock).iloc[rows])) == [1] * 399


def test_shuffled_runs_need_the_column_that_tells_them_apart():
    table = log(time=ALL % 100 / 10, run=ALL // 100).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="--episode"):
        read(table)
    assert changes(read(table, one_episode=False, episode="run")) == [1] * 396


def test_shuffled_episodes_without_a_clock_are_refused():
    with pytest.raises(InputError, match="nothing shows their order"):
        read(log(episode=ALL // 100).sample(frac=1, random_state=0), one_episode=False)


def test_a_log_with_the_newest_date_first_is_turned_round():
    assert changes(read(log(date=dated(ALL))[::-1])) == [1] * 399


def test_a_next_observation_from_across_a_gap_is_left_out():
    table = log(WITH_GAP, time=WITH_GAP).assign(next_x=lambda own: own.x.shift(-1))[:-1]
    assert changes(read(table)) == [1] * 368


def test_a_row_without_a_time_is_refused():
    with pytest.raises(InputError, match="no time in row 9"):
        read(log(time=np.where(ALL == 7, np.nan, ALL)))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,79800,1.2",
        "Mittelwert,199.5,0\nStabw,115.6,0.7",
        ",199.5,0.003",
        "End of log",
        "Rows: 400",
        "nan,nan,nan\n" * 30,
        "0,0,0\n" * 300,
    ],
)
@pytest.mark.parametrize("first", ["time", "number"])
def test_a_footer_is_no_state(first, footer):
    Path("log.csv").write_text(log(**{first: ALL}).to_csv(index=False) + footer)
    assert changes(read()) == [1] * 399


@pytest.mark.parametrize("summary", [["sum"], ["mean"], ["mean", "std"], ["min", "max"]])
def test_a_summary_without_a_label_is_no_state(summary):
    assert changes(read(pd.concat([log(), log().agg(summary)]))) == [1] * 399


def test_a_header_that_comes_again_starts_an_episode():
    parts = (log(steps).to_csv(index=False).replace("u\n", "u\nm,N\n") for steps in (ALL, ALL))
    Path("log.csv").write_text("".join(parts))
    assert changes(read()) == [1] * 798


@pytest.mark.parametrize("filling", [0, np.nan])
def test_the_unfilled_end_of_an_array_is_no_state(filling):
    np.savez("log.npz", **{name: np.r_[column, [filling] * 50] for name, column in log().items()})
    assert changes(read("log.npz")) == [1] * 399


def test_a_system_that_comes_to_rest_at_zero_keeps_its_rows():
    assert len(read(pd.DataFrame({"x": (0.9 ** ALL[:100]).round(2), "u": 0}))) == 99


@pytest.mark.parametrize(
    ("stated", "step"),
    [
        ({"fs": 50.0}, (0.02, "s")),
        ({"Ts": 4.0}, (4, None)),
        ({"dt_ms": 20.0}, (0.02, "s")),
        ({"dt": 0.001, "Ts": 0.02}, None),
        ({"fs": 50.0, "time": ALL / 50}, (0.02, "s")),
        ({"fs": 50.0, "step": ALL}, (0.02, "s")),
        ({"dt": 0.001, "time": ALL / 50}, (0.02, None)),
        ({"step": ALL}, (1, "steps")),
    ],
)
@pytest.mark.parametrize("name", ["log.mat", "log.npz"])
def test_a_stated_step_counts_unless_something_contradicts_it(name, stated, step):
    arrays = {"x": ALL * 1.0, "u": np.sin(ALL), **stated}
    scipy.io.savemat(name, arrays) if name.endswith("mat") else np.savez(name, **arrays)
    assert read(name).time_step == step


def test_a_rate_may_be_a_single_cell_or_an_attribute():
    with h5py.File("log.h5", "w") as file:
        file.update(dict(log().items()))
        file.attrs["sample_rate"] = 50
    assert read("log.h5").step_seconds == 0.02
    assert read(log(fs=np.where(ALL, np.nan, 50))).step_seconds == 0.02


def test_lerobot_gives_its_rate():
    for folder in ("data/chunk-000", "meta"):
        Path("set", folder).mkdir(parents=True)
    Path("set/meta/info.json").write_text(json.dumps({"fps": 30}))
    table = log(frame_index=ALL, episode_index=0).rename(columns={"x": "observation.state", "u": "action"})
    table.to_parquet("set/data/chunk-000/file-000.parquet")
    assert dynuq.formats.read("set").step_seconds == 1 / 30


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_environment_gives_its_step_to_a_buffer_and_to_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    write_minari(gym.make("Pendulum-v1", max_episode_steps=5), "swing-v0")
    assert dynuq.formats.read("swing-v0").step_seconds == 0.05
    assert from_replay_buffer(SAC("MlpPolicy", "Pendulum-v1", buffer_size=9).learn(5)).step_seconds == 0.05


def test_files_of_two_steps_are_joined_only_once_they_have_one():
    for rate in (10, 50):
        log(time_s=ALL / rate).to_csv(f"{rate}.csv")
    with pytest.raises(InputError, match=r"time step of 0\.1 s and '50\.csv' of 0\.02 s"):
        read("*.csv")
    assert dynuq.Transitions.join([read("10.csv"), read("50.csv", every=5)]).step_seconds == 0.1


def test_convert_takes_the_step_that_the_file_does_not_say(cli):
    log(step=ALL).to_csv("log.csv")
    line = "convert log.csv --obs x --actions u --one-episode --overwrite --out data.npz"
    assert "Time step: 1 steps, by 'step'" in cli(line).out
    assert cli(f"{line} --step-seconds 0.02 --every 3 --json").json["step_seconds"] == 0.06
    log(time_s=ALL / 10).to_csv("log.csv")
    assert "has a time step of 0.1 s" in cli(f"{line} --step-seconds 0.02").err
