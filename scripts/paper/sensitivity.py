"""β-NLL paper, Figure 9: each loss's validation scores over the grid of Table S3."""

import shutil

import numpy as np
from dynamics_data import sweep, with_sweep_options
from study import LOSSES, Study, options

TABLE_S3 = {
    "loss": list(LOSSES),
    "learning_rate": [3e-5, 1e-4, 3e-4, 1e-3],
    "layers": [2, 3, 4],
    "width": [128, 256, 386, 512],
    "activation": ["tanh", "relu"],
}
GRIDS = {
    "tiny": {"loss": ["nll", "mse"], "width": [4, 8]},
    "small": TABLE_S3 | {"loss": ["nll", "beta-nll:0.5", "mm", "mse"], "width": [128]},
    "full": TABLE_S3,
}
EPOCHS = {"ObjectSlide": {"tiny": 1, "small": 20}, "FetchPickAndPlace": {"tiny": 1, "small": 2}}


def quartiles(values: list[float | None], style: str) -> str:
    known = [value for value in values if value is not None]
    return " / ".join(f"{each:{style}}" for each in np.quantile(known, [0.25, 0.5, 0.75])) if known else "–"


if __name__ == "__main__":
    study, rows = Study(with_sweep_options(options(__doc__))), []
    for env in study.options.only:
        grid = {"epochs": EPOCHS[env].get(study.budget), "grid": GRIDS[study.budget]}
        trials = sweep(study, "sensitivity", env, grid, pack=8)
        shutil.copy(
            study.folder / "sensitivity" / env / "sensitivity.png", study.folder / f"figure9-{env}.png"
        )
        for loss in GRIDS[study.budget]["loss"]:
            own = [trial for trial in trials if trial.settings["loss"] == loss]
            scores = (
                quartiles([each.rmse for each in own], ".4f"),
                quartiles([each.ll for each in own], ".1f"),
            )
            rows.append(
                [env, LOSSES[loss][0], *scores, sum(bool(each.error or each.warning) for each in own)]
            )
    study.table("figure9", ["", "Loss", "RMSE, quartiles", "LL, quartiles", "Diverged"], rows)
