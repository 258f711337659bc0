"""`--overwrite` takes no file of the user's, and leaves nothing of the earlier result."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import late_plant

import dynuq

SMALL = "--epochs 1 --members 1 --width 4 --device cpu"
RUN = {"model.safetensors", "config.toml", "history.csv", "split.json"}
DATA = late_plant(episodes=8, length=25).replace(rewards=np.linspace(4, 5, 200))


@pytest.fixture(scope="module")
def trained():
    return dynuq.fit(DATA, epochs=1, members=1, width=4, progress=False)


@pytest.fixture(autouse=True)
def _run(cli, trained, monkeypatch):
    monkeypatch.setenv("DYNUQ_FIGURES", "pit")
    DATA.save("data.npz")
    dynuq.save_run("run", trained)


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*.*")
        if path.is_file()
    }


@pytest.mark.parametrize("beside", ["a model", "a run"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("config.toml", "format_version = 1\nwidth = 8  # mine\n"), ("history.csv", "my,log\n1,2\n")],
)
def test_a_users_file_is_not_dynuqs_for_lying_beside_one(cli, trained, beside, name, text):
    if beside == "a run":
        shutil.copytree("run", "mine")
    else:
        trained.save("mine/model.safetensors")
    Path("mine", name).write_text(text)
    before = contents("mine")
    assert "did not write it" in cli(f"train data.npz --out mine --overwrite {SMALL}").err
    assert contents("mine") == before


def test_a_copied_configuration_is_the_users(cli, trained):
    trained.save("mine/model.safetensors")
    shutil.copy("run/config.toml", "mine")
    assert "did not write it" in cli(f"train data.npz --out mine --overwrite {SMALL}").err


def test_saving_a_run_replaces_its_own_parts_and_no_dataset(trained):
    dynuq.save_run("run", trained, val=DATA, test=DATA, overwrite=True)
    dynuq.save_run("run", trained, val=DATA[:50], overwrite=True)
    assert contents("run").keys() == RUN | {"val.npz"}
    DATA.save("run/train.npz")
    with pytest.raises(dynuq.InputError, match="no part of a run"):
        dynuq.save_run("run", trained, train=DATA[:50], overwrite=True)


def test_a_runs_model_is_not_replaced_alone(cli):
    assert "--out run" in cli(f"train data.npz --out run/model.safetensors --overwrite {SMALL}").err


@pytest.mark.slow
def test_each_command_removes_the_result_of_the_one_before(cli):
    shutil.copytree("run", "out/runs/mine-seed0")
    Path("out/notes.txt").write_text("mine")
    Path("grid.toml").write_text('data = "data.npz"\nepochs = 1\nmembers = 1\n[grid]\nwidth = [4]')
    mine = contents("out")

    def written(line):
        result = cli(f"{line} --out out --overwrite")
        assert result.status == 0, result.err
        return {name for name, _ in contents("out").items() ^ mine.items()}

    assert "runs/mm-seed0/split.json" in written(f"compare data.npz --losses mm --seeds 1 {SMALL}")
    assert not [
        name for name in written("sweep grid.toml --jobs 1") if "mm-seed0" in name or "report" in name
    ]
    assert written("offline data.npz --model run --updates 1") == {
        "agent.zip",
        "model.safetensors",
        "result.json",
    }
    assert written(f"train data.npz {SMALL}") == RUN


@pytest.mark.parametrize("option", ["--overwrite", "--resume"])
def test_a_stopped_agent_has_no_earlier_result_beside_it(cli, monkeypatch, option):
    def interrupt(*_):
        raise KeyboardInterrupt

    cli("offline data.npz --model run --updates 1 --out out")
    monkeypatch.setattr(dynuq.agents.MOPO, "train", interrupt)
    assert cli(f"offline data.npz --model run --updates 2 --out out {option}").status == 130
    assert "result.json" not in contents("out")


def test_a_run_is_never_mixed_whenever_its_writing_stops(trained, monkeypatch):
    other = dynuq.fit(DATA, epochs=2, members=1, width=4, seed=1, progress=False)
    dynuq.save_run("new", other)
    old, new, seen, replace = contents("run"), contents("new"), [], Path.replace

    def watched(path, target):
        seen.append({name: text for name, text in contents("run").items() if name in RUN})
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", watched)
    dynuq.save_run("run", other, overwrite=True)
    assert len(seen) == len(RUN)
    assert all(files.items() <= old.items() or files.items() <= new.items() for files in seen)
