"""β-NLL paper, Figures 4 and 5: Jacobian variance and effective sampling probability over training."""

import numpy as np
import sine
from matplotlib.colors import LogNorm
from study import LOSSES, Study, options, panels

from dynuq.evaluation import jacobian_variance, sampling_probability
from dynuq.regression import RegressionModel

RADIUS = 0.05  # the paper gives none; this is a twentieth of the sine's period
PLACES = sine.X[::5]


def nonlinearity(model: RegressionModel) -> np.ndarray:
    return jacobian_variance(lambda x: model.hidden(x)[0], PLACES, RADIUS, samples=16).numpy()


def attention(model: RegressionModel) -> np.ndarray:
    return sampling_probability(model.predict(sine.X).variance[:, 0], model.config["beta"]).numpy()


if __name__ == "__main__":
    study = Study(options(__doc__))
    results, rows = sine.train(study), []
    figure, grid = panels(2, 2, width=4.4, sharex=True, sharey=True)
    for loss, (upper, lower) in zip(("nll", "beta-nll:0.5"), grid.T, strict=True):
        name, models = LOSSES[loss][0], sine.snapshots(study, results[loss])
        variances, shares = (np.array([*map(each, models.values())]) for each in (nonlinearity, attention))
        figure_4 = upper.pcolormesh(PLACES, [*models], variances, norm=LogNorm(1e-7, 1e1, clip=True))
        figure_5 = lower.pcolormesh(sine.X, [*models], shares, norm=LogNorm(1e-6, 1e-1), cmap="magma")
        upper.set(title=f"{name}: Jacobian variance", yscale="log", ylim=(min(models), max(models)))
        lower.set(title=f"{name}: sampling probability", xlabel="x")
        last = (
            f"{np.median(part):.1e}"
            for values in (variances, shares)
            for part in np.split(values[-1], 4)[::3]
        )
        rows.append([name, *last])
    for row, colours in zip(grid, (figure_4, figure_5), strict=True):
        figure.colorbar(colours, ax=row)
        row[0].set_ylabel("updates")
    study.save("figures4-5", figure)
    header = [
        "Medians at the end",
        "Jacobian variance, x < 3",
        "x > 9",
        "Sampling probability, x < 3",
        "x > 9",
    ]
    study.table("figures4-5", header, rows)
