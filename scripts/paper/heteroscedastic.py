"""β-NLL paper, Figure 8: a sine whose noise grows with x."""

from itertools import product
from pathlib import Path

import numpy as np
from study import LOSSES, PLAIN_ADAM, WITH_VARIANCE, Arrays, Study, options, panels

from dynuq import regression

EPOCHS = {"tiny": 2, "small": 10_000, "full": 20_000}
RATES = [1e-3, 1e-2]  # the paper gives none, so the validation LL chooses
SHOWN = np.linspace(-4, 14, 361)


def truth(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of x sin x + x ξ₁ + ξ₂."""
    return x * np.sin(x), 0.3 * np.sqrt(x**2 + 1)


def draw(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(0, 10, rows)
    return x, np.random.default_rng(seed).normal(*truth(x))


def noisy_fits(folder: Path, epochs: int) -> Arrays:
    """[losses, ...] each."""
    runs = [{"loss": loss, "learning_rate": rate} for loss, rate in product(WITH_VARIANCE, RATES)]
    shape = {"layers": 1, "width": 50, "activation": "tanh", "initialization": "lecun", "batch_size": 100}
    validation, (x, y) = draw(500, seed=1), draw(20_000, seed=2)
    models = regression.fit_many(
        *draw(500, seed=0),
        runs,
        validation=validation,
        epochs=epochs,
        validate_every=10,
        **shape,
        **PLAIN_ADAM,
    )
    best = [
        max(own, key=lambda model: model.evaluate(*validation).ll)
        for own in np.reshape(models, (-1, len(RATES)))
    ]
    shown, tested = ([model.predict(each) for model in best] for each in (SHOWN, x))
    return {
        "mean": np.array([each.mean[:, 0].numpy() for each in shown]),
        "std": np.array([each.variance[:, 0].sqrt().numpy() for each in shown]),
        "covered": np.array([np.mean(abs(each.cdf(y[:, None]).numpy() - 0.5) < 0.475) for each in tested]),
        "ll": np.array([model.evaluate(x, y).ll for model in best]),
    }


if __name__ == "__main__":
    study = Study(options(__doc__))
    (result,), rows = study.each(noisy_fits, [(EPOCHS[study.budget],)]), []
    (true_mean, true_std), inside = truth(SHOWN), abs(SHOWN - 5) <= 5
    figure, grid = panels(2, 3, sharex=True, sharey=True)
    for axes, loss, mean, std, covered, ll in zip(grid.flat, WITH_VARIANCE, *result.values(), strict=True):
        name, colour = LOSSES[loss]
        axes.plot(*draw(500, seed=0), ".", color="grey", markersize=1)
        axes.plot(SHOWN, mean, color=colour)
        axes.fill_between(SHOWN, mean - 2 * std, mean + 2 * std, color=colour, alpha=0.25, linewidth=0)
        axes.plot(SHOWN, true_mean[:, None] + true_std[:, None] * [-2, 0, 2], "k:", linewidth=0.8)
        axes.set(title=name, ylim=(-20, 20))
        ratios = (f"{np.median((std / true_std)[where]):.2f}" for where in (inside, ~inside))
        rows.append([name, f"{ll:.2f}", f"{covered:.1%}", *ratios])
    study.save("figure8", figure)
    study.table("figure8", ["Loss", "Test LL", "95% interval holds", "σ / true σ", "outside the data"], rows)
