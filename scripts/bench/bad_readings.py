"""Test RMSE after training with a few wild values, as a multiple of the clean training's.

python scripts/bench/bad_readings.py DATA [--rows 5000]
"""

import argparse
import re
import warnings
from itertools import cycle

import numpy as np

import dynuq

# "logged" is a state that is wrong in both of its places, as a log's would be.
ARRAYS = ("observations", "actions", "next_observations", "rewards", "logged")
VALUES = ("-99999", "1e6", "10 deviations", "100 deviations")


def spoil(data: dynuq.Transitions, array: str, value: str, count: int, rng: np.random.Generator) -> tuple:
    """A copy with so many wild values, and their rows."""
    copy = data.replace(**{name: values.copy() for name, values in data.arrays().items()})
    values = getattr(copy, "next_observations" if array == "logged" else array).reshape(len(data), -1)
    mean, std, rows = values.mean(0), values.std(0), rng.choice(len(data), count, replace=False)
    for row, column in zip(rows, rng.integers(values.shape[1], size=count), strict=True):
        number, _, unit = value.partition(" ")
        values[row, column] = mean[column] + float(number) * std[column] if unit else float(number)
        if array == "logged" and data.continues()[row]:
            copy.observations[row + 1, column] = values[row, column]
    return copy, rows


def train(parts: dict, test: dynuq.Transitions, seed: int = 0) -> tuple[float, set[int]]:
    """The test RMSE, and the rows that warnings named."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = dynuq.fit(parts["training"], parts["validation"], physics=False, seed=seed, progress=False)
    lists = re.findall(
        r"suspicious values in rows? ([\d, ]+)", " ".join(str(each.message) for each in caught)
    )
    return dynuq.evaluate(model, test).rmse, {int(row) for row in re.findall(r"\d+", " ".join(lists))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--rows", type=int, default=5000)
    arguments = parser.parse_args()
    *parts, test = dynuq.formats.read(arguments.data)[: arguments.rows].split()
    clean, rng = dict(zip(("training", "validation"), parts, strict=True)), np.random.default_rng(0)
    reference, named = train(clean, test)
    print(f"clean: RMSE {reference:.3g}, {len(named)} rows named", flush=True)
    others = (train(clean, test, seed)[0] / reference for seed in (1, 2, 3))
    print(f"clean, with other seeds: {', '.join(f'{each:.2f}×' for each in others)}", flush=True)
    cases = [(array, value) for array in ARRAYS for value in VALUES]
    for (array, value), part, count in zip(
        cases, cycle([*clean, *reversed(clean), "training"]), cycle((5, 1, 3)), strict=False
    ):
        spoilt, rows = spoil(clean[part], array, value, count, rng)
        rmse, named = train(clean | {part: spoilt}, test)
        found = len(named & {*rows.tolist()})
        print(f"{count} × {value} in the {part} {array}: {rmse / reference:.2f}×, {found} named", flush=True)


if __name__ == "__main__":
    main()
