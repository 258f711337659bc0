"""Free runs of a real cube that is tossed onto a table, by the default model and by a linear one.

    python scripts/bench/cube_tosses.py cube_tosses.npz --figure docs/cube-toss.png

The tosses are from github.com/DAIRLab/contact-nets. `states` has the position, the quaternion (w, x, y, z),
the velocity and the spin, in units of half the cube's width, and `episode` numbers the tosses.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

import dynuq

WIDTH = 2.0
CORNERS = np.array([*itertools.product((-1, 1), repeat=3)])
EDGES = [pair for pair in itertools.combinations(range(8), 2) if (pair[0] ^ pair[1]).bit_count() == 1]


def read(path: Path) -> dynuq.Transitions:
    """Without a Task, so dynuq is told nothing about the columns."""
    file = np.load(path)
    states, within = file["states"], np.diff(file["episode"]) == 0
    ends = np.append(~within[1:], True)
    return dynuq.Transitions(states[:-1][within], None, states[1:][within], timeouts=ends[within])


def linear_model(train: dynuq.Transitions) -> dynuq.Model:
    before, after = (each.astype(np.float64) for each in (train.observations, train.next_observations))
    weights = torch.tensor(np.linalg.lstsq(np.c_[before, np.ones(len(before))], after - before)[0])
    return dynuq.from_function(
        lambda obs, action: (obs.double() @ weights[:-1] + weights[-1], 1 + 0 * obs), train
    )


def free_runs(model: dynuq.Model, tosses: list[np.ndarray]) -> list[np.ndarray]:
    """Each from its first state."""
    starts, steps = np.stack([toss[:1] for toss in tosses]), max(map(len, tosses)) - 1
    runs = model.simulate(starts, np.zeros((len(tosses), steps, 0)), particles=1).mean.numpy()
    return [np.vstack([toss[:1], run[: len(toss) - 1]]) for toss, run in zip(tosses, runs, strict=True)]


def rotations(states: np.ndarray) -> Rotation:
    return Rotation.from_quat(states[..., 3:7], scalar_first=True)


def errors(run: np.ndarray, toss: np.ndarray) -> tuple[float, float]:
    """The means over a toss: the distance as a share of the width, and the angle in degrees."""
    angles = (rotations(run[1:]).inv() * rotations(toss[1:])).magnitude()
    return np.linalg.norm(run[1:, :3] - toss[1:, :3], axis=1).mean() / WIDTH, np.degrees(angles.mean())


def draw(toss: np.ndarray, runs: dict[str, np.ndarray], path: Path) -> None:
    """From the side, at its start, at two moments on the way, and at its end."""
    figure = Figure(figsize=(8, 2.3 * len(runs)), layout="constrained")
    heading = (toss[-1, :2] - toss[0, :2]) / np.linalg.norm(toss[-1, :2] - toss[0, :2])
    view = np.array([[*heading, 0], [0, 0, 1]]).T / WIDTH
    panels = figure.subplots(len(runs), sharex=True, sharey=True)
    for axes, (name, run) in zip(panels, runs.items(), strict=True):
        for states, label, colour in ((toss, "recorded", "0.6"), (run, name, "C0")):
            for state in states[[0, 18, 40, -1]]:
                corners = (rotations(state).apply(CORNERS) + state[:3] - [*toss[0, :2], 0]) @ view
                axes.plot(*corners[EDGES].T, color=colour, linewidth=0.9)
            axes.plot(*((states[:, :3] - [*toss[0, :2], 0]) @ view).T, ":", color=colour, label=label)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(aspect="equal", ylabel="height")
        axes.legend(loc="upper right", frameon=False, ncols=2)
    panels[-1].set_xlabel("distance along the toss, in widths of the cube")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--no-physics", action="store_true")
    parser.add_argument("--figure", type=Path, help="Draws the first seed's toss with the median angle.")
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        train, val, test = read(arguments.file).split((50, 30, 20), seed)
        parts = np.split(np.arange(len(test)), test.episode_ends()[:-1])
        tosses = [np.vstack([test.observations[rows[:1]], test.next_observations[rows]]) for rows in parts]
        started = time.process_time()
        model = dynuq.fit(train, val, seed=seed, physics=not arguments.no_physics, progress=False)
        print(f"seed {seed}: {len(tosses)} tosses, trained in {time.process_time() - started:.0f} CPU s")
        runs = {"dynuq": free_runs(model, tosses), "linear model": free_runs(linear_model(train), tosses)}
        each = {name: np.array([*map(errors, own, tosses)]) for name, own in runs.items()}
        for name, own in each.items():
            print("  {}: {:.1%} of the width, {:.1f} degrees".format(name, *own.mean(0)), flush=True)
        if arguments.figure and seed == arguments.seeds[0]:
            median = each["dynuq"][:, 1].argsort()[len(tosses) // 2]
            draw(tosses[median], {name: own[median] for name, own in runs.items()}, arguments.figure)


if __name__ == "__main__":
    main()
