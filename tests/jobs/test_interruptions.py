import errno
import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dynuq
from dynuq.collectors.rollouts import Rollouts
from dynuq.training.engine.fast.backend import FastBackend

SMALL = "--epochs 6 --members 2 --width 16 --device cpu --no-calibrate"
TRAIN = f"train data.npz --bootstrap {SMALL}"
COLLECT = "collect Pendulum-v1 --transitions 1100"


@pytest.fixture(autouse=True)
def _data(cli, slide, monkeypatch):
    slide.save("data.npz")
    monkeypatch.setenv("DYNUQ_SAVE_SECONDS", "0")


@pytest.fixture
def interrupted(cli, monkeypatch):
    """Runs a command up to the fourth call of a method. Later calls are counted."""

    def run(line, owner=FastBackend, name="train"):
        real, calls = getattr(owner, name), itertools.count(1)

        def method(*arguments):
            if next(calls) == 4:
                raise KeyboardInterrupt
            return real(*arguments)

        monkeypatch.setattr(owner, name, method)
        assert cli(line).status == 130
        return lambda: next(calls) - 5

    return run


def contents(path):
    files = (
        [Path(path)] if Path(path).is_file() else [each for each in Path(path).rglob("*") if each.is_file()]
    )
    return {str(file.relative_to(path)): file.read_bytes() for file in files}


@pytest.mark.parametrize("suffix", ["", ".safetensors"])
def test_a_resumed_training_is_the_uninterrupted_one(cli, interrupted, suffix):
    cli(f"{TRAIN} --out whole{suffix}")
    epochs_since = interrupted(f"{TRAIN} --out cut{suffix}")
    assert "--resume" in cli(f"{TRAIN} --out cut{suffix}").err
    for _ in range(2):  # the second time, there is nothing left to do
        assert cli(f"{TRAIN} --out cut{suffix} --resume").status == 0
    assert (
        epochs_since() == 3
        and contents(f"cut{suffix}") == contents(f"whole{suffix}")
        and not [*Path().glob("*.partial")]
    )


@pytest.mark.slow
def test_a_resumed_comparison_is_the_uninterrupted_one(cli, interrupted, monkeypatch):
    monkeypatch.setenv("DYNUQ_FIGURES", "none")
    line = f"compare data.npz --losses faithful,mse --seeds 2 --patience 1 {SMALL}"
    cli(f"{line} --out whole")
    interrupted(f"{line} --out cut --patience 0 --overwrite")
    assert "patience" in cli(f"{line} --out cut --resume").err
    interrupted(f"{line} --out cut --overwrite")
    assert cli(f"{line} --out cut --resume").status == 0 and contents("cut/runs") == contents("whole/runs")
    assert "nothing to resume" in cli(f"{line} --out cut --resume --seeds 3").err


@pytest.mark.parametrize("finished", [False, True])
def test_other_data_or_settings_are_refused(cli, slide, interrupted, finished):
    (cli if finished else interrupted)(f"{TRAIN} --out run")
    before = contents("run")
    assert "values of width (16)" in cli(f"{TRAIN} --out run --resume --width 32").err
    slide[::-1].save("data.npz", overwrite=True)
    assert "training data" in cli(f"{TRAIN} --out run --resume").err and contents("run") == before


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_resumed_collection_is_the_uninterrupted_one(cli, interrupted, jobs):
    episodes = cli(f"{COLLECT} --out whole.npz --json").json["episodes"]
    episodes_since = interrupted(f"{COLLECT} --out cut.npz", Rollouts, "run")
    assert "values of seed" in cli(f"{COLLECT} --out cut.npz --resume --seed 1").err
    for _ in range(2):
        assert cli(f"{COLLECT} --out cut.npz --resume --jobs {jobs}").status == 0
    checked = 2  # each resume repeats the first episode, to see that it is the same
    assert episodes_since() - checked == (episodes - 3 if jobs == 1 else 0)
    assert not Path("cut.npz.partial").exists()
    assert (
        dynuq.Transitions.load("cut.npz").fingerprint() == dynuq.Transitions.load("whole.npz").fingerprint()
    )
    assert "values of seed" in cli(f"{COLLECT} --out cut.npz --resume --seed 1").err


def test_a_full_disk_keeps_the_old_run_and_the_new_work(cli, monkeypatch):
    cli(f"{TRAIN} --out run")
    before = contents("run")

    def full(path, *given, **options):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", full)
        result = cli(f"{TRAIN} --out run --overwrite --seed 1")
    after = contents("run")
    assert (
        result.status == 1
        and "No space" in result.err
        and after.pop("checkpoint.safetensors")
        and after == before
    )
    monkeypatch.delattr(FastBackend, "train")
    assert (
        cli(f"{TRAIN} --out run --resume --seed 1").status == 0
        and dynuq.DynamicsModel.load("run").config["seed"] == 1
    )


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_running_training_locks_its_folder_until_it_is_killed(cli, interrupted, sent, status):
    line = f"{TRAIN} --out run --epochs 100000"
    with subprocess.Popen([sys.executable, "-m", "dynuq", *line.split()]) as process:
        try:
            while not Path("run/checkpoint.safetensors").exists() and process.poll() is None:
                time.sleep(0.05)
            assert "another run is writing" in cli(f"{line} --resume").err
        finally:
            process.send_signal(sent)
    assert process.returncode == status and "has not finished" in cli("evaluate run").err
    interrupted(f"{line} --resume")
    assert os.listdir("run") == ["checkpoint.safetensors"]  # noqa: PTH208
