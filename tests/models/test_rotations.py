"""A model keeps rotations on their spheres, and q and -q are one rotation to it."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import SPINNING_BOX, spinning
from hypothesis import given, strategies as st
from scipy.spatial.transform import Rotation

import dynuq
from dynuq import Mirror, Physics, Task
from dynuq.evaluation import evaluate_rollouts
from dynuq.models.components.features import Features
from dynuq.models.components.rotations import axes, degrees_apart

NAMES = ["qw", "qx", "qy", "qz", "p", "q", "r", "height"]
TOP = Task("Top", quaternions=[(0, 1, 2, 3)])
NEGATED = np.array([-1] * 4 + [1] * 4)


def rotation(values):
    return Rotation.from_quat(np.asarray(values)[..., :4], scalar_first=True)


def with_random_signs(data):
    """Of each state, so that the rows still go on from each other."""
    states = (data.observations, data.next_observations)
    before, after = (np.where(each[:, 4:5] * 1e4 % 2 < 1, NEGATED, 1) * each for each in states)
    return data.replace(observations=before, next_observations=after)


@pytest.fixture(scope="module")
def top():
    return spinning(seed=1)


@pytest.fixture(scope="module")
def top_model(quick_fit):
    return quick_fit(spinning(), epochs=100, width=32, calibrate=True)


@pytest.fixture(scope="module")
def box_model(quick_fit):
    return quick_fit(spinning(), task=SPINNING_BOX, history=1, linear=True, head="student-t")


@given(st.integers(0, 1000), st.booleans())
def test_matrices_angles_and_kinematics_are_scipys(seed, in_world):
    first, second = np.random.default_rng(seed).normal(size=(2, 8))
    obs = torch.tensor(first)
    np.testing.assert_allclose(axes(obs[:4]), rotation(first).as_matrix(), atol=1e-12)
    between = np.degrees((rotation(first).inv() * rotation(second)).magnitude())
    assert degrees_apart(first[:4], second[:4]) == pytest.approx(between)

    physics = Physics(rates={k: {k + 3: 0.5} for k in (1, 2, 3)}, world_rates=[0] * in_world)
    frames, step = (
        Features(TOP, 8, 0, tuple(range(8)), physics=physics).frames,
        Rotation.from_rotvec(first[4:7] / 2),
    )
    expected = step * rotation(first) if in_world else rotation(first) * step
    after = obs + frames.of_columns(obs, frames.kinematics(obs))
    np.testing.assert_allclose(after[:4], expected.as_quat(scalar_first=True), atol=1e-12)


@pytest.mark.parametrize("name", ["top_model", "box_model"])
def test_the_negative_of_a_quaternion_gets_the_negative_change(name, top, request):
    model = request.getfixturevalue(name)
    obs = model.observations(top)
    negated = torch.cat([obs[:, :8] * torch.tensor(NEGATED), obs[:, 8:]], dim=1)  # its past keeps its sign
    one, other = (model.predict(each, top.actions) for each in (obs, negated))
    torch.testing.assert_close(other.mean * torch.tensor(NEGATED), one.mean)
    torch.testing.assert_close(other.variance, one.variance)


def test_a_log_that_flips_its_signs_is_learned_and_scored_alike(top, top_model, quick_fit):
    flipped = with_random_signs(top)
    assert (flipped.observations != top.observations).any(1).mean() == pytest.approx(0.5, abs=0.1)
    assert dynuq.evaluate(top_model, flipped).ll == pytest.approx(dynuq.evaluate(top_model, top).ll)
    one, other = (evaluate_rollouts(top_model, each, horizon=10) for each in (top, flipped))
    assert other.rmse[-1] == pytest.approx(one.rmse[-1], rel=0.05)
    torch.testing.assert_close(top_model.targets(flipped).abs(), top_model.targets(top).abs())
    one, other = (
        quick_fit(each, unroll=3).predict(top.observations, top.actions).mean for each in (top, flipped)
    )
    torch.testing.assert_close(one, other, atol=1e-3, rtol=0)


def test_a_long_simulation_stays_on_the_sphere(top, top_model):
    run = top_model.simulate(top.observations[:5, None], np.ones((5, 100, 3)), particles=4)
    assert (run.mean[..., :4].norm(dim=-1) - 1).abs().max() < 1e-9
    assert (run.samples[..., :4].norm(dim=-1) - 1).abs().max() < 1e-9


def test_a_pendulum_stays_on_its_circle_and_is_predicted_better_for_it(quick_fit):
    train, test = (dynuq.collect("Pendulum", 600, seed=seed) for seed in (0, 1))
    model, without = (quick_fit(train, epochs=60, physics=physics) for physics in (True, False))
    after = model.step(test.observations, test.actions)
    assert (after[:, :2].norm(dim=1) - 1).abs().max() < 1e-6
    errors = [dynuq.evaluate(each, test).dimension_rmse[:2] for each in (model, without)]
    assert (errors[0] < errors[1] / 3).all()


def test_its_intervals_are_honest_in_the_quaternions_columns(top, top_model):
    scores = dynuq.evaluate(top_model, top).dimensions
    assert np.mean([scores[f"obs_{k}"].coverage[0.9] for k in range(4)]) == pytest.approx(0.9, abs=0.06)


def test_exact_kinematics_hold_far_beyond_the_data_and_do_not_lower_the_variance_floor(quick_fit):
    data = dynuq.collect("CartPole", 700)
    model = quick_fit(data, epochs=100)
    assert model.predict([0.0, 30.0, 0.0, 0.0], [1]).mean[0] == pytest.approx(0.6, rel=0.05)
    torch.testing.assert_close(model.variance_floor, 1e-8 * model.target_std**2, rtol=0.1, atol=0)


def test_a_prior_takes_the_place_of_the_kinematics(quick_fit):
    def prior(obs, action):
        return 0.02 * torch.stack([obs[:, 1], 0 * obs[:, 0], obs[:, 3], 0 * obs[:, 0]], dim=1)

    model = quick_fit(dynuq.collect("CartPole", 700), prior=prior)
    assert model.predict([0.0, 1.0, 0.0, 0.0], [1]).mean[0] == pytest.approx(0.02, rel=0.01)


def test_mirror_images_turn_the_other_way(top, quick_fit):
    """Reflected across the x axis, y and z change their signs in the quaternion and in the rates."""
    mirror = Mirror([2, 3, 5, 6], [1, 2])
    model = quick_fit(spinning(), task=replace(TOP, physics=Physics(mirrors=[mirror])), epochs=60)
    assert model.features.physics.mirrors == (mirror,)
    images = model.step(mirror.of_observations(top.observations), mirror.of_actions(top.actions), noise=False)
    assert (
        degrees_apart(images[:, :4].numpy(), mirror.of_observations(top.next_observations)[:, :4]).mean()
        < 0.3
    )


def test_the_report_gives_the_error_in_degrees(top):
    """The model turns the body by one degree too many about its z axis."""
    still = top.replace(next_observations=top.observations, timeouts=np.ones(len(top), bool), task=TOP)

    def predict(obs, action):
        turned = (rotation(obs) * Rotation.from_rotvec([0, 0, 1], degrees=True)).as_quat(scalar_first=True)
        return torch.cat([torch.tensor(turned) - obs[:, :4], 0 * obs[:, 4:]], dim=1), 1e-12 + 0 * obs

    report = dynuq.make_report(dynuq.from_function(predict, still), still)
    (degrees,) = report.records[0]["rollouts"]["degrees"].values()
    assert degrees["model"] == pytest.approx([1.0], rel=1e-3)
    assert "its rotation is off by 1.00 degrees" in report.verdicts["Top"][0]


def test_the_table_of_rotations_has_the_baselines_angles(top, top_model, tmp_path):
    (degrees,) = evaluate_rollouts(top_model, top, horizon=10).degrees.values()
    step = np.degrees((rotation(top.observations).inv() * rotation(top.next_observations)).magnitude()).mean()
    assert degrees["no_change"][0] == pytest.approx(step, rel=0.1)
    assert degrees["model"][-1] < degrees["linear"][-1] / 10
    dynuq.make_report(top_model, top, horizon=10).save(tmp_path, figures=[])
    lines = (tmp_path / "details.md").read_text().splitlines()
    cells = [line.split(" | ") for line in lines if r"obs\_0, obs\_1, obs\_2, obs\_3" in line][-1]
    assert float(cells[3]) == pytest.approx(degrees["model"][-1], rel=0.01)


def test_a_stored_model_and_its_casadi_function_step_alike(top, box_model, tmp_path):
    box_model.save(tmp_path)
    loaded, obs, action = dynuq.DynamicsModel.load(tmp_path), box_model.observations(top)[5], top.actions[5]
    assert loaded.features.physics == box_model.features.physics
    after = np.ravel(loaded.to_casadi()(obs.numpy(), action)[0])
    np.testing.assert_allclose(after, box_model.step(obs, action, noise=False), atol=1e-5)


@pytest.mark.slow
def test_an_onnx_file_steps_alike(top, box_model, tmp_path):
    dtype = box_model.export(tmp_path / "box.onnx")
    session, rows = onnxruntime.InferenceSession(tmp_path / "box.onnx"), box_model.sample_rows.to(dtype)
    given = {each.name: own.numpy() for each, own in zip(session.get_inputs(), rows, strict=True)}
    (after,) = session.run(["next_observation"], given)
    np.testing.assert_allclose(after, box_model.step(*rows, noise=False), atol=1e-5)


@pytest.mark.slow
def test_a_student_of_a_function_learns_its_quaternions_change(top):
    data = top.replace(task=TOP)
    teacher = dynuq.from_function(lambda obs, action: (0.1 * obs.roll(1, 1), 1e-4 + 0 * obs), data)
    student = dynuq.distill(teacher, data, width=32, layers=1, effort=0.05, progress=False)
    found = student.predict(top.observations, top.actions).mean
    assert (found - 0.1 * torch.tensor(top.observations).roll(1, 1)).abs().mean() < 0.01


def test_columns_are_given_by_name_also_where_only_the_data_has_the_names(top, quick_fit):
    physics = Physics(mirrors=[Mirror(["qy", "qz", "q", "r"], ["b", "c"])], rates={"qx": {"p": 0.1}})
    task = Task("Top", quaternions=[NAMES[:4]], object_position="height", physics=physics)
    named = top.replace(task=Task("", observation_names=NAMES, action_names=["a", "b", "c"]))
    found = quick_fit(named, task=task, epochs=1).task
    assert (found.quaternions, found.object_position) == (((0, 1, 2, 3),), (7,))
    assert found.physics.mirrors == (Mirror([2, 3, 5, 6], [1, 2]),)
    assert found.physics.rates == {1: {4: 0.1}}
    with pytest.raises(dynuq.InputError, match="its columns have no names"):
        quick_fit(top, task=task)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"quaternions": [("qw", "qx", "qy", "qq")]}, "unknown column 'qq'"),
        ({"quaternions": [(0, 1, 2)]}, "four columns"),
        ({"quaternions": (0, 1, 2, 3)}, "four columns"),
        ({"quaternions": [(0, 1, 2, 2)]}, "named twice"),
        ({"sine_pairs": [(0, 1)], "angles": [1]}, "also an angle"),
    ],
)
def test_a_wrong_rotation_is_refused(fields, message):
    with pytest.raises(dynuq.InputError, match=message):
        Task("Top", observation_names=NAMES, **fields)


def test_columns_that_are_no_rotation_are_predicted_like_the_others(top, quick_fit):
    with pytest.warns(dynuq.errors.DataWarning, match="do not keep a rotation's length"):
        assert not quick_fit(
            top, task=Task("Top", quaternions=[(4, 5, 6, 7)]), physics=False
        ).task.quaternions
