"""References, limits and plans, through a model with a history."""

from collections import deque
from copy import copy
from dataclasses import replace

import numpy as np
import pytest

import dynuq
from dynuq.agents import MBPO, Planner, Tracking

TASK = dynuq.Task("", action_space=dynuq.Space((-1.0,), (1.0,)))


def controlled(planner, steps=40):
    """The outputs of `late_plant`, from step 0."""
    outputs, waiting = [0.0, 0.0], deque([0.0, 0.0])
    for step in range(steps):
        waiting.append(planner.predict(np.array(outputs[-1:]), episode_start=step == 0)[0].item())
        outputs.append(1.6 * outputs[-1] - 0.7 * outputs[-2] + 0.1 * waiting.popleft())
    return np.array(outputs[1:])


@pytest.mark.parametrize(
    "form", [lambda own: own, lambda own: own(np.arange(100))], ids=["function", "array"]
)
def test_a_reference_is_followed_without_lag(late_model, form):
    def reference(steps):
        return 0.5 * np.sin(steps / 4)

    outputs = controlled(Planner(late_model, task=TASK, objective=Tracking({0: form(reference)}), horizon=8))
    assert np.abs(outputs - reference(np.arange(41)))[10:].max() < 0.06  # one step late, it would be 0.125


def test_a_limit_outweighs_the_reference(late_model):
    planner = Planner(late_model, task=TASK, objective=Tracking({"obs_0": 0.8}), limits={0: (None, 0.4)})
    outputs = controlled(planner)
    assert outputs.max() < 0.401
    assert outputs[15:].mean() > 0.33


def test_the_plan_is_returned_with_where_it_leads(late_model):
    planner = Planner(late_model, task=TASK, objective=Tracking({0: 0.3}), horizon=6)
    action, _ = planner.predict(np.zeros(1))
    actions, simulation = planner.planned()
    assert actions[0].item() == pytest.approx(action.item())
    assert simulation.mean[:3, 0].tolist() == pytest.approx([0, 0, 0.1 * action.item()], abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": {"speed": (0, 1)}}, "unknown observation column"),
        ({"limits": {0: 0.5}}, r"\(low, high\)"),
        ({"objective": Tracking({0: np.zeros((5, 2))})}, "one finite number"),
    ],
)
def test_mistakes_are_named(late_model, settings, message):
    with pytest.raises(dynuq.InputError, match=message):
        Planner(late_model, task=TASK, **{"objective": Tracking({0: 0})} | settings).predict(np.zeros(1))


def test_a_new_model_takes_over_the_plans_and_the_memory(late_model):
    kept, swapped = (Planner(late_model, task=TASK, objective=Tracking({0: 0.3}), horizon=6) for _ in "ab")
    for planner in (kept, swapped):
        controlled(planner, steps=3)
    swapped.set_model(copy(late_model))
    assert swapped.predict(np.zeros(1))[0] == kept.predict(np.zeros(1))[0]


def test_a_new_model_is_planned_through_unless_it_has_another_shape(late_model):
    x = np.linspace(-1, 1, 50)
    data = dynuq.Transitions(x, x, 2 * x)
    planner = Planner(
        dynuq.from_function(lambda obs, action: (action, None), data), task=TASK, objective=Tracking({0: 0.5})
    )
    planner.set_model(dynuq.from_function(lambda obs, action: (-action, None), data))
    assert planner.predict(np.zeros(1))[0] < 0
    with pytest.raises(dynuq.InputError, match="Make a new Planner"):
        planner.set_model(late_model)


def test_it_remembers_the_action_that_was_carried_out(late_model):
    told, shown = (Planner(late_model, task=TASK, objective=Tracking({0: 0.3}), horizon=6) for _ in "ab")
    for planner in (told, shown):
        planner.predict(np.zeros(1))
    told.acted([-0.7])
    state = late_model.with_past([[0.0], [0.1]], [[-0.7]])
    assert told.predict(np.array([0.1]))[0] == shown.predict(state)[0]


@pytest.mark.slow
def test_mbpo_imagines_observations_without_their_past():
    settings = {"history": 2, "members": 2, "width": 16, "epochs": 2}
    agent = MBPO("MlpPolicy", "Pendulum-v1", model_settings=settings, rollouts=50, gradient_steps=1)
    assert agent.learn(253).logger.name_to_value["model/rollout_length"] >= 1


def test_bounds_far_from_zero_do_not_round_the_state():
    """In float32, both bounds are the same number."""
    offset, pushes = 5.4e6, np.linspace(-1, 1, 50)
    task = replace(TASK, observation_space=dynuq.Space((offset - 0.2,), (offset + 0.2,), "float64"))
    data = dynuq.Transitions(np.full(50, offset), pushes, offset + 0.02 * pushes)
    model = dynuq.from_function(lambda obs, action: (0.02 * action, None), data)
    planner = Planner(model, task=task, objective=Tracking({0: offset + 0.01}), horizon=1)
    assert planner.predict(np.array([offset]))[0].item() == pytest.approx(0.5, abs=0.05)
