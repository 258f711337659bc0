"""Environments that dynuq has no Task for start as they are."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, strategies as st

import dynuq
from dynuq.agents import MBPO, PETS
from dynuq.envs.making import make_env, task_of
from dynuq.errors import InputError
from dynuq.jobs.agents.measure import measure_policy

TINY = {"members": 2, "width": 8, "layers": 1, "epochs": 1}
WALKER = "dm_control/walker-walk-v0"


class Showing(gym.Env):
    """It shows random members of a space, and truncates by itself."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, space, length=7):
        self.observation_space, self.length = space, length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.steps, self.shown = 0, self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        self.steps, self.shown = self.steps + 1, self.observation_space.sample()
        return self.shown, 1.0, False, self.steps == self.length, {}


def box(*shape):
    return spaces.Box(-1, 1, shape)


ARM = spaces.Dict(height=box(), arm=spaces.Dict(speed=box(1), angles=box(2)))


@given(st.dictionaries(st.sampled_from("abcd"), st.sampled_from([(), (1,), (3,)]), min_size=1))
def test_a_dictionary_is_flattened_as_gymnasium_does_it(shapes):
    space = spaces.Dict({key: box(*shape) for key, shape in shapes.items()})
    env = make_env(Showing(space))
    assert np.array_equal(env.reset(seed=0)[0], spaces.flatten(space, env.unwrapped.shown))


def test_the_keys_name_the_columns():
    data = dynuq.collect(Showing(ARM), 20)
    assert data.task.observation_names == ("arm.angles_0", "arm.angles_1", "arm.speed", "height")


def test_goals_stay_apart_from_the_other_keys():
    env = Showing(spaces.Dict(speed=box(1), height=box(), achieved_goal=box(2), desired_goal=box(2)))
    data = dynuq.collect(env, 20)
    assert data.task.observation_names == ("height", "speed", "achieved_goal_0", "achieved_goal_1")
    assert data.desired_goals.shape == (20, 2)


@pytest.mark.parametrize("wrap", [lambda image: image, lambda image: spaces.Dict(camera=image, speed=box(1))])
def test_images_are_refused(wrap):
    with pytest.raises(InputError, match=r"image of shape .*not from pixels"):
        dynuq.collect(Showing(wrap(spaces.Box(0, 255, (8, 8, 3), np.uint8))), 5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [PETS, lambda env, **more: MBPO("MlpPolicy", env, gradient_steps=1, **more)])
def test_an_agent_takes_the_environments_own_dictionaries(kind):
    agent = kind(env := Showing(ARM), learning_starts=20, model_settings=TINY, seed=0).learn(22)
    first, flat = env.reset(seed=3)[0], make_env(env).reset(seed=3)[0]
    start = np.ones(1, bool)
    assert np.array_equal(*(agent.predict(each, None, start, True)[0] for each in (first, flat)))


def test_a_held_action_makes_one_transition_of_several_steps():
    def push(observation):
        return [0.5]

    plain, held = (dynuq.collect("Pendulum-v1", 6 // n, policy=push, action_repeat=n) for n in (1, 3))
    assert np.array_equal(held.next_observations, plain.next_observations[2::3])
    assert np.allclose(held.rewards, plain.rewards.reshape(2, 3).sum(1))
    assert held.step_seconds == pytest.approx(0.15)
    assert held.task.time_limit == 67
    assert held.task.reward is None  # the built-in one is of a single step


@pytest.mark.slow
def test_held_actions_do_not_depend_on_jobs():
    one, two = (dynuq.collect("Pendulum-v1", 300, action_repeat=2, jobs=jobs) for jobs in (1, 2))
    assert one.fingerprint() == two.fingerprint()


def test_a_model_of_held_actions_is_refused_where_they_are_not(cli, quick_fit):
    quick_fit(dynuq.collect("CartPole-v1", 200, action_repeat=2)).save("run/model.safetensors")
    line = "control CartPole-v1 --model run --episodes 1 --horizon 2"
    assert "--action-repeat 2" in cli(line).err
    assert cli(f"{line} --action-repeat 2").status == 0


class Idle:
    def predict(self, observations, *others, **more):
        return np.zeros((len(observations), 1)), None


@pytest.mark.parametrize(("length", "measured"), [(7, 7), (None, 10_000)])
def test_an_episode_ends_by_itself_or_is_cut(length, measured):
    assert measure_policy([Showing(box(1), length)], Idle(), 1, 0)["returns"] == [measured]


@pytest.mark.slow
def test_dm_control_is_collected_with_any_seed():
    first, again, other = (dynuq.collect(WALKER, 30, action_repeat=2, seed=seed) for seed in (1, 1, 2))
    assert first.fingerprint() == again.fingerprint() != other.fingerprint()
    assert first.step_seconds == pytest.approx(0.05)
    assert task_of(make_env(WALKER)).observation_names[:2] == ("height", "orientations_0")


@pytest.mark.slow
def test_dm_control_is_learned(cli, tmp_path):
    (tmp_path / "a.toml").write_text("[agent]\nlearning_starts = 20\ngradient_steps = 1")
    options = "--action-repeat 20 --steps 30 --episodes 2 --seed 1 --epochs 1 --config a.toml --json"
    assert len(cli(f"learn dm_control/cartpole-swingup-v0 {options}").json["returns"]) == 2
