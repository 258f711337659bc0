"""β-NLL paper, Table 2 and Figure 6: seven losses × five single networks on each environment."""

import numpy as np
from dynamics_data import sweep, test_part, with_sweep_options
from study import LOSSES, Study, options, panels, published, spread

import dynuq
from dynuq.evaluation import Evaluation

# What differs from the paper's recipe.
BUDGETS = {
    "tiny": {"ObjectSlide": {"epochs": 1, "width": 8}, "FetchPickAndPlace": {"epochs": 1, "width": 8}},
    "small": {"ObjectSlide": {"epochs": 500, "validate_every": 5}, "FetchPickAndPlace": {"epochs": 50}},
    "full": {"ObjectSlide": {}, "FetchPickAndPlace": {}},
}


def test_scores(study: Study, env: str) -> dict[str, list[Evaluation]]:
    seeds = 1 if study.budget == "tiny" else 5
    grid = BUDGETS[study.budget][env] | {"grid": {"loss": list(LOSSES), "seed": range(seeds)}}
    trials, test = sweep(study, "table2", env, grid, pack=5), test_part(study, env)
    scores = {loss: [] for loss in LOSSES}
    for trial in trials:
        if trial.error or trial.warning:
            print(trial.error or trial.warning)
        if trial.run:
            scores[trial.settings["loss"]].append(dynuq.evaluate(dynuq.DynamicsModel.load(trial.run), test))
    return scores


def figure_6(study: Study, scores: dict[str, list[Evaluation]]) -> None:
    figure, (row,) = panels(1, 3, sharex=True, sharey=True)
    edges = np.geomspace(1e-9, 1, 73)
    for axes, loss in zip(row, ("nll", "mse", "beta-nll:0.5"), strict=True):
        errors = np.abs([each.residuals for each in scores[loss]]).clip(edges[0], edges[-1])
        axes.stairs(np.histogram(errors, edges)[0] / errors.size, edges, fill=True, color=LOSSES[loss][1])
        axes.axvline(np.mean([each.rmse for each in scores[loss]]), color="black", linestyle="--")
        axes.set(title=LOSSES[loss][0], xscale="log", xlabel="|error|; RMSE dashed")
    row[0].set_ylabel("share of test rows")
    study.save("figure6", figure)


if __name__ == "__main__":
    study = Study(with_sweep_options(options(__doc__)))
    for env in study.options.only:
        scores, rows = test_scores(study, env), []
        for loss, runs in scores.items():
            rmse, ll = (published("2", f"{env} {score}")[loss] for score in ("RMSE", "LL"))
            ours = spread((run.rmse for run in runs), ".5f"), spread(run.ll for run in runs)
            rows.append([LOSSES[loss][0], rmse, ours[0], ll, ours[1]])
        study.table(f"table2-{env}", [env, "RMSE, paper", "ours", "LL, paper", "ours"], rows)
        if env == "ObjectSlide":
            figure_6(study, scores)
