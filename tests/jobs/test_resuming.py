"""`--resume` goes on only with everything that decides the result unchanged."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, late_plant

import dynuq
from dynuq.jobs.runs import split
from dynuq.training.engine.fast.backend import FastBackend
from dynuq.training.engine.members.epoch import Trainer

SMALL = "--epochs 1 --members 1 --device cpu"
DATA = late_plant(episodes=8, length=25).replace(rewards=np.linspace(4, 5, 200))
CHANGES = {
    "rewards": {"rewards": -DATA.rewards},
    "terminals": {"terminals": DATA.timeouts},
    "weights": {"sample_weights": np.linspace(1, 2, 200)},
    "goals": {"desired_goals": np.ones((200, 1))},
    "time step": {"step_seconds": 0.1},
    "physics": {"task": dynuq.Task("", physics=dynuq.Physics(mirrors=[dynuq.Mirror([0], [0])]))},
}
LAB = """import dynuq
from torch import nn
def loss(mean, variance, target):
    return dynuq.losses.gaussian_nll(mean, variance, target) + 1.0 * (mean - target) ** 2
def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Dropout(0.1), nn.Linear(4, outputs))
def prior(obs, action):
    return 0.01 * action
task = dynuq.Task("Lab", reward=lambda obs, action, next_obs, goal: 4.5 + 0.001 * obs[..., 0])
"""


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture
def stopped(cli, monkeypatch):
    """Runs a command up to its first epoch."""

    def run(line):
        with monkeypatch.context() as patch:
            patch.setattr(FastBackend, "train", interrupt)
            patch.setattr(Trainer, "train", interrupt)
            assert cli(line).status == 130

    DATA.save("data.npz")
    return run


@pytest.fixture
def write_lab(monkeypatch):
    def write(old="", new=""):
        Path("lab.py").write_text(LAB.replace(old, new))
        sys.modules.pop("lab", None)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield write
    sys.modules.pop("lab", None)


def assert_refused(result, cause=""):
    assert result.status == 2
    assert f"was started with other {cause}" in result.err


@pytest.mark.parametrize(
    ("line", "finishes"),
    [
        (f"train data.npz --out run --resume {SMALL}", True),
        (f"train data.npz --out model.safetensors --resume {SMALL}", True),
        (f"train data.npz --out run --resume {SMALL}", False),
        (f"train fixed.npz --val data.npz --out run --resume {SMALL}", False),
        (f"compare data.npz --out run --resume --losses nll,mm --seeds 1 {SMALL}", False),
        ("sweep grid.toml --out run --jobs 1", False),
    ],
)
def test_any_change_of_the_data_is_refused(cli, stopped, line, finishes):
    late_plant(seed=1).save("fixed.npz")
    Path("grid.toml").write_text('data = "data.npz"\nepochs = 1\n[grid]\nwidth = [4]')
    (cli if finishes else stopped)(line)
    for name, change in CHANGES.items():
        if name != "physics" or "--val" not in line:  # the Task is the training data's
            DATA.replace(**change).save("data.npz", overwrite=True)
            assert_refused(cli(line))
    DATA.save("data.npz", overwrite=True)
    if finishes:
        assert cli(line).status == 0
    else:
        stopped(line)


@pytest.mark.parametrize("setting", ["calibrate", "robust", "physics"])
def test_a_switch_that_is_left_out_is_refused(cli, stopped, setting):
    line = f"train data.npz --out run --resume {SMALL}"
    stopped(f"{line} --no-{setting}")
    assert_refused(cli(line), f"values of {setting}")


def test_a_finished_run_of_the_last_release_is_compared_by_what_its_model_shows(cli, stopped):
    line = f"train data.npz --out run --resume {SMALL}"
    cli(f"{line} --no-calibrate")
    dynuq.DynamicsModel.load("run").save("run", overwrite=True)  # which leaves it without a recipe
    assert_refused(cli(line), "values of calibrate")
    assert cli(f"{line} --no-calibrate").status == 0


def test_edited_code_is_refused(cli, stopped, write_lab):
    line = (
        f"train data.npz --out run --resume --loss lab:loss --network lab:network --prior lab:prior {SMALL}"
    )
    write_lab()
    stopped(line)
    for old, new, name in (
        ("1.0", "2.0", "loss"),
        ("Tanh", "SiLU", "network"),
        ("0.1", "0.2", "network"),
        ("0.01", "0.011", "prior"),
    ):
        write_lab(old, new)
        assert_refused(cli(line), f"code for the {name}")
    write_lab("def prior", "# A comment changes nothing.\ndef prior")
    assert cli(line).status == 0


def test_a_sweep_keeps_no_run_of_an_edited_loss(cli, stopped, write_lab):
    Path("grid.toml").write_text('data = "data.npz"\nepochs = 1\nmembers = 1\n[grid]\nloss = ["lab:loss"]')
    write_lab()
    assert cli("sweep grid.toml --out run --jobs 1").status == 0
    write_lab("1.0", "2.0")
    assert_refused(cli("sweep grid.toml --out run --jobs 1"), "code for the loss")


def test_a_sweep_of_the_first_release_notices_changes_from_now_on(cli):
    shutil.copytree(ROOT / "tests/samples/v1", ".", dirs_exist_ok=True)
    cli("sweep grid.toml --out sweep --jobs 1")
    assert "physics" not in json.loads(Path("sweep/sweep.json").read_text())
    data = dynuq.Transitions.load("data.npz")
    data.replace(rewards=-data.rewards).save("data.npz", overwrite=True)
    assert_refused(cli("sweep grid.toml --out sweep --jobs 1"), "rewards")


def test_offline_learning_refuses_other_rewards(cli, stopped, write_lab):
    line = "offline data.npz --out run --resume --task lab:task --updates 1 --epochs 1 --members 1 --width 4"
    write_lab()
    assert cli(line).status == 0
    write_lab("4.5", "4.6")
    assert_refused(cli(line), "code for the Task's reward")
    write_lab()
    DATA.replace(**CHANGES["rewards"]).save("data.npz", overwrite=True)
    assert_refused(cli(line), "rewards")


def scaled(weight):
    return lambda mean, variance, target: weight * (mean - target) ** 2 / variance + variance.log()


@pytest.mark.parametrize("change", [{"loss": scaled(2)}, {"rows": range(6), "validation_rows": range(6, 10)}])
def test_a_regression_refuses_another_function_or_other_rows(tmp_path, change):
    def fit(run):
        dynuq.regression.fit_many(
            range(10),
            range(10),
            [run],
            checkpoint=tmp_path,
            watch=interrupt,
            progress=False,
            epochs=2,
            validate_every=1,
        )

    run = {"loss": scaled(1), "rows": range(8), "validation_rows": range(8, 10)}
    with suppress(KeyboardInterrupt):
        fit(run)
    with pytest.raises(dynuq.InputError, match="started with other"):
        fit(run | change)


def test_a_run_finds_its_rows_in_a_log_that_is_now_read_differently(cli, monkeypatch):
    """Earlier releases did not sort a log's rows by its clock."""
    order = np.r_[:50, 51, 50, 52:200]
    np.savez(
        "log.npz",
        time=order,
        timeouts=order == 199,
        observations=DATA.observations[order],
        actions=DATA.actions[order],
    )
    unsorted = dynuq.Transitions(
        DATA.observations[order[:-1]], DATA.actions[order[:-1]], DATA.observations[order[1:]]
    )
    line = f"train log.npz --out run --resume {SMALL}"
    with monkeypatch.context() as patch:
        patch.setattr(
            split, "read_as_recorded", lambda path, _: split.as_trained_on(path, unsorted.fingerprint())
        )
        cli(line)
    assert dynuq.formats.read("log.npz").fingerprint() not in Path("run/split.json").read_text()
    assert cli("calibrate run --out again").status == 0
    assert cli(line).status == 0


def test_an_agent_that_held_its_jobs_record_in_its_attributes_goes_on(cli):
    DATA.save("data.npz")
    line = "offline data.npz --out run --resume --epochs 1 --members 1 --width 4 --updates"
    cli(f"{line} 1")
    agent = dynuq.agents.MOPO.load("run/agent.zip")
    agent.save("run/agent.zip")
    assert_refused(cli(f"{line} 2"), "agents")
    configuration = json.dumps({"model_settings": {"epochs": 1, "members": 1, "width": 4}})
    agent.recipe = {"agent": "mopo", "seed": 0, "data": DATA.fingerprint(), "configuration": configuration}
    agent.save("run/agent.zip")
    assert_refused(cli(f"{line} 2 --seed 1"), "values of --seed")
    assert cli(f"{line} 2").status == 0
