"""The data outranks the declared environment."""

import warnings
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import dynuq
from dynuq import DataWarning, InputError, Space, Task, Transitions
from dynuq.agents import ModelEnv, Planner
from dynuq.envs import get_task
from dynuq.tasks.resolve import ENV_IDS
from dynuq.tasks.screen import screen


class Negated(gym.Wrapper):
    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        return obs, -reward, *rest


class Counting(gym.Wrapper):
    def step(self, action):
        self.steps = getattr(self, "steps", 0) + 1
        return self.env.step(action)


def line(actions=None, bounds=(-1.0, 1.0)):
    """The state moves by half of the action, and leaves its declared bounds."""
    rng = np.random.default_rng(0)
    obs, push = rng.uniform(-3, 3, 2000), rng.uniform(-1, 1, 2000) if actions is None else actions
    task = Task("line", observation_space=Space(bounds[:1], bounds[1:]), action_space=Space((-1.0,), (1.0,)))
    return Transitions(obs, push, obs + push / 2, rewards=-obs, task=task)


def step_from(model, data, state, action, **options):
    env = ModelEnv(model, data, members="mean", max_episode_steps=9, **options)
    env.reset(options={"state": state})
    return env.step(action)


@pytest.mark.parametrize("name", ENV_IDS)
def test_a_stock_environment_bears_out_its_task(name):
    data = dynuq.collect(name, 300)
    assert screen(data, data.task).disagreements == []


@pytest.mark.parametrize(
    "wrap", [Negated, gym.wrappers.NormalizeReward, lambda env: gym.wrappers.RepeatAction(env, 4)]
)
def test_collect_gives_no_built_in_task_to_an_environment_that_acts_otherwise(wrap):
    with pytest.warns(DataWarning, match="its reward is off"):
        data = dynuq.collect(wrap(gym.make("Pendulum-v1")), 600)
    assert (data.task.name, data.task.time_limit) == ("Pendulum-v1", data.episode_ends()[0])


def test_a_wrapper_that_changes_nothing_keeps_the_task():
    assert dynuq.collect(Counting(gym.make("Pendulum-v1")), 300).task.name == "Pendulum"


@pytest.mark.parametrize("named", [{}, {"task": "Pendulum"}])
def test_a_contradicted_reward_is_learned_and_stays_so_in_the_file(quick_fit, tmp_path, named):
    data = dynuq.collect("Pendulum-v1", 3000)
    data = data.replace(rewards=-data.rewards)
    with pytest.warns(DataWarning, match="'Pendulum': its reward"):
        quick_fit(data, epochs=20).save(tmp_path)
    with warnings.catch_warnings(action="error"):
        model = dynuq.DynamicsModel.load(tmp_path)
        reward = step_from(model, data, data.observations[50], data.actions[50], **named)[1]
    assert reward == pytest.approx(data.rewards[50], abs=1.0)
    assert Planner(model, **named).task.reward is None


def test_a_model_that_cannot_follow_its_starts_says_so(quick_fit):
    data = dynuq.collect("Pendulum-v1", 600)
    with pytest.warns(DataWarning, match="train a model on it"):
        ModelEnv(quick_fit(data), data.replace(rewards=-data.rewards))


def test_a_users_own_reward_holds_where_it_is_passed(quick_fit):
    data = dynuq.collect("Pendulum-v1", 600)
    own = Task("mine", reward=lambda obs, action, next_obs, goal: action[..., 0])
    with pytest.warns(DataWarning, match="function stays"):
        assert step_from(quick_fit(data), data, data.observations[0], [0.5], task=own)[1] == 0.5


@pytest.mark.slow
def test_a_changed_threshold_moves_the_ending(quick_fit):
    env = gym.make("CartPole-v1")
    env.unwrapped.theta_threshold_radians = 0.5
    with pytest.warns(DataWarning, match="episodes that go on"):
        data = dynuq.collect(env, 4000, task="CartPole")
        model = quick_fit(data, epochs=30)
    assert [step_from(model, data, [0, 0, angle, 1.5], 1)[2] for angle in (0.25, 0.52)] == [False, True]


def test_a_changed_goal_radius_is_no_bad_reading_and_keeps_the_planning_cost(slide):
    wider = (np.abs(slide.next_observations[:, 2] - slide.desired_goals[:, 0]) <= 0.51) - 1.0
    assert screen(slide.replace(rewards=wider), slide.task).task.overruled == ("reward", "success")


def test_declared_bounds_hold_only_if_the_data_keeps_them(quick_fit):
    with pytest.warns(DataWarning, match="observation column 0 runs from"):
        model = quick_fit(line(), epochs=20)
    assert step_from(model, line(), [2.5], [0.0])[0] == pytest.approx([2.5], abs=0.1)
    kept = line(bounds=(-3.5, 3.5))
    assert step_from(quick_fit(kept, epochs=20), kept, [3.4], [1.0])[0] == [3.5]


def test_actions_beyond_their_declared_bounds_are_not_clipped(quick_fit):
    data = line(np.random.default_rng(1).uniform(-3, 3, 2000), bounds=(-9.0, 9.0))
    with pytest.warns(DataWarning, match="action column 0"):
        assert step_from(quick_fit(data, epochs=20), data, [0.0], [2.0])[0] == pytest.approx([1.0], abs=0.1)


def test_false_derived_columns_angles_and_time_limits_are_dropped(slide, quick_fit):
    claimed = replace(slide.task, derived={3: (2, 0)}, angles=(0,), time_limit=10)
    with pytest.warns(DataWarning):
        task = quick_fit(slide, task=claimed).task
    assert (task.derived, task.angles, task.time_limit) == ({}, (), 30)


def test_an_action_outside_a_discrete_space_is_refused(quick_fit):
    data = line(np.random.default_rng(0).integers(-1, 2, 2000))
    data = data.replace(task=Task("line", action_space=Space((-1,), (1,), "int64", discrete=True)))
    model = quick_fit(data)
    for use in (
        lambda: step_from(model, data, [0.0], 2),
        lambda: model.predict([0.0], [0.5]),
        lambda: quick_fit(data.replace(actions=data.actions + 1)),
    ):
        with pytest.raises(InputError, match="whole numbers from -1 to 1"):
            use()


def test_columns_in_other_places_are_refused_and_other_columns_are_named(quick_fit):
    def named(*names):
        values = np.random.default_rng(len("".join(names))).normal(size=(3, 100, 2))
        return Transitions(*values, task=Task("", observation_names=names))

    model = quick_fit(named("pos", "vel"))
    with pytest.raises(InputError, match="'vel' where the model has 'pos'"):
        dynuq.evaluate(model, named("vel", "temp"))
    with pytest.warns(DataWarning, match="other columns"):
        dynuq.evaluate(model, named("pos", "temp"))


def test_hoppers_approximate_reward_is_overruled_by_a_real_change():
    data = dynuq.collect(gym.make("Hopper-v5", healthy_reward=0.8), 500, task="Hopper")
    assert screen(data, get_task("Hopper")).task.overruled[-2:] == ("reward", "success")


def test_further_training_starts_anew_where_the_data_has_outgrown_the_model(quick_fit):
    def moving(gain, seed):
        obs, push = np.random.default_rng(seed).normal(size=(2, 2000, 2))
        return Transitions(obs, push, obs + [1, gain] * np.tanh(push))

    test = moving(1, seed=1)
    for gain in (0, 1e-6):
        further = quick_fit(moving(1, seed=0), init=quick_fit(moving(gain, seed=2), physics=False))
        new = quick_fit(moving(1, seed=0), physics=False)
        assert torch.equal(*(each.predict(test.observations, test.actions).mean for each in (further, new)))
    start = quick_fit(moving(1, seed=0), epochs=20)
    calmer = quick_fit(moving(1e-6, seed=2), init=start, epochs=1, learning_rate=1e-9)
    torch.testing.assert_close(
        *(each.predict(test.observations, test.actions).mean for each in (calmer, start)), atol=1e-3, rtol=0
    )
