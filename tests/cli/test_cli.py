import csv
import json
import runpy
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import dynuq
from dynuq.jobs import demo

SMALL = "--epochs 2 --members 2 --width 16 --device cpu --no-calibrate"


@pytest.fixture(autouse=True)
def _data(cli, slide):
    slide.save("data.npz")


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.slow
def test_evaluate_alone_scores_the_test_part_that_training_never_saw(cli, slide):
    trained = cli(f"train data.npz --out run --seed 4 {SMALL} --calibrate")
    assert "val LL" in trained.err and "RMSE" in trained.err
    train, val, test = slide.split((70, 15, 15), seed=4)
    model, (scores,) = (
        dynuq.DynamicsModel.load("run"),
        cli("evaluate --horizon 2 run --device cpu --json").json,
    )
    assert model.data_fingerprint == train.fingerprint()
    assert (scores["rmse"], scores["n"]) == (dynuq.evaluate(model, test).rmse, len(test))
    assert scores.items() >= {"run": "run", "loss": "beta-nll", "beta": 0.5, "members": 2}.items()
    with pytest.warns(dynuq.DataWarning, match="recalibration rows"):
        on_val = dynuq.evaluate(model, val)
    assert (
        cli("evaluate --horizon 2 run/model.safetensors --part val --device cpu --json").json[0]["ll"]
        == on_val.ll
    )
    assert "were training rows" in cli("evaluate --horizon 2 run --data data.npz").err


@pytest.mark.slow
def test_a_run_survives_moves_and_notices_changed_data(cli, slide):
    cli(f"train data.npz --out run {SMALL}")
    expected = cli("evaluate --horizon 2 run --json").json[0]["ll"]
    Path("moved").mkdir()
    for name in ("run", "data.npz"):
        shutil.move(name, "moved")
    assert cli("evaluate --horizon 2 moved/run --json").json[0]["ll"] == expected
    shutil.move("moved/data.npz", "renamed.npz")
    assert "--part test" in cli("evaluate --horizon 2 moved/run").err
    assert (
        cli("evaluate --horizon 2 moved/run --data renamed.npz --part test --json").json[0]["ll"] == expected
    )
    slide[:2700].save("moved/data.npz")
    assert "does not hold the transitions" in cli("evaluate --horizon 2 moved/run").err


def test_with_val_all_of_the_data_trains(cli, slide):
    cli("collect ObjectSlide --out val.npz --transitions 300 --seed 1")
    cli(f"train data.npz --val val.npz --out run {SMALL}")
    assert cli("inspect run --json").json["data_fingerprint"] == slide.fingerprint()
    assert "--data" in cli("evaluate --horizon 2 run").err
    cli(f"train data.npz --test val.npz --out other {SMALL}")
    sizes = {name: part["transitions"] for name, part in cli("inspect other --json").json["parts"].items()}
    assert sizes == {"train": 2550, "val": 450, "test": 300}


def test_a_runs_config_repeats_it(cli):
    cli(f"train data.npz --out first --loss beta-nll:0.25 --split 60,20,20 --bootstrap --seed 3 {SMALL}")
    cli("train data.npz --out second --config first/config.toml")
    for name in ("model.safetensors", "history.csv", "config.toml"):
        assert Path("first", name).read_bytes() == Path("second", name).read_bytes()


@pytest.mark.slow
def test_compare_gives_means_and_deviations_that_evaluate_confirms(cli, monkeypatch):
    figures = ("residuals", "standardised_residuals", "learning_curves")
    monkeypatch.setenv("DYNUQ_FIGURES", ",".join(figures))
    rows = cli(
        f"compare data.npz --out out --losses nll,beta-nll,mm,mse --beta 0.25 --seeds 2 --json {SMALL}"
    ).json
    assert [(row["loss"], row["beta"]) for row in rows] == [
        ("nll", 0),
        ("beta-nll", 0.25),
        ("mm", None),
        ("mse", None),
    ]
    assert rows[3]["ll"] is None and rows == json.loads(Path("out/table.json").read_text())
    runs = [run["run"] for run in rows[2]["runs"]]
    lls = [run["ll"] for run in cli("evaluate --horizon 2 --device cpu --json", *runs).json]
    assert (rows[2]["ll"], rows[2]["ll_std"]) == (np.mean(lls), np.std(lls, ddof=1)) and lls[0] != lls[1]

    cell, markdown = (
        f"{np.mean(lls):.2f} ± {np.std(lls, ddof=1):.2f}",
        Path("out/table.md").read_text("utf-8"),
    )
    assert cell in markdown and cell in cli("evaluate --horizon 2 --device cpu", *runs).out
    assert "| – |" in markdown and "ensemble of 2" in markdown and "1e-08" in markdown
    assert [float(row["rmse"]) for row in csv.DictReader(Path("out/table.csv").read_text().splitlines())] == [
        row["rmse"] for row in rows
    ]
    for name in figures:
        assert imread(f"out/{name}.png").std() > 0.05


@pytest.mark.slow
def test_own_policy_and_task_from_the_working_folder(cli):
    Path("my_lab.py").write_text(
        "import dynuq\n"
        "task = dynuq.Task('Mine', object_position=[2])\n"
        "def policy(observation):\n    print('noise on stdout')\n    return -observation[2:] / 4\n"
    )
    assert (
        cli(
            "collect Pendulum-v1 --out own.npz --transitions 400 --policy my_lab:policy --jobs 2 --json"
        ).json["episodes"]
        == 2
    )
    data = dynuq.Transitions.load("own.npz")
    np.testing.assert_allclose(data.actions, -data.observations[:, 2:] / 4)
    assert cli(f"train own.npz --out run --task my_lab:task --target object {SMALL}").status == 0
    Path("my_lab.py").unlink()
    assert cli("evaluate --horizon 2 run --json").json[0]["target_names"] == ["angular_velocity"]


def test_inspect_describes_a_dataset(cli, slide):
    facts = cli("inspect data.npz --json").json
    assert facts.items() >= {"task": "ObjectSlide", "transitions": 3000, "episodes": 100}.items()
    assert (
        facts["contact_share"] == slide.contacts.mean()
        and facts["columns"][2]["max"] == slide.observations[:, 2].max()
    )
    assert "object_position" in cli("inspect data.npz").out


@pytest.mark.slow
def test_demo_covers_both_environments_and_every_loss(cli, monkeypatch):
    stages = [stage._replace(transitions=500, epochs=2) for stage in demo.STAGES]
    monkeypatch.setattr(demo, "run_demo", partial(demo.run_demo, stages=stages))
    monkeypatch.setenv("DYNUQ_FIGURES", "shift")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    result = cli("demo --out shown")
    assert all(word in result.out for word in ("ObjectSlide", "FetchPickAndPlace", "β-NLL", "MM", "MSE", "±"))
    assert result.out.strip().endswith(str(Path("shown/report.html").resolve()))
    assert Path("shown/shift.png").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nan.npz --out new", "NaN in row 17"),
        ("train empty.npz --out new", "empty"),
        ("train cut.npz --out new", "cut off"),
        ("train absent.npz --out new", "does not exist"),
        ("train data.npz --out new --loss nl", "Did you mean 'nll'"),
        ("train data.npz --out new --beta 1.5", "less than or equal to 1"),
        ("train data.npz --out new --test pendulum.npz", "does not match"),
        ("train data.npz --out new --config data.npz", "not TOML"),
        ("train data.npz --out new --epochs many", "--epochs"),
        ("train data.npz --out new --task Fetch", "unknown task"),
        ("train data.npz --out run", "--overwrite"),
        ("train data.npz --out data.npz/run", "is a file"),
        ("train pendulum.npz --out new --target object", "--target state"),
        ("train data.npz", "--out"),
        pytest.param(
            "train data.npz --out new --device cuda",
            "GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has a GPU"),
        ),
        ("collect ObjectSlid --out new.npz", "unknown environment"),
        ("collect ObjectSlide --out data.npz", "--overwrite"),
        ("collect ObjectSlide --out new.npz --transitions 0", "equal to 1"),
        ("collect ObjectSlide --out new.npz --policy absent:act", "cannot import"),
        ("collect ObjectSlide --out new.npz --policy cut.zip", "cut off"),
        ("evaluate run --data pendulum.npz", "does not match"),
        ("evaluate run --data data.npz --out run", "--overwrite"),
        ("evaluate data.npz", "not a model"),
        ("evaluate run --data data.npz --other pendulum.npz", "does not match"),
        ("calibrate run --out new", "--data"),
        ("calibrate run --out new --data pendulum.npz", "does not match"),
        ("calibrate run --out new --data data.npz --part test", "--part val"),
        ("compare data.npz --out new --losses nll,beta-nll:2", "less than or equal to 1"),
        ("compare data.npz --out new --losses mm,mm", "twice"),
        ("compare data.npz --out new --val data.npz", "--test"),
        ("demo --out run", "--overwrite"),
        ("trian", "trian"),
    ],
)
def test_a_mistake_exits_2_with_two_lines_and_touches_nothing(cli, slide, model, line, message):
    broken = slide.observations.copy()
    broken[17, 1] = np.nan
    np.savez("nan.npz", **slide.arrays() | {"observations": broken})
    Path("empty.npz").touch()
    for name in ("cut.npz", "cut.zip"):
        Path(name).write_bytes(Path("data.npz").read_bytes()[:5000])
    dynuq.collect("Pendulum-v1", 50).save("pendulum.npz")
    model.save("run/model.safetensors")
    before, result = snapshot(), cli(line)
    assert (
        (result.status, result.out) == (2, "") and result.err.startswith("error: ") and message in result.err
    )
    assert len(result.err.splitlines()) <= 2 and snapshot() == before


def test_a_diverged_run_says_so_and_keeps_the_earlier_one(cli):
    cli(f"train data.npz --out run {SMALL}")
    before, result = snapshot(), cli(f"train data.npz --out run --overwrite --learning-rate 1e5 {SMALL}")
    assert result.status == 1 and "error: training diverged" in result.err and snapshot() == before


def run_without(modules, *arguments):
    code = f"import sys; sys.modules.update(dict.fromkeys({modules!r})); from dynuq.cli import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("modules", "line"),
    [
        (["torch", "numpy", "gymnasium"], "--help"),
        (["torch", "mujoco"], "collect ObjectSlide --out new.npz --transitions 60"),
        (
            ["gymnasium", "mujoco", "stable_baselines3", "matplotlib", "joblib"],
            f"train data.npz --out run --task ObjectSlide {SMALL}",
        ),
    ],
)
@pytest.mark.slow
def test_a_command_loads_only_what_it_needs(modules, line):
    result = run_without(modules, *line.split())
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["collect", "train", "evaluate"])
def test_scripts_are_the_commands(name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(Path(__file__).parents[2] / f"scripts/{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.split()[:3] == ["Usage:", "dynuq", name]


def test_an_agents_help_leaves_out_settings_that_only_a_training_needs(cli):
    shown = {
        command: "--dropout" in cli(f"{command} --help").out for command in ("train", "learn", "offline")
    }
    assert shown == {"train": True, "learn": False, "offline": False}
