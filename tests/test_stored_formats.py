"""Files of each released format version open and mean the same. The samples are never written again.

They hold 24 random rows, and networks of two hidden units.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dynuq
from dynuq.simulator import Simulator
from dynuq.training.hardware import choose_device
from dynuq.training.options import resolve
from dynuq.training.training_data import choose_features

V1 = Path(__file__).parent / "samples/v1"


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
    monkeypatch.setattr("dynuq.experiments.packs.fit_many", None)
    (trial,) = cli("sweep grid.toml --out sweep --jobs 1 --json").json
    assert cli(f"evaluate {trial['run']} --part val --json").json[0]["ll"] == pytest.approx(trial["ll"])


def test_a_version_1_run_and_checkpoint(cli):
    shutil.copytree(V1, ".", dirs_exist_ok=True)
    (scores,) = cli("evaluate run --device cpu --json").json
    assert (scores["n"], scores["recalibrated"], scores["ll"]) == (8, True, pytest.approx(1.425534, rel=1e-5))
    model = dynuq.DynamicsModel.load("run")
    learned_reward = Simulator(model, model.task).reward(*(torch.ones(1, size) for size in (2, 1, 2, 1)))
    assert learned_reward.item() == pytest.approx(-0.34668, abs=1e-4)

    settings = "--config run/config.toml --members 1 --no-calibrate"
    assert cli(f"train data.npz --out unfinished --resume {settings} --json").json["members"] == 1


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
