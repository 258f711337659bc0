from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy import stats
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_checker import check_env as check_sb3_env

import dynuq
from dynuq import DynamicsModel, InputError, Task, Transitions
from dynuq.agents import ModelEnv, ModelVectorEnv, SB3ModelEnv
from dynuq.envs.making import make_env

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|render modes)")


def plain(data, **extra):
    return Transitions(**data.arrays() | extra)


@pytest.mark.parametrize("name", ["ObjectSlide", "FetchReach", "Pendulum", "CartPole", "Acrobot-v1"])
def test_passes_both_checkers_with_the_real_spaces_and_time_limit(name, quick_fit):
    data, real = dynuq.collect(name, 600), make_env(name)
    env = ModelEnv(quick_fit(data), data)
    check_env(env)
    check_sb3_env(env)
    assert (env.observation_space, env.action_space) == (real.observation_space, real.action_space)
    env.reset(seed=0)
    truncations = [env.step(data.actions[0])[3] for _ in range(min(real.spec.max_episode_steps, 50))]
    assert truncations[-1] == (real.spec.max_episode_steps <= 50) and not any(truncations[:-1])


def test_follows_the_real_environment_to_its_end(pole, pole_model):
    real, env = gym.make("InvertedPendulum-v5"), ModelEnv(pole_model, pole, members="mean")
    env.reset(seed=0, options={"state": real.reset(seed=99)[0]})
    for _ in range(4):
        actual, imagined = (each.step(np.array([1.5], np.float32)) for each in (real, env))
        np.testing.assert_allclose(imagined[0][:2], actual[0][:2], atol=0.01)
        assert imagined[1:4] == actual[1:4]
    assert actual[2]


@pytest.mark.parametrize("options", [{}, {"uncertainty": False}, {"members": "episode"}])
def test_steps_are_draws_from_the_predictive_distribution(slide, model, options):
    envs, state = ModelVectorEnv(model, slide, 3001, **options), [-3.0, 1.0, -2.0, 0.0]
    envs.reset(seed=0, options={"state": state})
    after, _, _, _, info = envs.step(np.full((3001, 1), 0.5))
    prediction = model.predict(state, [0.5])
    for ranks in prediction.cdf(after["observation"] - state).T:
        assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert ("uncertainty" in info) == options.get("uncertainty", True)


@pytest.mark.parametrize(("members", "kept"), [("episode", 1.0), ("step", 1 / 3)])
def test_a_member_is_kept_for_an_episode_or_a_step(slide, model, members, kept):
    parameters = torch.zeros_like(model.ensemble.parameters)
    bias = model.ensemble.network.layers(parameters)[-1].bias
    bias[:, 0, 0], bias[..., 4:] = torch.tensor([-1.0, 0.0, 1.0]), -40  # each moves the agent its own way
    marked = replace(model, ensemble=replace(model.ensemble, parameters=parameters))
    envs = ModelVectorEnv(marked, slide, 600, members=members)
    positions = [envs.reset(seed=0, options={"state": [-3, 0, 0, 0]})[0]["observation"][:, 0]]
    positions += [envs.step(np.zeros((600, 1)))[0]["observation"][:, 0] for _ in range(2)]
    assert np.isclose(*np.diff(positions, axis=0), atol=1e-3).mean() == pytest.approx(kept, abs=0.06)


def test_uncertainty_is_reported_penalised_and_truncates(pole, pole_model):
    def step(state, **options):
        env = ModelEnv(pole_model, pole, members="mean", **options)
        env.reset(seed=0, options={"state": state})
        return env.step([0.0])

    near, far = [0, 0, 0, 0], [5, 0, 20, 0]
    _, reward, _, _, info = step(near)
    typical = pole_model.ensemble.targets.std[0, 0]
    variance = pole_model.predict(np.zeros(4), [0.0]).variance
    assert info["uncertainty"] == pytest.approx((variance / typical**2).mean().sqrt().item(), rel=1e-4)
    assert step(near, penalty=2.0)[1] == pytest.approx(reward - 2 * info["uncertainty"])
    limit = 3 * info["disagreement"]
    assert [step(state, max_disagreement=limit)[3] for state in (near, far)] == [False, True]


def test_a_row_that_blows_up_ends_alone_and_is_counted(pole, pole_model):
    envs = SB3ModelEnv(pole_model, pole, 2)
    envs.set_options([{}, {"state": [0, 0, 1e30, 0]}])
    envs.reset()
    after, rewards, done, infos = envs.step(np.zeros((2, 1)))
    assert done.tolist() == [False, True] and rewards.tolist() == [1, 0] and envs.blown_up == 1
    assert infos[1]["blown_up"] and infos[1]["TimeLimit.truncated"] and np.abs(after).max() < 1


def test_each_vector_face_resets_in_its_librarys_way(slide, model):
    gym_envs, sb3_envs = (
        face(model, slide, 2, max_episode_steps=2) for face in (ModelVectorEnv, SB3ModelEnv)
    )
    sb3_envs.seed(0)
    first = sb3_envs.reset()
    np.testing.assert_array_equal(first["observation"], gym_envs.reset(seed=0)[0]["observation"])
    for _ in range(2):
        last, _, _, truncated, _ = gym_envs.step(np.ones((2, 1)))
        fresh, _, done, infos = sb3_envs.step(np.ones((2, 1)))
    assert truncated.all() and done.all() and infos[1]["TimeLimit.truncated"]
    np.testing.assert_array_equal(infos[1]["terminal_observation"]["observation"], last["observation"][1])
    restarted, rewards, _, truncated, info = gym_envs.step(np.ones((2, 1)))
    assert not (rewards.any() or truncated.any() or info["_uncertainty"].any())
    for start in (first, fresh, restarted):
        assert not start["observation"][:, 1].any()


def test_her_relabels_goals_unchanged(slide, model):
    agent = SAC(
        "MultiInputPolicy",
        SB3ModelEnv(model, slide, 2),
        replay_buffer_class=HerReplayBuffer,
        learning_starts=60,
        buffer_size=200,
        policy_kwargs={"net_arch": [8]},
        seed=0,
    ).learn(70)
    batch = agent.replay_buffer.sample(200)
    reached = (batch.next_observations["achieved_goal"] - batch.observations["desired_goal"]).abs() <= 0.5
    assert torch.equal(batch.rewards, reached.float() - 1) and reached.any() and not reached.all()


@pytest.mark.slow
def test_without_a_task_reward_and_termination_are_learned_and_stored(pole, quick_fit, tmp_path):
    rewards = pole.next_observations[:, 2] - pole.actions[:, 0] ** 2
    data = plain(pole, rewards=rewards)
    quick_fit(data, epochs=60, width=32).save(tmp_path)
    envs = ModelVectorEnv(DynamicsModel.load(tmp_path), data, 500, start_anywhere=True)
    envs.reset(seed=0)
    actions = np.random.default_rng(0).uniform(-2.9, 2.9, (500, 1))
    after, paid, terminated, _, _ = envs.step(actions)
    assert np.abs(paid - (after[:, 2] - actions[:, 0] ** 2)).mean() < 0.05 * rewards.std()
    assert np.mean(terminated == (np.abs(after[:, 1]) > 0.2)) > 0.97 and terminated.mean() > 0.08


def test_own_task_gives_the_reward_for_bare_arrays(pole, quick_fit):
    data = Transitions(pole.observations, pole.actions, pole.next_observations)
    model = quick_fit(data)
    with pytest.raises(InputError, match="task="):
        ModelEnv(model, data)
    env = ModelEnv(
        model, data, task=Task("mine", reward=lambda obs, action, next_obs, goal: next_obs[..., 0])
    )
    env.reset(seed=0)
    after, reward, *_ = env.step([1.0])
    assert reward == after[0] and env.action_space.high[0] == data.actions.max()


def test_what_cannot_simulate_or_does_not_match_is_refused(slide, pole, model, quick_fit):
    with pytest.raises(InputError, match="--target state"):
        ModelEnv(quick_fit(slide, target="object"), slide)
    with pytest.raises(InputError, match="does not match"):
        ModelEnv(model, pole)
    with pytest.raises(InputError, match="desired_goals"):
        ModelEnv(model, plain(slide, desired_goals=None))
