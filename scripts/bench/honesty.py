"""How honest the default model's intervals are, one step ahead and many, with and without recalibration.

    python scripts/bench/honesty.py slide.npz noisy.npz fetch.npz hopper.npz --out runs/honesty

Coverage is in percent. Where the Task has an object, it is of the rows and rollouts in which that moves.
"""

import argparse
from pathlib import Path

import numpy as np

import dynuq
from dynuq.evaluation import evaluate_rollouts

STEPS = [9, 19, 29]
STARTS = 4000


def scores(model: dynuq.Model, test: dynuq.Transitions) -> dict[str, list[float]]:
    one_step, rollouts = dynuq.evaluate(model, test), evaluate_rollouts(model, test, starts=STARTS)
    found = {"LL": [one_step.ll]}
    for name, rows in (one_step.strata or {"all": one_step}).items():
        found[f"50, 90, 95% on {name} rows"] = [100 * share for share in rows.coverage.values()]
    for name, runs in {"all": rollouts, "moving": rollouts.moving}.items():
        for level in (0.5, 0.9) if runs else ():
            found[f"{level:.0%} of {name} rollouts at 10, 20, 30"] = 100 * runs.coverage[level][STEPS]
    return found | {"CRPS at 10, 20, 30": rollouts.crps[STEPS]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="Models that it holds are not trained again.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    for path in arguments.data:
        results = {"without recalibration": [], "default": []}
        for seed in arguments.seeds:
            train, val, test = dynuq.Transitions.load(path).split(seed=seed)
            if not (file := arguments.out / f"{path.stem}-{seed}.safetensors").exists():
                dynuq.fit(train, val, seed=seed, calibrate=False, progress=False).save(file)
            raw = dynuq.DynamicsModel.load(file)
            for own, model in zip(results.values(), (raw, dynuq.calibrate(raw, val)), strict=True):
                own.append(scores(model, test))
        for name, seeds in results.items():
            print(f"{path.stem}, {name}: the mean | each seed")
            for score in seeds[0]:
                each = [own[score] for own in seeds]
                shown = (" / ".join(f"{value:.4g}" for value in row) for row in (np.mean(each, 0), *each))
                print(f"  {score:<40}{' | '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
