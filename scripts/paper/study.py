"""What the scripts share: their options, work that is done only once, and their figures and tables."""

import csv
import os
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed
from matplotlib.figure import Figure

Arrays = dict[str, np.ndarray]

# The rows of the β-NLL paper's tables, with a name and a colour for each.
LOSSES = {
    "nll": ("NLL", "#D55E00"),
    "beta-nll:0.25": ("β = 0.25", "#56B4E9"),
    "beta-nll:0.5": ("β = 0.5", "#0072B2"),
    "beta-nll:0.75": ("β = 0.75", "#E69F00"),
    "beta-nll:1": ("β = 1", "#555555"),
    "mm": ("MM", "#009E73"),
    "mse": ("MSE", "#CC79A7"),
}
WITH_VARIANCE = [loss for loss in LOSSES if loss != "mse"]

# The paper's optimiser is plain Adam, and it selects weights by all validation rows.
PLAIN_ADAM = {"members": 1, "schedule": "constant", "clip": 0.0, "precision": "fp32", "progress": False}
PLAIN_ADAM |= {"robust": False}


def options(description: str) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    budgets = "full is the paper's protocol, small is for two cores, and tiny only shows that the script runs"
    parser.add_argument("--budget", choices=["tiny", "small", "full"], default="small", help=budgets)
    parser.add_argument("--out", type=Path, default=Path("paper"), help="the folder for work and results")
    parser.add_argument("--jobs", type=int, default=cpu_count(), help="processes, of one thread each")
    return parser


class Study:
    """A script's folder, `OUT/BUDGET`. Whatever has finished there is not computed again."""

    def __init__(self, parser: ArgumentParser) -> None:
        self.options = parser.parse_args()
        self.budget, self.folder = self.options.budget, self.options.out / self.options.budget
        self.folder.mkdir(parents=True, exist_ok=True)

    def each(self, work: Callable[..., Mapping[str, Any]], cases: Iterable[Sequence[Any]]) -> list[Arrays]:
        """The arrays of `work(folder, *case)` for each case. The folder is the case's own."""
        root = self.folder / work.__name__
        calls = (
            delayed(_once)(work, root / "_".join(map(str, case)).replace(":", "-"), case) for case in cases
        )
        return Parallel(self.options.jobs, batch_size=1)(calls)

    def save(self, name: str, figure: Figure) -> None:
        figure.savefig(path := self.folder / f"{name}.png", dpi=100)
        print(f"Drew {path}")

    def table(self, name: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        text = "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
        (self.folder / f"{name}.md").write_text(text, encoding="utf-8")
        print(f"\n{name}\n{text}")


def _once(work: Callable[..., Mapping[str, Any]], folder: Path, case: Sequence[Any]) -> Arrays:
    if not (path := folder / "result.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)
        np.savez(unfinished := folder / f"unfinished-{os.getpid()}.npz", **work(folder, *case))
        unfinished.replace(path)
        print(f"Finished {folder}", flush=True)
    with np.load(path) as arrays:
        return dict(arrays)


def published(table: str, row: str) -> dict[str, str]:
    """Each loss's cell in a table of Seitzer, Tavakoli, Antic & Martius (2022)."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        return next(each for each in csv.DictReader(file) if (each["table"], each["row"]) == (table, row))


def panels(rows: int, columns: int, width: float = 3.0, **sharing: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width * columns, 2.4 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def spread(values: Iterable[float], style: str = ".2f") -> str:
    """Mean ± standard deviation."""
    values = np.array(list(values), dtype=float)
    if not values.size or np.isnan(values).all():
        return "–"
    return f"{values.mean():{style}}" + (f" ± {values.std(ddof=1):{style}}" if values.size > 1 else "")
