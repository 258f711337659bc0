"""Episode ends, terminals and actions mean the same from every source."""

import warnings

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import dynuq
from dynuq import InputError, Transitions, formats
from dynuq.agents import ModelEnv

ROW = np.arange(100)
LAST = ROW % 10 == 9


def written(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".csv":
        np.savetxt(path, np.column_stack([*arrays.values()]), delimiter=",", header=",".join(arrays))
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def read(path, **arrays):
    columns = {"obs": "observations", "actions": "actions"} if path.suffix == ".csv" else {}
    return formats.read(written(path, **arrays), **columns)


@pytest.mark.parametrize("suffix", [".npz", ".hdf5", ".csv"])
@pytest.mark.parametrize(
    ("marks", "terminals"),
    [
        ({"dones": LAST}, 0),
        ({"terminated": ROW % 20 == 9, "truncated": ROW % 20 == 19}, 5),
        ({"episode": ROW // 10}, 0),
        ({"is_first": ROW % 10 == 0}, 0),
        ({"terminals": ROW % 20 == 9}, 5),
        ({}, 0),
    ],
)
def test_the_same_arrays_mean_the_same_in_every_container(tmp_path, suffix, marks, terminals):
    obs = 1.0 * (ROW % 10 + 100 * (ROW // 10))
    data = read(
        tmp_path / f"d{suffix}", observations=obs, actions=obs % 3, next_observations=obs + 1, **marks
    )
    assert data.episode_ends().tolist() == [*range(10, 101, 10)]
    assert data.terminals.sum() == terminals


def test_load_refuses_to_pass_over_marks(tmp_path):
    path = written(
        tmp_path / "d.npz", observations=ROW, actions=ROW, next_observations=ROW + 1, dones=LAST, episodes=10
    )
    with pytest.raises(InputError, match=r"formats\.read"):
        Transitions.load(path)
    assert len(formats.read(path).episode_ends()) == 10


@pytest.fixture(scope="module")
def cart():
    return dynuq.collect(gym.make("CartPole-v1", max_episode_steps=20), 300)


@pytest.mark.parametrize("options", [{}, {"done": "dones"}])
def test_done_alone_is_refused_and_both_remedies_work(tmp_path, cart, options):
    arrays = {name: getattr(cart, name) for name in ("observations", "actions", "next_observations")}
    path = written(tmp_path / "d.npz", **arrays, dones=cart.terminals | cart.timeouts)
    with pytest.raises(InputError, match="--terminal dones, and --episode-length 20"):
        formats.read(path, **options)
    found = formats.read(path, terminal="dones", episode_length=20, **options)
    lengths = np.diff(cart.episode_ends(), prepend=0)
    assert found.terminals[cart.episode_ends() - 1].tolist() == (lengths < 20).tolist()
    assert not formats.read(path, timeout="dones", **options).terminals.any()


def test_a_done_that_comes_before_other_episodes_end_is_no_time_limit(tmp_path):
    with pytest.raises(InputError, match="--terminal done"):
        read(tmp_path / "d.npz", observations=ROW, actions=ROW, episode=ROW > 20, done=ROW == 20)


def test_done_alone_is_refused_across_files_of_one_episode(tmp_path):
    for rows in (ROW[:10], ROW[:15]):
        written(tmp_path / f"{len(rows)}.npz", observations=rows, actions=rows, done=rows == rows[-1])
    with pytest.raises(InputError, match="--terminal done"):
        formats.read(tmp_path / "*.npz")
    assert formats.read(tmp_path / "*.npz", terminal="done").terminals.sum() == 2


@pytest.mark.parametrize("with_next", [False, True])
def test_a_longer_step_ends_each_phase_in_the_terminal_with_its_reward(tmp_path, with_next):
    more = {"next_observations": ROW % 10 + 1} if with_next else {"episode": ROW // 10}
    path = written(
        tmp_path / "d.npz", observations=ROW % 10, actions=ROW, rewards=5 * LAST, terminals=LAST, **more
    )
    data = formats.read(path, every=3)
    assert data.terminals.sum() == len(data.episode_ends()) == 30
    assert data.rewards.tolist() == (5 * data.terminals).tolist()
    known = data.with_known_next()
    assert (known.next_observations - known.observations == 3).all()


@pytest.mark.parametrize(("last_action", "paid_at"), [("1", [2, 2]), ("", [1, 1])])
def test_a_reward_that_only_last_rows_have_is_kept(tmp_path, last_action, paid_at):
    rows = "".join(f"0,1,0,{k}\n1,1,0,{k}\n2,{last_action},7,{k}\n" for k in range(2))
    (path := tmp_path / "log.csv").write_text(f"x,u,reward,episode\n{rows}")
    data = formats.read(path, obs="x", actions="u")
    assert data.observations[data.rewards == 7, 0].tolist() == paid_at


def test_a_terminal_row_without_an_action_marks_the_step_before(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "x,u,terminal,episode\n0,1,0,0\n1,1,0,0\n2,,1,0\n5,1,0,1\n6,,0,1\n"
    )
    data = formats.read(path, obs="x", actions="u")
    assert (data.terminals.tolist(), data.timeouts.tolist()) == ([False, True, False], [False, False, True])


@pytest.mark.slow
def test_d4rls_terminal_rows_teach_the_reward_and_the_ending_but_no_dynamics(tmp_path, quick_fit):
    """x rises by about 0.1 a step, and passing 1 ends the episode with a reward."""
    rng, rows = np.random.default_rng(0), []
    while len(rows) < 4000:
        x = rng.uniform(0, 0.5)
        while x < 1:
            step = rng.uniform(0.05, 0.15)
            rows.append((x, step, (x := x + step) >= 1))
    obs, actions, ends = map(np.array, zip(*rows, strict=True))
    data = read(
        tmp_path / "d.hdf5",
        observations=obs,
        actions=actions,
        rewards=1.0 * ends,
        terminals=ends,
        timeouts=0 * ends,
    )
    data.save(tmp_path / "kept.npz")
    train, test = Transitions.load(tmp_path / "kept.npz").split((4, 1))
    model = quick_fit(train, epochs=40)
    assert dynuq.evaluate(model, test).rmse < 0.002
    env = ModelEnv(model, data, members="mean")
    for state, ending in ((0.7, False), (0.98, True)):
        env.reset(options={"state": [state]})
        after, reward, terminated, *_ = env.step([0.12])
        assert (after[0], reward, terminated) == (
            pytest.approx(state + 0.12, abs=0.02),
            pytest.approx(float(ending), abs=0.2),
            ending,
        )


def test_an_episode_that_loses_its_last_row_still_ends():
    data = Transitions(ROW, ROW, ROW + 1, terminals=LAST)
    assert data[~LAST].episode_ends().tolist() == [*range(9, 91, 9)]
    assert not data[~LAST].terminals.any()


def filled(pushes):
    env = gym.make("Pendulum-v1")
    buffer, obs = ReplayBuffer(10, env.observation_space, env.action_space), env.reset(seed=0)[0]
    for push in pushes:
        after, reward, *_ = env.step([push])
        buffer.add(obs, obs := after, np.array([push]), reward, False, [{}])
    return buffer


def test_a_buffer_in_the_environments_units_keeps_them():
    assert formats.from_replay_buffer(filled([1.5, -2.0, 0.5])).actions.ravel().tolist() == [1.5, -2.0, 0.5]
    with pytest.raises(InputError, match="scaled_actions"):
        formats.from_replay_buffer(filled([0.5]))
    assert formats.from_replay_buffer(filled([0.5]), scaled_actions=False).actions.item() == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("saving", [False, True])
def test_time_limits_are_no_terminals_in_a_buffer_that_does_not_mark_them(saving):
    def remembered(**options):
        env = gym.make("CartPole-v1", max_episode_steps=20)
        return DQN("MlpPolicy", env, learning_starts=999, buffer_size=999, seed=0, **options).learn(400)

    marked = formats.from_replay_buffer(remembered())
    agent = remembered(
        replay_buffer_kwargs={"handle_timeout_termination": False}, optimize_memory_usage=saving
    )
    found = formats.from_replay_buffer(agent.replay_buffer if saving else agent)
    early = marked.episode_ends()[np.diff(marked.episode_ends(), prepend=0) < 20] - 1
    np.testing.assert_array_equal(
        found.observations[found.terminals], marked.observations[early[marked.terminals[early]]]
    )


def test_a_buffer_whose_time_limit_does_not_show_needs_it():
    options = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}
    agent = DQN("MlpPolicy", "CartPole-v1", learning_starts=999, buffer_size=999, seed=0, **options).learn(
        200
    )
    with pytest.raises(InputError, match="episode_length=N"):
        formats.from_replay_buffer(agent.replay_buffer)
    data = formats.from_replay_buffer(agent.replay_buffer, episode_length=500)
    assert data.terminals.sum() == agent.replay_buffer.dones.sum()


def test_a_live_agent_acts_on_normalised_observations():
    envs = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    agent = SAC("MlpPolicy", envs, learning_starts=999, buffer_size=999, seed=0).learn(200)
    data = dynuq.collect("Pendulum-v1", 50, policy=agent)
    meant = agent.predict(envs.normalize_obs(data.observations), deterministic=True)[0]
    np.testing.assert_allclose(data.actions, meant, atol=1e-4)


class Stairs(gym.Env):
    """Climbs by one a step, and ends at a random height."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.top = 0, self.np_random.integers(2, 6)
        return np.float32([0]), {}

    def step(self, action):
        self.height += 1
        return np.float32([self.height]), 0.0, self.height == self.top, False, {}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_collecting_is_right_in_each_autoreset_mode(mode, monkeypatch):
    def batch(num_envs, **_):
        return SyncVectorEnv([Stairs] * num_envs, autoreset_mode=mode)

    monkeypatch.setitem(
        gym.registry,
        "Stairs-v0",
        gym.envs.registration.EnvSpec("Stairs-v0", Stairs, vector_entry_point=batch),
    )
    with warnings.catch_warnings(action="ignore"):
        data = dynuq.collect("Stairs-v0", 100)
    assert (data.next_observations == data.observations + 1).all()
    assert data.terminals.sum() > 15


@pytest.mark.slow
def test_nested_goals_are_refused_by_name():
    with pytest.raises(InputError, match="goal is a Dict"):
        dynuq.collect("FrankaKitchen-v1", 5)
