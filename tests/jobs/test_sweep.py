import csv
import json
import os
from pathlib import Path

import pytest

import dynuq
from dynuq._support.workers import Processes, WorkerLostError
from dynuq.jobs.sweep import packs
from dynuq.jobs.sweep.grid import Grid
from dynuq.training.engine.fast.backend import FastBackend

SHARED = 'data = "slide.npz"\nepochs = 2\nmembers = 1\nwidth = 8\ndevice = "cpu"\n'
SWEEP = "sweep grids/grid.toml --out out --jobs 1"


@pytest.fixture
def write(cli, slide):
    Path("grids").mkdir()
    slide.save("grids/slide.npz")
    return lambda grid, shared=SHARED: Path("grids/grid.toml").write_text(f"{shared}[grid]\n{grid}\n")


@pytest.fixture
def trained(monkeypatch):
    """The size of each pack that is trained."""
    sizes, real = [], packs.fit_many
    monkeypatch.setattr(
        packs, "fit_many", lambda *given, **more: sizes.append(len(given[1])) or real(*given, **more)
    )
    return sizes


def test_a_sweep_packs_by_shape_and_leaves_ordinary_runs(cli, write, trained):
    write('loss = ["beta-nll", "mse"]\nbeta = [0.25, 1]\nlayers = [1, 2]\nseed = [0, 1]')
    records = cli(f"{SWEEP} --pack 4 --json").json
    assert trained == [3, 3, 3, 3]
    assert [each["loss"] for each in records[::4]] == ["beta-nll:0.25", "beta-nll:1", "mse"]
    assert json.loads(Path("out/table.json").read_text()) == records
    assert Path("out/sensitivity.png").exists() and "±" in Path("out/table.md").read_text("utf-8")

    chosen = records[2]
    (scores,) = cli(f"evaluate {chosen['run']} --part val --json").json
    assert (scores["rmse"], scores["ll"]) == pytest.approx((chosen["rmse"], chosen["ll"]))
    assert cli(f"train grids/slide.npz --config {chosen['run']}/config.toml --out alone").status == 0
    assert cli("evaluate alone --part val --json").json[0]["ll"] == pytest.approx(chosen["ll"], abs=1e-3)


@pytest.mark.slow
def test_finished_runs_are_skipped_even_when_the_grid_grows(cli, write, trained, slide):
    write('loss = ["nll", "mm"]')
    first = cli(f"{SWEEP} --json").json
    write('loss = ["nll", "mse", "mm"]')
    assert cli(f"{SWEEP} --json").json[::2] == first
    assert cli(f"{SWEEP} --overwrite").status == 0
    assert trained == [2, 1, 3]
    slide[:900].save("grids/slide.npz", overwrite=True)
    assert "other training data" in cli(SWEEP).err
    assert "not empty" in cli("sweep grids/grid.toml --out grids").err


def test_an_interrupted_pack_goes_on_from_its_checkpoint(cli, write, monkeypatch):
    def train_epochs(self, these, active):
        epochs.extend(these)
        if epochs == [1, 2]:
            raise KeyboardInterrupt
        real(self, these, active)

    epochs, real = [], FastBackend.train
    monkeypatch.setattr(FastBackend, "train", train_epochs)
    monkeypatch.setenv("DYNUQ_SAVE_SECONDS", "0")
    write('loss = ["nll", "mm"]')
    assert [cli(SWEEP).status for _ in range(2)] == [130, 0]
    assert epochs == [1, 2, 2] and not Path("out/partial").exists()


@pytest.mark.slow
def test_failures_of_every_kind_leave_the_other_configurations_alone(cli, write, monkeypatch):
    def fit_many(data, configs, **more):
        if any(config.seed == 1 for config in configs):
            raise MemoryError("none left")
        return real(data, configs, **more)

    real = packs.fit_many
    monkeypatch.setattr(packs, "fit_many", fit_many)
    write(
        'head = ["gaussian", "student-t"]\nloss = ["nll", "mm"]\nlearning-rate = [0.01, 1e9]\nseed = [0, 1]'
    )
    result = cli(SWEEP)
    assert result.status == 0 and "13 of 16 configurations failed" in result.err
    errors = [row["error"] for row in csv.DictReader(Path("out/table.csv").read_text("utf-8").splitlines())]
    assert errors[0] == "" and errors[1] == "MemoryError: none left"
    assert "diverged" in errors[2] and "student-t head" in errors[-1]

    write("seed = [1]")
    result = cli(SWEEP)
    assert result.status == 1 and "every configuration failed" in result.err


@pytest.mark.parametrize(
    ("shared", "grid", "cause"),
    [
        (SHARED, 'loss = ["nll", "nl"]', "unknown loss 'nl'"),
        (SHARED, "learnig_rate = [0.1]", "Did you mean 'learning_rate'"),
        (SHARED, "layers = []", "layers has no values"),
        (SHARED, "width = [4]", "both above"),
        (SHARED, "", "nothing to sweep"),
        (SHARED, 'val = "slide.npz"', "Move it above"),
        (SHARED + "layers = [1, 2]\n", "seed = [0]", "belong under [grid]"),
        ("", "seed = [0]", "names no data"),
        ('data = "none.npz"\n', "seed = [0]", "does not exist"),
        (SHARED, f"seed = {[*range(200)]}\npatience = {[*range(200)]}", "40,000 configurations"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_mistake_is_named_before_any_work(cli, write, shared, grid, cause):
    write(grid, shared)
    result = cli(SWEEP)
    assert (result.status, cause in result.err, Path("out").exists()) == (2, True, False), result.err


def test_a_grid_saved_on_windows_is_the_same_grid(write):
    write("Learning-Rate = [0.1, 1e-1, 1]")
    clean, path = Grid.read("grids/grid.toml"), Path("grids/grid.toml")
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert Grid.read(path) == clean and len(clean.points) == 2


def test_a_dictionary_serves_as_a_grid(write):
    grid = {"data": "grids/slide.npz", "val": "grids/slide.npz", "epochs": 1, "grid": {"width": range(2, 4)}}
    trials = dynuq.sweep(grid, "out", jobs=1, progress=False)
    assert [dynuq.DynamicsModel.load(trial.run).config["width"] for trial in trials] == [2, 3]


@pytest.mark.slow
def test_local_processes_outlast_deaths_and_blame_only_the_culprit(tmp_path):
    def work(folder, item):
        if item == "always" or (item == "once" and not (folder / item).exists()):
            (folder / item).touch()
            os._exit(1)
        return item

    results = dict(Processes(2).map(work, tmp_path, ["once", "sound", "always", "last"]))
    assert isinstance(results.pop(2), WorkerLostError) and results == {0: "once", 1: "sound", 3: "last"}
