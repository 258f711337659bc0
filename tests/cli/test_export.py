"""`dynuq export`, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import late_plant
from torch import nn

import dynuq

pytestmark = pytest.mark.usefixtures("short_calibration")


def assert_same(model, path, obs, actions):
    session = onnxruntime.InferenceSession(path)
    for rows in (1, 50):
        given = {"observation": np.float32(obs[:rows]), "action": np.float32(actions[:rows])}
        (mean, variance), expected = session.run(["mean", "variance"], given), model.predict(*given.values())
        np.testing.assert_allclose(mean, expected.mean, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(variance, expected.variance, rtol=1e-3)


def with_buffers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Linear(8, outputs))


def test_a_recalibrated_mixture_of_the_users_network_with_discrete_actions(tmp_path):
    data = dynuq.collect("CartPole-v1", 400)
    model = dynuq.fit(data, head="mixture", network=with_buffers, members=2, epochs=2, progress=False)
    model.export(tmp_path / "model.onnx")
    assert_same(model, tmp_path / "model.onnx", data.observations, data.actions)


def test_a_history_and_a_prior_go_through_the_commands(cli):
    (data := late_plant()).save("data.npz")
    Path("drag_prior.py").write_text("def drag(obs, action):\n    return -0.1 * obs.sin()\n")
    options = "--history 2 --unroll 2 --cubic --head student-t --epochs 2 --width 8 --no-calibrate"
    assert cli(f"train data.npz --out run --prior drag_prior:drag {options}").status == 0
    assert "--prior module:function" in cli("export run --out model.onnx").err

    (scores,) = cli("evaluate run --prior drag_prior:drag --horizon 7 --json").json
    assert len(scores["rollouts"]["rmse"]) == 7
    assert scores["baselines"]["linear"]["horizon_rmse"] > scores["baselines"]["linear"]["rmse"] > 0

    assert cli("export run --prior drag_prior:drag --out model.onnx --json").json["history"] == 2
    model = dynuq.load_run("run", prior="drag_prior:drag")
    assert_same(model, "model.onnx", model.observations(data).numpy(), data.actions)


def test_a_prior_that_cannot_be_traced_is_refused(quick_fit, tmp_path):
    model = quick_fit(late_plant(), prior=lambda obs, action: -0.1 * obs if obs.sum() > 0 else 0 * obs)
    with pytest.raises(dynuq.InputError, match="torch's functions"):
        model.export(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()
