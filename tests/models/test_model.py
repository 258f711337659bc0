import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from scipy import special, stats
from torch.testing import assert_close

import dynuq
from dynuq import DynamicsModel, InputError, Task, Transitions


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("batch", [(), (1,), (7,), (2, 3), (0,)])
def test_any_batch_shape(model, batch):
    obs, action = np.zeros((*batch, 4), np.float32), np.zeros((*batch, 1), np.float32)
    prediction = model.predict(obs, action)
    assert prediction.mean.shape == prediction.variance.shape == (*batch, 4)
    assert prediction.members.mean.shape == (3, *batch, 4)
    assert prediction.log_prob(prediction.mean).shape == batch
    assert prediction.sample((5,), generator=seeded()).shape == (5, *batch, 4)
    assert model.step(obs, action, generator=seeded()).shape == (*batch, 4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_float_dtype(model, dtype):
    obs, action = [[-3.0, 1.0, -2.0, 0.5]], [[0.25]]
    mean = model.predict(torch.tensor(obs, dtype=dtype), torch.tensor(action, dtype=dtype)).mean
    assert mean.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(mean.float(), model.predict(obs, action).mean.float())


def test_predictions_are_differentiable_in_state_and_action(model, slide):
    obs, action = (
        torch.tensor(array[:4], requires_grad=True) for array in (slide.observations, slide.actions)
    )
    gradients = torch.autograd.grad(model.step(obs, action, generator=seeded()).sum(), (obs, action))
    assert all(gradient.abs().min() > 0 for gradient in gradients)


def test_step_samples_the_chosen_members(model, slide):
    obs, action = np.repeat(slide.observations[:1], 6000, axis=0), slide.actions[:1]
    members, index = model.predict(obs[0], action[0]).members, np.arange(6000) % 3
    change = model.step(obs, action, member=index, generator=seeded()) - torch.tensor(obs)
    standardised = (change - members.mean[index]) / members.variance[index].sqrt()
    assert stats.kstest(standardised.flatten(), "norm").pvalue > 0.001
    assert_close(model.step(obs, action, 1, seeded())[1::3], model.step(obs, action, index, seeded())[1::3])
    for wrong in (3, -1, [0, 1], 0.5):
        with pytest.raises(InputError, match="0 to 2"):
            model.step(obs, action, member=wrong)


def test_derived_columns_are_computed_not_predicted(fetch, quick_fit):
    model = quick_fit(fetch)
    after = model.step(fetch.observations, fetch.actions, generator=seeded())
    assert model.targets(fetch).shape == (600, 22) and "object_offset_x" not in model.target_names
    assert_close(after[:, 6:9], after[:, 3:6] - after[:, 0:3])


def test_angles_wrap(quick_fit):
    rng = np.random.default_rng(0)
    angle, turn = rng.uniform(-np.pi, np.pi, 2000), rng.uniform(0, 0.5, 2000)
    data = Transitions(angle, turn, np.angle(np.exp(1j * (angle + turn))), task=Task("wheel", angles=[0]))
    model = quick_fit(data, loss="mse", epochs=30)
    np.testing.assert_allclose(model.targets(data)[:, 0], turn, atol=1e-12)
    assert model.step([3.0], [0.4], generator=seeded()).item() == pytest.approx(3.4 - 2 * np.pi, abs=0.02)
    assert_close(model.predict([np.pi], [0.1]).mean, model.predict([-np.pi], [0.1]).mean)


def test_discrete_actions_are_one_hot(quick_fit):
    data = dynuq.collect("CartPole-v1", 2000)
    model = quick_fit(data, epochs=20)
    assert model.ensemble.network.sizes[0] == 3 + 2  # its Task ignores the position
    np.testing.assert_allclose(model.predict(np.zeros((2, 4)), [0, 1]).mean[:, 1], [-0.195, 0.195], atol=0.02)


@pytest.mark.parametrize(
    ("target", "columns"), [("object", [2]), ("3,2", [3, 2]), ([0], [0]), ("agent_velocity, 3", [1, 3])]
)
def test_chosen_targets_cannot_simulate(slide, quick_fit, target, columns):
    model = quick_fit(slide, target=target, epochs=1)
    np.testing.assert_array_equal(
        model.targets(slide), (slide.next_observations - slide.observations)[:, columns]
    )
    with pytest.raises(InputError, match="--target state"):
        model.step(slide.observations, slide.actions)


def test_an_mse_model_has_no_likelihood(slide, quick_fit):
    model = quick_fit(slide, loss="mse")
    prediction = model.predict(slide.observations, slide.actions)
    assert dynuq.evaluate(model, slide).ll is None and torch.equal(prediction.variance, prediction.epistemic)
    with pytest.raises(InputError, match="MSE"):
        prediction.log_prob(model.targets(slide))


@pytest.mark.parametrize(("target", "columns"), [(None, [2]), ("state", [0, 1, 2, 3])])
def test_scores_follow_their_definitions(model, slide, target, columns):
    obs = slide.observations.astype(np.float64)
    members, actual = model.predict(obs, slide.actions).members, (slide.next_observations - obs)[:, columns]
    mean, std = members.mean[..., columns].numpy(), members.variance[..., columns].sqrt().numpy()
    scores = dynuq.evaluate(model, slide, target=target)
    ll = special.logsumexp(stats.norm.logpdf(actual, mean, std).sum(-1), axis=0, b=1 / 3).mean()
    assert scores.ll == pytest.approx(ll) and scores.target == (target or "object")
    assert scores.rmse == pytest.approx(np.sqrt(np.mean((actual - mean.mean(0)) ** 2)))


def test_other_environments_data_is_refused(model, fetch):
    for other in (fetch, dynuq.collect("CartPole-v1", 10)):  # CartPole has ObjectSlide's sizes
        with pytest.raises(InputError, match="does not match"):
            dynuq.evaluate(model, other)
    with pytest.raises(InputError, match=r"\[\.\.\., 4\]"):
        model.predict(np.zeros((5, 3)), np.zeros((5, 1)))


@pytest.mark.parametrize("loss", ["beta-nll", "mse"])
def test_file_gives_back_the_same_model(fetch, quick_fit, loss, tmp_path):
    model = quick_fit(fetch, loss=loss)
    model.save(tmp_path / "a.safetensors")
    loaded = DynamicsModel.load(tmp_path / "a.safetensors")
    before, after = (each.predict(fetch.observations, fetch.actions) for each in (model, loaded))
    assert torch.equal(before.mean, after.mean) and torch.equal(before.variance, after.variance)
    assert (loaded.task, loaded.config) == (model.task, model.config)
    loaded.save(tmp_path / "b.safetensors")
    assert (tmp_path / "a.safetensors").read_bytes() == (tmp_path / "b.safetensors").read_bytes()


def test_broken_foreign_and_newer_files_are_refused(model, tmp_path):
    path = tmp_path / "model.safetensors"
    model.save(path)
    with safe_open(path, "pt") as file:
        header, tensors = json.loads(file.metadata()["dynuq"]), load_file(path)
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-10])
    save_file(tensors, tmp_path / "foreign")
    save_file(tensors, tmp_path / "newer", {"dynuq": json.dumps(header | {"format_version": 99})})
    for name, message in (
        ("cut", "cut off"),
        ("foreign", "not a dynuq model"),
        ("newer", "format_version is 99"),
    ):
        with pytest.raises(InputError, match=message):
            DynamicsModel.load(tmp_path / name)
