"""Tables and verdicts are true, and writing them costs the user no file."""

import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import dynuq
from dynuq import DataWarning, Transitions, losses
from dynuq.evaluation import evaluate_rollouts
from dynuq.training.engine.fast.backend import FastBackend

SMALL = "--epochs 1 --members 2 --width 8 --no-calibrate"


@pytest.fixture
def run(cli, slide, monkeypatch):
    monkeypatch.setenv("DYNUQ_FIGURES", "shift")
    slide.save("data.npz")
    cli(f"train data.npz --out run {SMALL}")
    warnings.simplefilter("always")


def linear(rows, columns, seed, constant=0):
    rng = np.random.default_rng(seed)
    obs, action, still = (
        rng.normal(size=(rows, columns)),
        rng.uniform(-1, 1, (rows, 1)),
        np.ones((rows, constant)),
    )
    after = 0.95 * obs + 0.1 * action + 0.01 * rng.normal(size=obs.shape)
    return Transitions(np.c_[obs, still], action, np.c_[after, still], timeouts=np.arange(rows) % 50 == 49)


def flat(text):
    return " ".join(text.split())


@pytest.mark.slow
def test_constant_columns_count_in_no_pooled_score(quick_fit):
    train, val, test = linear(6000, 3, seed=0, constant=3).split()
    model = quick_fit(train, val, epochs=30, width=32)
    scores, better = (
        dynuq.evaluate(each, test) for each in (model, dynuq.calibrate(model, val, effort=0.05))
    )
    assert scores.constant_names == ["obs_3", "obs_4", "obs_5"] == list(scores.dimensions)[3:]
    assert scores.coverage[0.5] == pytest.approx(0.5, abs=0.06)
    assert scores.rmse == pytest.approx(0.01, rel=0.1)
    assert scores.ll == pytest.approx(-1.5 * np.log(2 * np.pi * np.e * 1e-4), abs=0.3)
    assert better.ll - scores.ll < 0.3
    assert scores.decomposition.ll == pytest.approx(scores.ll)
    assert evaluate_rollouts(model, test).target_names == ["obs_0", "obs_1", "obs_2"]


def gentle(mean, variance, target):
    return losses.beta_nll(mean, variance, target, 0.1)


def harsh(mean, variance, target):
    return losses.beta_nll(mean, variance, target, 0.9)


@pytest.mark.slow
def test_each_loss_function_has_a_row_and_a_run_counts_once(cli, slide, quick_fit):
    train, val, test = slide.split()
    test.save("test.npz")
    functions = [gentle, gentle, harsh, lambda *given: gentle(*given), lambda *given: harsh(*given)]
    for seed, function in enumerate(functions):
        quick_fit(train, val, loss=function, seed=seed).save(f"{seed}.safetensors")
    shutil.copy("2.safetensors", "copy.safetensors")
    names = " ".join(f"{name}.safetensors" for name in (0, 1, 2, 2, "copy", 3, 4))
    table = cli(f"evaluate {names} --data test.npz").out.rpartition("─\n")[2].partition("\n\n")[0]
    rows = [re.split(r"\s{3,}", line) for line in table.splitlines()]
    assert [(row[1], row[-1]) for row in rows] == [("gentle", "2"), ("harsh", "1"), *[("lambda", "1")] * 2]


@pytest.mark.slow
def test_two_environments_get_their_own_columns(run, cli):
    cli("collect Pendulum-v1 --transitions 600 --out swing.npz")
    cli(f"train swing.npz --out swing {SMALL}")
    cli("evaluate run swing --out report")
    header, _, slide, swing = (
        line.split("|") for line in Path("report/table.md").read_text().splitlines()[:4]
    )
    assert [cell.split()[0] for cell in header[4:8]] == ["ObjectSlide"] * 2 + ["Pendulum"] * 2
    assert [[bool(cell.strip()) for cell in row[4:8]] for row in (slide, swing)] == [
        [1, 1, 0, 0],
        [0, 0, 1, 1],
    ]


@pytest.mark.slow
def test_a_sweep_does_not_rank_a_recalibration_on_its_own_rows(tmp_path):
    linear(1000, 12, seed=0).save(tmp_path / "data.npz")
    grid = {
        "data": tmp_path / "data.npz",
        "members": 2,
        "width": 16,
        "epochs": 20,
        "grid": {"calibrate": [True]},
    }
    (trial,) = dynuq.sweep(grid, tmp_path / "out", jobs=1, progress=False)
    model = dynuq.DynamicsModel.load(trial.run)
    with pytest.warns(DataWarning, match="recalibration rows"):
        flattered = dynuq.evaluate(model, linear(1000, 12, seed=0).split()[1]).ll
    assert trial.ll < flattered - 0.2

    (trial.run / "validation.json").write_text(json.dumps({"rmse": 1, "ll": flattered, "warning": None}))
    assert dynuq.sweep(grid, tmp_path / "out", jobs=1, progress=False)[0].ll == pytest.approx(trial.ll)


@pytest.mark.slow
def test_overlap_is_stated_wherever_the_score_is(run, cli):
    shutil.copy("run/model.safetensors", "alone.safetensors")
    result = cli("evaluate alone.safetensors --data data.npz --out report")
    for text in (
        result.err,
        result.out,
        *(Path("report", name).read_text() for name in ("report.html", "table.md")),
    ):
        assert "70% of the rows were training rows" in flat(text)
    assert json.loads(Path("report/table.json").read_text())[0]["overlap"]["training"] == pytest.approx(0.7)
    assert "flatter" not in "".join(cli("evaluate run")[1:])
    assert "test rows are also training rows" in cli(f"train data.npz --test data.npz --out leak {SMALL}").err


@pytest.mark.slow
def test_repeated_episodes_are_noticed_in_a_large_dataset(quick_fit):
    once = dynuq.collect("ObjectSlide", 30_000)
    train, val, test = Transitions.join([once, once]).split()
    with pytest.warns(DataWarning, match="validation rows are also training rows"):
        model = quick_fit(train, val, epochs=1)
    known = {row.tobytes() for row in np.c_[train.observations, train.actions]}
    share = np.mean([row.tobytes() in known for row in np.c_[test.observations, test.actions]])
    with pytest.warns(DataWarning, match="flatters"):
        assert dynuq.evaluate(model, test).overlap["training"] == pytest.approx(share, abs=0.03)


def test_a_model_that_was_to_be_replaced_says_so(run, cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FastBackend, "train", interrupt)
        cli(f"train data.npz --out run --overwrite --seed 1 {SMALL}")
    result = cli("evaluate run")
    assert ["is the old model" in text for text in (result.out, result.err)] == [True, True]


@pytest.mark.slow
def test_a_moved_run_finds_its_data_by_fingerprint(run, cli, slide):
    before = cli("evaluate run --json").json[0]["ll"]
    shutil.copytree("run", "elsewhere/run")
    slide[:900].save("elsewhere/data.npz")
    assert cli("evaluate elsewhere/run --json").json[0]["ll"] == before


@pytest.mark.slow
def test_the_verdict_covers_the_rollouts(cli, quick_fit):
    """Noise in the sensor is drawn anew each step, and so adds up in a rollout as it does not in truth."""
    rng = np.random.default_rng(0)
    push = rng.uniform(-1, 1, (200, 30))
    seen = (
        5 * rng.normal(size=(200, 1))
        + np.c_[np.zeros(200), push.cumsum(1)]
        + 0.1 * rng.normal(size=(200, 31))
    )
    data = Transitions(
        seen[:, :-1].ravel(), push.ravel(), seen[:, 1:].ravel(), timeouts=np.arange(6000) % 30 == 29
    )
    train, test = data.split((1, 1))
    quick_fit(train, epochs=40).save("model.safetensors")
    test.save("test.npz")
    text = flat(cli("evaluate model.safetensors --data test.npz").out)
    assert "One step ahead, intervals are about right" in text
    assert "30 steps ahead, bands are too wide" in text


@pytest.mark.slow
def test_a_report_removes_its_own_old_figures_and_no_others(run, cli):
    cli("evaluate run --out report")
    Path("report/shift.png").write_text("mine")
    assert cli("evaluate run --out report --overwrite").status == 0
    assert "did not write it" in cli("evaluate run --out report --overwrite --other data.npz").err
    assert Path("report/shift.png").read_text() == "mine"
    Path("report/shift.png").unlink()
    cli("evaluate run --out report --overwrite --other data.npz")
    assert Path("report/shift.pdf").exists()
    cli("evaluate run --out report --overwrite")
    assert not any(Path("report").glob("shift.*"))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"train data.npz --out mine {SMALL}", "config.toml"),
        (f"train data.npz --out mine {SMALL}", "checkpoint.safetensors"),
        (f"compare data.npz --out mine {SMALL}", "table.csv"),
        ("evaluate run --out mine", "report.html"),
        ("calibrate run --out mine", "history.csv"),
        ("learn Pendulum --out mine", "result.json"),
        ("demo --out mine", "ObjectSlide.npz"),
    ],
)
def test_overwrite_replaces_no_file_of_the_users(run, cli, line, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("mine")
    assert "did not write it" in cli(f"{line} --overwrite").err
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]


def test_a_sweep_and_a_collection_leave_the_users_partial_folders(cli, slide):
    files = [
        Path(name) for name in ("out/partial/0123456789/notes.txt", "more.npz.partial/blocks-from-me.txt")
    ]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    slide.save("out/partial/data.npz")
    grid = {"data": "out/partial/data.npz", "members": 1, "epochs": 1, "grid": {"width": [8]}}
    dynuq.sweep(grid, "out", jobs=1, overwrite=True, progress=False)
    cli("collect ObjectSlide --transitions 9 --out more.npz --overwrite")
    assert {path.name for path in Path("out/partial").iterdir()} == {"0123456789", "data.npz"}
    assert [file.read_text() for file in files] == ["mine", "mine"]


def test_convert_does_not_replace_a_source_that_a_pattern_names(run, cli):
    assert "is a source" in cli("convert dat*.npz --out data.npz --overwrite").err
