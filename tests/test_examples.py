"""The examples, shortened, against the real packages."""

import runpy
from functools import partial
from pathlib import Path

import gymnasium
import pytest
from conftest import ROOT
from stable_baselines3 import SAC

import dynuq

pytestmark = pytest.mark.slow

SMALL_SEARCH = {"candidates": 16, "elites": 4, "iterations": 1}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(
        dynuq, "fit", partial(dynuq.fit, epochs=30, members=2, width=32, progress=False), raising=False
    )
    return lambda name: runpy.run_path(Path(__file__).parents[1] / f"examples/{name}.py")["main"]


def test_ppo_trained_in_the_model_outlasts_random_actions(example):
    assert example("ppo_in_a_model")(transitions=3000, steps=8000, episodes=3) > 25  # they last about 6


def test_sac_with_her_learns_from_the_real_environments_rewards(example, monkeypatch):
    """Reaching goals takes minutes, so this checks what the agent is fed."""
    agents, learn = [], SAC.learn
    monkeypatch.setattr(SAC, "learn", lambda agent, steps: agents.append(agent) or learn(agent, steps))
    example("sac_her_in_a_model")(transitions=2000, steps=1200, episodes=1)
    batch, real = agents[0].replay_buffer.sample(500), gymnasium.make("FetchReach-v4").unwrapped
    goals = (batch.next_observations[key].numpy() for key in ("achieved_goal", "desired_goal"))
    assert (
        batch.rewards[:, 0].numpy() == real.compute_reward(*goals, None)
    ).all() and batch.rewards.std() > 0.1


def test_pytorch_mppi_swings_the_pendulum_up(example):
    assert example("with_pytorch_mppi")() > -400  # hanging costs over 1,000


def test_mbrl_libs_model_env_prefers_the_push_that_saves_the_pole(example):
    pytest.importorskip("mbrl")
    left, still, right = example("with_mbrl_lib")()
    assert left < still < right


@pytest.mark.parametrize(
    ("name", "sizes"), [("layernorm_network", {}), ("model_from_elsewhere", {"steps": 1000})]
)
def test_a_users_own_model_gets_a_report_and_swings_up(name, sizes, tmp_path, monkeypatch):
    monkeypatch.setenv("DYNUQ_FIGURES", "pit")
    monkeypatch.setattr(dynuq.agents, "Planner", partial(dynuq.agents.Planner, optimizer=SMALL_SEARCH))
    main = runpy.run_path(ROOT / f"examples/{name}.py")["main"]
    assert main(transitions=3000, episodes=1, out=tmp_path, **sizes) > -400  # random actions get about -1,200
    assert "Pendulum" in (tmp_path / "report.html").read_text()


def test_a_late_pendulum_tracks_a_sine_within_its_limit(example):
    error, beyond = example("track_with_delay")(transitions=2000, steps=60)
    assert error < 0.1  # the sine itself has an RMS of 0.4
    assert beyond < 0.05


def test_lqr_balances_the_real_pole(monkeypatch):
    monkeypatch.setattr(dynuq, "fit", partial(dynuq.fit, members=2, width=32, calibrate=False), raising=False)
    assert runpy.run_path(ROOT / "examples/lqr_from_linearize.py")["main"](episodes=1) == 1000


def test_a_prior_helps_beyond_the_training_range(example):
    without, with_prior = example("known_physics")(episodes=50)
    assert with_prior < without / 2


def test_ipopt_swings_the_real_pendulum_up():
    main = runpy.run_path(ROOT / "examples/mpc_with_casadi.py")["main"]
    assert main(transitions=2000, episodes=1, steps=80) > -400  # hanging for as long costs about 700


def test_a_planner_that_adapts_to_a_load_tracks_as_well_as_before(example, tmp_path, monkeypatch):
    monkeypatch.setattr(dynuq.agents, "Planner", partial(dynuq.agents.Planner, optimizer={"iterations": 1}))
    found = example("adapt_to_a_load")(transitions=2000, third=40, figure=tmp_path / "errors.png")
    assert 0 < found["alarms"][0] <= 20
    assert found["adapted"] < min(1.5 * found["before"], found["stale"] / 1.5)
