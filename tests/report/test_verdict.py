import re

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import dynuq

EPISODES, STEPS = 100, 30
SMALL = {"members": 2, "width": 16, "layers": 2, "progress": False, "device": "cpu"}


def episodes(change, columns=1, seed=0):
    rng = np.random.default_rng(seed)
    states, actions = [rng.uniform(-2, 2, (EPISODES, columns))], rng.uniform(-1, 1, (STEPS, EPISODES, 1))
    for action in actions:
        states.append(states[-1] + change(states[-1], action, rng))
    arrays = (
        np.swapaxes(part, 0, 1).reshape(EPISODES * STEPS, -1) for part in (states[:-1], actions, states[1:])
    )
    return dynuq.Transitions(*arrays, timeouts=np.arange(EPISODES * STEPS) % STEPS == STEPS - 1)


def stated(data, mean, variance):
    return dynuq.from_function(lambda obs, action: (mean(obs, action), variance + 0 * obs), data)


def text_of(report):
    return " ".join(*report.verdicts.values())


def verdict(data, mean, variance):
    return text_of(dynuq.make_report(stated(data, mean, variance), data))


@pytest.fixture(scope="module")
def curved():
    return episodes(lambda obs, action, rng: action**2 - 0.3 + rng.normal(0, 0.02, obs.shape))


def test_a_true_model_is_trusted_as_far_as_was_checked(curved):
    text = verdict(curved, lambda obs, action: action**2 - 0.3, 0.02**2)
    assert "7% of that of assuming no change, 7% of that of a linear model" in text
    assert "trusted for 30 steps" in text
    assert "than this model" not in text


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
    text = verdict(data, lambda obs, action: action, 0.02**2)
    assert "a linear model does as well" in text
    assert "than this model" not in text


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
    page = report.save(tmp_path, figures=[]).read_text()
    assert page.index("What to try next") < page.index("<table")


def with_a_spin(unit):
    """Two columns follow the action, and the third is a random walk in some unit."""

    def change(obs, action, rng):
        return np.c_[action**2 - 0.3, action, 0 * action] + rng.normal(0, (0.02, 0.02, 1), obs.shape)

    data, units = episodes(change, columns=3), np.array([1, 1, unit])
    return data.replace(
        observations=data.observations * units, next_observations=data.next_observations * units
    )


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_no_columns_unit_decides_the_verdict(unit):
    text = verdict(
        with_a_spin(unit),
        lambda obs, action: torch.cat([action**2 - 0.3, action, 0 * action], dim=1),
        torch.tensor([0.02, 0.02, unit]) ** 2,
    )
    assert "its error is 37% of that of assuming no change" in text
    assert "It predicts obs_2 no better" in text
    assert "trusted for 30 steps" in text
    assert "learned next to nothing" not in text


def test_a_column_that_stands_still_in_the_scored_rows_does_not_decide_the_verdict():
    def data(spin):
        return episodes(
            lambda obs, action, rng: np.c_[action, 0 * action] + rng.normal(0, (0.02, spin), obs.shape), 2
        )

    model = stated(data(1.0), lambda obs, action: torch.cat([action, 0 * action + 1e-5], 1), 0.02**2)
    text = text_of(dynuq.make_report(model, data(0.0), horizon=5))
    assert "trusted for 5 steps" in text
    assert "obs_1" not in text


@pytest.mark.slow
def test_sensor_noise_at_the_first_steps_does_not_decide_the_trust():
    def log(rows, seed):
        rng = np.random.default_rng(seed)
        push = np.repeat(rng.normal(size=rows // 25), 25)
        seen = lfilter([0, 0.05], [1, -0.95], push) + 0.05 * rng.normal(size=rows)
        return dynuq.Transitions(seen[:-1], push[:-1], seen[1:], step_seconds=0.1)

    model = dynuq.fit(log(2000, 0), history=8, linear=True, epochs=5, **SMALL)
    trust = dynuq.make_report(model, log(1000, 1), horizon=25).verdicts["Data"][1]
    assert trust.startswith("It can be trusted from")
    assert "to 25 steps (2.5 s) ahead" in trust


def test_a_swing_that_comes_back_does_not_end_the_trust():
    angle = 2 * np.pi / 10
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) - np.eye(2)
    data = episodes(lambda obs, action, rng: obs @ turn + rng.normal(0, 0.02, obs.shape), columns=2)
    assert "trusted for 30 steps" in verdict(data, lambda obs, action: obs @ torch.tensor(turn).float(), 4e-4)


def test_a_baseline_that_wins_only_far_ahead_is_named():
    data = episodes(lambda obs, action, rng: action + action**2 / 4 + rng.normal(0, 0.02, obs.shape))
    model = stated(data, lambda obs, action: action + action**2 / 4 + 0.03, 0.1**2)
    _, trust, advice = dynuq.make_report(model, data).verdicts["Data"]
    assert re.search(r"A linear model is better than this model at steps \d+ to 30", trust)
    assert "--unroll 30" in advice


def test_a_baseline_that_wins_where_the_object_should_have_rested_is_named():
    """The model is true wherever the block moves, and lets it drift in the other episodes."""
    moves = (np.arange(EPISODES) % 2)[:, None]
    data = episodes(lambda obs, action, rng: np.c_[0 * action, moves * (action + action**2 / 4)], columns=2)
    flag = np.repeat(moves, STEPS)
    before, after = (np.c_[flag, each[:, 1]] for each in (data.observations, data.next_observations))
    task = dynuq.Task("Table", object_position=[1])
    data = data.replace(observations=before, next_observations=after, task=task)

    def mean(obs, action):
        return torch.cat([0 * action, (action + action**2 / 4).where(obs[:, :1] > 0, 0.3)], 1)

    trust = dynuq.make_report(stated(data, mean, 0.02**2), data, horizon=10).verdicts["Table"][1]
    assert trust.startswith("It can be trusted for 10 steps")
    assert "Over all free runs of 10 steps, a linear model has a lower RMSE than this model" in trust


def test_no_baseline_is_worse_than_no_change_when_a_column_seldom_moves():
    """The second column only jitters, but for one episode, so its weight from the other folds is wild."""

    def change(obs, action, rng):
        size = np.where(np.arange(EPISODES) == 50, 1.0, 1e-6)[:, None]
        return np.c_[
            action + rng.normal(0, 0.1, action.shape), size * rng.normal(size=action.shape) - obs[:, 1:]
        ]

    data = episodes(change, columns=2)
    data = data[np.arange(len(data)) % STEPS > 0]
    (record,) = dynuq.make_report(stated(data, lambda obs, action: 0 * obs, 1.0), data).records
    for score in ("rmse", "horizon_rmse"):
        errors = {name: own[score] for name, own in record["baselines"].items()}
        assert max(errors["linear"], errors["linear_history"]) < 0.4 * errors["no_change"]


def pushed(gain=1.0, noise=0.05, seed=0):
    return episodes(
        lambda obs, action, rng: gain * action - obs / 4 + rng.normal(0, noise, obs.shape), seed=seed
    )


@pytest.fixture(scope="module")
def pushed_model():
    return dynuq.fit(pushed()[:1000], epochs=40, **SMALL)


@pytest.mark.parametrize(
    ("change", "advised"), [({}, False), ({"gain": 0.85}, True), ({"noise": 0.2}, True)], ids=str
)
def test_further_training_is_advised_once_the_system_has_changed(pushed_model, change, advised):
    advice = dynuq.make_report(pushed_model, pushed(**change, seed=1), horizon=2).verdicts["Data"][-1]
    assert ("init=model" in advice) == advised
    assert "dynuq calibrate" not in advice


def test_further_training_mends_a_changed_system(pushed_model):
    further = dynuq.fit(pushed(0.85, seed=2)[:1000], init=pushed_model, epochs=40, progress=False)
    assert dynuq.evaluate(further, pushed(0.85, seed=1)).rmse == pytest.approx(0.05, rel=0.1)


@pytest.fixture(scope="module")
def seldom_moving():
    """A report on an object that moves in the last ten episodes alone, which the model does not expect."""
    moves = (np.arange(EPISODES) >= 90)[:, None]
    data = episodes(lambda obs, action, rng: np.c_[action, moves * (1 + action**2)], columns=2)
    data = data.replace(task=dynuq.Task("Table", observation_names=["hand", "block"], object_position=[1]))
    return dynuq.make_report(stated(data, lambda obs, action: torch.cat([action, 0 * action], 1), 1e-4), data)


def test_the_rollouts_figure_shows_the_coverage_that_the_text_judges(seldom_moving):
    coverage = seldom_moving.figure("rollouts").axes[1].lines[-1].get_ydata()
    assert coverage.tolist() == seldom_moving.records[0]["rollouts"]["moving"]["coverage"]["0.9"]


def test_the_free_runs_figure_shows_motion_under_the_columns_names(seldom_moving):
    panels = seldom_moving.figure("free_runs").axes
    assert [axes.get_title() for axes in panels] == ["block", "hand"]
    assert np.ptp(panels[0].lines[0].get_ydata()) > 20
    assert panels[0].get_legend().get_texts()[0].get_text() == "recorded"
