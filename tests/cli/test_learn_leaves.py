"""What `learn` leaves in its folder, under the default settings."""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import dynuq
from dynuq.agents import MBPO, PETS
from dynuq.jobs.agents import learn as learning, measure as measuring

STATES = np.float32([[1, 0, 0], [0, 1, 2], [-1, 0, -3]])
SETTINGS = {
    "pets": "[planner]\nhorizon = 2\nnoise_penalty = 5.0\noptimizer = {candidates = 12, iterations = 1}",
    "mbpo": "[agent]\ngradient_steps = 1\ntrain_freq = 25\nbatch_size = 16\npolicy_kwargs = {net_arch = [8]}",
}


def actions_of(agent):
    return agent.predict(STATES, None, np.ones(3, bool), deterministic=True)[0]


@pytest.fixture
def evaluated(monkeypatch):
    """The policy's actions at each evaluation, by its steps. That of step 500 is made the best."""
    seen = {}

    def measure(envs, agent, episodes, first=measuring.TEST_EPISODES, **rest):
        seen["final" if first == measuring.TEST_EPISODES else agent.num_timesteps] = actions_of(agent)
        score = -abs(agent.num_timesteps - 500.0)
        return {"episodes": episodes, "mean_return": score, "success_rate": None, "ms_per_step": 0.0}

    monkeypatch.setattr(learning, "measure_policy", measure)
    return seen


@pytest.mark.parametrize(("kind", "options"), [(MBPO, ""), (PETS, "--eval-every 250 --envs 1")])
@pytest.mark.slow
def test_it_leaves_the_best_policy_with_a_calibrated_model_and_resumes_from_the_latest(
    cli, evaluated, kind, options
):
    name = kind.__name__.lower()
    Path("quick.toml").write_text(SETTINGS[name])
    line = f"learn Pendulum --agent {name} --config quick.toml --members 2 --width 8 --epochs 2 --out run"
    result = cli(f"{line} {options} --steps 600 --json").json
    agent, latest = kind.load("run/agent.zip"), evaluated.pop(600)
    assert (result["policy_steps"], result["real_steps"], len(agent.transitions)) == (500, 600, 600)
    assert not np.array_equal(evaluated[500], latest)
    np.testing.assert_array_equal(evaluated["final"], evaluated[500])
    np.testing.assert_array_equal(actions_of(agent), evaluated[500])

    model = dynuq.DynamicsModel.load("run")
    assert model.calibration_fingerprint is not None
    assert agent.dynamics.calibration_fingerprint == model.calibration_fingerprint
    assert not np.isin(model.seen["recalibration"].hashes, model.seen["training"].hashes).any()

    assert cli(f"{line} {options} --steps 600 --json --resume").json == result
    np.testing.assert_array_equal(evaluated[600], latest)


class Drift(gym.Env):
    observation_space, action_space, gain = gym.spaces.Box(-99, 99, (1,)), gym.spaces.Box(-1, 1, (1,)), 0.1

    def reset(self, *, seed=None, options=None):
        self.x = np.ones(1, np.float32)
        return self.x, {}

    def step(self, action):
        self.x = self.x + self.gain * action
        return self.x, -abs(self.x.item()), False, False, {}


@pytest.fixture
def drift(cli, monkeypatch):
    monkeypatch.setitem(gym.registry, "Drift-v0", EnvSpec("Drift-v0", Drift, max_episode_steps=5))
    monkeypatch.setattr(learning, "save_figure", lambda *given: None)
    Path("quick.toml").write_text("[agent]\nlearning_starts = 20\n" + SETTINGS["pets"])
    line = "learn Drift-v0 --config quick.toml --members 2 --width 8 --epochs 2 --episodes 1 --steps 25"
    return lambda more="": cli(f"{line} --no-calibrate --out run {more}")


def files():
    return sorted(str(path.relative_to("run")) for path in Path("run").rglob("*") if path.is_file())


def test_a_resume_refuses_other_rewards_other_dynamics_and_other_evaluations(drift, monkeypatch):
    (start := dynuq.collect("Drift-v0", 20)).save("start.npz")
    start.replace(rewards=-start.rewards).save("other.npz")
    assert drift("--data start.npz").status == 0
    finished = files()
    assert "other rewards" in drift("--data other.npz --resume").err
    assert "--eval-episodes" in drift("--data start.npz --eval-episodes 3 --resume").err
    monkeypatch.setattr(Drift, "gain", 0.2)
    assert "other dynamics" in drift("--data start.npz --resume").err
    assert files() == finished


def test_a_stopped_run_leaves_no_earlier_result_beside_its_agent(drift, monkeypatch):
    drift()
    monkeypatch.setattr(learning, "measure_policy", lambda *given, **named: sys.exit(9))
    drift("--steps 30 --resume")
    assert files() == ["agent.zip", "evaluations.csv", "learning_curve.csv"]


@pytest.mark.slow
def test_a_stopped_overwrite_of_a_study_leaves_none_of_the_old_seeds(drift, monkeypatch):
    drift("--seeds 2 --jobs 1")
    finished = files()
    assert drift("--seeds 2 --jobs 1 --overwrite --steps 5").status == 2
    assert files() == finished
    monkeypatch.setattr(learning, "measure_policy", lambda *given, **named: sys.exit(9))
    drift("--seeds 2 --jobs 1 --overwrite --width 4")
    assert files() == ["beta-nll-0.5-seed0/agent.zip", "beta-nll-0.5-seed0/learning_curve.csv"]


def test_collect_resumes_only_with_the_policy_and_the_environment_that_it_began_with(cli, drift, monkeypatch):
    line = "collect Drift-v0 --transitions 20 --out data.npz --resume"
    assert [cli(line).status, cli(line).status] == [0, 0]
    monkeypatch.setattr(Drift, "gain", 0.2)
    assert "has changed" in cli(line).err
