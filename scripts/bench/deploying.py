"""One row through `predict` and through each export, on one thread, and how a history's cost grows.

python scripts/bench/deploying.py runs/slide
"""

import argparse
import ctypes
import multiprocessing
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measuring import median_seconds

import dynuq
from dynuq.jobs.runs.folder import read_with_rows
from dynuq.models.storage.user_functions import NO_CODE

CALLS = 20


def one_row(run: Path, folder: Path) -> None:
    model, options = read_with_rows(run, NO_CODE), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model.export(folder / "model.onnx")
    session, step = onnxruntime.InferenceSession(folder / "model.onnx", options), model.to_casadi()
    model.export(folder / "model.c")
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"], cwd=folder, check=True
    )
    library = ctypes.CDLL(str(folder / "model.so"))

    obs, action = (each[:1].numpy() for each in model.sample_rows)
    single = {"observation": np.float32(obs), "action": np.float32(action)}
    size = obs.size * max(obs.size, action.size)
    results, work = np.empty((4, size)), np.empty(ctypes.c_int.in_dll(library, "model_work_size").value)
    given, into = [obs.ctypes, action.ctypes], [each.ctypes for each in results]

    def predict() -> tuple[torch.Tensor, torch.Tensor]:
        prediction = model.predict(*single.values())
        return prediction.mean, prediction.variance

    calls = {
        "predict": predict,
        "ONNX Runtime": lambda: session.run(None, single),
        "CasADi": lambda: step(obs[0], action[0]),
        "C": lambda: library.model_step(*given, *into[:2], work.ctypes),
        "linearize": lambda: model.linearize(*single.values()),
        "C's Jacobians": lambda: library.model_jacobians(*given, *into, work.ctypes),
    }
    calls["C"]()
    found = {"ONNX Runtime": calls["ONNX Runtime"]()[2], "C": results[:1, : obs.size]}
    for name, after in found.items():
        error = np.abs(after - model.step(obs, action, noise=False).numpy()).max()
        print(f"{name}: the next observation differs by at most {error:.1e}")
    repeated = {name: lambda call=call: [call() for _ in range(CALLS)] for name, call in calls.items()}
    seconds = median_seconds(repeated, 9, torch.device("cpu"))
    for name, taken in seconds.items():
        print(f"{name:<14}{1e6 * taken / CALLS:6.0f} µs, {taken / seconds['predict']:.2f} of predict's time")


def cost(rows: int, history: int) -> tuple[float, int]:
    """The seconds and the peak memory of converting a log, two epochs of training, and a score."""
    torch.set_num_threads(1)
    pushes = np.random.default_rng(0).normal(size=(rows, 2))
    with tempfile.TemporaryDirectory() as folder:
        table = np.c_[np.arange(rows), np.sin(pushes.cumsum(0) / 30), pushes]
        np.savetxt(log := Path(folder, "log.csv"), table, "%.8g", ",", header="time,x,y,u,v")
        fit, evaluate, started = dynuq.fit, dynuq.evaluate, time.process_time()
        train, val, test = dynuq.formats.read(log, obs="x,y", actions="u,v", one_episode=True).split()
    evaluate(fit(train, val, history=history, linear=True, epochs=2, progress=False), test)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        one_row(parser.parse_args().run, Path(folder))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for history in (0, 32):
            few, many = (pool.submit(cost, rows, history).result() for rows in (30_000, 300_000))
            ratios = f"{many[0] / few[0]:.1f}× the time and {many[1] / few[1]:.1f}× the memory"
            print(f"history {history}: ten times the rows take {ratios}")


if __name__ == "__main__":
    main()
