"""One row through `predict` and through ONNX Runtime, on one thread, and how a history's cost grows.

python scripts/bench/deploying.py runs/slide
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measuring import median_seconds

import dynuq

CALLS = 200


def one_row(run: Path) -> None:
    model, options = dynuq.DynamicsModel.load(run), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    row = {each.name: np.zeros((1, each.shape[1]), np.float32) for each in session.get_inputs()}

    def predict() -> tuple[torch.Tensor, torch.Tensor]:
        prediction = model.predict(*row.values())
        return prediction.mean, prediction.variance

    for ours, theirs in zip(predict(), session.run(None, row), strict=True):
        print(f"Largest relative difference: {np.abs(theirs / ours.numpy() - 1).max():.1e}")
    work = {"predict": predict, "ONNX Runtime": lambda: session.run(None, row)}
    repeated = {name: lambda call=call: [call() for _ in range(CALLS)] for name, call in work.items()}
    seconds = median_seconds(repeated, 9, torch.device("cpu"))
    for name, taken in seconds.items():
        print(f"{name:<14}{1e6 * taken / CALLS:6.0f} µs, {seconds['predict'] / taken:.1f}× predict")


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
    one_row(parser.parse_args().run)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for history in (0, 32):
            few, many = (pool.submit(cost, rows, history).result() for rows in (30_000, 300_000))
            ratios = f"{many[0] / few[0]:.1f}× the time and {many[1] / few[1]:.1f}× the memory"
            print(f"history {history}: ten times the rows take {ratios}")


if __name__ == "__main__":
    main()
