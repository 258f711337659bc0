from itertools import groupby

import numpy as np
import pytest
import torch

from dynuq import InputError, Space
from dynuq.agents import Exploration, Planner
from dynuq.agents.online.exploration import Explorer

BOX = Space((0.0, -2.0), (10.0, 2.0))


def explored(settings, space=BOX, planned=((5.0, 0.0),), steps=4000, episode=10**9):
    explore, planned = Explorer(Exploration(**settings), space, 1, [0]), np.array(planned)
    return np.concatenate([explore(planned, np.array([step % episode == 0])) for step in range(steps)])


def test_a_burst_holds_one_action_of_the_stated_size_for_the_stated_steps():
    actions = explored({"bursts": 0.1, "burst_steps": (2, 4), "burst_size": (0.5, 1)})
    lengths = [len([*run]) for action, run in groupby(map(tuple, actions)) if action != (5, 0)][:-1]
    assert {*lengths} == {2, 3, 4}
    assert sum(lengths) / len(actions) == pytest.approx(0.3 / 1.2, abs=0.04)
    np.testing.assert_allclose([actions.min(0), actions.max(0)], [[2.5, -2], [7.5, 2]], atol=0.1)


def test_a_burst_ends_with_its_episode():
    actions = explored({"bursts": 1, "burst_steps": (9, 9)}, steps=12, episode=3)
    assert [len([*run]) for _, run in groupby(actions[:, 0])] == [3] * 4


def test_noise_is_a_share_of_half_the_range():
    np.testing.assert_allclose(explored({"noise": 0.1}).std(0), [0.5, 0.2], rtol=0.05)


def test_discrete_actions_stay_discrete():
    actions = explored({"bursts": 0.5, "noise": 0.3}, Space((1,), (3,), "int64"), [2], steps=300)
    assert actions.dtype == np.int64 and {*actions} == {1, 2, 3}


def test_a_bonus_draws_the_planner_to_where_the_members_disagree(pole, pole_model):
    def spread(exploration):
        settings = {"horizon": 1, "penalty": 1.0, "objective": lambda each: 0 * each.costs.mean(0)}
        actions, _ = Planner(pole_model, **exploration.planner_settings(settings)).predict(states)
        return (pole_model.predict(states, actions).epistemic / pole_model.target_std**2).mean(-1)

    states = pole.observations[:20]
    assert torch.all(spread(Exploration(bonus=1.0)) > spread(Exploration()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bursts": 9}, "bursts must be"),
        ({"burst_steps": 3}, "burst_steps must be"),
        ({"burst_steps": (3, 2)}, "least, most"),
        ({"noise": "some"}, "noise must be"),
        ({"burst": 0.1}, "bursts"),
        ({"burst_size": (1, 1, 1)}, "one for each action"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        Explorer(Exploration.of(settings), BOX, 1, [0])


def test_the_penalties_are_lifted_while_learning_and_kept_for_evaluation():
    usual = {"penalty": 2.0, "noise_penalty": 50.0}
    assert Exploration(noise_penalty=0.0).planner_settings(usual) == {"penalty": 2.0, "noise_penalty": 0.0}
    assert Exploration().planner_settings(usual) == usual
