"""`distill`, on a spring whose noise is known."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import late_plant
from hypothesis import given, settings, strategies as st
from torch import nn
from torch.testing import assert_close

import dynuq
from dynuq.agents import CEM, MOPO, ModelVectorEnv, Planner
from dynuq.distributions import Prediction
from dynuq.models.components.past import Rows
from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.student import Student
from dynuq.models.simulator import Simulator
from dynuq.training.distillation.questions import draw_questions

pytestmark = pytest.mark.slow


def spring(obs, action, motor=1.0):
    x, v = obs.T
    return torch.stack([0.1 * v, 0.4 * motor * action[:, 0] - 0.3 * x.sin() - 0.1 * v], dim=1)


def cart(rows, seed, motor=1.0):
    """Episodes of 25 steps, whose noise has a standard deviation of 0.01."""
    rng = np.random.default_rng(seed)
    actions, states = rng.uniform(-1, 1, (25, rows // 25, 1)), [rng.uniform(-1, 1, (rows // 25, 2))]
    for action in actions:
        change = spring(torch.tensor(states[-1]), torch.tensor(action), motor).numpy()
        states.append(states[-1] + change + rng.normal(0, 0.01, change.shape))
    obs, actions, after = (
        np.swapaxes(each, 0, 1).reshape(rows, -1) for each in (states[:-1], actions, states[1:])
    )
    task = dynuq.Task("Cart", action_space=dynuq.Space((-1,), (1,)))
    ends = np.arange(rows) % 25 == 24
    return dynuq.Transitions(obs, actions, after, rewards=-(after[:, 0] ** 2), timeouts=ends, task=task)


TRAIN, VAL, TEST = cart(1500, 0), cart(900, 1), cart(2000, 2)


def distill(model, data=TRAIN, effort=0.005, **options):
    return dynuq.distill(model, data, effort=effort, progress=False, **options)


def predicted(model, data=TEST):
    return model.predict(model.observations(data), data.actions)


def assert_same_predictions(first, second, data=TEST):
    assert_close(*([each.mean, each.variance] for each in (predicted(first, data), predicted(second, data))))


def miss(student, teacher, data=TEST):
    """How far their means are apart, in the targets' standard deviations."""
    error = (predicted(student, data).mean - predicted(teacher, data).mean) / teacher.target_std
    return error.square().mean().sqrt()


@pytest.fixture(scope="module")
def teacher(quick_fit):
    return quick_fit(TRAIN, VAL, members=4, width=32, layers=2, epochs=60, calibrate=True, physics=False)


@pytest.fixture(scope="module")
def student(teacher):
    return distill(teacher, effort=0.2)


def test_it_is_nearly_as_accurate_as_its_teacher(teacher, student):
    assert dynuq.evaluate(student, TEST).rmse < 1.05 * dynuq.evaluate(teacher, TEST).rmse


def test_its_intervals_are_honest(student):
    assert dynuq.evaluate(student, TEST).coverage[0.9] == pytest.approx(0.9, abs=0.03)


def test_it_knows_the_noise(student):
    assert predicted(student).aleatoric.sqrt().median() == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("shift", [(0, 8), (8, 0), (-8, 8), (0, -30)])
def test_it_doubts_unfamiliar_states_as_its_teacher_does(teacher, student, shift):
    far = TEST[:200].replace(observations=TEST.observations[:200] + np.array(shift))
    near, ours, theirs = (
        predicted(model, data).epistemic.sum(1).sqrt().median()
        for model, data in ((student, TEST), (student, far), (teacher, far))
    )
    assert ours > 5 * near
    assert 0.4 < ours / theirs < 10


def test_its_spread_is_recalibrated_as_its_teachers_is(teacher):
    values = teacher.ensemble.recalibration.values.clone()
    values[0] = 1.0
    curves = teacher.ensemble.recalibration._replace(values=values)
    small = distill(replace(teacher, ensemble=replace(teacher.ensemble, recalibration=curves)))
    raw = replace(small, ensemble=replace(small.ensemble, recalibration=None))
    assert (predicted(small).epistemic / predicted(raw).epistemic).median() == pytest.approx(
        np.e**2, rel=1e-3
    )


def test_its_members_part_in_a_plan_about_as_its_teachers_do(teacher, student):
    start, actions = (torch.tensor(each).float() for each in (TEST.observations[:200], TEST.actions))
    ours, theirs = (
        each.stepper().rollout(start, actions.view(10, 200, 1), None)[-1].std(0).mean()
        for each in (student, teacher)
    )
    assert 0.5 < ours / theirs < 2


@settings(max_examples=15)
@given(st.integers(3, 9), st.integers(0, 1000))
def test_the_members_have_exactly_the_networks_mean_and_spread(members, seed):
    network, generator = Student(Mlp((2, 8, 9), "silu")), torch.Generator().manual_seed(seed)
    parameters, phases = network.initial_weights([generator] * members)
    inputs = 5 * torch.randn(1, 7, 2, generator=generator)
    mean, _, spread = network.mlp(parameters[:1], phases, inputs)[0].chunk(3, dim=1)
    means = network(parameters, phases, inputs)[..., :3]
    assert_close(means.mean(0), mean)
    assert_close(means.std(0, correction=0), nn.functional.softplus(spread), rtol=1e-4, atol=1e-5)


def test_no_member_keeps_to_one_side(student):
    prediction = predicted(student)
    above = (prediction.members.mean > prediction.mean).float().mean(1)
    assert ((above > 0.25) & (above < 0.75)).all()


def test_each_members_own_rows_give_what_shared_rows_do(student):
    state, action = (torch.tensor(each[:20]).float() for each in (TEST.observations, TEST.actions))
    own = student.stepper()(state.view(4, 5, 2), action.view(4, 5, 1))
    shared = student.predict(state, action).member(torch.arange(4).repeat_interleave(5))
    assert_close([own.mean.flatten(0, 1), own.variance.flatten(0, 1)], [shared.mean, shared.variance])


def test_its_file_holds_one_network_and_predicts_the_same(teacher, student, tmp_path):
    student.save(tmp_path / "small.safetensors")
    loaded = dynuq.DynamicsModel.load(tmp_path / "small.safetensors")
    assert_same_predictions(loaded, student)
    assert loaded.ensemble.network.mlp.sizes == (3, 32, 32, 6)
    assert len(teacher.to_bytes()) - len(student.to_bytes()) > 2 * 4 * teacher.ensemble.mlp.parameter_count


def test_the_teacher_stays_as_it_was_and_a_seed_repeats(teacher):
    before = teacher.to_bytes()
    first, again, other = (distill(teacher, seed=seed).to_bytes() for seed in (1, 1, 2))
    assert teacher.to_bytes() == before
    assert first == again != other


def test_real_data_recalibrates_it(student):
    noisier = TEST.replace(
        next_observations=TEST.next_observations + np.random.default_rng(0).normal(0, 0.03, (2000, 2))
    )
    wider = dynuq.calibrate(student, noisier[:1000], effort=0.25)
    assert dynuq.evaluate(wider, noisier[1000:]).coverage[0.9] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("options", [{"penalty": 1.0, "noise_penalty": 0.1}, {"particles": 2}])
def test_a_planner_steers_through_it_by_the_learned_reward(student, options):
    planner = Planner(student, CEM(candidates=32, iterations=3, elites=6), horizon=5, **options)
    assert planner.predict(np.float32([1.5, 0]))[0] < -0.3


def test_a_model_environment_steps_through_it(student):
    envs = ModelVectorEnv(student, TEST, 500, start_anywhere=True)
    obs, actions = envs.reset(seed=0)[0], np.ones((500, 1), np.float32)
    noise = envs.step(actions)[0] - obs - spring(torch.tensor(obs), torch.tensor(actions)).numpy()
    assert np.median(abs(noise)) == pytest.approx(0.6745 * 0.01, rel=0.3)


def test_an_agent_imagines_rollouts_in_it(student):
    agent = MOPO(
        TRAIN, model=student, rollouts=200, return_steps=1, policy_kwargs={"net_arch": [8]}, seed=0
    ).learn(1)
    obs, action, after = agent.imaginer.pool.sample(100)[:3]
    assert 0.002 < (after - obs - spring(obs, action)).abs().median() < 0.02


def test_a_change_is_noticed_and_adapted_to(student):
    monitor, changed = dynuq.Monitor(student, VAL), cart(500, 3, motor=0.5)
    assert not monitor.scan(TEST[:500])
    assert monitor.scan(changed)
    assert dynuq.evaluate(dynuq.adapt(student, changed[:100]), changed[100:]).rmse < 0.012


def test_an_adapted_teacher_gives_an_adapted_student(teacher):
    changed = cart(500, 3, motor=0.5)
    small = distill(dynuq.adapt(teacher, changed[:100]), effort=0.05)
    assert dynuq.evaluate(small, changed[100:]).rmse < 0.015


def test_casadi_gives_its_mean_and_variance(student):
    obs, action = TEST.observations[0], TEST.actions[0]
    after, variance = (each.full()[:, 0] for each in student.to_casadi()(obs, action))
    np.testing.assert_allclose(after, student.step(obs, action, noise=False), atol=1e-5)
    np.testing.assert_allclose(variance, student.predict(obs, action).variance, rtol=1e-3)


def three_springs(obs, action):
    """They disagree about the motor, and are not defined far to the left."""
    means = torch.stack([spring(obs, action, motor) for motor in (0.8, 1.0, 1.2)])
    return means + 0 * (obs[:, :1] + 4).sqrt(), torch.full_like(means, 1e-4)


def test_a_function_becomes_a_model_that_can_be_saved(tmp_path):
    small = distill(dynuq.from_function(three_springs, TRAIN), effort=0.08, layers=2, width=32)
    dynuq.save_run(tmp_path / "run", small)
    prediction = dynuq.load_run(tmp_path / "run").predict([0.0, 0.0], [1.0])
    assert prediction.mean[1] == pytest.approx(0.4, abs=0.02)
    assert prediction.epistemic[1].sqrt() == pytest.approx(0.4 * np.std([0.8, 1, 1.2]), rel=0.35)


def test_a_predict_of_the_users_is_what_it_learns(teacher):
    shifted = copy(teacher)
    shifted.predict = lambda *given: Prediction(teacher.predict(*given).members.moved(torch.tensor(0.1)))
    small = distill(shifted, effort=0.03, layers=1, width=32)
    assert miss(small, shifted) < 0.2 * miss(small, teacher)


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.Tanh(), nn.Linear(16, outputs))


@pytest.mark.parametrize(
    "options",
    [{"head": "student-t"}, {"head": "mixture"}, {"network": network}, {"target": "1"}, {"prior": spring}],
    ids=" ".join,
)
def test_other_teachers_are_imitated_and_stored(options, tmp_path):
    shape = {} if "network" in options else {"width": 16, "layers": 1}
    quick = {"members": 2, "epochs": 10, "calibrate": False, "progress": False}
    model = dynuq.fit(TRAIN.replace(rewards=None), **quick, **shape, **options)
    small = distill(model, effort=0.015, width=16, layers=1)
    assert miss(small, model) < 0.1
    small.save(tmp_path)
    assert_same_predictions(dynuq.DynamicsModel.load(tmp_path, prior=options.get("prior")), small)


def test_a_history_and_a_linear_path_carry_over(late_model):
    assert miss(distill(late_model, late_plant()), late_model, late_plant(seed=1)) < 1e-3


def test_angles_mirrors_and_derived_columns_carry_over(fetch, quick_fit):
    model = quick_fit(fetch, epochs=1)
    assert model.features.physics.mirrors
    assert miss(distill(model, fetch), model, fetch) < 0.1


def test_one_member_has_no_epistemic_variance(teacher):
    alone = replace(teacher, ensemble=teacher.ensemble.select([0]))
    assert not predicted(distill(alone)).epistemic.any()


def test_a_teacher_without_a_variance_passes_on_its_disagreement_alone(teacher):
    plain = replace(teacher, ensemble=replace(teacher.ensemble, has_variance=False, recalibration=None))
    small = distill(replace(plain, persistence=None))
    obs, action = (
        torch.tensor(each[:1]).float().expand(200, -1) for each in (TEST.observations, TEST.actions)
    )
    step = Simulator(small, small.task).step(obs, action, None, torch.Generator().manual_seed(0))
    assert not predicted(small).members.has_density
    assert len(step.next_obs.round(decimals=5).unique(dim=0)) == 4


def test_a_column_that_never_changes_stays(quick_fit):
    still = np.full((len(TRAIN), 1), 7.0)
    data = dynuq.Transitions(
        np.c_[TRAIN.observations, still], TRAIN.actions, np.c_[TRAIN.next_observations, still]
    )
    prediction = predicted(distill(quick_fit(data, physics=False), data), data)
    assert prediction.members.mean[..., 2].abs().max() < 1e-6


def test_rows_in_which_the_object_moves_count_for_more(model, slide, monkeypatch):
    given = []

    def spy(teacher, real, focus, *others):
        given.append((real, focus))
        return draw_questions(teacher, real, focus, *others)

    monkeypatch.setattr("dynuq.training.distillation.distill.draw_questions", spy)
    distill(model, slide)
    ((real, focus),) = given
    moved = slide.observations[slide.task.moves(slide.observations, slide.next_observations)]
    moves = (real.observations[:, None] == torch.tensor(moved)).all(-1).any(1)
    assert focus[moves].mean() > 3 * focus[~moves].mean()


def test_a_teacher_is_asked_only_about_the_discrete_actions_that_exist(quick_fit):
    data = dynuq.collect("Acrobot-v1", 300)
    model = quick_fit(data, history=2, epochs=1, physics=False)
    real = Rows(model.observations(data).double(), torch.tensor(data.actions).double())
    asked = draw_questions(model, real, *torch.ones(2, 300), 2000, torch.Generator().manual_seed(0))
    earlier = model.features.past.earlier(asked.observations)[1]
    assert asked.actions.unique().tolist() == earlier.unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "cart.npz"}, "Transitions.load"),
        ({"data": TRAIN[:50]}, "at least 100"),
        ({"data": late_plant()}, "does not match the model"),
        (
            {
                "data": TRAIN.replace(
                    observations=TRAIN.observations + 1e6, next_observations=TRAIN.next_observations + 1e6
                )
            },
            "absurd",
        ),
        ({"width": 0}, "width"),
        ({"effort": -1}, "effort"),
    ],
)
def test_bad_input_is_refused(teacher, options, message):
    with pytest.raises(dynuq.InputError, match=message):
        distill(teacher, **options)


def test_training_it_further_is_refused_by_name(student):
    with pytest.raises(dynuq.InputError, match="distilled"):
        dynuq.fit(TRAIN, init=student)
