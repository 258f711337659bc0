"""`dynuq export`, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import late_plant
from torch import nn

import dynuq
from dynuq.models.export.rows import needs_float64


@pytest.fixture(scope="module")
def far_away(tmp_path_factory):
    """Positions in UTM, in a log without actions."""
    near, path = late_plant(noise=0.01), tmp_path_factory.mktemp("export") / "model.onnx"
    data = near.replace(
        observations=near.observations + 5.4e6,
        next_observations=near.next_observations + 5.4e6,
        actions=None,
        step_seconds=0.1,
    )
    model = dynuq.fit(data, history=1, linear=True, epochs=2, members=2, width=8, progress=False)
    model.export(path)
    return data, model, path


@pytest.mark.slow
def test_a_large_offset_keeps_its_precision(far_away):
    data, model, path = far_away
    given = {"observation": model.observations(data[:50]).numpy()[1:], "action": np.zeros((49, 0))}
    *moments, after = onnxruntime.InferenceSession(path).run(None, given)
    expected = model.predict(*given.values())
    np.testing.assert_allclose(moments, [expected.mean, expected.variance], rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(after, model.step(*given.values(), noise=False), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_the_file_says_its_time_step(far_away):
    assert (
        onnxruntime.InferenceSession(far_away[2]).get_modelmeta().custom_metadata_map["step_seconds"] == "0.1"
    )


@pytest.mark.slow
def test_the_file_names_no_source_file_of_this_machine(far_away):
    content = far_away[2].read_bytes()
    assert [
        text
        for text in (Path(dynuq.__file__).parent.as_posix(), '.py"', "site-packages")
        if text.encode() in content
    ] == []


@pytest.mark.parametrize("offset", [0, 5.4e6])
def test_a_large_column_that_the_network_ignores_still_needs_float64_for_the_next_observation(
    offset, quick_fit
):
    pushes = np.random.default_rng(0).uniform(-1, 1, (400, 1))
    places = offset + 0.1 * np.r_[0, pushes.cumsum()][:, None]
    task = dynuq.Task("Rover", physics=dynuq.Physics(ignored=[0]))
    model = quick_fit(dynuq.Transitions(places[:-1], pushes, places[1:], task=task))
    assert model.features.physics.ignored
    assert needs_float64(model, model.sample_rows) == bool(offset)


@pytest.mark.slow
def test_a_model_of_some_columns_has_an_onnx_file_without_a_next_observation_and_no_c_file(
    cli, pole, quick_fit
):
    quick_fit(pole, target="0,1", layers=1).save("model.safetensors")
    assert "--target state" in cli("export model.safetensors --out model.c").err
    assert cli("export model.safetensors --out model.onnx").status == 0
    assert [each.name for each in onnxruntime.InferenceSession("model.onnx").get_outputs()] == [
        "mean",
        "variance",
    ]


def assert_same(model, path, obs, actions):
    session = onnxruntime.InferenceSession(path)
    for rows in (1, 50):
        given = {"observation": np.float32(obs[:rows]), "action": np.float32(actions[:rows])}
        (mean, variance), expected = session.run(["mean", "variance"], given), model.predict(*given.values())
        np.testing.assert_allclose(mean, expected.mean, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(variance, expected.variance, rtol=1e-3)
        (after,) = session.run(["next_observation"], given)
        np.testing.assert_allclose(after, model.step(*given.values(), noise=False), rtol=1e-4, atol=1e-6)


def with_buffers(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Linear(8, outputs))


@pytest.mark.slow
def test_a_recalibrated_mixture_of_the_users_network_with_discrete_actions(tmp_path):
    data = dynuq.collect("CartPole-v1", 400)
    model = dynuq.fit(data, head="mixture", network=with_buffers, members=2, epochs=2, progress=False)
    model.export(tmp_path / "model.onnx")
    assert_same(model, tmp_path / "model.onnx", data.observations, data.actions)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_prior_that_cannot_be_traced_is_refused(quick_fit, tmp_path):
    model = quick_fit(late_plant(), prior=lambda obs, action: -0.1 * obs if obs.sum() > 0 else 0 * obs)
    with pytest.raises(dynuq.InputError, match="torch's functions"):
        model.export(tmp_path / "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


@pytest.fixture
def run(cli):
    late_plant(noise=0.01).save("plant.npz")
    assert (
        cli("train plant.npz --out run --members 3 --width 8 --layers 1 --epochs 3 --no-calibrate").status
        == 0
    )


@pytest.mark.slow
@pytest.mark.usefixtures("run")
def test_a_student_is_scored_beside_its_teacher_and_exported(cli):
    line = "export run --distill plant.npz --effort 0.005 --json --out"
    found = cli(line, "small.onnx").json
    assert cli(line, "small.safetensors").json["student"]["rmse"] == found["student"]["rmse"]
    assert cli("inspect small.safetensors --json").json["distilled"]
    assert found["teacher"]["rmse"] == pytest.approx(cli("evaluate run --horizon 2 --json").json[0]["rmse"])

    given = {"observation": np.float32([[0.1], [-0.2]]), "action": np.float32([[1], [0]])}
    expected = dynuq.DynamicsModel.load("small.safetensors").predict(*given.values())
    moments = onnxruntime.InferenceSession("small.onnx").run(["mean", "variance"], given)
    np.testing.assert_allclose(moments, [expected.mean, expected.variance], rtol=1e-3, atol=1e-6)


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize(
    ("options", "message"),
    [("--width 8 --out small.c", "Add --distill DATA"), ("--distill plant.npz --out taken.c", "--overwrite")],
)
def test_a_mistake_stops_the_export_before_any_training(cli, options, message):
    Path("taken.c").write_text("mine")
    result = cli(f"export run {options}")
    assert result.status == 2
    assert message in result.err
    assert "epoch" not in result.err
