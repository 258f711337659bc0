"""The error of Fetch's block 30 steps ahead, for the default model and for the linear ones.

    python scripts/bench/fetch_free_runs.py

Each seed trains on 30,000 transitions of the scripted expert, and is scored on 400 new episodes.
"""

import argparse

import numpy as np

import dynuq
from dynuq.evaluation import evaluate_rollouts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    for seed in parser.parse_args().seeds:
        train, test = (
            dynuq.collect("FetchPickAndPlace", rows, policy="expert", seed=2 * seed + k)
            for k, rows in enumerate((30_000, 20_000))
        )
        model = dynuq.fit(train, seed=seed, progress=False)
        step = dynuq.evaluate(model, test, target="object")
        runs = evaluate_rollouts(model, test, starts=4000, target="object")
        squares = np.sort(((runs.quantiles[:, -1, :, 2] - runs.actual[:, -1]) ** 2).mean(1))[: runs.n[-1]]
        print(
            f"seed {seed}: one step: RMSE {step.rmse:.5f}, LL {step.ll:.2f}; 30 steps: {runs.rmse[-1]:.4f},",
            *(f"{name} {runs.baseline_rmse(name)[-1]:.4f}," for name in ("linear", "linear_history")),
            f"the worst 5% of the runs hold {squares[-len(squares) // 20 :].sum() / squares.sum():.0%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
