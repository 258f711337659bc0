"""What `learn` leaves in its folder, under the default settings."""

from pathlib import Path

import numpy as np
import pytest

import dynuq
from dynuq.agents import MBPO, PETS
from dynuq.experiments import learning, measuring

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
