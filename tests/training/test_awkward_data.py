import numpy as np
import pytest
import torch

import dynuq
from dynuq.jobs.inspect import describe_dataset

RNG = np.random.default_rng(0)
STATE, PUSH = RNG.normal(size=(2, 2000, 2))
CHANGE = 0.1 * (PUSH - 0.5 * STATE)
WIDE = RNG.normal(size=(2000, 8)) @ RNG.normal(size=(8, 400))
STEPS = RNG.integers(-3, 4, (2000, 2))
ONES = np.ones((2000, 1))

CASES = {
    "constant columns": (
        np.hstack([1e-8 * STATE, 7 * ONES]),
        np.hstack([PUSH, ONES]),
        np.hstack([1e-8 * CHANGE, 0 * ONES]),
    ),
    "scales of 1e-8 and 1e8": (STATE * [1e-8, 1e8], PUSH * [1e8, 1e-8], CHANGE * [1e-8, 1e8]),
    "a large offset": (1e9 + 1e-2 * STATE, PUSH, 1e-2 * CHANGE),
    "integer actions": (STATE, STEPS, 0.1 * STEPS),
    "unsigned states that fall": ((10 + STEPS[::-1]).astype(np.uint8), STEPS, STEPS),
    "boolean actions": (STATE, STEPS > 0, 0.1 * (STEPS > 0)),
    "fewer rows than a batch": (STATE[:100], PUSH[:100], CHANGE[:100]),
    "400 dimensions": (WIDE, PUSH, 0.1 * (PUSH[:, :1] - WIDE)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_it_trains_and_beats_no_change_in_every_column(case, quick_fit):
    obs, actions, change = CASES[case]
    train, test = dynuq.Transitions(obs, actions, (obs + change).astype(obs.dtype)).split((4, 1))
    model = quick_fit(train, epochs=150 if len(obs) < 256 else 30, width=64)
    scores, unchanged = dynuq.evaluate(model, test), np.sqrt(np.mean(change**2, axis=0))
    assert (np.sqrt(np.mean(scores.residuals**2, axis=0)) <= 0.4 * unchanged).all() and np.isfinite(scores.ll)
    assert torch.isfinite(model.step(test.observations, test.actions)).all()


@pytest.mark.parametrize("size", [{"width": 10**6}, {"members": 10**9}, {"layers": 10**9}])
def test_a_network_too_large_for_memory_is_refused(slide, size):
    with pytest.raises(dynuq.InputError, match="GB of memory"):
        dynuq.fit(slide, **size)


def test_inspect_finds_constant_columns_and_idle_actions():
    obs, actions, change = CASES["constant columns"]
    facts = describe_dataset(dynuq.Transitions(obs, actions, obs + change))
    assert facts["constant_columns"] == ["obs_2", "action_2"] and facts["actions_have_effect"] is True
    assert (
        describe_dataset(dynuq.Transitions(obs, actions[::-1], obs + change))["actions_have_effect"] is False
    )
    assert describe_dataset(dynuq.Transitions(STATE, -STATE, 0.9 * STATE))["actions_have_effect"] is None
