"""The UCI regression sets with their published splits, from a folder that the user names.

It is laid out as `data/UCI_Datasets` of github.com/martius-lab/beta-nll: `NAME/data/data.txt`, and beside
it `index_features.txt`, `index_target.txt`, `index_train_K.txt` and `index_test_K.txt`.
"""

from argparse import ArgumentParser
from pathlib import Path
from typing import NamedTuple

import numpy as np
from study import Study

SMALL = ["bostonHousing", "concrete", "energy", "wine-quality-red", "yacht"]
LARGE = ["kin8nm", "naval", "power-plant", "protein-tertiary-structure"]


class Split(NamedTuple):
    """Row numbers. `fitting` and `validation` divide `train` by 80 to 20."""

    train: np.ndarray
    test: np.ndarray
    fitting: np.ndarray
    validation: np.ndarray


def with_uci_options(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("folder", type=Path, help="holds yacht/data/data.txt and the other sets")
    parser.add_argument(
        "--only", nargs="+", choices=SMALL + LARGE, metavar="SET", help=", ".join(SMALL + LARGE)
    )
    return parser


def chosen_sets(study: Study, usual: list[str]) -> list[str]:
    names = study.options.only or usual
    for name in names:
        if not (path := study.options.folder / name / "data/data.txt").exists():
            raise SystemExit(
                f"error: there is no '{path}'. Name the sets' folder, or some of them with --only."
            )
    return names


def load(
    folder: Path, name: str, most_splits: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, list[Split]]:
    def read(stem: str, kind: type = int) -> np.ndarray:
        return np.loadtxt(folder / name / "data" / f"{stem}.txt", kind, encoding="utf-8-sig", ndmin=1)

    data, splits = read("data", float), []
    for index in range(min(read("n_splits")[0], most_splits)):
        train = read(f"index_train_{index}")
        parts = np.split(np.random.default_rng(seed + index).permutation(train), [int(0.8 * len(train))])
        splits.append(Split(train, read(f"index_test_{index}"), *parts))
    return data[:, read("index_features")], data[:, read("index_target")], splits
