from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import dynuq
from dynuq import InputError
from dynuq._support.devices import threads
from dynuq.agents import CEM, ICEM, MPPI, Planner
from dynuq.agents.planning.coloured_noise import colouring
from dynuq.collectors.experts import strike
from dynuq.envs import get_task
from dynuq.envs.making import make_env
from dynuq.envs.video import Recorder
from dynuq.jobs.agents.measure import measure_policy


def search(optimizer, optimum):
    seen = []

    def cost(plans):
        seen.append((plans - optimum).square().sum((2, 3)))
        return seen[-1]

    best = optimizer(cost, torch.zeros_like(optimum), torch.Generator().manual_seed(0))[:, :1]
    return best, torch.cat(seen, dim=1).amin(1)


@pytest.mark.parametrize("kind", [ICEM, CEM, MPPI])
def test_finds_each_problems_known_optimum_within_bounds(kind):
    optimum = torch.tensor([[0.3, -0.2, 0.5], [2.0, -0.6, 0.0]]).view(2, 1, 3, 1)
    best, _ = search(kind(candidates=400, iterations=8), optimum)
    torch.testing.assert_close(best, optimum.clamp(-1, 1), atol=0.08, rtol=0)


def test_icem_returns_the_best_plan_it_saw():
    optimum = torch.full((2, 1, 6, 2), 0.4)
    best, least = search(ICEM(), optimum)
    torch.testing.assert_close((best - optimum).square().sum((1, 2, 3)), least)


@pytest.mark.parametrize("colour", [0, 1, 2])
def test_noise_has_unit_variance_and_its_power_law(colour):
    noise = torch.randn(4000, 32, generator=torch.Generator().manual_seed(0)) @ colouring(32, colour).T
    power = torch.fft.rfft(noise).abs().square().mean(0)[1:]
    assert noise.std() == pytest.approx(1, abs=0.03)
    assert np.polyfit(np.log(np.arange(1, 17)), power.log(), 1)[0] == pytest.approx(-colour, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"optimizer": "mppi"}, {"particles": 4}])
@pytest.mark.slow
def test_balances_the_real_pole_under_evaluate_policy(default_pole_model, options):
    env = Monitor(gym.make("InvertedPendulum-v5", max_episode_steps=40))
    env.reset(seed=0)
    assert evaluate_policy(Planner(default_pole_model, **options), env, 1)[0] == 40  # at random, about 6


@pytest.mark.slow
def test_plans_discrete_actions(quick_fit):
    planner = Planner(quick_fit(dynuq.collect("CartPole", 3000), epochs=30, width=32))
    data = dynuq.collect("CartPole", 70, policy=planner)
    assert not data.terminals.any() and {*data.actions[:, 0]} == {0, 1}


def test_nothing_is_earned_after_a_particle_terminates(pole_model):
    """Pushing hard pays most for a step, and ends the episode."""
    task = replace(
        get_task("InvertedPendulum"),
        reward=lambda obs, action, next_obs, goal: 4 + action[..., 0],
        terminated=lambda obs, action, next_obs, goal: action[..., 0] > 1,
    )
    pushes = [
        Planner(pole_model, task=each, horizon=4).predict(np.zeros(4))[0].item()
        for each in (task, replace(task, terminated=None))
    ]
    assert pushes[0] <= 1 < 2 < pushes[1]


def test_an_objective_is_told_whether_the_episode_goes_on_after_the_plan(pole_model):
    """The last step's push ends the episode, which the steps' weights cannot show."""
    task = dynuq.Task("pushing", terminated=lambda obs, action, next_obs, goal: action[..., 0] > 1)

    def objective(run):
        return -(run.going_on * (4 + run.actions[0, :, 0])).mean(0)

    action, _ = Planner(pole_model, task=task, objective=objective, horizon=1).predict(np.zeros(4))
    assert 0.8 < action.item() <= 1


def test_penalty_keeps_plans_where_the_members_agree(pole_model):
    wide = dynuq.Space((-30.0,), (30.0,))  # the data's actions are within ±3
    task = dynuq.Task(
        "pushing", action_space=wide, reward=lambda obs, action, next_obs, goal: action[..., 0] / 100
    )
    bold, careful = (
        Planner(pole_model, task=task, horizon=1, penalty=penalty).predict(np.zeros(4))[0].item()
        for penalty in (0, 10)
    )
    assert abs(careful) < 5 and bold > 25


def test_a_batch_gets_each_rows_own_action(pole_model):
    task = replace(
        get_task("InvertedPendulum"),
        cost=lambda obs, action, next_obs, goal: (action[..., 0] - 20 * obs[..., 1]).abs(),
    )
    actions, _ = Planner(pole_model, task=task, horizon=1).predict(
        np.array([[0, 0.1, 0, 0], [0, -0.05, 0, 0]])
    )
    np.testing.assert_allclose(actions, [[2], [-1]], atol=0.05)


@pytest.mark.slow
def test_as_a_collectors_policy_it_does_not_depend_on_jobs(model):
    planner = Planner(model, ICEM(candidates=10, iterations=1), horizon=3)
    with threads(2):  # as on most machines, while each worker has one
        one, two = (dynuq.collect("ObjectSlide", 90, policy=planner, jobs=jobs) for jobs in (1, 2))
    assert one.fingerprint() == two.fingerprint() and one.actions.std() > 0.1


@pytest.mark.slow
def test_control_reports_the_real_environment_and_saves_a_video(cli, model):
    model.save("run/model.safetensors")
    line = "control ObjectSlide --model run --episodes 2 --horizon 3 --json"
    plain, filmed = cli(line).json, cli(f"{line} --video out.gif").json
    assert plain["returns"] == filmed["returns"]
    assert plain["episodes"] == 2
    assert plain["mean_return"] == np.mean(plain["returns"]) and Image.open("out.gif").n_frames > 10


def test_success_is_the_environments_at_the_last_step():
    """The expert succeeds. A block that is struck too hard passes through the goal, which does not count."""

    class Scripted:
        def predict(self, observation, state, episode_start, deterministic):
            self.episode = getattr(self, "episode", 0) + episode_start[0]
            goal = observation["desired_goal"] + (0 if self.episode <= 3 else 9)
            return strike(observation | {"desired_goal": goal}), None

    measured = measure_policy([make_env("ObjectSlide")], Scripted(), episodes=4, seed=0)
    assert measured["success_rate"] == 0.75


def test_final_weight_counts_the_last_step_so_many_times(pole_model):
    seen = []

    def optimizer(cost, guesses, generator):
        seen.append(cost(torch.tensor([[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]).view(1, 2, 3, 1)))
        return guesses

    task = dynuq.Task("effort", cost=lambda obs, action, next_obs, goal: action[..., 0])
    Planner(
        pole_model,
        optimizer,
        task=replace(task, terminated=lambda obs, *_: obs[..., 0] > 99),
        horizon=3,
        final_weight=5,
    ).predict(np.zeros(4))
    assert seen[0].tolist() == [[3.0, 15.0]]


@pytest.mark.slow
def test_recording_leaves_a_mujoco_trajectory_alone(fetch, monkeypatch):
    """Fetch's `render` disturbs the simulation before it draws, so the drawing can be left out."""
    monkeypatch.setenv("MUJOCO_GL", "osmesa")
    env = make_env("FetchPickAndPlace", render=True)
    monkeypatch.setattr(env.unwrapped.mujoco_renderer, "render", lambda mode: np.zeros((2, 2, 3), np.uint8))

    def last_state(env, after_step=lambda: None):
        env.reset(seed=0)
        return [(env.step(action)[0]["observation"], after_step()) for action in fetch.actions[:20]][-1][
            0
        ].tolist()

    assert last_state(Recorder(env)) == last_state(env) != last_state(env, env.render)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Pendulum-v1 --model run", "does not match"),
        ("ObjectSlide --model object.safetensors", "--target state"),
        ("ObjectSlide --model run --planner mpp", "Did you mean 'mppi'"),
        ("ObjectSlide --model run --horizon 0", "horizon must be"),
        ("ObjectSlide --model run --episodes 0", "episodes must be"),
        ("ObjectSlide --model run --video out.mp4", "out.gif"),
    ],
)
def test_control_refuses_with_the_fix(cli, model, slide, quick_fit, line, message):
    model.save("run/model.safetensors")
    quick_fit(slide, target="object", epochs=1).save("object.safetensors")
    result = cli(f"control {line}")
    assert result.status == 2 and message in result.err


def test_a_goal_task_needs_the_goal(model):
    with pytest.raises(InputError, match="dictionary"):
        Planner(model).predict(np.zeros(4))


@pytest.mark.parametrize(("noise_penalty", "expected"), [(0.0, 1.0), (5.0, 0.0)])
def test_the_noise_penalty_keeps_a_plan_from_steps_that_may_go_either_way(noise_penalty, expected):
    """Moving right pays, and any move to the right is noisy."""
    x = np.random.default_rng(0).normal(size=(200, 1))
    task = dynuq.Task(
        "Line",
        action_space=dynuq.Space((-1.0,), (1.0,)),
        cost=lambda obs, action, after, goal: -after[..., 0],
    )
    model = dynuq.from_function(
        lambda obs, action: (action, action.clamp(min=0) ** 2), dynuq.Transitions(x, x, 2 * x)
    )
    planner = Planner(model, task=task, horizon=1, noise_penalty=noise_penalty)
    assert planner.predict(np.zeros(1))[0] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("name", ["model", "pole_model"])
def test_replayed_costs_are_those_of_torch(request, name):
    """An objective of the user's is never replayed, even if it is the default's twin."""
    model, seen = request.getfixturevalue(name), []
    observation = {"observation": np.full((2, 4), 0.1), "desired_goal": np.array([[0.5], [0.7]])}

    def optimizer(cost, guesses, generator):
        seen.append(cost(2 * torch.rand(2, 30, 4, 1, generator=generator) - 1))
        return guesses

    for objective in (None, lambda run: run.costs.mean(0)):
        planner = Planner(model, optimizer, objective=objective, horizon=4, final_weight=1)
        for planner.penalty in (1.0, 50.0):
            planner.predict(observation)
    torch.testing.assert_close(seen[:2], seen[2:], rtol=1e-4, atol=1e-4)
