"""β-NLL paper, Tables 1 and S1: LL and RMSE on the nine UCI sets.

For each split the validation LL chooses a learning rate and a number of epochs, with which a network is
then trained on all the training rows. The small budget is the full protocol.
"""

import math
from itertools import product
from pathlib import Path

import numpy as np
import uci_data
from study import LOSSES, PLAIN_ADAM, WITH_VARIANCE, Arrays, Study, options, published, spread

from dynuq import regression

RATES = [1e-4, 3e-4, 7e-4, 1e-3, 3e-3, 7e-3]
# Appendix B. The initialisation, the dropped short batch and the second training's length are as in the
# authors' code.
RECIPE = PLAIN_ADAM | {"layers": 1, "batch_size": 256, "initialization": "xavier", "drop_last": True}
ROUNDING = 0.005


def protocol(source: Path, name: str, loss: str, most_splits: int, updates: int, seed: int) -> Arrays:
    """[splits] each."""
    x, y, splits = uci_data.load(source, name, most_splits, first := 100 * seed)
    recipe = RECIPE | {"loss": loss, "width": 100 if name.startswith("protein") else 50}
    epochs = math.ceil(updates / max(len(splits[0].fitting) // 256, 1))
    runs = [
        {"learning_rate": rate, "seed": k, "rows": each.fitting, "validation_rows": each.validation}
        for rate, (k, each) in product(RATES, enumerate(splits, first))
    ]
    models = regression.fit_many(x, y, runs, epochs=epochs, patience=50, validate_every=1, **recipe)
    best = [(-math.inf, RATES[0], 1)] * len(splits)
    for run, model in zip(runs, models, strict=True):
        k, rows = run["seed"] - first, run["validation_rows"]
        choice = model.evaluate(x[rows], y[rows]).ll, run["learning_rate"], model.best_epochs[0]
        best[k] = max(best[k], choice)

    runs = [
        {"seed": first + len(splits) + k, "rows": splits[k].train, "learning_rate": rate, "epochs": epochs}
        for k, (_, rate, epochs) in enumerate(best)
    ]
    models = regression.fit_many(x, y, runs, validation=None, validate_every=1000, **recipe)
    scores = [model.evaluate(x[each.test], y[each.test]) for model, each in zip(models, splits, strict=True)]
    return {
        "LL": np.array([each.ll for each in scores]) / y.shape[1],
        "RMSE": np.array([each.rmse for each in scores]),
        "targets": np.array(y.shape[1]),
        "choices": np.array(best),
    }


def agrees(ours: np.ndarray, published: str) -> bool:
    """Within two standard errors of the difference over splits, or within the table's rounding."""
    mean, std = map(float, published.split("±"))
    return abs(ours.mean() - mean) <= max(2 * math.sqrt((ours.var(ddof=1) + std**2) / len(ours)), ROUNDING)


if __name__ == "__main__":
    parser = uci_data.with_uci_options(options(__doc__))
    parser.add_argument("--seed", type=int, default=0, help="for other weights and validation rows")
    study = Study(parser)
    if seed := study.options.seed:
        study.folder /= f"seed{seed}"
    names = uci_data.chosen_sets(study, uci_data.SMALL + uci_data.LARGE)

    def uci_scores(folder: Path, name: str, loss: str) -> Arrays:
        size = (2, 2) if study.budget == "tiny" else (20, 100_000 if name in uci_data.LARGE else 20_000)
        return protocol(study.options.folder, name, loss, *size, seed)

    cases = list(product(names, WITH_VARIANCE))
    results, agreeing = dict(zip(cases, study.each(uci_scores, cases), strict=True)), 0
    header = ["Paper, then ours", *(LOSSES[loss][0] for loss in WITH_VARIANCE)]
    for table, score in (("1", "LL"), ("S1", "RMSE")):
        rows = []
        for name in names:
            ours = [results[name, loss][score] for loss in WITH_VARIANCE]
            theirs = [published(table, name)[loss] for loss in WITH_VARIANCE]
            same = [*map(agrees, ours, theirs)]
            style = ".4f" if abs(np.mean(ours)) < 0.2 else ".2f"
            cells = [spread(each, style) + " ≠" * (not near) for each, near in zip(ours, same, strict=True)]
            rows += [[name, *theirs], ["", *cells]]
            if score == "LL" and (targets := results[name, "nll"]["targets"]) > 1:
                rows.append([f"summed over {targets} targets", *(spread(targets * each) for each in ours)])
            agreeing += sum(same)
        study.table(f"table{table}", header, rows)
    print(f"{agreeing} of {2 * len(cases)} cells agree. The others are marked ≠.")
