"""Data whose actions follow from the state cannot show what they do."""

import numpy as np
import pytest

import dynuq
from dynuq.evaluation.data_checks.excitation import poor_actions

WEIGHTS = np.random.default_rng(1).normal(size=(4, 16))
CONTROLLERS = {
    "clipped": lambda x, u: np.clip(-4 * x[-1, 0], -1, 1),
    "switching": lambda x, u: -np.sign(x[-1].sum()),
    "network": lambda x, u: np.tanh(x[-1] @ WEIGHTS[:3] + 0.3) @ WEIGHTS[3] / 4,
    "delayed": lambda x, u: -0.5 * x[-4, 0],
    "delayed and clipped": lambda x, u: np.clip(-2 * x[-3, 0], -0.5, 0.5),
    "integrating": lambda x, u: u[-1] - 0.5 * x[-1, 0] + 0.4 * x[-2, 0],
}


def closed_loop(controller, noise=0.0, disturbance=0.2, rows=2000):
    rng, x, u = np.random.default_rng(0), np.zeros((rows + 6, 3)), np.zeros(rows + 5)
    for t in range(5, rows + 5):
        u[t] = controller(x[: t + 1], u[:t]) + noise * rng.normal()
        x[t + 1] = 0.9 * x[t] + np.array([0.3, 0.1, -0.1]) * u[t] + disturbance * rng.normal(size=3)
    return dynuq.Transitions(x[5:-1], u[5:], x[6:])


@pytest.mark.parametrize("name", CONTROLLERS)
def test_a_controller_without_noise_is_cautioned(name):
    assert "action_0 follows from" in poor_actions(dynuq.Task(""), closed_loop(CONTROLLERS[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTROLLERS)
def test_noise_on_the_actions_lifts_the_caution(name):
    assert poor_actions(dynuq.Task(""), closed_loop(CONTROLLERS[name], noise=0.15)) is None


@pytest.mark.parametrize(
    "signal", [lambda t: np.sin(t // 200 * 17.0), lambda t: np.sin(t * t * 3e-5)], ids=["steps", "chirp"]
)
def test_a_slow_input_that_the_state_follows_is_no_feedback(signal):
    assert poor_actions(dynuq.Task(""), closed_loop(lambda x, u: signal(len(u)), disturbance=1e-3)) is None


def test_a_model_keeps_the_caution():
    with pytest.warns(dynuq.DataWarning, match="too poor"):
        model = dynuq.fit(closed_loop(CONTROLLERS["clipped"], rows=800), epochs=1, width=8, progress=False)
    assert "follows from the observation" in model.cautions[0]
