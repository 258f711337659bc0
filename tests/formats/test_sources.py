"""npz, HDF5, Minari and SB3 buffers, against what real environments did."""

import io
import json
import zipfile
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
from conftest import Diary, write_minari
from hypothesis import HealthCheck, given, settings, strategies as st
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

import dynuq
from dynuq import InputError, formats
from dynuq.envs.making import make_env

SHARED = Path(__file__).parents[3] / "shared/data"
SMALL = "--epochs 2 --members 2 --width 16 --device cpu --no-calibrate"
CORE = ("observations", "actions", "next_observations")


def flat(observation):
    if not isinstance(observation, dict):
        return observation
    return (
        observation["observation"]
        if "observation" in observation
        else np.concatenate([observation[key] for key in sorted(observation)])
    )


def in_halves(env):
    box = gym.spaces.Box(-8, 8, (3,))
    space = gym.spaces.Dict(
        angle=gym.spaces.Box(-1, 1, (2,)), speed=gym.spaces.Box(box.low[:1], box.high[:1])
    )
    return gym.wrappers.TransformObservation(env, lambda x: {"angle": x[:2], "speed": x[2:]}, space)


def assert_matches(data, steps):
    before, actions, after, rewards, terminals, _, first = zip(*steps, strict=True)
    np.testing.assert_array_equal(data.observations, [*map(flat, before)])
    np.testing.assert_array_equal(data.next_observations, [*map(flat, after)])
    np.testing.assert_allclose(data.actions, np.reshape(actions, (len(steps), -1)), atol=1e-6)
    np.testing.assert_allclose(data.rewards, rewards, rtol=1e-6)
    assert data.terminals.tolist() == list(terminals) and {*np.flatnonzero(first)} - {0} <= {
        *data.episode_ends()
    }
    if data.desired_goals is not None:
        np.testing.assert_array_equal(data.desired_goals, [each["desired_goal"] for each in before])


ENVS = {
    "plain": lambda: gym.make("Pendulum-v1", max_episode_steps=17),
    "discrete": lambda: gym.make("CartPole-v1", max_episode_steps=20),
    "dictionary": lambda: in_halves(gym.make("Pendulum-v1", max_episode_steps=17)),
    "goals": lambda: make_env("ObjectSlide"),
}


@pytest.mark.parametrize("size", [1000, 140], ids=["part-filled", "wrapped"])
@pytest.mark.parametrize("kind", ENVS)
def test_a_real_agents_buffer_is_what_the_environments_did(kind, size):
    diaries = [Diary(ENVS[kind]()) for _ in range(2)]
    policy = "MultiInputPolicy" if kind in ("dictionary", "goals") else "MlpPolicy"
    agent = (DQN if kind == "discrete" else SAC)(
        policy,
        DummyVecEnv([lambda own=own: own for own in diaries]),
        buffer_size=size,
        learning_starts=210,
        replay_buffer_class=HerReplayBuffer if kind == "goals" else None,
        policy_kwargs={"net_arch": [8]},
        seed=0,
    )
    agent.learn(136).learn(104)  # the second call cuts an episode short
    data = formats.from_replay_buffer(agent)
    assert_matches(data, [step for own in diaries for step in own.steps[-size // 2 :]])
    assert len(data) // 2 in data.episode_ends() and (data.desired_goals is not None) == (kind == "goals")


def test_a_memory_saving_buffer_loses_only_the_rows_that_it_overwrote():
    diary, options = Diary(ENVS["plain"]()), {"handle_timeout_termination": False}
    agent = SAC(
        "MlpPolicy", diary, buffer_size=50, optimize_memory_usage=True, replay_buffer_kwargs=options, seed=0
    )
    assert_matches(
        formats.from_replay_buffer(agent.learn(80).replay_buffer),
        [step for step in diary.steps[-49:] if not step[5]],
    )


@pytest.fixture
def minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    return tmp_path / "root"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "task"), [*zip(ENVS, ["Pendulum", "CartPole", "", "ObjectSlide"], strict=True)]
)
def test_a_real_minari_dataset_is_what_the_environment_did(kind, task, minari_root, cli):
    steps = write_minari(ENVS[kind](), name := f"lab/{kind}-v0")
    for source in (name, minari_root / name, minari_root):
        assert_matches(data := formats.read(source), steps)
    assert (data.task.name, len(data.episode_ends())) == (task, 12)
    if kind != "dictionary":
        return
    cli(f"train {name} --out run {SMALL}")
    names = cli("evaluate run --json").json[0]["target_names"]
    assert names == ["angle_0", "angle_1", "speed"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_cannot_run_code(minari_root, monkeypatch):
    write_minari(ENVS["plain"](), "old-v0")
    path = minari_root / "old-v0/data/metadata.json"
    path.write_text(
        json.dumps(
            {key: value for key, value in json.loads(path.read_text()).items() if key != "action_space"}
        )
    )
    monkeypatch.setattr(gym, "make", lambda *given: pytest.fail("the stored entry point was called"))
    with pytest.raises(InputError, match="would run code"):
        formats.read("old-v0")


def save(path, libver=None, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return path
    with h5py.File(path, "w", libver=libver) as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, fletcher32=True)
    return path


@pytest.fixture(scope="module")
def cart():
    return dynuq.collect(ENVS["discrete"](), 300)


def without(data, *names):
    return {name: array for name, array in data.arrays().items() if name not in names}


def assert_all_but_the_last_rows(found, data):
    assert found.terminals.sum() == found.next_unknown.sum() == data.terminals.sum() > 0
    np.testing.assert_array_equal(found.actions[found.terminals], data.actions[data.terminals])
    found = found.with_known_next()
    kept = data[~(data.terminals | data.timeouts)]
    for name in (*CORE, "rewards"):
        np.testing.assert_array_equal(getattr(found, name), getattr(kept, name))
    assert np.diff(found.episode_ends(), prepend=0).tolist() == [
        n - 1 for n in np.diff(data.episode_ends(), prepend=0) if n > 1
    ]


@pytest.mark.parametrize("suffix", [".npz", ".hdf5"])
def test_d4rl_files_never_pair_rows_of_two_episodes(cart, tmp_path, suffix):
    path = tmp_path / f"data{suffix}"
    assert formats.read(save(path, **cart.arrays())).fingerprint() == cart.fingerprint()
    assert_all_but_the_last_rows(formats.read(save(path, **without(cart, "next_observations"))), cart)

    save(path, **without(cart, "next_observations", "timeouts"))
    with pytest.raises(InputError, match="--episode-length N or, if there is none, --done terminals"):
        formats.read(path)
    assert_all_but_the_last_rows(formats.read(path, episode_length=20), cart)

    save(path, s=cart.observations, a=cart.actions, terminals=0 * cart.terminals)
    with pytest.raises(InputError, match="does not mark where its episodes end"):
        formats.read(path, obs="s", actions="a")


def test_files_that_declare_too_much_are_refused_before_reading(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**13, 4)}
    )
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, h5py.File(tmp_path / "huge.h5", "w") as file:
        for name in CORE:
            archive.writestr(f"{name}.npy", header.getvalue())
            file.create_dataset(name, (10**13, 4), "f8", chunks=(16, 4))
    for name in ("huge.npz", "huge.h5"):
        with pytest.raises(InputError, match="GB of memory"):
            formats.read(tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["data.npz", "data.h5", "own.npz"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(place=st.floats(0, 1, exclude_max=True), byte=st.none() | st.integers(0, 255))
def test_a_damaged_file_gives_the_right_data_or_a_clear_error(cart, tmp_path, name, place, byte):
    """Only HDF5's newer layout has checksums on its own structure."""
    path = save(tmp_path / name, "latest", **without(cart[:40], *["next_observations"] * (name != "own.npz")))
    expected, content = formats.read(path).fingerprint(), path.read_bytes()
    at = int(place * len(content))
    path.write_bytes(content[:at] + (b"" if byte is None else bytes([byte]) + content[at + 1 :]))
    try:
        found = formats.read(path)
    except InputError as error:
        assert name in str(error) and len(str(error).splitlines()) <= 2
    else:
        assert found.fingerprint() == expected


def test_convert_takes_a_buffer_by_name_but_not_its_pickle(cli):
    Path("my_agent.py").write_text(
        "import stable_baselines3 as sb3\nagent = sb3.SAC('MlpPolicy', 'Pendulum-v1').learn(50)\n"
    )
    assert cli("convert my_agent:agent --task Pendulum --out data.npz --json").json["transitions"] == 50
    Path("buffer.pkl").write_bytes(b"\x80")
    assert "is a pickle" in cli("convert buffer.pkl --out other.npz").err


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared data")
@pytest.mark.parametrize(
    ("source", "options", "rows"),
    [
        ("minari", {}, 6729),
        ("double_pendulum", {"obs": "pos_meas*,vel_meas*", "actions": "tau_con*", "one_episode": True}, 4996),
    ],
)
def test_other_peoples_recordings_train_a_model_that_beats_no_change(source, options, rows, quick_fit):
    data = formats.read(SHARED / source, **options)
    train, val, test = data.split(seed=0)
    model = quick_fit(train, val, epochs=30, width=64)
    assert len(data) == rows and dynuq.evaluate(model, test).rmse < model.targets(test).square().mean().sqrt()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_minari_dataset_gives_the_right_data_or_a_clear_error(minari_root):
    """Its arrays have no checksums, so their file is only cut short."""
    write_minari(ENVS["goals"](), "lab-v0")
    expected, folder = formats.read("lab-v0").fingerprint(), minari_root / "lab-v0/data"

    @settings(max_examples=60)
    @given(
        st.floats(0, 1, exclude_max=True), st.none() | st.characters(codec="ascii", exclude_categories=["Nd"])
    )
    def check(place, letter):
        content = (path := folder / ("metadata.json" if letter else "main_data.hdf5")).read_bytes()
        at = int(place * len(content))
        path.write_bytes(content[:at] + (letter.encode() + content[at + 1 :] if letter else b""))
        try:
            assert formats.read("lab-v0").fingerprint() == expected
        except InputError as error:
            assert "lab-v0" in str(error)
        finally:
            path.write_bytes(content)

    check()
