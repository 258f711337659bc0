import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, strategies as st

import dynuq
from dynuq import InputError, Task, Transitions


def numbered(lengths):
    """Each row holds its own number, and its episode's as the action."""
    rows = np.arange(sum(lengths), dtype=float)
    ends = np.isin(rows + 1, np.cumsum(lengths))
    episode = np.repeat(np.arange(len(lengths)), lengths)
    return Transitions(
        rows, episode, rows + 1, terminals=ends & (episode % 2 == 0), timeouts=ends & (episode % 2 == 1)
    )


@given(st.lists(st.integers(5, 15), min_size=40, max_size=80), st.integers(0, 99))
def test_split_deals_whole_episodes_in_proportion(lengths, seed):
    data = numbered(lengths)
    parts = data.split((70, 15, 15), seed)
    assert sorted(np.concatenate([part.observations[:, 0] for part in parts])) == list(range(len(data)))
    assert sum(len(np.unique(part.actions)) for part in parts) == len(lengths)
    assert sum(len(part.episode_ends()) for part in parts) == len(lengths)
    np.testing.assert_allclose(
        [len(part) for part in parts], np.multiply((0.7, 0.15, 0.15), len(data)), atol=15
    )


def test_split_follows_its_seed(slide):
    first, again, other = (slide.split(seed=seed)[2].fingerprint() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("lengths", [[100], [50, 50], [98, 1, 1]])
def test_too_few_episodes_are_cut_into_contiguous_blocks(lengths):
    blocks = [part.observations[:, 0].tolist() for part in numbered(lengths).split()]
    assert blocks == [list(range(70)), list(range(70, 85)), list(range(85, 100))]


def test_file_keeps_everything(fetch, tmp_path):
    fetch.save(tmp_path / "no_suffix")
    loaded = Transitions.load(tmp_path / "no_suffix")
    assert (loaded.task, loaded.meta) == (fetch.task, fetch.meta)
    for name, array in fetch.arrays().items():
        np.testing.assert_array_equal(loaded.arrays()[name], array, strict=True)
    assert (
        json.loads(np.load(tmp_path / "no_suffix")["meta"].item(), parse_constant=pytest.fail)[
            "format_version"
        ]
        == 3
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_plain_npz_as_people_write_it(save, tmp_path):
    values = np.asfortranarray(np.arange(12, dtype=">f4").reshape(6, 2))
    flags = np.array([[0.0], [0], [1], [0], [0], [0]])
    unknown = np.array([{}], dtype=object)
    save(
        tmp_path / "a.npz",
        observations=values,
        actions=range(6),
        next_observations=values,
        terminals=flags,
        infos=unknown,
    )
    data = Transitions.load(tmp_path / "a.npz")
    assert data.observations.tolist() == values.tolist() and data.observations.dtype.isnative
    assert data.actions.shape == (6, 1) and data.episode_ends().tolist() == [3, 6] and data.task is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": [0, 0, np.nan, 0]}, "actions has NaN in row 2"),
        ({"rewards": [0, np.inf, 0, 0]}, "rewards has inf in row 1"),
        ({"actions": np.zeros(3)}, "actions has 3 rows and observations has 4"),
        ({"next_observations": np.zeros((4, 3))}, "3 columns"),
        ({"observations": np.zeros((0, 2))}, "empty"),
        ({"observations": np.zeros((4, 2, 2))}, "Reshape"),
        ({"actions": list("abcd")}, "must hold numbers"),
        ({"terminals": [0, 0, 0, 0.5]}, "0.5 in row 3"),
        ({"actions": np.array([{}] * 4)}, "pickles"),
        ({"meta": '{"format_version": 99}'}, "format_version is 99"),
    ],
)
def test_bad_files_are_refused_with_the_cause(change, message, tmp_path):
    good = {"observations": np.zeros((4, 2)), "actions": np.zeros(4), "next_observations": np.zeros((4, 2))}
    np.savez(tmp_path / "bad.npz", **good | change)
    with pytest.raises(InputError, match=f"(?s)bad.npz.*{message}"):
        Transitions.load(tmp_path / "bad.npz")


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_damaged_file_gives_its_data_or_a_clear_error(slide, tmp_path_factory, where, bits):
    path = tmp_path_factory.mktemp("damaged") / "data.npz"
    slide[:5].save(path)
    whole = bytearray(path.read_bytes())
    position = int(where * len(whole))
    path.write_bytes(whole[:position])
    with pytest.raises(InputError, match=r"empty|cut off"):
        Transitions.load(path)
    whole[position] ^= bits
    path.write_bytes(whole)
    with suppress(InputError):
        assert Transitions.load(path).fingerprint() == slide[:5].fingerprint()


def test_a_failed_or_unasked_write_loses_nothing(slide, tmp_path, monkeypatch):
    def run_out_of_space(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "data.npz"
    slide.save(path)
    with pytest.raises(InputError, match="overwrite"):
        slide[:5].save(path)
    monkeypatch.setattr(np, "savez", run_out_of_space)
    with pytest.raises(OSError, match="disk full"):
        slide[:5].save(path, overwrite=True)
    assert len(Transitions.load(path)) == len(slide) and list(tmp_path.iterdir()) == [path]


def test_task_must_fit_the_data():
    with pytest.raises(InputError, match="names column 2"):
        Transitions(np.zeros((3, 2)), np.zeros(3), np.zeros((3, 2)), task=Task("mine", angles=[2]))


def test_a_file_whose_ends_would_be_lost_is_refused_with_a_remedy(tmp_path):
    x, path = np.arange(7.0), tmp_path / "data.npz"
    np.savez(path, observations=x[:-1], actions=x[1:], next_observations=x[1:], truncated=x[1:] % 3 == 0)
    with pytest.raises(InputError, match=r"dynuq\.formats\.read"):
        Transitions.load(path)
    assert dynuq.formats.read(path).episode_ends().tolist() == [3, 6]
