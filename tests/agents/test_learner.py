"""A model keeps up with the steps that it is given, with no agent around it."""

import subprocess
import sys

import numpy as np
import pytest

from dynuq.agents import ModelLearner

SMALL = {"members": 2, "width": 8, "layers": 1, "epochs": 2}

ADAPTING = """
import sys
import numpy as np
import dynuq
from dynuq.agents import ModelLearner

states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 300, 1))
settings = {"members": 1, "width": 16, "layers": 1, "epochs": 150, "calibrate": False}
model = dynuq.fit(dynuq.Transitions(states, actions, states + actions), progress=False, **settings)
learner = ModelLearner(model=model, model_settings={"epochs": 150}, refit_every=300)
for state, action in zip(states, actions):
    learner.add(state, action, state + action / 2, 0.0)
    learner.update()
assert "stable_baselines3" not in sys.modules
print(*(each.predict([0.0], [0.8]).mean.item() for each in (model, learner.model)))
"""


def add_steps(learner, count, env=0):
    rng = np.random.default_rng([learner.real_steps, env])
    for state, action in rng.uniform(-1, 1, (count, 2, 1)):
        learner.add(state, action, state + action, 0.0, env=env)


@pytest.mark.slow
def test_it_adapts_a_model_without_sb3():
    printed = subprocess.run([sys.executable, "-c", ADAPTING], capture_output=True, text=True, check=True)
    before, after = map(float, printed.stdout.split())
    assert before == pytest.approx(0.8, abs=0.1)
    assert after == pytest.approx(0.4, abs=0.1)


def test_it_refits_when_due_and_from_new_weights_once_the_data_has_doubled():
    learner, fits = ModelLearner(model_settings=SMALL, refit_every=30), []
    add_steps(learner, 50)
    for _ in range(16):
        add_steps(learner, 10)
        if learner.update():
            fits.append((learner.real_steps, learner.rows_at_new_weights))
    assert fits == [(60, 60), (90, 60), (120, 120), (150, 120), (180, 120), (210, 120)]


def test_no_row_changes_sides_while_several_environments_add_theirs():
    learner = ModelLearner()
    for env in range(3):
        add_steps(learner, 21, env)
    early, held_out = learner.transitions.observations, learner.held_out.observations
    for env in range(3):
        add_steps(learner, 14, env)
    learner.settle()
    assert np.intersect1d(early, learner.held_out.observations).tolist() == sorted(held_out.ravel())


def test_it_copies_a_step_and_ends_an_episode_where_the_next_starts_elsewhere():
    learner, state = ModelLearner(), np.zeros(1)
    for start in (0, 1, 5, 6):
        state[:] = start
        learner.add(state, 1.0, state + 1, 0.0)
    assert learner.transitions.observations.ravel().tolist() == [0, 1, 5, 6]
    assert learner.transitions.episode_ends().tolist() == [2, 4]
