"""A real Dask scheduler and two worker processes on loopback, which cannot see the tests' folder."""

import os
import runpy
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask_jobqueue  # noqa: F401 (its defaults must be loaded before they are changed)
import pytest
from conftest import ROOT, examples
from distributed import Client, LocalCluster
from stable_baselines3 import PPO

import dynuq

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client, and the workers' processes by name. No nanny replaces one that dies."""
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as scheduler,
        Client(scheduler) as client,
    ):
        command = [sys.executable, "-m", "dask", "worker", scheduler.scheduler_address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--nthreads", "1"]
        workers = [subprocess.Popen(command, cwd=tmp_path_factory.mktemp("worker")) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            yield client, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.parametrize("policy", ["random", "agent.zip", "cluster_policy:push"])
def test_collection_on_a_cluster_gives_the_same_data(cluster, cli, policy):
    Path("cluster_policy.py").write_text("def push(observation, rng):\n    return rng.uniform(0, 2, 1)\n")
    PPO("MlpPolicy", "Pendulum-v1", device="cpu").save("agent.zip")
    command = f"collect Pendulum-v1 --transitions 1500 --policy {policy}"
    assert cli(f"{command} --out here.npz").status == 0
    assert cli(f"{command} --out there.npz --scheduler {cluster[0].scheduler.address}").status == 0
    assert len({dynuq.Transitions.load(name).fingerprint() for name in ("here.npz", "there.npz")}) == 1


def test_agents_learn_alike_in_turn_side_by_side_and_on_a_cluster(cluster, cli):
    Path("quick.toml").write_text("[agent]\ngradient_steps = 1\nlearning_starts = 40\n[model]\nepochs = 2")
    line = (
        "learn Pendulum --agent mbpo --seeds 2 --episodes 1 --width 8 --config quick.toml --device cpu --json"
        " --no-calibrate --members 2"
    )
    remote = f"--scheduler {cluster[0].scheduler.address}"
    places = {"in-turn": "--jobs 1", "side-by-side": "--jobs 2", "there": remote}
    returns = [
        [each["mean_return"] for each in cli(f"{line} --steps 45 --out {out} {how}").json[0]["each_seed"]]
        for out, how in places.items()
    ]
    assert returns[1:] == [pytest.approx(returns[0], rel=1e-3)] * 2 and returns[0][0] != returns[0][1]
    assert "--overwrite" in cli(f"{line} --steps 50 --out there {remote}").err
    assert "--overwrite" in cli(f"{line} --steps 50 --out side-by-side --jobs 2").err
    assert cli(f"{line} --steps 50 --out there --resume {remote}").json[0]["real_steps"] == 50
    assert len(next(Path("there").glob("*/evaluations.csv")).read_text().splitlines()) == 3


def test_a_sweep_that_loses_a_worker_gives_the_same_models_as_a_local_one(cluster, slide, tmp_path):
    def kill_a_busy_worker():
        while not (any(tmp_path.glob("there/runs/*/model.safetensors")) or ended.is_set()):
            time.sleep(0.01)
        busy = [address for address, tasks in client.processing().items() if tasks]
        os.kill(client.run(os.getpid, workers=busy[:1])[busy[0]], 9)

    (client, workers), ended = cluster, threading.Event()
    slide.save(tmp_path / "slide.npz")
    grid = {"data": tmp_path / "slide.npz", "epochs": 10, "members": 1, "layers": 1, "device": "cpu"}
    grid["grid"] = {"loss": ["nll", "mm"], "width": range(4, 12)}
    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_a_busy_worker)
        try:
            there = dynuq.sweep(grid, tmp_path / "there", scheduler=client.scheduler.address, progress=False)
        finally:
            ended.set()
        killing.result()
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]

    here = dynuq.sweep(grid, tmp_path / "here", jobs=2, progress=False)
    models = [[(trial.run / "model.safetensors").read_bytes() for trial in each] for each in (here, there)]
    assert models[0] == models[1] and len(set(models[0])) == 16


def test_the_manuals_slurm_script_runs_against_a_stand_in_for_slurm(cli, slide, monkeypatch):
    """The first job that is submitted runs here, with one process. The others wait for ever."""
    page = ROOT / "docs/sweeps.md"
    Path("grid.toml").write_text(examples(page, "toml")[0].replace("epochs = 20", "epochs = 1"))
    Path("slurm_sweep.py").write_text(examples(page, "python")[0].replace("cores=8, processes=8", "cores=1"))
    start = 'mkdir started 2>/dev/null && cp "$1" job.sh && { bash job.sh >job.log 2>&1 & }'
    for name, line in (("sbatch", f"{start}\necho Submitted batch job $$"), ("scancel", "")):
        Path(name).write_text(f"#!/bin/sh\n{line}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    slide.save("slide.npz")
    loopback = {
        "scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        "worker-extra-args": ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    }
    with dask.config.set({f"jobqueue.slurm.{name}": value for name, value in loopback.items()}):
        runpy.run_path("slurm_sweep.py", run_name="__main__")
    assert len(list(Path("sweep").glob("runs/*/model.safetensors"))) == 12
    assert "#SBATCH -p cpu" in Path("job.sh").read_text()


def test_a_scheduler_that_does_not_answer_is_named(cli):
    with dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}), socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = cli(f"collect ObjectSlide --out a.npz --scheduler 127.0.0.1:{unused.getsockname()[1]}")
    assert (result.status, "no Dask scheduler answers" in result.err, [*Path().iterdir()]) == (2, True, [])
