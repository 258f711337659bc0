"""A past is made up only as far as the data bears it out."""

import numpy as np
import pytest
from conftest import late_plant

import dynuq
from dynuq import DataWarning, Transitions
from dynuq.agents import Planner, Tracking

SMALL = {"members": 2, "width": 32, "layers": 2, "progress": False}


@pytest.fixture(scope="module")
def servo(tmp_path_factory):
    """It rests at (u - 1500) / 400, and answers one step late."""
    rng, x = np.random.default_rng(0), np.zeros(3001)
    u = np.repeat(rng.uniform(1100, 1900, 1000), 3)
    for t in range(1, 3000):
        x[t + 1] = 0.9 * x[t] + (u[t - 1] - 1500) / 4000 + 0.001 * rng.normal()
    path = tmp_path_factory.mktemp("servo") / "model.safetensors"
    dynuq.fit(Transitions(x[:-1], u, x[1:]), history=2, linear=True, epochs=10, **SMALL).save(path)
    return dynuq.DynamicsModel.load(path)


@pytest.mark.parametrize("place", [0.0, 0.5])
def test_the_first_action_at_rest_is_the_one_that_holds_the_system(servo, place):
    task = dynuq.Task("rig", action_space=dynuq.Space((1100.0,), (1900.0,)))
    planner = Planner(servo, objective=Tracking({0: place}), task=task, horizon=4)
    action = planner.predict(np.array([place]), episode_start=True)[0][0]
    assert action == pytest.approx(1500 + 400 * place, abs=60)


def recording(rng):
    u, x, speed = rng.normal(size=150), np.zeros(151), 0.0
    for t in range(150):
        speed = 0.95 * speed + 0.1 * (u[t] - x[t])
        x[t + 1] = x[t] + 0.1 * speed + 1e-5 * rng.normal()
    return Transitions(x[50:-1], u[50:], x[51:])


def test_recordings_that_begin_in_motion_are_not_taken_to_begin_at_rest():
    rng = np.random.default_rng(0)
    val, test, *logs = (recording(rng) for _ in range(14))
    model = dynuq.fit(Transitions.join(logs), val, history=1, linear=True, epochs=10, **SMALL)
    assert dynuq.evaluate(model, test).rmse < 3e-5


def test_episodes_that_begin_at_rest_are_learned_from_their_first_step():
    data = late_plant(episodes=4)
    model = dynuq.fit(data, late_plant(seed=1), history=2, linear=True, epochs=1, **SMALL)
    assert model.features.past.usable(data).tolist() == list(range(len(data)))


def test_mirrors_work_with_a_history():
    """Pushed one way only, a symmetric plant shows the other way through its mirror."""
    rng, x = np.random.default_rng(0), np.zeros(1501)
    u = rng.uniform(0, 1, 1500)
    for t in range(1, 1500):
        x[t + 1] = 0.5 * x[t] + np.tanh(2 * u[t - 1])
    task = dynuq.Task("plant", physics=dynuq.Physics(mirrors=[dynuq.Mirror([0], [0])]))
    model = dynuq.fit(Transitions(x[:-1], u, x[1:]), task=task, history=1, epochs=30, **SMALL)
    assert dynuq.evaluate(model, Transitions(-x[:-1], -u, -x[1:])).rmse < 0.08


def test_training_further_says_when_it_starts_from_new_weights():
    obs, u = np.random.default_rng(0).normal(size=(2, 300))
    still = dynuq.fit(Transitions(obs, u, obs + 1e-4 * u), epochs=1, **SMALL)
    with pytest.warns(DataWarning, match="has new weights"):
        dynuq.fit(Transitions(obs, u, obs + u), init=still, epochs=1, progress=False)


def test_training_further_says_when_it_changes_nothing():
    obs, u = np.random.default_rng(0).normal(size=(2, 300))
    val = Transitions(obs[:100], u[:100], obs[:100] + u[:100])
    first = dynuq.fit(Transitions(obs[100:], u[100:], obs[100:] + u[100:]), val, epochs=60, **SMALL)
    with pytest.warns(DataWarning, match="did not improve init"):
        dynuq.fit(
            Transitions(obs[100:], u[100:], obs[100:] - u[100:]), val, init=first, epochs=20, progress=False
        )
