"""This checkout beside an earlier commit. Each runs in a process of its own, and they take turns.

Run as a script, this is that process. It uses only what is public, does each work whose name it reads, and
prints the seconds.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import numpy as np

import dynuq

ROOT = Path(__file__).parents[2]
OBSERVATION, ACTION = 17, 6  # HalfCheetah's
REFIT_UPDATES, EPOCHS = 300, 15


@cache
def random_rows(count: int) -> dynuq.Transitions:
    rng = np.random.default_rng(0)
    obs, change, moves = (
        rng.normal(size=(count, n)).astype(np.float32) for n in (OBSERVATION, OBSERVATION, ACTION)
    )
    return dynuq.Transitions(obs, moves, obs + 0.1 * change)


@cache
def cheetah() -> tuple:
    """Five recalibrated members of 3×128, and a row."""
    data = random_rows(2000)
    model = dynuq.fit(data, members=5, epochs=2, device="cpu", progress=False)
    return model, data.observations[0], data.actions[0]


@cache
def trained(name: str) -> tuple:
    """A default model, as an agent has it, and its data."""
    data = dynuq.collect(name, 1000)
    return dynuq.fit(data, epochs=5, calibrate=False, device="cpu", progress=False), data


@cache
def planner(name: str, problems: int) -> tuple:
    """With the size of search that `dynuq control` uses, and an observation for each problem."""
    model, data = trained(name)
    observation = data.observations[:problems]
    if data.desired_goals is not None:
        observation = {"observation": observation, "desired_goal": data.desired_goals[:problems]}
    return dynuq.agents.Planner(model), observation


def predict() -> None:
    model, *row = cheetah()
    prediction = model.predict(*row)
    _ = prediction.mean, prediction.variance


def linearize() -> None:
    model, *row = cheetah()
    model.linearize(*row)


def plan(name: str, problems: int = 1) -> None:
    policy, observation = planner(name, problems)
    policy.predict(observation)


def epochs() -> None:
    data, settings = random_rows(62_000), {"epochs": EPOCHS, "physics": False, "calibrate": False}
    dynuq.fit(data[:60_000], data[60_000:], members=5, **settings, device="cpu", progress=False)


def refit() -> None:
    model, data = trained("FetchPickAndPlace")
    settings = {"epochs": REFIT_UPDATES // 3, "validate_every": 25, "patience": 0, "calibrate": False}
    dynuq.fit(data[:768], data[768:], init=model, **settings, device="cpu", progress=False)


def learn(*options: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = ["learn", *options, "--out", f"{folder}/run"]
        subprocess.run([sys.executable, "-m", "dynuq", *command], check=True, stdout=sys.stderr)


WORKS: dict[str, tuple[Callable[[], None], int, int]] = {
    "one row's predict": (predict, 1000, 9),
    "one row's linearize": (linearize, 200, 9),
    "a plan on Pendulum": (lambda: plan("Pendulum-v1"), 3, 15),
    "a plan on Fetch": (lambda: plan("FetchPickAndPlace"), 5, 15),
    "10 plans on Fetch at once": (lambda: plan("FetchPickAndPlace", 10), 1, 9),
    f"{EPOCHS} epochs of 60,000 rows": (epochs, 1, 3),
    f"a refit on Fetch, {REFIT_UPDATES} updates": (refit, 1, 5),
    "learn FetchPickAndPlace": (lambda: learn("FetchPickAndPlace", "--steps=15000"), 1, 0),
    "learn Hopper with MBPO": (lambda: learn("Hopper-v5", "--agent=mbpo", "--steps=5000"), 1, 0),
}
"""Each with the calls that are timed together, and the rounds after the first, which warms up.

A turn must last far longer than the other process's idle threads go on spinning.
"""


@contextmanager
def worker(folder: Path) -> Iterator[Callable[[str], float]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(folder)}
    with subprocess.Popen([sys.executable, __file__], cwd=folder, env=environment, **pipes) as process:

        def seconds_of(name: str) -> float:
            print(name, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds_of


def run(commit: str, whole_run: bool = False) -> None:
    """`whole_run` times only `learn`, once each, which takes a quarter of an hour."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tempfile.TemporaryDirectory() as earlier, ExitStack() as stack:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier, filter="data")
        both = [stack.enter_context(worker(folder)) for folder in (Path(earlier), ROOT)]
        print(f"{'':<33}{commit:>12}{'now':>15}")
        for name, (_, _, rounds) in WORKS.items():
            if (rounds == 0) == whole_run:
                times = [[seconds_of(name) for seconds_of in both] for _ in range(rounds + 1)]
                before, now = map(statistics.median, zip(*times[-rounds:], strict=True))
                print(
                    f"  {name:<31}{1000 * before:9.3f} ms{1000 * now:12.3f} ms{before / now:7.2f}×",
                    flush=True,
                )


def serve() -> None:
    assert Path(dynuq.__file__).resolve().is_relative_to(Path.cwd().resolve()), dynuq.__file__
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        work, calls, _ = WORKS[line.strip()]
        start = time.perf_counter()
        for _ in range(calls):
            work()
        print((time.perf_counter() - start) / calls, flush=True)


if __name__ == "__main__":
    serve()
