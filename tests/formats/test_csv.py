import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from dynuq import InputError, formats

CLEAN = """trial,pos1,pos2,speed [m/s],torque,note
1,0.5,-1.25,10,0.1,first
1,1.5,-2.25,20,0.2,
1,2.5,-3.25,30,0.3,
2,3.5,-4.25,40,0.4,second
2,4.5,-5.25,5e-05,0.5,
"""
OPTIONS = {"obs": "pos*,speed [m/s]", "actions": "torque", "episode": "trial"}
EXPECTED = [
    [0.5, -1.25, 10, 0.1, 1.5, -2.25, 20, False],
    [1.5, -2.25, 20, 0.2, 2.5, -3.25, 30, True],
    [3.5, -4.25, 40, 0.4, 4.5, -5.25, 5e-05, True],
]
HABITS = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "stray spaces": lambda text: text.replace("\n1", "\n 1 ").replace("torque", " torque "),
    "upper case": str.upper,
    "empty rows": lambda text: text.replace("\n2", "\n\n2") + "\n\n",
    "title": lambda text: "Positions and torque of rig 2\n\n" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
}


@pytest.fixture
def read(tmp_path):
    def from_text(text, stored_as="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(stored_as))
        return formats.read(tmp_path / "log.csv", **OPTIONS | options)

    return from_text


def table(data):
    return np.column_stack([data.observations, data.actions, data.next_observations, data.timeouts]).tolist()


reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)


@reusing_files
@given(st.sets(st.sampled_from(list(HABITS))))
def test_a_file_as_people_save_it_is_the_clean_one(read, habits):
    text = CLEAN
    for name in filter(habits.__contains__, HABITS):
        text = HABITS[name](text)
    assert table(data := read(text)) == EXPECTED
    assert [name.lower() for name in data.task.observation_names] == ["pos1", "pos2", "speed [m/s]"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", "|"), {"sep": "|"}),
        ("# " + CLEAN, {}),
        (CLEAN + ",,,,,\n", {}),
        (re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN), {}),
        (CLEAN.replace(",0.3,", ",,"), {}),  # no action follows an episode's last observation
        (CLEAN, {"stored_as": "utf-16", "encoding": "utf-16"}),
        (CLEAN.replace("trial", "Episode"), {"episode": None}),
        (CLEAN, {"episode": None, "episode_length": 3}),
    ],
)
def test_other_forms_of_the_same_log(read, text, options):
    assert table(read(text, **options)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("done", "0 0 1 0 0"),
        ("truncated", "False FALSE true no yes"),
        ("step", "0 1 2 0 1"),
        ("is_first", "1 0 0 1 0"),
    ],
)
def test_usual_marks_of_episodes_are_known(read, name, values):
    lines = [f"{line},{mark}" for line, mark in zip(CLEAN.splitlines(), [name, *values.split()], strict=True)]
    data = read("\n".join(lines), episode=None)
    assert table(data) == EXPECTED and data.meta["episode_ends"] == repr(name)


def test_next_observations_keep_every_row(read):
    data = read("b,a,u,next_a,next_b,reward\n1,2,3,4,5,6\n", obs="a,b", actions="u", episode=None)
    assert table(data) == [[2, 1, 3, 4, 5, True]] and data.rewards.tolist() == [6]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("1.5,", ","), {}, "'pos1' has an empty cell in row 3"),
        ("Title\n\n" + CLEAN.replace("40", "n/a"), {}, r"'speed \[m/s\]' has 'n/a' in row 7"),
        (CLEAN.replace("0.2,", "inf,"), {}, "'torque' has 'inf' in row 3"),
        (CLEAN[:-6], {}, "row 6 ends before"),
        (CLEAN.replace("1.5", "1,5"), {}, "do not fit its header"),
        ("trial;pos;speed [m/s];torque\n1;1,500;1;1\n1;2,250;1;1\n", {}, "--decimal"),
        (CLEAN.replace(",", "|"), {}, "--sep"),
        (CLEAN, {"stored_as": "utf-16"}, "--encoding"),
        (CLEAN, {"episode": None}, "--one-episode"),
        (CLEAN.replace("trial", "time"), {"episode": None}, "does not mark"),
        (CLEAN.replace("trial", "episode"), {"episode": None, "one_episode": True}, "several episodes"),
        (CLEAN, {"episode": "pos1"}, "no episode has two rows"),
        (CLEAN, {"actions": "torqe"}, "Did you mean 'torque'"),
        (CLEAN, {"actions": "pos2"}, "'pos2' is chosen by --obs and"),
        (CLEAN, {"obs": None}, "dynuq convert"),
        (CLEAN.replace("pos2", "POS1"), {}, "same name"),
        (CLEAN.replace("pos2", "pos1"), {}, "same name"),
        (CLEAN.splitlines()[0], {}, "no rows"),
    ],
)
def test_a_problem_is_named_with_its_place_or_its_option(read, text, options, message):
    with pytest.raises(InputError, match=message) as error:
        read(text, **options)
    assert "log.csv" in str(error.value) and len(str(error.value).splitlines()) <= 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episode_length": 0}, "episode_length must be"),
        ({"decimal": ";"}, "decimal must be"),
        ({"ob": "x"}, "'obs'"),
    ],
)
def test_a_wrong_option_is_named(read, options, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, **options)


@reusing_files
@given(st.integers(0, len(CLEAN) - 1), st.none() | st.sampled_from([*'\0\n\r";x,ÿ']))
def test_a_damaged_log_gives_true_rows_or_a_clear_error(read, at, letter):
    """A changed digit, or a changed label of an episode, is a valid log of other data."""
    try:
        data = read(CLEAN[:at] + ("" if letter is None else letter + CLEAN[at:]), "latin-1")
    except InputError as error:
        assert "log.csv" in str(error)
    else:
        whole = data.observations.shape[1] == 3  # a damaged name may fall outside its pattern
        assert not whole or all(row[:-1] in [each[:-1] for each in EXPECTED] for row in table(data))


@pytest.mark.slow
def test_several_files_go_by_name_and_their_names_reach_the_report(cli):
    rng = np.random.default_rng(0)
    logs = rng.normal(size=(12, 30, 3))
    for index, log in enumerate(logs):
        order = rng.permutation(3) if index else np.arange(3)
        header = ",".join(np.array(["q_hip", "q_knee", "u"])[order])
        np.savetxt(f"log{index:02}.csv", log[:, order], delimiter=",", header=header)
    assert "q_hip, q_knee" in cli("convert log*.csv --obs q_* --actions u --one-episode --out data.npz").out
    data = formats.read("data.npz")
    np.testing.assert_array_equal(data.next_observations, logs[:, 1:, :2].reshape(-1, 2))
    cli("train data.npz --out run --epochs 1 --width 8 --no-calibrate")
    assert cli("evaluate run --json").json[0]["target_names"] == ["q_hip", "q_knee"]
    cli("convert log00.csv --obs q_knee,q_hip --actions u --one-episode --out swapped.npz")
    assert "another order" in cli("evaluate run --data swapped.npz").err and Path("swapped.npz").exists()
