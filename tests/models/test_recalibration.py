import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import integrate, stats

import dynuq
from dynuq.agents import ICEM, ModelVectorEnv, Planner
from dynuq.agents.online.refits import config_of
from dynuq.distributions import Gaussian, Prediction, StudentT
from dynuq.models.networks.recalibration import KNOTS, Recalibration

SMALL = "--epochs 4 --members 2 --width 16 --device cpu"


@pytest.fixture(scope="module")
def parts():
    return dynuq.collect("ObjectSlide", 18_000, policy="expert", seed=1).split((1, 1), seed=0)


@pytest.fixture(scope="module")
def calibrated(model, parts):
    return dynuq.calibrate(model, parts[0], effort=0.2)


@given(st.floats(2.1, 200), st.floats(1e-3, 1e3))
def test_student_t_is_scipys(df, scale):
    ours = StudentT(*(torch.full((4000,), value, dtype=torch.float64) for value in (1.0, scale**2, df)))
    theirs, samples = stats.t(df, 1.0, scale), ours.sample(torch.Generator().manual_seed(0))
    np.testing.assert_allclose(ours.log_prob(samples), theirs.logpdf(samples), atol=1e-9)
    np.testing.assert_allclose(ours.cdf(samples), theirs.cdf(samples))
    assert ours.variance[0] == pytest.approx(theirs.var()) and stats.kstest(samples, theirs.cdf).pvalue > 1e-3


@given(st.integers(0, 2**32))
def test_any_recalibration_keeps_the_mean_the_floor_and_a_total_of_one(seed):
    rng, floor = np.random.default_rng(seed), 0.04
    members = Gaussian(
        torch.tensor(rng.normal(size=(3, 1, 1))), torch.tensor(floor + rng.exponential(size=(3, 1, 1)))
    )
    repair = Recalibration(torch.tensor([[-1.0], [1.0]]), torch.tensor(rng.uniform(-6, 1, (3, KNOTS, 1))))
    after = Prediction(repair(members, torch.tensor(floor, dtype=torch.float64)))
    assert after.mean.item() == pytest.approx(members.mean.mean().item())
    grid = np.sinh(np.linspace(-10, 10, 20_001))
    log_density = after.log_prob(grid[:, None, None])[:, 0]
    assert integrate.trapezoid(log_density.exp(), grid) == pytest.approx(1, abs=1e-4)
    assert log_density.max() <= -0.5 * math.log(math.tau * floor)


def test_it_repairs_coverage_on_fresh_rows_and_keeps_the_mean(model, calibrated, parts):
    before, after = (dynuq.evaluate(each, parts[1]) for each in (model, calibrated))
    assert after.rmse == pytest.approx(before.rmse) and after.ll > before.ll + 0.1
    assert after.calibration_error < 0.75 * before.calibration_error


@pytest.mark.slow
def test_no_row_passes_the_floors_ceiling(quick_fit):
    x = np.random.default_rng(0).normal(size=(2000, 1))
    data = dynuq.Transitions(x, x, x + (x > 1.5))
    model = quick_fit(data, calibrate=True, epochs=100, loss="nll")
    ceiling = -0.5 * math.log(math.tau * model.ensemble.floor.min())
    assert ceiling - 4 < model.predict(x, x).log_prob(model.targets(data)).max() <= ceiling


def test_it_is_stored_and_replaced_not_stacked(model, calibrated, parts, tmp_path):
    calibrated.save(tmp_path)
    loaded, ll = dynuq.DynamicsModel.load(tmp_path), dynuq.evaluate(calibrated, parts[1]).ll
    assert (
        dynuq.evaluate(loaded, parts[1]).ll == ll and loaded.calibration_fingerprint == parts[0].fingerprint()
    )
    again, once = (dynuq.calibrate(each, parts[0][:900], effort=0.05) for each in (loaded, model))
    assert dynuq.evaluate(again, parts[1]).ll == pytest.approx(dynuq.evaluate(once, parts[1]).ll)


def test_steps_rollouts_and_environments_all_draw_from_it(model, calibrated, slide):
    before, after = (
        each.predict(slide.observations, slide.actions).variance[:, 2] for each in (model, calibrated)
    )
    most_changed = int((before / after).argmax())
    row, count, generator = slide[most_changed : most_changed + 1], 6000, torch.Generator().manual_seed(0)
    obs, action = (torch.tensor(x).expand(count, -1) for x in (row.observations, row.actions))
    envs = ModelVectorEnv(calibrated, row, count)
    envs.reset(seed=0)
    rollout = calibrated.stepper().rollout(obs[:2000], action[None, :2000], generator)
    for after in (
        calibrated.step(obs, action, generator=generator),
        torch.tensor(envs.step(action.numpy())[0]["observation"]),
        rollout[1].flatten(0, 1),
    ):
        own, raw = (each.predict(obs, action).cdf(after - obs)[:, 2] for each in (calibrated, model))
        assert stats.kstest(own, "uniform").pvalue > 1e-3 > stats.kstest(raw, "uniform").pvalue


@pytest.mark.slow
def test_the_command_uses_the_validation_part_and_never_the_others(cli, slide):
    slide.save("data.npz")
    cli(f"train data.npz --out run --no-calibrate {SMALL}")
    scores = cli("calibrate run --out better --json").json
    assert scores["after"]["ll"] > scores["before"]["ll"]
    cli("calibrate run --data data.npz --out named.safetensors")
    cli(f"train data.npz --out at_once --effort 0.05 {SMALL}")
    validation = slide.split((70, 15, 15), seed=0)[1].fingerprint()
    for path in ("better", "named.safetensors", "at_once"):
        assert dynuq.DynamicsModel.load(path).calibration_fingerprint == validation
    assert [run["recalibrated"] for run in cli("evaluate run better --json").json] == [False, True]
    assert "flatters" in cli("evaluate better --part val").err and Path("better/history.csv").exists()
    assert "--overwrite" in cli("calibrate run --out run").err


def test_an_mse_model_is_refused(slide, quick_fit):
    with pytest.raises(dynuq.InputError, match="no variance"):
        dynuq.calibrate(quick_fit(slide, loss="mse"), slide)


@pytest.mark.slow
def test_comparisons_agents_and_the_papers_recipes_go_without_unless_asked(slide):
    small = {"epochs": 1, "members": 1, "width": 4, "progress": False}
    for asked in ({}, {"calibrate": True, "effort": 0.05}):
        report = dynuq.compare(*slide[:900].split(), losses=["mm"], seeds=1, **small, **asked)
        assert ("MM recalibrated" in str(report)) == bool(asked)
        assert config_of(asked).calibrate == bool(asked)
    for preset in ("paper", "paper-fetch"):
        assert dynuq.fit(slide, preset=preset, **small).ensemble.recalibration is None


@pytest.mark.slow
def test_it_helps_on_a_thousand_rows(parts, slide):
    train, val = slide[:1000].split((85, 15))
    raw = dynuq.fit(train, val, members=2, width=32, epochs=100, calibrate=False, progress=False)
    before, after = (dynuq.evaluate(each, parts[1]).ll for each in (raw, dynuq.calibrate(raw, val)))
    assert after > before


def test_one_row_far_beyond_any_validation_row_costs_few_nats(model, calibrated, slide):
    before, after = (each.predict(slide.observations[:1], slide.actions[:1]) for each in (model, calibrated))
    wild = before.mean + 1e3 * before.variance.sqrt()
    assert before.log_prob(wild) < -1e5
    assert after.log_prob(wild) > -500


def test_it_never_quiets_members_that_disagree_about_an_unfamiliar_state(model, calibrated):
    far = ([[50.0, 80.0, -70.0, 90.0]], [[0.0]])
    assert (calibrated.predict(*far).epistemic >= 0.999 * model.predict(*far).epistemic).all()


@pytest.mark.parametrize("particles", [0, 1])
def test_a_planner_shows_each_row_to_one_member(slide, quick_fit, particles):
    rows = []

    def prior(obs, action):
        rows.append(len(obs))
        return 0 * obs

    model = quick_fit(slide[:900], prior=prior, members=3, effort=0.01, calibrate=True)
    start = {"observation": slide.observations[0], "desired_goal": slide.desired_goals[0]}
    rows.clear()
    Planner(model, ICEM(candidates=10, iterations=1), horizon=1, particles=particles).predict(start)
    assert rows == [3 * 12]  # the candidates, the mean and the last plan


def test_training_rows_do_not_narrow_the_intervals(slide, quick_fit):
    train, val = slide.split((3, 1))
    model = quick_fit(train, val)
    with pytest.warns(dynuq.DataWarning, match="left out"):
        mixed = dynuq.calibrate(model, dynuq.Transitions.join([val, train]), effort=0.05)
    variances = [
        each.predict(val.observations, val.actions).variance
        for each in (mixed, dynuq.calibrate(model, val, effort=0.05))
    ]
    torch.testing.assert_close(*variances)
    with pytest.raises(dynuq.InputError, match="Use validation data"):
        dynuq.calibrate(model, train)
