"""Arrays of any orientation, type and arrangement, and logs without input."""

import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.io
from minari.data_collector import EpisodeBuffer

import dynuq
from dynuq import InputError
from dynuq.formats import read

STATES = np.random.default_rng(0).normal(size=(4, 61, 3)).cumsum(1)
ACTIONS = np.random.default_rng(1).normal(size=(4, 60, 2))
ONE = {"obs": "x", "actions": "u", "one_episode": True}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, **arrays):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.update(arrays)
    else:
        scipy.io.savemat(name, arrays) if name.endswith(".mat") else np.savez(name, **arrays)
    return name


def assert_holds(data, episodes):
    np.testing.assert_array_equal(data.next_observations, STATES[:episodes, 1:].reshape(-1, 3))
    np.testing.assert_array_equal(data.actions, ACTIONS[:episodes].reshape(-1, 2))


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.mat"])
@pytest.mark.parametrize("actions", [ACTIONS[0], ACTIONS[0].T])
def test_time_may_run_along_a_matrix(name, actions):
    assert_holds(read(save(name, x=STATES[0].T, u=actions, time=np.arange(61)[None] / 50), **ONE), 1)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (0, 2, 1), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_time_may_be_any_axis_of_a_stack(axes):
    assert_holds(read(save("a.npz", observations=STATES.transpose(axes), actions=ACTIONS.transpose(axes))), 4)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2)])
def test_a_placeholder_does_not_decide_the_axis_of_time(axes):
    states = np.random.default_rng(0).normal(size=(40, 30, 2)).cumsum(1)
    states[3, 7] = -99999
    save("a.npz", observations=states.transpose(axes), actions=np.ones((40, 30, 2)).transpose(axes))
    assert len(read("a.npz")) == 40 * 29


def test_a_matrix_with_more_columns_than_steps_is_not_turned():
    states = np.random.default_rng(0).normal(size=(12, 40))
    assert read(save("a.mat", x=states, u=np.ones(12)), **ONE).observations.shape == (11, 40)


@pytest.mark.parametrize(
    ("shape", "axis", "rows"), [((30, 8, 2), 0, 232), ((30, 8, 2), 1, 210), ((20, 50), 1, 49)]
)
def test_an_axis_in_doubt_must_be_named(shape, axis, rows):
    save("a.npz", x=np.random.default_rng(0).normal(size=shape), u=np.ones(shape))
    options = ONE | {"one_episode": len(shape) == 2}
    with pytest.raises(InputError, match="--time-axis"):
        read("a.npz", **options)
    assert len(read("a.npz", **options, time_axis=axis)) == rows


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.mat"])
@pytest.mark.parametrize(("obs", "actions"), [("log_0,log_1,log_2", "log_3,log_4"), ("0,1,2", "3,4")])
def test_a_matrix_beside_other_signals_gives_single_columns(name, obs, actions):
    save(name, log=np.c_[STATES[0], np.pad(ACTIONS[0], ((0, 1), (0, 0)))], current=np.ones(61), mass=2.0)
    assert_holds(read(name, obs=obs, actions=actions, one_episode=True), 1)


def test_matlab_doubles_that_are_stored_as_integers_are_doubles():
    content = bytearray(Path(save("a.mat", u=np.arange(61, dtype=np.uint8), x=STATES[0])).read_bytes())
    content[144] = 6  # the first variable's class
    Path("a.mat").write_bytes(content)
    assert read("a.mat", **ONE).actions.dtype == np.float64


def numbered(pattern):
    own = {"observations": STATES, "actions": ACTIONS}
    return {pattern.format(name=name, k=k + 8): own[name][k] for name in own for k in range(4)}


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
@pytest.mark.parametrize("pattern", ["{name}_{k}", "{name}{k}", "episode_{k}/{name}"])
def test_numbered_arrays_are_episodes(name, pattern):
    assert_holds(read(save(name, **numbered(pattern))), 4)


def test_a_struct_array_holds_episodes():
    runs = [{"x": states, "u": actions} for states, actions in zip(STATES, ACTIONS, strict=True)]
    assert_holds(read(save("a.mat", runs=runs), obs="runs.x", actions="runs.u"), 4)


def test_d3rlpy_says_how_each_episode_ended():
    arrays = numbered("{name}_{k}") | {f"terminated_{k + 8}": k == 1 for k in range(4)}
    assert np.flatnonzero(read(save("a.h5", **arrays, num_episodes=4)).terminals).tolist() == [119]


def test_a_pattern_does_not_put_episodes_side_by_side():
    with pytest.raises(InputError, match="without the number, as 'observations'"):
        read(save("a.h5", **numbered("{name}_{k}")), obs="observations_*", actions="actions_*")


def test_numbered_vectors_are_columns():
    arrays = {f"x_{k}": STATES[0, :, k] for k in range(3)} | {f"u_{k}": ACTIONS[0, :, k] for k in range(2)}
    assert_holds(read(save("a.npz", **arrays), obs="x_*", actions="u_*"), 1)


@pytest.mark.parametrize("source", [".", "*.npy"])
def test_each_array_may_have_a_file_of_its_own(source):
    cart = dynuq.collect("CartPole-v1", 100)
    for name, array in cart.arrays().items():
        np.save(name, array)
    data = read(source)
    assert (data.fingerprint(), data.terminals.tolist()) == (cart.fingerprint(), cart.terminals.tolist())


def test_numbered_npy_files_are_episodes():
    for number in range(4):
        np.save(f"x_{number}", STATES[number])
        np.save(f"u_{number}", ACTIONS[number])
    assert_holds(read("*.npy", obs="x_*", actions="u_*"), 4)


def test_lerobots_objects_are_a_part_of_the_state():
    columns = {"observation.state": STATES[0, :, :1], "observation.environment_state": STATES[0, :, 1:]}
    columns["action"] = np.pad(ACTIONS[0], ((0, 1), (0, 0)))
    pd.DataFrame({name: list(own) for name, own in columns.items()} | {"episode_index": 0}).to_parquet("a.pq")
    assert_holds(read("a.pq"), 1)


def test_sheets_that_hold_no_log_are_passed_over():
    table = pd.DataFrame({"x": STATES[0, :, 0], "u": 1.0})
    with pd.ExcelWriter("a.xlsx") as book:
        pd.DataFrame([["note"]]).to_excel(
            book, sheet_name="notes", startrow=2, startcol=2, header=False, index=False
        )
        pd.DataFrame({"x": ["position"], "u": ["force"]}).T.to_excel(book, sheet_name="legend", header=False)
        pd.DataFrame().to_excel(book, sheet_name="empty")
        table.describe().to_excel(book, sheet_name="summary")
        table.to_excel(book, sheet_name="log")
    assert len(read("a.xlsx", **ONE)) == 60


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_episode_may_lack_its_final_observation(tmp_path, monkeypatch):
    def write(name, lengths):
        flags = {"rewards": [0.0] * 60, "terminations": [False] * 60, "truncations": [False] * 60}
        episodes = [
            EpisodeBuffer(id=k, observations=STATES[k, :rows], actions=ACTIONS[k, :, :1], **flags)
            for k, rows in enumerate(lengths)
        ]
        minari.create_dataset_from_buffers(name, episodes, env=gym.make("Pendulum-v1"))
        return name

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert read(write("short-v0", [61, 60, 61])).episode_ends().tolist() == [60, 119, 179]
    with pytest.raises(InputError, match="episode 1 has 50 observations, 60 actions"):
        read(write("broken-v0", [61, 50]))


def test_a_log_without_input_trains_a_model():
    times = np.arange(300) / 50
    pd.DataFrame({"t": times, "x": np.cos(3 * times), "v": np.sin(3 * times)}).to_csv("a.csv")
    data = read("a.csv", obs="x,v", one_episode=True)
    assert data.actions.shape == (299, 0)
    train, test = data.split((4, 1))
    model = dynuq.fit(train, epochs=2, members=2, width=8, progress=False)
    assert np.isfinite(dynuq.evaluate(model, test).rmse)


def test_a_column_that_may_be_the_input_is_not_passed_over():
    save("a.npz", x=STATES[0], heater=np.ones(61))
    with pytest.raises(InputError, match="may hold them: heater"):
        read("a.npz", obs="x", one_episode=True)
    assert read("a.npz", obs="x", actions="none", one_episode=True).actions.shape == (60, 0)


def have_memory(monkeypatch, total):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=total))


def in_a_struct(name, **arrays):
    scipy.io.savemat(name, {"log": arrays}, do_compression=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.mat", in_a_struct),
        ("a.parquet", lambda name, **arrays: pd.DataFrame(arrays).to_parquet(name)),
        ("a.h5", save),
    ],
)
def test_a_file_is_measured_unpacked(name, write, monkeypatch):
    write(name, x=np.zeros(100_000), u=np.zeros(100_000))
    have_memory(monkeypatch, 2e6)
    with pytest.raises(InputError, match="GB of memory"):
        read(name, obs="*x", actions="*u", one_episode=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_limit_on_the_address_space_counts():
    import resource

    with h5py.File("a.h5", "w") as file:
        for name in ("observations", "actions"):
            file.create_dataset(name, (10**7, 10), "f8", chunks=(16, 10))
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, limits[1]))
    try:
        with pytest.raises(InputError, match=r"needs 4\.8 GB of memory, and there are 1\.0"):
            read("a.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.slow
def test_a_csv_file_needs_no_more_memory_than_its_check_assumes(monkeypatch):
    """Arrow's share is the text, which the check counts twice."""
    table = pd.DataFrame(np.random.default_rng(0).integers(1024, size=(20_000, 4)), columns=[*"xyzu"])
    table.to_csv("a.csv", index=False)
    options = ONE | {"obs": "x,y,z"}
    table[:99].to_csv("b.csv", index=False)
    read("b.csv", **options)
    tracemalloc.start()
    read("a.csv", **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    have_memory(monkeypatch, peak)
    with pytest.raises(InputError, match="GB of memory"):
        read("a.csv", **options)
