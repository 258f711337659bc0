"""A planner's problems, shared out among processes."""

import multiprocessing
import pickle
from dataclasses import replace

import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import dynuq
from dynuq._support.children import WorkerLostError
from dynuq._support.devices import threads
from dynuq._support.forking import Fork, can_fork
from dynuq.agents import PETS, Planner

pytestmark = pytest.mark.skipif(not can_fork(), reason="this machine does not fork")


@pytest.fixture
def forks():
    """With three threads, a function that gives the processes which the test has started."""
    others = {*multiprocessing.active_children()}
    with threads(3):
        yield lambda: {*multiprocessing.active_children()} - others


@pytest.fixture(scope="module")
def swings():
    return dynuq.collect("Pendulum-v1", 400)


@pytest.fixture(scope="module")
def models(swings, quick_fit):
    return [quick_fit(swings, seed=seed) for seed in range(2)]


def test_they_choose_the_same_actions_as_the_settings_and_the_model_change(models, swings, forks):
    def actions(planner):
        first = planner.predict(swings.observations[:70:10])[0]
        planner.penalty = 50.0
        second = planner.predict(swings.observations[1:71:10])[0]
        planner.set_model(models[1])
        return np.stack([first, second, planner.predict(swings.observations[2:72:10])[0]])

    alone, shared = actions(Planner(models[0])), Planner(models[0])
    assert not forks()
    with shared.helpers:
        np.testing.assert_allclose(actions(shared), alone, atol=1e-4)
        pickle.loads(pickle.dumps(shared)).predict(swings.observations[:8])
        assert len(forks()) == 2
    assert not forks()


def test_a_users_cost_stays_in_the_users_process(models, swings, forks):
    rows = []

    def cost(obs, action, next_obs, goal):
        rows.append(obs.shape[2])
        return -next_obs[..., 0]

    planner = Planner(models[0], {"iterations": 1}, task=replace(models[0].task, cost=cost))
    with planner.helpers:
        planner.predict(swings.observations[:8])
        assert not forks() and rows == [8 * 98]


def test_a_killed_one_is_an_error(models, swings, forks):
    planner = Planner(models[0])
    with planner.helpers:
        planner.predict(swings.observations[:8])
        for each in forks():
            each.kill()
        with pytest.raises(WorkerLostError, match="planning process was killed"):
            planner.predict(swings.observations[:8])


def test_a_search_after_an_interrupted_one_reads_no_stale_answer(models, swings, forks, monkeypatch):
    def interrupt(fork):
        raise KeyboardInterrupt

    planner, rows, starts = Planner(models[0]), swings.observations[:80:10], np.ones(8)
    expected = planner.predict(rows, None, starts)[0]
    with planner.helpers:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Fork, "answer", interrupt)
            planner.predict(swings.observations[100:108], None, starts)
        np.testing.assert_allclose(planner.predict(rows, None, starts)[0], expected, atol=1e-4)


def test_pets_has_them_while_it_learns_and_not_after_an_error(swings, forks):
    class Failing(BaseCallback):
        def _on_step(self):
            raise ZeroDivisionError(len(forks()))

    small = {"members": 2, "width": 8, "epochs": 1}
    agent = PETS(make_vec_env("Pendulum-v1", 8), data=swings, model_settings=small, seed=0)
    with pytest.raises(ZeroDivisionError, match=r"^2$"):
        agent.learn(8, Failing())
    assert not forks()
