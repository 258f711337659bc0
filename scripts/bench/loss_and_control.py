"""Does the loss matter to control? Fetch success from 25,000 transitions, with and without the penalty.

Finished steps in --out are not repeated.

    python scripts/bench/loss_and_control.py --out runs/loss-and-control
"""

import argparse
import json
from pathlib import Path

import dynuq
from dynuq.jobs.agents.control import control

ENV = "FetchPickAndPlace"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    out, seed, episodes = arguments.out / f"seed{arguments.seed}", arguments.seed, arguments.episodes

    if not (out / "data.npz").exists():
        dynuq.collect(ENV, 25_000, policy="expert", seed=seed, jobs=2, progress=True).save(out / "data.npz")
    train, val = dynuq.Transitions.load(out / "data.npz").split((0.9, 0.1), seed)
    print(
        "| Loss | Validation RMSE | Validation LL | Success with the penalty | Without |\n" + "|---" * 5 + "|"
    )
    for loss in ("nll", "beta-nll", "mm"):
        path, cells = out / f"{loss}.safetensors", []
        if not path.exists():
            dynuq.fit(train, val, loss=loss, physics=False, calibrate=False, seed=seed).save(path)
        for name, penalty in (("with", None), ("without", 0.0)):
            result = out / f"{loss}-{name}-{episodes}.json"
            if not result.exists():
                result.write_text(json.dumps(control(ENV, path, episodes, seed, penalty=penalty)))
            cells.append(f"{json.loads(result.read_text())['success_rate']:.0%}")
        scores = dynuq.evaluate(dynuq.DynamicsModel.load(path), val)
        print(f"| {loss} | {scores.rmse:.5f} | {scores.ll:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
