"""Whoever acts in an environment stores what happened in it, and nothing else."""

from functools import partial
from itertools import count
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import dynuq
from dynuq import InputError
from dynuq.agents import MBPO, PETS, Imagination
from dynuq.collectors.instances import Instances, try_instances
from dynuq.envs.timing import time_step_of
from dynuq.jobs.agents.measure import measure_policy

SMALL = {"members": 2, "width": 8, "layers": 1, "epochs": 2}
QUICK_SAC = {"policy_kwargs": {"net_arch": [8]}, "buffer_size": 500, "batch_size": 16, "seed": 0}
_numbers = count()


class Cart(gym.Env):
    """x' = x + a / 2, with any of the habits that environments have. Carts with one `rig` share their x."""

    dt = 0.1

    def __init__(self, habits=(), rig=None, dtype=np.float32, bounds=((-1,), (1,)), lost=None):
        self.observation_space = gym.spaces.Box(-99, 99, (1,), dtype)
        self.action_space = gym.spaces.Box(*np.float32(bounds))
        self.habits, self.lost, self.actions = habits, lost, []
        self.x = np.zeros(1, dtype) if rig is None else rig()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x[:] = self.np_random.uniform(-1, 1)
        return self._reading(), {}

    def step(self, action):
        self.actions.append(np.array(action))
        self.x += action[0] / 2
        if "scales" in self.habits:
            action *= 5
        reward, reading = -float(self.x[0] ** 2), self._reading()
        if len(self.actions) == 7 and self.lost:
            reward, reading = (np.inf, reading) if self.lost == "reward" else (reward, reading * np.nan)
        return reading, reward, "ends" in self.habits and abs(self.x[0]) > 1, False, {}

    def _reading(self):
        if "noisy" in self.habits:
            return self.x + next(_numbers) % 5 * 1e-5
        return self.x if "reuses" in self.habits else self.x.copy()


def cart(*habits, **options):
    return gym.wrappers.TimeLimit(Cart(habits, **options), 10)


def registered(*habits, **options):
    """Its id, and the list of its instances."""
    name, made = f"Cart{next(_numbers)}-v0", []
    make = lambda: made.append(Cart(habits, **options)) or made[-1]  # noqa: E731
    gym.register(name, make, max_episode_steps=10, disable_env_checker=True)
    return name, made


def one_rig():
    position = np.zeros(1, np.float32)
    return lambda: position


def assert_happened(data):
    data = data.with_known_next()
    np.testing.assert_allclose(data.next_observations - data.observations, data.actions[:, :1] / 2, atol=1e-4)


class Imagining:
    """SAC with `Imagination`, in the shape of an agent."""

    def __init__(self, env, **options):
        self.sac, self.callback = SAC("MlpPolicy", env, **QUICK_SAC), Imagination(**options)
        self.predict, self.get_env = self.sac.predict, self.sac.get_env

    def learn(self, steps, callback=None, **options):
        self.sac.learn(steps, [self.callback, *filter(None, [callback])], **options)
        return self

    transitions = property(lambda self: self.callback.transitions)


AGENTS = {"pets": partial(PETS, seed=0), "mbpo": partial(MBPO, "MlpPolicy", **QUICK_SAC), "sac": Imagining}
each_agent = pytest.mark.parametrize("make", AGENTS.values(), ids=AGENTS)


@settings(max_examples=8)
@given(
    st.sets(st.sampled_from(["reuses", "scales", "ends"])),
    st.sampled_from([np.float32, np.float64]),
    st.integers(0, 1000),
)
def test_collect_pets_and_mbpo_store_the_same_transitions(habits, dtype, seed):
    """One seed gives both agents the same random actions, and `collect` is given those and their starts."""
    make = partial(cart, *habits, dtype=dtype)
    pets = PETS(make(), seed=seed).learn(25).transitions
    mbpo = MBPO("MlpPolicy", make(), **QUICK_SAC | {"seed": seed}).learn(25).transitions
    actions, seeds = iter([*pets.actions, *pets.actions]), iter([seed, *[None] * 25])

    class SeededOnce(gym.Wrapper):
        def reset(self, **options):
            return self.env.reset(seed=next(seeds))

    collected = dynuq.collect(SeededOnce(make()), 25, policy=lambda observation: next(actions))
    assert_happened(collected)
    for data in (pets, mbpo):
        assert data.arrays().keys() == collected.arrays().keys()
        for name, array in collected.arrays().items():
            np.testing.assert_allclose(data.arrays()[name], array, atol=1e-5, err_msg=name)


def test_imagination_stores_true_steps_of_an_environment_that_changes_its_arrays():
    assert_happened(Imagining(cart("reuses", "scales")).learn(25).transitions)


@pytest.mark.slow
def test_a_last_observation_that_another_process_has_overwritten_is_unknown():
    envs = SubprocVecEnv([partial(cart, "reuses", "scales")] * 2, start_method="fork")
    data = PETS(envs, seed=0).learn(50).transitions
    envs.close()
    assert_happened(data)
    assert data.next_unknown.sum() == 4


@each_agent
def test_learning_that_was_stopped_goes_on_from_the_true_state(make):
    class Stop(BaseCallback):
        def _on_step(self):
            return self.num_timesteps < 5

    data = make(cart()).learn(50, Stop()).learn(10, reset_num_timesteps=False).transitions
    assert_happened(data)
    assert len(data) == 15


@each_agent
@pytest.mark.filterwarnings("error:Training and eval env")
@pytest.mark.parametrize("through", ["the agent's", "its own"])
def test_an_evaluation_in_the_training_environment_makes_up_no_step(make, through):
    agent = make(env := cart()).learn(5)
    used = agent.get_env() if through == "the agent's" else DummyVecEnv([lambda: env])
    evaluate_policy(agent, used, 1, warn=False)
    agent.learn(20, EvalCallback(used, n_eval_episodes=1, eval_freq=7, warn=False), reset_num_timesteps=False)
    data = agent.transitions
    assert_happened(data)
    assert (data.continues() | data.timeouts).all()


@each_agent
@pytest.mark.parametrize("lost", ["observation", "reward"])
def test_a_value_that_is_not_finite_is_refused_and_learning_can_go_on(make, lost):
    agent = make(cart(lost=lost))
    with pytest.raises(InputError, match=f"returned .*{lost}"):
        agent.learn(20)
    assert_happened(agent.learn(5, reset_num_timesteps=False).transitions)


@pytest.mark.parametrize("name", ["pets", "mbpo"])
def test_predict_chooses_no_action_for_a_lost_reading(name):
    with pytest.raises(InputError, match="not finite"):
        AGENTS[name](cart()).predict(np.float32([np.inf]))


def test_no_policy_is_shown_a_lost_reading():
    class Policy:
        def predict(self, observations, *rest, **named):
            assert np.isfinite(observations).all()
            return np.zeros_like(observations), None

    with pytest.raises(InputError, match="column 0 is nan"):
        dynuq.collect(cart(lost="observation"), 20, policy=Policy())
    with pytest.raises(InputError, match="column 0 is nan"):
        measure_policy([cart(lost="observation")], Policy(), 1, 0)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_gymnasiums_vector_environments_are_refused_by_name(mode):
    with pytest.raises(InputError, match="make_vec_env"):
        PETS(gym.vector.SyncVectorEnv([cart] * 2, autoreset_mode=mode))


@pytest.mark.filterwarnings("ignore:.*AutoresetMode")
@pytest.mark.parametrize("mode", [*gym.vector.AutoresetMode, None])
def test_collect_stores_no_reset_of_a_native_vector_environment(mode):
    def vectorised(num_envs, **options):
        envs = gym.vector.SyncVectorEnv([cart] * 3, autoreset_mode=mode or "SameStep")
        envs.metadata = {"autoreset_mode": mode} if mode else {}
        return envs

    name = f"Cart{next(_numbers)}-v0"
    gym.register(name, Cart, vector_entry_point=vectorised, max_episode_steps=10)
    assert_happened(dynuq.collect(name, 70))


def test_vec_normalize_is_refused():
    with pytest.raises(InputError, match="Leave VecNormalize out"):
        PETS(VecNormalize(DummyVecEnv([cart])))


@pytest.mark.parametrize("colour", [0.0, 1.0])
def test_mbpo_holds_an_action_whose_bounds_are_equal(colour):
    env = cart(bounds=((-1, 0.5), (1, 0.5)))
    agent = AGENTS["mbpo"](env, learning_starts=20, colour=colour, gradient_steps=1, model_settings=SMALL)
    assert (agent.learn(25).transitions.actions[:, 1] == 0.5).all()
    assert all(weights.isfinite().all() for weights in agent.policy.parameters())


@each_agent
def test_the_remedy_for_actions_without_practical_bounds_works(make):
    env = cart(bounds=((-3e38,), (3e38,)))
    with pytest.raises(InputError, match="TransformAction"):
        make(env).learn(1)
    bounded = gym.wrappers.TransformAction(env, lambda a: a, gym.spaces.Box(-1, 1))
    assert_happened(make(bounded).learn(5).transitions)


class Twice(gym.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


class TwiceAndSaysSo(Twice):
    dt = 0.2


@pytest.mark.parametrize(
    ("make", "seconds"),
    [
        (cart, 0.1),
        (lambda: gym.wrappers.ClipReward(cart(), -1, 0), 0.1),
        (lambda: Twice(cart()), None),
        (lambda: TwiceAndSaysSo(cart()), 0.2),
        (partial(gym.make, "CartPole-v1"), 0.02),
        (partial(gym.make, "Hopper-v5"), 0.008),
        (partial(gym.make, "dynuq/ObjectSlide-v0"), 0.1),
        (partial(gym.make, "MountainCar-v0"), None),
    ],
)
def test_transitions_have_the_environments_time_step(make, seconds):
    assert dynuq.collect(make, 5).step_seconds == pytest.approx(seconds)
    assert PETS(make()).learn(5).transitions.step_seconds == pytest.approx(seconds)


def test_a_dt_beside_a_count_of_substeps_is_not_trusted():
    env = Cart()
    env.frame_skip = 4
    assert time_step_of(env) is None


@each_agent
def test_a_dataset_of_another_time_step_is_refused(make):
    with pytest.raises(InputError, match=r"time step of 0\.1 s"):
        make(cart(), data=dynuq.collect(TwiceAndSaysSo(cart()), 30)).learn(1)


def test_a_loaded_agent_refuses_an_environment_of_another_time_step(tmp_path):
    PETS(cart()).learn(5).save(tmp_path / "agent")
    with pytest.raises(InputError, match=r"time step of 0\.2 s"):
        PETS.load(tmp_path / "agent", TwiceAndSaysSo(cart())).learn(1)


def test_control_refuses_a_model_of_another_time_step(cli):
    name, _ = registered()
    data = dynuq.collect(name, 100).replace(step_seconds=0.01)
    dynuq.fit(data, progress=False, **SMALL).save("model.safetensors")
    assert "time step of 0.1 s" in cli(f"control {name} --model model.safetensors").err


class Zeroed(gym.Wrapper):
    """A reset moves nothing, and only zeroes this instance's encoder."""

    def reset(self, **options):
        self.zero = self.unwrapped.x.copy()
        return self.zero - self.zero, {}

    def step(self, action):
        reading, *rest = self.unwrapped.step(action)
        return reading - self.zero, *rest


@pytest.mark.parametrize(
    ("make", "verdict", "most_steps"),
    [
        (lambda rig: cart("reuses", "scales"), Instances.SEPARATE, 7),
        (lambda rig: cart(rig=rig), Instances.SHARED, 7),
        (lambda rig: Zeroed(cart(rig=rig)), Instances.SHARED, 7),
        (lambda rig: cart("noisy", rig=rig), Instances.UNSURE, 0),
        (lambda rig: gym.wrappers.DelayObservation(cart(rig=rig), 3), Instances.SHARED, 17),
    ],
)
def test_a_short_trial_tells_a_rig_from_a_simulator(make, verdict, most_steps):
    first, second = map(make, [one_rig()] * 2)
    assert try_instances(first, lambda: second) is verdict
    assert len(first.unwrapped.actions) + len(second.unwrapped.actions) <= most_steps


@pytest.mark.parametrize("name", ["CartPole-v1", "Hopper-v5", "dynuq/NoisyObjectSlide-v0"])
def test_simulators_keep_their_copies(name):
    assert try_instances(gym.make(name), partial(gym.make, name)) is Instances.SEPARATE


def test_a_rig_whose_port_is_busy_gets_one_instance():
    assert try_instances(cart(), lambda: open("/no/such/port")) is Instances.UNOPENED  # noqa: PTH123, SIM115


@each_agent
def test_a_vector_of_one_rig_is_refused(make):
    with pytest.raises(InputError, match="act on one system"):
        make(DummyVecEnv([partial(cart, rig=one_rig())] * 2)).learn(1)


def test_collect_keeps_a_rig_to_one_process():
    name, made = registered("noisy", rig=one_rig())
    dynuq.collect(name, 40, jobs=2)
    assert [len(each.actions) for each in made] == [40]


@pytest.mark.parametrize("agent", ["pets", "mbpo"])
@pytest.mark.slow
def test_learn_trains_and_evaluates_a_rig_in_one_instance(cli, agent):
    name, made = registered("noisy", rig=one_rig())
    planning = "[planner]\nhorizon = 2" if agent == "pets" else "gradient_steps = 1"
    Path("short.toml").write_text(f"[agent]\nlearning_starts = 30\n{planning}")
    line = f"learn {name} --agent {agent} --config short.toml --steps 60 --members 2 --width 8 --epochs 2"
    assert cli(f"{line} --eval-every 15 --eval-episodes 2 --episodes 2 --out run").status == 0
    data = {"pets": PETS, "mbpo": MBPO}[agent].load("run/agent.zip").transitions
    assert_happened(data)
    assert data.episode_ends().tolist() == [10, 20, 30, 40, 50, 60]
    assert len(made) == 1
    assert "Leave --envs out" in cli(f"{line} --envs 2 --out other").err
    assert "Leave --jobs" in cli(f"{line} --seeds 2 --jobs 2 --out other").err
