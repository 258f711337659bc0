"""β-NLL paper, Figures 1 and 3: NLL stalls on a sine that MSE and β-NLL fit."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from study import LOSSES, PLAIN_ADAM, Arrays, Study, options, panels, spread

from dynuq import regression

X = np.linspace(0, 12, 1000)
Y = 0.4 * np.sin(2 * np.pi * X) + np.random.default_rng(0).normal(0, 0.01, len(X))

# Appendix C.1. As in the authors' code, the data is not whitened and the biases start at zero.
RECIPE = PLAIN_ADAM | {"activation": "tanh", "initialization": "xavier", "batch_size": 100}
RECIPE |= {"whiten": False, "validation": None}
STEPS_AN_EPOCH = 10
EPOCHS = {"tiny": 20, "small": 20_000, "full": 1_000_000}
COMPARED = ("nll", "beta-nll:0.5", "mse")


def sine_fits(folder: Path, loss: str, epochs: int) -> Arrays:
    """Three seeds' RMSE over training. The first seed's network is stored at some of the epochs."""
    stored = np.unique(np.geomspace(10, epochs, 48).round(-1)).astype(int)

    def store(epoch: int, models: list[regression.RegressionModel]) -> None:
        if epoch in stored:
            models[0].save(folder / f"{epoch}.safetensors", overwrite=True)

    shape = {"layers": 2, "width": 128, "learning_rate": 5e-4, "epochs": epochs, "validate_every": 10}
    seeds = [{"seed": seed} for seed in range(3)]
    models = regression.fit_many(X, Y, seeds, loss=loss, watch=store, checkpoint=folder, **shape, **RECIPE)
    return {
        "rmse": np.array([[record["train_rmse"] for record in model.history] for model in models]),
        "epochs": np.array([record["epoch"] for record in models[0].history]),
        "stored": stored,
        "folder": np.array(folder.name),
    }


def train(study: Study) -> dict[str, Arrays]:
    results = study.each(sine_fits, [(loss, EPOCHS[study.budget]) for loss in COMPARED])
    return dict(zip(COMPARED, results, strict=True))


def snapshots(study: Study, result: Arrays) -> dict[int, regression.RegressionModel]:
    """By the number of updates."""
    folder = study.folder / sine_fits.__name__ / str(result["folder"])
    return {
        int(epoch) * STEPS_AN_EPOCH: regression.RegressionModel.load(folder / f"{epoch}.safetensors")
        for epoch in result["stored"]
    }


def draw_fit(axes: Axes, loss: str, updates: int, model: regression.RegressionModel) -> None:
    prediction, (name, colour) = model.predict(X), LOSSES[loss]
    mean, std = prediction.mean[:, 0], prediction.variance[:, 0].sqrt()
    axes.plot(X, Y, ".", color="black", markersize=1)
    axes.plot(X, mean, color=colour)
    axes.fill_between(X, mean - std, mean + std, color=colour, alpha=0.25, linewidth=0)
    axes.set(title=f"{name}, {updates:,} updates", ylim=(-0.6, 0.6), xlabel="x")


if __name__ == "__main__":
    study = Study(options(__doc__))
    results = train(study)

    figure, ((*fits, curves),) = panels(1, 3, width=3.4)
    for axes, loss in zip(fits, COMPARED, strict=False):
        draw_fit(axes, loss, *snapshots(study, results[loss]).popitem())
    for loss, result in results.items():
        lines = curves.loglog(
            result["epochs"] * STEPS_AN_EPOCH, result["rmse"].T, color=LOSSES[loss][1], lw=0.6
        )
        lines[0].set_label(LOSSES[loss][0])
    curves.set(xlabel="updates", title="RMSE of three seeds")
    curves.legend(fontsize=8)
    study.save("figure1", figure)

    figure, (row,) = panels(1, 4, width=2.6, sharey=True)
    stages = list(snapshots(study, results["nll"]).items())
    for axes, share in zip(row, (0.2, 0.5, 0.75, 1), strict=True):
        draw_fit(axes, "nll", *stages[round(share * (len(stages) - 1))])
    study.save("figure3", figure)

    rows = [[LOSSES[loss][0], spread(result["rmse"][:, -1], ".3f")] for loss, result in results.items()]
    study.table("figure1", ["Loss", "Final RMSE"], rows)
