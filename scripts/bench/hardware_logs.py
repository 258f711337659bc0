"""Free-run errors of `--preset logs` on five public recordings of real hardware.

    python scripts/bench/hardware_logs.py silverbox SNLS80mV.csv
    python scripts/bench/hardware_logs.py tanks dataBenchmark.csv
    python scripts/bench/hardware_logs.py wiener_hammerstein WienerHammerBenchmark.csv
    python scripts/bench/hardware_logs.py emps DATA_EMPS.mat
    python scripts/bench/hardware_logs.py pendulum trajectory_00.csv

The first four are from nonlinearbenchmark.org, with its test parts. DATA_EMPS_PULSES.mat must lie beside
DATA_EMPS.mat. The last is from github.com/dfki-ric-underactuated-lab/double_pendulum.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat

import dynuq


def fitted(outputs: np.ndarray, inputs: np.ndarray, seed: int) -> dynuq.DynamicsModel:
    data = dynuq.Transitions(outputs[:-1], inputs[: len(outputs) - 1], outputs[1:])
    return timed_fit(data, seed=seed)


def timed_fit(*parts: dynuq.Transitions, seed: int) -> dynuq.DynamicsModel:
    started = time.process_time()
    model = dynuq.fit(*parts, preset="logs", seed=seed)
    print(f"Training took {time.process_time() - started:.0f} s of CPU time in this process.")
    return model


def free_run(model: dynuq.Model, outputs: np.ndarray, inputs: np.ndarray, given: int = 50) -> str:
    """From the first samples that the benchmark gives. For a longer history, the system has rested before."""
    resting = (max(model.features.history + 1 - given, 0), 0)
    outputs, inputs = (np.pad(each, resting, "edge") for each in (outputs, inputs))
    given += resting[0]
    run = model.simulate(outputs[:given, None], inputs[: len(outputs) - 1, None], particles=64)
    actual, (low, high) = outputs[given:, None], (end.numpy() for end in run.interval(0.9))
    rmse = np.sqrt(np.mean((run.mean.numpy() - actual) ** 2))
    return f"{rmse:.3f} ({np.mean((low <= actual) & (actual <= high)):.0%} in the 90% band)"


def silverbox(path: Path, seed: int) -> tuple[dynuq.Model, str]:
    """In mV. An output depends on the input of the same sample, which is thus the step's action."""
    table = 1000 * pd.read_csv(path)

    def part(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        return table.V2.to_numpy()[start:stop], table.V1.to_numpy()[start + 1 : stop]

    model = fitted(*part(40650, 105712), seed)
    multisine, arrow = free_run(model, *part(105712, 127400)), free_run(model, *part(100, 40575))
    return model, f"multisine {multisine}, full arrow {arrow}"


def wiener_hammerstein(path: Path, seed: int) -> tuple[dynuq.Model, str]:
    """In mV, and with its inputs as for Silverbox."""
    table = 1000 * pd.read_csv(path)
    outputs, inputs = table.yBenchMark.to_numpy(), table.uBenchMark.to_numpy()[1:]
    model = fitted(outputs[5200:105200], inputs[5200:105200], seed)
    return model, free_run(model, outputs[105200:184000], inputs[105200:184000])


def emps(path: Path, seed: int) -> tuple[dynuq.Model, str]:
    """From the motor's force to the position in mm."""
    files = map(loadmat, (path, path.with_name("DATA_EMPS_PULSES.mat")))
    train, test = ((1000 * each["qm"][:, 0], each["vir"][:, 0]) for each in files)
    model = fitted(*train, seed)
    return model, free_run(model, *test, given=20)


def tanks(path: Path, seed: int) -> tuple[dynuq.Model, str]:
    table = pd.read_csv(path)
    model = fitted(table.yEst.to_numpy(), table.uEst.to_numpy(), seed)
    return model, free_run(model, table.yVal.to_numpy(), table.uVal.to_numpy())


def pendulum(path: Path, seed: int) -> tuple[dynuq.Model, str]:
    """The velocities after 0.5 s, from every start in the last 15% of the log."""
    columns = {"obs": "pos_meas*,vel_meas*", "actions": "tau_con*"}
    train, val, test = dynuq.formats.read(path, **columns, one_episode=True, every=10).split()
    model = timed_fit(train, val, seed=seed)
    given, ends = model.features.history + 1, test.episode_ends()
    steps = given + 24
    firsts = np.concatenate([np.arange(a, b - steps + 1) for a, b in zip([0, *ends], ends, strict=False)])
    rows = firsts[:, None] + np.arange(steps)
    run = model.simulate(test.observations[rows[:, :given]], test.actions[rows])
    actual = test.next_observations[rows[:, -1], 2:]
    mean, low, high = (each[:, -1, 2:].numpy() for each in (run.mean, *run.interval(0.9)))
    rmse, held = np.sqrt(np.mean((mean - actual) ** 2)), np.mean((low <= actual) & (actual <= high))
    return model, f"{rmse:.4f} ({held:.0%} in the 90% band)"


def main() -> None:
    benchmarks = {each.__name__: each for each in (silverbox, tanks, wiener_hammerstein, emps, pendulum)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        model, errors = benchmarks[arguments.benchmark](arguments.file, seed)
        chosen = {name: model.config[name] for name in ("history", "unroll", "linear", "cubic")}
        print(f"seed {seed}: {errors}; {chosen}", flush=True)


if __name__ == "__main__":
    main()
