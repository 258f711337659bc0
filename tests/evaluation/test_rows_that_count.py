"""Scores, checks and `inspect` take the sound rows of a dataset, in its own precision and at its own step."""

import numpy as np
import pytest
import torch

import dynuq
from dynuq import DataWarning, InputError, Transitions
from dynuq.evaluation import detect_shift, evaluate_rollouts
from dynuq.evaluation.data_checks.familiarity import Familiarity

ROW, LAST = 300, 599


def drive(seed=0, offset=0.0, step_seconds=0.1):
    """A position that moves by millimetres, and its speed."""
    rng = np.random.default_rng(seed)
    push, states = rng.uniform(-1, 1, (LAST + 1, 1)), np.zeros((LAST + 2, 2))
    for t, (action,) in enumerate(push):
        states[t + 1] = states[t] @ [[1, 0], [1e-3, 0.8]] + (0, action) + rng.normal(0, (1e-4, 0.05))
    states[:, 0] += offset
    return Transitions(states[:-1], push, states[1:], rewards=-(push[:, 0] ** 2), step_seconds=step_seconds)


def fitted(data):
    return dynuq.fit(data, members=2, width=16, layers=1, epochs=10, device="cpu", progress=False)


@pytest.fixture(scope="module")
def driver():
    return fitted(drive())


def spoilt(name, row, value, weightless=False):
    data = drive(seed=1)
    array = getattr(data, name).copy()
    array.reshape(len(data), -1)[row, 0] = value
    return data.replace(**{name: array}, sample_weights=np.arange(len(data)) != row if weightless else None)


def without(row):
    return drive(seed=1)[np.arange(LAST + 1) != row]


def numbers(model, data):
    (record,) = dynuq.make_report(model, data, other=data, horizon=3).records
    return {name: record[name] for name in ("n", "rmse", "ll", "baselines", "learned", "rollouts", "auroc")}


@pytest.mark.parametrize(("name", "row"), [("observations", 0), ("actions", ROW), ("rewards", ROW)])
def test_a_placeholder_changes_a_report_as_leaving_its_row_out_does(driver, name, row):
    with pytest.warns(DataWarning, match="count in no score"):
        found = numbers(driver, spoilt(name, row, -99999))
    assert found == numbers(driver, without(row))


def test_a_row_of_weight_zero_counts_in_no_score(driver):
    assert numbers(driver, spoilt("actions", ROW, 0.123, weightless=True)) == numbers(driver, without(ROW))


@pytest.mark.filterwarnings("ignore::dynuq.DataWarning")
def test_the_report_names_the_rows_that_it_left_out(driver):
    data = spoilt("actions", ROW, -99999).replace(sample_weights=np.arange(LAST + 1) > 1)
    assert (
        "3 rows are left out of the scores and the baselines. Rows with bad readings: 300. "
        "Rows of weight 0: 0 and 1."
    ) in dynuq.make_report(driver, data, horizon=1).findings["Data"]


def test_a_placeholder_makes_no_action_familiar():
    assert Familiarity(spoilt("actions", ROW, -99999)).is_outside(np.array([[0.0, 0.0, 50.0]])).all()


def test_a_placeholder_does_not_contradict_a_task():
    task = dynuq.Task("Drive", reward=lambda obs, action, next_obs, goal: -(action[..., 0] ** 2))
    assert dynuq.envs.check_task(task, spoilt("actions", ROW, -99999)) is None


@pytest.mark.filterwarnings("ignore::dynuq.DataWarning")
def test_inspect_describes_the_sound_rows_and_the_time_step(cli):
    spoilt("actions", ROW, -99999).save("data.npz")
    facts = cli("inspect data.npz --json").json
    assert facts["columns"][2]["min"] == without(ROW).actions.min()
    assert (facts["rows_left_out"], facts["suspicious_rows"]) == (1, [ROW])
    assert facts["step_seconds"] == 0.1


@pytest.mark.parametrize(
    "score", [dynuq.evaluate, evaluate_rollouts, dynuq.make_report, lambda m, d: detect_shift(m, drive(), d)]
)
def test_data_of_another_time_step_is_refused(driver, score):
    with pytest.raises(InputError, match=r"time step of 0\.01 s"):
        score(driver, drive(seed=1, step_seconds=0.01))


@pytest.mark.slow
def test_a_large_offset_changes_no_score():
    def report(offset):
        def exact(obs, action):
            change = torch.cat([1e-3 * obs[:, 1:], action - 0.2 * obs[:, 1:]], dim=1)
            return change, torch.tensor([1e-4, 0.05]).double().square().expand_as(change)

        data = drive(offset=offset)
        return dynuq.make_report(dynuq.from_function(exact, data, dtype=torch.float64), data, horizon=10)

    near, far = report(0.0), report(5e6)
    assert far.verdicts == near.verdicts
    drawn = [each.figure("free_runs").axes[0].lines[1].get_ydata() for each in (near, far)]
    np.testing.assert_allclose(drawn[1] - 5e6, drawn[0], atol=1e-7)


def test_inspect_shows_the_range_of_a_column_with_a_large_offset(cli):
    data = drive(offset=5e6)
    data.save("data.npz")
    line = next(line for line in cli("inspect data.npz").out.splitlines() if line.startswith("obs_0"))
    assert float(line.split()[2]) == pytest.approx(data.observations[:, 0].max(), abs=1e-3, rel=0)


def test_inspect_names_a_heading_and_takes_its_change_the_short_way(cli):
    turn = np.random.default_rng(0).uniform(0, 20, 1000)
    heading = np.append(0, turn.cumsum()) % 360
    Transitions(heading[:-1], turn, heading[1:]).save("data.npz")
    facts = cli("inspect data.npz --json").json
    assert facts["wrapping_columns"] == {"obs_0": [0, 360]}
    assert facts["action_effect"] == pytest.approx(1)


@pytest.mark.slow
def test_a_system_without_actions_is_inspected_and_reported(cli):
    data = drive().replace(actions=None)
    data.save("data.npz")
    assert cli("inspect data.npz --json").json["action_size"] == 0
    report = dynuq.make_report(fitted(data), drive(seed=1).replace(actions=None), horizon=3)
    assert report.records[0]["baselines"]["linear"]["rmse"] == pytest.approx(0.41, rel=0.1)
