"""The fast step is the plain forward pass, whatever the model, and whatever has happened to it since."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import SPINNING_BOX, late_plant, spinning
from scipy import stats
from torch.autograd import forward_ad

import dynuq
from dynuq.distributions import Prediction
from dynuq.models.jacobians import by_outputs
from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.recalibration import KNOTS, Recalibration
from dynuq.models.networks.student import Student
from dynuq.models.replay.programs import Programs
from dynuq.models.simulation.noise import Noise, Persistence, Persistences
from dynuq.models.simulator import Simulator

pytestmark = pytest.mark.filterwarnings("ignore::dynuq.errors.DataWarning")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def recalibrated(model):
    """With curves that bend much, where its variances lie."""
    level = model.predict(*model.sample_rows).variance.log().float()
    values = 0.5 * torch.randn(3, KNOTS, level.shape[1], generator=seeded())
    curves = Recalibration(torch.stack([level.amin(0) - 0.5, level.amax(0)]), values)
    persistence = Persistence(torch.full_like(level[0], 0.5), 0.8)
    ensemble = replace(model.ensemble, recalibration=curves)
    return replace(model, ensemble=ensemble, persistence=Persistences(persistence, persistence))


def student_like(model):
    *sizes, outputs = model.ensemble.network.sizes
    network = Student(Mlp((*sizes, outputs // 2 * 3), "relu"))
    parameters, buffers = network.initial_weights([seeded(k) for k in range(model.members)])
    parts = {"parameters": parameters, "buffers": buffers, "inputs": model.ensemble.inputs.select([0])}
    return replace(model, ensemble=replace(model.ensemble, network=network, **parts))


@pytest.fixture(scope="module")
def models(quick_fit, fetch, pole, pole_model, late_model):
    recent = late_plant(episodes=3, noise=0.01, seed=1)
    recent = recent.replace(
        observations=2 * recent.observations, next_observations=2 * recent.next_observations
    )
    return {
        "angles and derived columns": recalibrated(quick_fit(fetch, epochs=1)),
        "history and linear path": late_model,
        "adapted": dynuq.adapt(late_model, recent),
        "student": recalibrated(student_like(pole_model)),
        "raw student": student_like(
            quick_fit(late_plant(noise=0.01), history=2, linear=True, epochs=1, members=3)
        ),
        "mixture": recalibrated(quick_fit(pole, epochs=1, head="mixture", activation="silu")),
        "student-t": recalibrated(quick_fit(pole, epochs=1, head="student-t", activation="tanh")),
        "mse": (mse := quick_fit(pole, epochs=1, loss="mse", members=3)),
        "student of mse": student_like(mse),
        "box": recalibrated(quick_fit(spinning(), task=SPINNING_BOX, history=1, epochs=1)),
        "sine pair": recalibrated(
            student_like(quick_fit(dynuq.collect("Pendulum", 700), epochs=1, members=3))
        ),
        "discrete": quick_fit(dynuq.collect("CartPole", 300), epochs=1),
    }


NAMES = ["angles and derived columns", "history and linear path", "adapted", "student", "raw student"]
NAMES += ["mixture", "student-t", "mse", "student of mse", "discrete", "box", "sine pair"]


def plain(model, obs, action):
    return Prediction(model.forward_pass()(obs, action))


def close(found, expected, **tolerance):
    torch.testing.assert_close(found, expected, **{"rtol": 2e-3, "atol": 1e-5} | tolerance)


def task_of(model):
    task = model.features.task
    return task if task.reward else replace(task, reward=lambda obs, action, after, goal: after[..., 0])


@pytest.mark.parametrize("name", NAMES)
def test_one_row_is_predicted_and_linearised_as_by_torch(models, name):
    model = models[name]
    obs, action = model.sample_rows
    expected = plain(model, obs, action)
    for row in (0, 20):
        found = model.predict(obs[row], action[row])
        close(found.members.mean, expected.members.mean[:, row])
        for part in ("mean", "variance", "epistemic", "aleatoric"):
            close(getattr(found, part), getattr(expected, part)[row], atol=1e-8)
        close(found.marginal([0]).variance, found.variance[:1], atol=0)
    if name != "discrete":
        slopes = by_outputs(model.features, model.predict, obs[:3], action[:3])
        close(model.linearize(obs[:3], action[:3]), slopes)
        for row in (0, 2):
            close(model.linearize(obs[row], action[row]), [each[:, row] for each in slopes])
    assert model.forward_pass()._programs.replays


@pytest.mark.parametrize("name", NAMES)
def test_simulated_steps_and_rollouts_are_those_of_torch(models, name):
    """So few random numbers are the same for both."""
    model = models[name]
    obs, action = (each[::16] for each in model.sample_rows)
    goal = obs[:, 3:6] if model.features.task.goal_space else None

    def results(simulator, measure, member):
        generator = seeded()
        noise = Noise(simulator.stepper.persistence, generator)
        first = simulator.step(obs, action, goal, generator, member, measure, noise)
        return first, simulator.step(first.next_obs, action, goal, generator, member, measure, noise)

    for measure, member in [(False, None), (True, None), (True, torch.tensor([1, 0])), (False, "mean")]:
        fast, slow = (Simulator(model, task_of(model), not measure, steady=True) for _ in range(2))
        slow.stepper = replace(slow.stepper, programs=Programs(replays=False))
        close(results(fast, measure, member), results(slow, measure, member))
        assert fast.stepper.programs.replays
    for noisy in (False, True):
        runs = (
            x.stepper.rollout(obs, action.expand(4, -1, -1), seeded() if noisy else None)
            for x in (fast, slow)
        )
        close(*runs)
    assert fast.stepper.programs.replays


@pytest.mark.parametrize("name", ["student", "raw student", "mixture"])
def test_many_steps_follow_the_predicted_distribution(models, name):
    model = models[name]
    obs, action = (each[7:8].float().expand(5000, -1) for each in model.sample_rows)
    step = Simulator(model, task_of(model)).step(obs, action, None, seeded())
    expected = plain(model, obs, action)
    close(step.variance, expected.variance, atol=0)
    close(step.disagreement, (expected.epistemic / model.target_std.float() ** 2).mean(-1).sqrt())
    change = model.features.targets(*map(model.features.past.present, (obs, step.next_obs)))
    assert stats.kstest(expected.cdf(change)[:, 0], "uniform").pvalue > 0.01


def test_noisy_rollouts_have_the_spread_of_torchs(models):
    model = models["student-t"]
    obs, action = (each[7:8].expand(3000, -1) for each in model.sample_rows)
    steppers = Simulator(model, model.task, quick=True).stepper, model.stepper(quick=True)
    fast, slow = (each.rollout(obs, action.expand(5, -1, -1), seeded())[-1, 0] for each in steppers)
    assert stats.ks_2samp(fast, slow).pvalue.min() > 0.002


CHANGES = {
    "weights": lambda model: model.ensemble.parameters.numpy().__imul__(1.1),
    "a bias": lambda model: model.ensemble.layers[0].bias.add_(0.5),
    "whitening": lambda model: model.ensemble.targets.std.data.mul_(2),
    "curves": lambda model: model.ensemble.recalibration.values.add_(0.5),
    "other memory": lambda model: model.ensemble.parameters.share_memory_().mul_(1.1),
    "other data": lambda model: setattr(model.ensemble.parameters, "data", 1.1 * model.ensemble.parameters),
    "no recalibration": lambda model: setattr(model, "ensemble", replace(model.ensemble, recalibration=None)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_predicts_anew(models, change):
    model = deepcopy(models["student-t"])
    obs, action = (each[:1] for each in model.sample_rows)
    before, _ = model.predict(obs, action).variance, model.linearize(obs, action)
    CHANGES[change](model)
    after = model.predict(obs, action).variance
    close(after, plain(model, obs, action).variance, atol=0)
    close(model.linearize(obs, action), by_outputs(model.features, model.predict, obs, action))
    assert not torch.allclose(before, after, rtol=1e-3, atol=0)


def test_copies_and_threads_give_the_same_numbers(models):
    model = models["student-t"]
    rows = list(zip(*model.sample_rows, strict=True))
    expected = [model.predict(*row).mean for row in rows]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda row: model.predict(*row).mean, 8 * rows))
    assert all(map(torch.equal, found, 8 * expected))
    for other in (copy(model), deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other.predict(*rows[3]).mean, expected[3])


def test_one_row_stays_differentiable(pole_model):
    obs, action = (each[0] for each in pole_model.sample_rows)

    def change(action):
        return pole_model.predict(obs, action).mean

    with torch.inference_mode():
        change(action)
    expected = pole_model.linearize(obs, action)[1].mean(0)
    close(torch.autograd.functional.jacobian(change, action), expected)
    with torch.no_grad():
        close(torch.func.jacrev(change)(action), expected)
        close(torch.func.vmap(change)(action[None])[0], change(action))
        with forward_ad.dual_level():
            dual = torch._VF._make_dual(action, torch.ones_like(action), level=0)
            close(forward_ad.unpack_dual(change(dual)).tangent, expected[:, 0])
    learning = deepcopy(pole_model)
    learning.predict(obs, action)
    learning.ensemble.parameters.requires_grad_()
    assert learning.predict(obs, action).mean.requires_grad


def test_a_users_prior_is_called_at_every_step(quick_fit, pole):
    gain = [1.0]
    model = quick_fit(pole, epochs=1, prior=lambda obs, action: gain[0] * torch.ones_like(obs))
    before, gain[0] = model.predict(np.zeros(4), np.zeros(1)).mean, 3.0
    close(model.predict(np.zeros(4), np.zeros(1)).mean, before + 2)
