import numpy as np
import pytest

import dynuq

EPISODES, STEPS = 100, 30


def episodes(change):
    rng = np.random.default_rng(0)
    states, actions = [rng.uniform(-2, 2, (EPISODES, 1))], rng.uniform(-1, 1, (STEPS, EPISODES, 1))
    for action in actions:
        states.append(states[-1] + change(states[-1], action, rng))
    columns = (np.swapaxes(part, 0, 1).reshape(-1, 1) for part in (states[:-1], actions, states[1:]))
    return dynuq.Transitions(*columns, timeouts=np.arange(EPISODES * STEPS) % STEPS == STEPS - 1)


def verdict(data, mean, variance):
    model = dynuq.from_function(lambda obs, action: (mean(obs, action), variance + 0 * obs), data)
    return " ".join(*dynuq.make_report(model, data).verdicts.values())


@pytest.fixture(scope="module")
def curved():
    return episodes(lambda obs, action, rng: action**2 - 0.3 + rng.normal(0, 0.02, obs.shape))


def test_a_true_model_is_trusted_as_far_as_was_checked(curved):
    text = verdict(curved, lambda obs, action: action**2 - 0.3, 0.02**2)
    assert "7% of that of assuming no change, 7% of that of a linear model" in text
    assert "trusted for 30 steps" in text


def test_a_biased_model_is_trusted_until_the_bias_outgrows_its_bands(curved):
    """With a bias of half a standard deviation a step, the 90% band holds Φ(1.64 - ½√t): 74% at t = 4."""
    text = verdict(curved, lambda obs, action: action**2 - 0.29, 0.02**2)
    assert any(f"for about {steps} steps. After that, its 90% bands" in text for steps in (2, 3, 4, 5))


def test_an_overconfident_model_is_sent_to_be_recalibrated(curved):
    text = verdict(curved, lambda obs, action: action**2 - 0.3, 0.002**2)
    assert "should not be trusted" in text
    assert "too narrow, so run `dynuq calibrate`" in text


def test_a_model_that_has_learned_nothing_is_told_so(curved):
    assert "learned next to nothing" in verdict(curved, lambda obs, action: 0 * obs, 0.1)


def test_a_tie_with_least_squares_is_stated():
    data = episodes(lambda obs, action, rng: action + rng.normal(0, 0.02, obs.shape))
    assert "a linear model does as well" in verdict(data, lambda obs, action: action, 0.02**2)


def test_the_linear_baseline_is_that_of_least_squares_on_other_rows(model):
    data = dynuq.collect("ObjectSlide", 1500, policy="expert", seed=5)
    x = np.column_stack([data.observations, data.actions, np.ones(1500)])
    y, errors = model.targets(data).numpy()[:, 2], []
    for fold in range(5):
        own = np.arange(1500) // 300 == fold
        errors.append(y[own] - x[own] @ np.linalg.lstsq(x[~own], y[~own])[0])
    stored = dynuq.evaluate(model, data).to_json()["baselines"]
    assert stored["linear"]["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-4)
    assert stored["no_change"]["rmse"] == pytest.approx(np.sqrt(np.mean(y**2)), rel=1e-4)


def test_the_page_and_the_printout_open_with_it(curved, tmp_path):
    report = dynuq.make_report(
        dynuq.from_function(lambda obs, action: (action**2, 1 + 0 * obs), curved), curved
    )
    assert str(report).split("- ")[1].startswith("The model has an RMSE of")
    page = report.save(tmp_path).read_text()
    assert page.index("What to try next") < page.index("<table")
