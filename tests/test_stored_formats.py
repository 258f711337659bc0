"""Files of each released format version open and mean the same. The samples are never written again.

They hold 24 random rows, and networks of two hidden units.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings, strategies as st
from torch import nn

import dynuq
from dynuq._support.tensor_files import opened, to_bytes
from dynuq.models.simulator import Simulator
from dynuq.training.config.resolve import resolve
from dynuq.training.data.checked import choose_features
from dynuq.training.engine.fast.backend import FastBackend
from dynuq.training.engine.members.hardware import choose_device

V1, V2, V3 = (Path(__file__).parent / "samples" / version for version in ("v1", "v2", "v3"))


def test_a_version_1_dataset():
    data = dynuq.Transitions.load(V1 / "data.npz")
    sums = {"observations": 3.3, "actions": -3.4, "next_observations": 2.62, "rewards": -20.4986}
    sums |= {"terminals": 1, "timeouts": 5, "desired_goals": -3.62, "contacts": 5}
    assert {name: array.sum() for name, array in data.arrays().items()} == pytest.approx(sums)
    assert (data.fingerprint(), data.meta) == ("5d8c745e7513dfd8", {"seed": 0})
    assert (data.task.angles, data.task.action_space, data.task.time_limit) == (
        (1,),
        dynuq.Space((-1,), (1,)),
        4,
    )


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("run", (0.0565537, 1.592158)),
        ("student-t.safetensors", (0.0660679, 1.281178)),
        ("mixture.safetensors", (0.0635352, 1.121262)),
    ],
)
def test_a_version_1_model(name, scores):
    found = dynuq.evaluate(dynuq.DynamicsModel.load(V1 / name), dynuq.Transitions.load(V1 / "data.npz"))
    assert (found.rmse, found.ll) == pytest.approx(scores, rel=1e-5)


def test_a_version_1_regression_model():
    model = dynuq.regression.RegressionModel.load(V1 / "regression.safetensors")
    data = dynuq.Transitions.load(V1 / "data.npz")
    found = model.evaluate(data.observations, data.rewards)
    assert (found.rmse, found.ll, model.best_epochs) == (
        pytest.approx(1.2633530, rel=1e-5),
        pytest.approx(-1.619121, rel=1e-5),
        [2, 2],
    )


def test_a_version_1_sweep_is_not_trained_again(cli, monkeypatch):
    shutil.copytree(V1, ".", dirs_exist_ok=True)
    monkeypatch.setattr(FastBackend, "train", lambda *given: pytest.fail("it trained"))
    (trial,) = cli("sweep grid.toml --out sweep --jobs 1 --json").json
    assert cli(f"evaluate {trial['run']} --part val --json").json[0]["ll"] == pytest.approx(trial["ll"])


def test_a_version_1_run(cli):
    shutil.copytree(V1, ".", dirs_exist_ok=True)
    (scores,) = cli("evaluate run --device cpu --json").json
    assert (scores["n"], scores["recalibrated"], scores["ll"]) == (8, True, pytest.approx(1.425534, rel=1e-5))
    model = dynuq.DynamicsModel.load("run")
    learned_reward = Simulator(model, model.task).reward(*(torch.ones(1, size) for size in (2, 1, 2, 1)))
    assert learned_reward.item() == pytest.approx(-0.34668, abs=1e-4)


def test_a_version_1_checkpoint_is_where_training_goes_on_from(cli):
    """Its weights are moved, so that a training that ignored them would end elsewhere."""
    shutil.copytree(V1, ".", dirs_exist_ok=True)
    shutil.copytree("unfinished", "moved")
    with opened(path := Path("moved/checkpoint.safetensors"), "checkpoint", 1) as (header, state):
        path.write_bytes(to_bytes(header, state | {"parameters": 2 * state["parameters"]}))
    line = "train data.npz --resume --config run/config.toml --members 1 --no-calibrate --json --out"
    resumed, moved, new = (
        cli(f"{line} {out}").json["validation"]["ll"] for out in ("unfinished", "moved", "new")
    )
    assert resumed == pytest.approx(new, abs=1e-4)
    assert moved != pytest.approx(new, abs=1e-2)


def test_a_version_1_checkpoint_in_which_members_have_stopped(tmp_path):
    shutil.copytree(V1 / "regression-unfinished", tmp_path / "work")
    data, epochs = dynuq.Transitions.load(V1 / "data.npz"), []
    models = dynuq.regression.fit_many(
        data.observations,
        data.rewards,
        [{"epochs": each} for each in (1, 1, 6)],
        checkpoint=tmp_path / "work",
        watch=lambda epoch, models: epochs.append(epoch),
        progress=False,
        **{
            "members": 1,
            "width": 2,
            "layers": 1,
            "schedule": "constant",
            "precision": "fp32",
            "validate_every": 1,
        },
    )
    assert epochs == [4, 5, 6]
    found = [model.evaluate(data.observations, data.rewards).ll for model in models]
    assert found == pytest.approx([-1.526159, -1.526159, -1.466895], abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "fingerprint", "change", "action"),
    [
        ("PETS", "cfd423c6347418ab", [0.0490, -0.0889, 0.0307], 0.0),
        ("MBPO", "e87df3b5fb240fe5", [-0.1214, -0.0592, 0.1234], -0.3904618),
    ],
)
def test_a_version_1_agent_acts_alike_and_learns_on(kind, fingerprint, change, action):
    agent = getattr(dynuq.agents, kind).load(V1 / f"{kind.lower()}.zip", "Pendulum-v1", device="cpu")
    obs, steps = np.float32([1, 0, 0.5]), agent.real_steps
    assert agent.transitions.fingerprint() == fingerprint
    assert agent.dynamics.predict(obs, [1.0]).mean.tolist() == pytest.approx(change, abs=1e-4)
    assert agent.predict(obs, None, np.array([True]), deterministic=True)[0].item() == pytest.approx(
        action, abs=1e-5
    )
    assert agent.learn(10, reset_num_timesteps=False).real_steps == steps + 10


@pytest.mark.parametrize(
    ("kind", "change", "action", "length"),
    [
        ("MBPO", [-0.1149, 0.0043, -0.0585], -0.4036707, [0, 100, 1, 3]),
        ("MOPO", [-0.0383, 0.0692, 0.6642], -0.4219277, None),
    ],
)
def test_a_version_2_agent_acts_alike_and_learns_on(kind, change, action, length):
    agent = getattr(dynuq.agents, kind).load(V2 / f"{kind.lower()}.zip", "Pendulum-v1", device="cpu")
    obs, updates = np.float32([1, 0, 0.5]), agent._n_updates
    assert (agent.transitions.fingerprint(), agent.rollout_length) == ("49c2565819973bf3", length)
    assert agent.dynamics.predict(obs, [1.0]).mean.tolist() == pytest.approx(change, abs=1e-4)
    assert agent.predict(obs, deterministic=True)[0].item() == pytest.approx(action, abs=1e-5)
    assert agent.learn(3, reset_num_timesteps=False)._n_updates > updates


def test_a_version_2_dataset_and_model():
    data, model = dynuq.Transitions.load(V2 / "data.npz"), dynuq.DynamicsModel.load(V2 / "model.safetensors")
    assert (np.flatnonzero(data.next_unknown).tolist(), len(data)) == ([11], 24)
    assert (model.task.name, model.task.overruled) == ("Pendulum", ("cost", "reward", "success"))
    assert dynuq.agents.Planner(model).task.reward is None
    assert model.overlap(data[:12]) == {"training": 1.0}


def test_a_version_2_dataset_with_weights_and_physics():
    data = dynuq.Transitions.load(V2 / "weighted.npz")
    assert data.sample_weights.tolist() == [1, 2, 3] * 8
    assert data.task.physics == dynuq.Physics(
        mirrors=[dynuq.Mirror([0], [0], about={0: 0.5})],
        ignored=[0],
        scales=[dynuq.Scale([0], 0.5, about=0.1)],
        periods={1: 2.0},
        workspace={0: (None, 3)},
    )


def tiny_network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 2), nn.BatchNorm1d(2), nn.Tanh(), nn.Linear(2, outputs))


@pytest.mark.parametrize(
    ("name", "network", "expected"),
    [
        ("physics", None, [0.0305, -0.0126, 0.0019, 0.0027]),
        ("persistence", None, [0.5464, 0.1392, 0.962, 1.9753]),
        ("own-network", tiny_network, [0.0018, -0.0044, 0.0027, 0.0024]),
    ],
)
def test_a_version_2_model_with_physics_or_the_users_network(name, network, expected):
    found = dynuq.DynamicsModel.load(V2 / f"{name}.safetensors", network=network).predict([1.0, 2.0], [0.5])
    assert [*found.mean.tolist(), *found.variance.tolist()] == pytest.approx(expected, abs=1e-4)


def tiny_prior(obs, action):
    return 0.1 * obs.flip(-1)


def test_a_version_2_model_with_a_history_a_cubic_path_and_a_prior():
    model = dynuq.DynamicsModel.load(V2 / "history.safetensors", prior=tiny_prior)
    run = model.simulate([[1.0, 2.0], [1.5, 1.0]], [[0.5], [0.0], [1.0]])
    assert run.mean[-1].tolist() == pytest.approx([1.0529, 0.8052], abs=1e-4)
    assert model.persistence.exact.gain == pytest.approx(1.0000, abs=1e-4)


def test_a_version_2_dataset_with_moments():
    assert dynuq.Transitions.load(V2 / "phases.npz").moments.tolist() == [0, 2, 4, 1, 3]


def test_a_version_2_model_keeps_its_noises_correlations():
    found = dynuq.DynamicsModel.load(V2 / "persistence.safetensors").persistence
    assert found.exact.correlation.tolist() == pytest.approx([0.1231, -0.0186], abs=1e-4)


def test_a_version_3_dataset():
    data = dynuq.Transitions.load(V3 / "data.npz")
    assert (data.step_seconds, data.task.wraps, data.task.goal_apart) == (0.02, {0: (0, 360)}, True)


def test_a_version_3_model_keeps_its_step_its_rest_its_wraps_and_its_chances():
    model, data = dynuq.DynamicsModel.load(V3 / "model.safetensors"), dynuq.Transitions.load(V3 / "data.npz")
    after = model.step(start := model.with_past([[355.0, 1.0]], np.zeros((0, 1))), [1.5], noise=False)
    chances = model.predict_termination(data.observations, data.actions, data.next_observations, [1.0])
    assert model.step_seconds == 0.02
    assert start.tolist() == [355, 1, 355, 1, 1]
    assert after[:2].tolist() == pytest.approx([10.4607, 1.1533], abs=1e-3)
    assert chances.sum() == pytest.approx(3)


def test_a_version_3_model_keeps_its_adaptation():
    prediction = dynuq.DynamicsModel.load(V3 / "adapted.safetensors").predict([0.3, -0.2], [0.5])
    assert (prediction.mean.item(), prediction.variance.item()) == pytest.approx((0.202552, 1.03314e-4), 1e-4)


def test_a_version_3_student_keeps_its_members():
    prediction = dynuq.DynamicsModel.load(V3 / "student.safetensors").predict([0.3, -0.2], [0.5])
    assert prediction.members.mean[:, 0].tolist() == pytest.approx([-0.031821, 0.069174, -0.151541], 1e-4)
    assert prediction.aleatoric.tolist() == pytest.approx([0.0071455, 0.0086438], 1e-4)


def test_a_version_3_agent():
    agent = dynuq.agents.PETS.load(V3 / "pets.zip", "Pendulum-v1", device="cpu")
    change = agent.dynamics.predict(np.float32([1, 0, 0.5]), [1.0]).mean
    assert (agent.transitions.fingerprint(), agent.transitions.step_seconds) == ("e42028797dc95028", 0.05)
    assert change.tolist() == pytest.approx([0.0693, -0.0217, -0.0182], abs=1e-4)
    assert agent.learn(3, reset_num_timesteps=False).real_steps == 27


def test_a_version_3_mbpo_keeps_its_actor_and_the_average():
    agent, obs = dynuq.agents.MBPO.load(V3 / "mbpo.zip", "Pendulum-v1", device="cpu"), np.float32([1, 0, 0.5])
    actions = [each.predict(obs, deterministic=True)[0].item() for each in (agent, agent.actor)]
    assert actions == pytest.approx([-0.389442, -0.385985], abs=1e-5)
    assert agent.learn(3, reset_num_timesteps=False).real_steps == 27


@pytest.mark.parametrize("samples", [V2, V3], ids=["version 2", "version 3"])
def test_a_checkpoint_goes_on_where_it_stopped(tmp_path, samples):
    shutil.copytree(samples / "regression-unfinished", tmp_path / "work")
    data, epochs = dynuq.Transitions.load(samples / "data.npz"), []
    small = {"members": 1, "width": 2, "layers": 1, "epochs": 4, "precision": "fp32", "progress": False}
    resumed = dynuq.regression.fit(
        data.observations,
        data.rewards,
        checkpoint=tmp_path / "work",
        watch=lambda epoch, _: epochs.append(epoch),
        **small,
    )
    whole = dynuq.regression.fit(data.observations, data.rewards, **small)
    assert epochs == [3, 4]
    torch.testing.assert_close(*(each.predict(data.observations).mean for each in (resumed, whole)))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.floats(0, 1, exclude_max=True), st.none() | st.integers(0, 255))
def test_a_damaged_model_predicts_the_same_or_gives_a_clear_error(tmp_path, place, byte):
    content, path, row = (
        (V1 / "mixture.safetensors").read_bytes(),
        tmp_path / "damaged.safetensors",
        ([1.0, 2.0], [0.5]),
    )
    at = int(place * len(content))
    path.write_bytes(content[:at] + (b"" if byte is None else bytes([byte]) + content[at + 1 :]))
    try:
        found = dynuq.DynamicsModel.load(path)
    except dynuq.InputError as error:
        assert "damaged.safetensors" in str(error)
    else:
        assert (
            found.predict(*row).mean
            == dynuq.DynamicsModel.load(V1 / "mixture.safetensors").predict(*row).mean
        )


@pytest.mark.parametrize("byte", b'\0\xff\n"=[,')
def test_a_damaged_configuration_gives_the_same_settings_or_a_clear_error(tmp_path, byte):
    content, path = (V1 / "run/config.toml").read_bytes(), tmp_path / "config.toml"
    data, intact = dynuq.Transitions.load(V1 / "data.npz"), resolve({}, V1 / "run/config.toml")
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([byte]) + content[at:])
        with suppress(dynuq.InputError):
            choose_device((found := resolve({}, path)).device)
            choose_features(data, None, found.target)
            assert found == intact
