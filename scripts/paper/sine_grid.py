"""β-NLL paper, Figures 7 and S1: the sine's RMSE and NLL for each architecture and learning rate."""

from itertools import product
from pathlib import Path

import numpy as np
import sine
from matplotlib.colors import LogNorm, Normalize
from study import LOSSES, Arrays, Study, options, panels

from dynuq import DivergenceError, regression

ARCHITECTURES = [(2, 32), (2, 64), (2, 128), (3, 128), (3, 256)]  # Table S2
RATES = [1e-4, 3e-4, 1e-3, 3e-3]  # the paper's text lists none
COMPARED = ["nll", "beta-nll:0.5", "beta-nll:1"]
BUDGETS = {"tiny": (1, 1), "small": (3_000, 1), "full": (200_000, 3)}  # epochs and seeds
FITTED = 0.05  # an RMSE; the noise's is 0.01, and a flat line's 0.28


def grid_scores(folder: Path, layers: int, width: int, epochs: int, seeds: int) -> Arrays:
    """[losses, rates], as means over the seeds."""
    runs = [
        {"loss": loss, "learning_rate": rate, "seed": seed}
        for loss, rate, seed in product(COMPARED, RATES, range(seeds))
    ]
    shape = {"layers": layers, "width": width, "epochs": epochs, "validate_every": 100}
    scores = np.full((len(runs), 2), np.nan)
    for row, model in zip(
        scores,
        regression.fit_many(sine.X, sine.Y, runs, checkpoint=folder, **shape, **sine.RECIPE),
        strict=True,
    ):
        if not isinstance(model, DivergenceError):
            found = model.evaluate(sine.X, sine.Y)
            row[:] = found.rmse, -found.ll
    rmse, nll = scores.T.reshape(2, len(COMPARED), len(RATES), seeds).mean(-1)
    return {"RMSE": rmse, "NLL": nll}


if __name__ == "__main__":
    study = Study(options(__doc__))
    results = study.each(grid_scores, [(*shape, *BUDGETS[study.budget]) for shape in ARCHITECTURES])
    scores = {name: np.stack([result[name] for result in results], axis=1) for name in ("RMSE", "NLL")}

    figure, grid = panels(2, len(COMPARED), sharex=True, sharey=True)
    for row, name, norm in zip(grid, scores, (LogNorm(0.01, 0.3), Normalize(-3.2, 0.2)), strict=True):
        for axes, loss, values in zip(row, COMPARED, scores[name], strict=True):
            image = axes.imshow(values, norm=norm, aspect="auto", origin="lower")
            axes.set_title(f"{LOSSES[loss][0]}: {name}")
        figure.colorbar(image, ax=row)
    grid[0, 0].set_xticks(range(len(RATES)), [f"{rate:g}" for rate in RATES])
    grid[0, 0].set_yticks(
        range(len(ARCHITECTURES)), [f"{layers} × {width}" for layers, width in ARCHITECTURES]
    )
    figure.supxlabel("learning rate", fontsize=10)
    study.save("figures7-S1", figure)

    rows = [
        [
            LOSSES[loss][0],
            f"{(rmse < FITTED).sum()} of {rmse.size}",
            f"{np.nanmin(rmse):.3f}",
            f"{np.nanmin(nll):.2f}",
        ]
        for loss, rmse, nll in zip(COMPARED, *scores.values(), strict=True)
    ]
    study.table("figures7-S1", ["Loss", f"Settings with RMSE < {FITTED}", "Best RMSE", "Best NLL"], rows)
