"""Quantification paper, section 4.3: how much of the LL that regularisers gain is only reduction?

On each UCI split, a network trained with NLL is compared with the same one under weight decay or dropout.
The validation LL chooses the epoch and the regulariser's strength.
"""

from pathlib import Path

import numpy as np
import torch
import uci_data
from scipy.stats import sem
from study import PLAIN_ADAM, Arrays, Study, options, panels

from dynuq import regression

RECIPE = PLAIN_ADAM | {"loss": "nll", "layers": 2, "width": 100, "learning_rate": 3e-3, "validate_every": 1}
STRENGTHS = {"weight_decay": [0.1, 0.5, 2.0], "dropout": [0.02, 0.1, 0.3]}
METHODS = ["weight decay", "dropout", "MC dropout"]
BUDGETS = {"tiny": (2, 1), "small": (20, 200), "full": (20, 1000)}  # splits and epochs


def gains(source: Path, name: str, most_splits: int, epochs: int) -> Arrays:
    """For each method, [splits, 2]: what it adds to the test LL's reduction and to its quantification."""
    x, y, splits = uci_data.load(source, name, most_splits)
    runs = [
        {"seed": k, "rows": each.fitting, "validation_rows": each.validation} for k, each in enumerate(splits)
    ]

    def train(**regulariser: float) -> list[regression.RegressionModel]:
        return regression.fit_many(x, y, runs, epochs=epochs, patience=50, **regulariser, **RECIPE)

    def terms(candidates: list[list[regression.RegressionModel]]) -> np.ndarray:
        found = []
        for split, *models in zip(splits, *candidates, strict=True):
            lls = [model.evaluate(x[split.validation], y[split.validation]).ll for model in models]
            own = models[np.argmax(lls)].evaluate(x[split.test], y[split.test]).decomposition
            found.append((own.reduction, own.quantification))
        return np.array(found)

    decayed, dropped = ([train(**{setting: each}) for each in STRENGTHS[setting]] for setting in STRENGTHS)
    generator, plain = torch.Generator().manual_seed(0), terms([train()])
    sampled = [[model.monte_carlo_dropout(50, generator) for model in models] for models in dropped]
    return {
        method: terms(each) - plain for method, each in zip(METHODS, (decayed, dropped, sampled), strict=True)
    }


def with_error(values: np.ndarray) -> str:
    return f"{values.mean():+.2f} ± {sem(values):.2f}"


if __name__ == "__main__":
    study = Study(uci_data.with_uci_options(options(__doc__)))
    names = uci_data.chosen_sets(study, uci_data.SMALL + uci_data.LARGE * (study.budget == "full"))

    def regularised(folder: Path, name: str) -> Arrays:
        return gains(study.options.folder, name, *BUDGETS[study.budget])

    results, rows = study.each(regularised, [(name,) for name in names]), []
    figure, (row,) = panels(1, len(METHODS), width=3.4, sharex=True, sharey=True)
    for axes, method in zip(row, METHODS, strict=True):
        for column, term in enumerate(("reduction", "quantification")):
            own = [result[method][:, column] for result in results]
            places = np.arange(len(names)) + 0.4 * column - 0.2
            axes.barh(places, [*map(np.mean, own)], 0.4, xerr=[*map(sem, own)], label=term)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=method, xlabel="gain in test LL", yticks=range(len(names)), yticklabels=names)
        pooled = np.concatenate([result[method] for result in results])
        rows.append([method, *map(with_error, (pooled.sum(1), *pooled.T))])
    row[0].legend(fontsize=8)
    study.save("regularisation", figure)
    study.table(
        "regularisation", ["Mean ± standard error", "Gain in LL", "Reduction", "Quantification"], rows
    )
