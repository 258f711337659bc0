"""What `discover` finds in 10,000 random steps with no Task, and what that does to the test error.

Panda needs panda-gym, and is left out without it. Name environments to run only those.
"""

import argparse
import importlib.util
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

import dynuq
from dynuq import Mirror
from dynuq.tasks.resolve import get_task

ROWS, TEST_ROWS = 10_000, 5000


class Case(NamedTuple):
    """`mirrors` are the true ones, as the environment orders its columns."""

    env: str
    mirrors: list[Mirror]
    shuffled: bool = False


LEGS = [(k, k + 6) for k in range(3, 9)] + [(k, k + 3) for k in range(18, 21)]
CASES = {
    "cartpole": Case("dm_control/cartpole-swingup-v0", [Mirror([0, 2, 3, 4], [0])]),
    "pendulum": Case("dm_control/pendulum-swingup-v0", [Mirror([1, 2], [0])]),
    "acrobot": Case("dm_control/acrobot-swingup-v0", [Mirror([0, 1, 4, 5], [0])]),
    "reacher": Case("dm_control/reacher-easy-v0", [Mirror([0, 1, 3, 4, 5], [0, 1])]),
    "ball-in-cup": Case("dm_control/ball_in_cup-catch-v0", [Mirror([0, 2, 4, 6], [0])]),
    "walker": Case("dm_control/walker-walk-v0", [Mirror(swap=LEGS, swap_actions=[(0, 3), (1, 4), (2, 5)])]),
    "cheetah": Case("dm_control/cheetah-run-v0", []),
    "Swimmer": Case("Swimmer-v5", [Mirror([0, 1, 2, 4, 5, 6, 7], [0, 1])]),
    "Hopper": Case("Hopper-v5", []),
    "PandaPush": Case("panda_gym:PandaPush-v3", [Mirror([1, 4, 7, 9, 11, 13, 15, 17], [1])]),
    "shuffled-Fetch": Case("FetchPickAndPlace", list(get_task("FetchPickAndPlace").physics.mirrors), True),
}


def anonymous(data: dynuq.Transitions, columns: np.ndarray, actions: np.ndarray) -> dynuq.Transitions:
    """Without a Task, and with its columns in this order."""
    return data.replace(
        observations=data.observations[:, columns],
        next_observations=data.next_observations[:, columns],
        actions=data.actions[:, actions],
        task=None,
    )


def effects(mirrors: list[Mirror], columns: np.ndarray, actions: np.ndarray) -> set[tuple[float, ...]]:
    """What each combination of the mirrors does to the environment's own columns, whatever the centres."""
    reached = [(columns + 1.0, actions + 1.0)]
    for mirror in (replace(each, about={}) for each in mirrors):
        reached += [(mirror.of_observations(obs), mirror.of_actions(action)) for obs, action in reached]
    return {(*obs[columns.argsort()], *action[actions.argsort()]) for obs, action in reached}


def errors(model: dynuq.DynamicsModel, test: dynuq.Transitions) -> np.ndarray:
    """[B, O], of the predicted next observations."""
    obs, action, after = map(torch.tensor, (test.observations, test.actions, test.next_observations))
    predicted = model.features.advanced(obs.double(), action, model.predict(obs, action).mean.double())
    return model.features.difference(predicted, after.double()).numpy()


def row(name: str, case: Case, seed: int) -> str:
    data = dynuq.collect(case.env, ROWS + TEST_ROWS, seed=seed)
    sizes = (data.observations.shape[1], data.actions.shape[1])
    plain = [np.arange(size) for size in sizes]
    order = [np.random.default_rng(seed).permutation(size) for size in sizes] if case.shuffled else plain
    train, test = (anonymous(part, *order) for part in (data[:ROWS], data[ROWS:]))
    start = time.process_time()
    found = list(dynuq.discover(train).physics.mirrors)
    seconds = time.process_time() - start
    ours, true = effects(found, *order), effects(case.mirrors, *plain)
    verdict = "right" if ours == true else "too few" if ours < true else "WRONG"

    model, ratio = dynuq.fit(train, seed=seed, calibrate=False, progress=False), "the same model"
    if model.features.physics or model.features.task.derived or model.features.task.rotation_columns:
        without = dynuq.fit(train, seed=seed, calibrate=False, physics=False, progress=False)
        squares = [np.mean(errors(each, test) ** 2, axis=0) for each in (model, without)]
        ratio = f"{np.sqrt(squares[0].sum() / squares[1].sum()):.2f}"
        if position := list(model.features.task.object_position):
            ratio += f" (object {np.sqrt(squares[0][position].sum() / squares[1][position].sum()):.2f})"
    used = len(model.features.physics.mirrors)
    return f"| {name} | {seed} | {len(found)}, {verdict} | {seconds:.1f} | {used} | {ratio} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    print("| Environment | Seed | Mirrors found | Seconds | Mirrors in `fit` | Test RMSE with / without |")
    print("|---|---|---|---|---|---|")
    for name in options.names:
        if name != "PandaPush" or importlib.util.find_spec("panda_gym"):
            for seed in options.seeds:
                print(row(name, CASES[name], seed), flush=True)


if __name__ == "__main__":
    main()
