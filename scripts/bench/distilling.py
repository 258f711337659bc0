"""How near a student comes to its teacher: in its error, its intervals and its eye for unfamiliar states.

    python scripts/bench/distilling.py --out runs/distilling

Teacher and student have their defaults, and the student gets the training rows alone. Data and models that
--out holds are not made again. The AUROC is that of the members' disagreement.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dynuq
from dynuq.evaluation import detect_shift, evaluate_rollouts


def swinging(obs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For HalfCheetah: half of each torque follows its joint's motion, and half is random."""
    return 0.5 * np.sign(obs[-6:]) + rng.uniform(-0.5, 0.5, 6)


class System(NamedTuple):
    policy: Any
    other_policy: Any
    rows: tuple[int, int, int, int]  # to train, to validate, to test, and of the other policy


SYSTEMS = {
    "ObjectSlide": System("random", "expert", (24_000, 6000, 30_000, 2000)),
    "FetchPickAndPlace": System("expert", "random", (14_000, 3000, 5000, 1000)),
    "HalfCheetah": System("random", swinging, (16_000, 4000, 6000, 2000)),
}


def parts_of(name: str, seed: int, out: Path) -> list[dynuq.Transitions]:
    system, parts = SYSTEMS[name], []
    for index, rows in enumerate(system.rows):
        if not (file := out / f"{name}-{seed}-{index}.npz").exists():
            policy = system.other_policy if index == 3 else system.policy
            dynuq.collect(name, rows, policy=policy, seed=4 * seed + index).save(file)
        parts.append(dynuq.Transitions.load(file))
    return parts


def scores(model: dynuq.Model, test: dynuq.Transitions, other: dynuq.Transitions) -> dict[str, float]:
    one_step, rollouts = dynuq.evaluate(model, test), evaluate_rollouts(model, test, starts=500)
    found = {"RMSE": one_step.rmse, "LL": one_step.ll, "90% interval, all rows": one_step.coverage[0.9]}
    if one_step.strata:
        found["90% interval, moving rows"] = one_step.strata["moving"].coverage[0.9]
    found["AUROC"] = detect_shift(model, test, other).aurocs["disagreement"]
    found["90% band at 30 steps"] = (rollouts.moving or rollouts).coverage[0.9][-1]
    return found | {"CRPS at 30 steps": rollouts.crps[-1]}


def measure(name: str, seed: int, out: Path) -> None:
    train, val, test, other = parts_of(name, seed, out)
    makers = {
        "teacher": lambda: dynuq.fit(train, val, seed=seed, progress=False),
        "student": lambda: dynuq.distill(models["teacher"], train, seed=seed, progress=False),
    }
    print(f"{name}, seed {seed}")
    models = {}
    for role, make in makers.items():
        if not (file := out / f"{name}-{seed}-{role}.safetensors").exists():
            start = time.process_time()
            make().save(file)
            print(f"  The {role} took {time.process_time() - start:.0f} s of this process's CPU time.")
        models[role] = dynuq.DynamicsModel.load(file)
    theirs, ours = (scores(model, test, other) for model in models.values())
    print(f"  {'':<28}{'teacher':>10}{'student':>10}{'ratio':>8}")
    for score, value in theirs.items():
        print(f"  {score:<28}{value:10.4g}{ours[score]:10.4g}{ours[score] / value:8.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=[*SYSTEMS])
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        for name in arguments.systems:
            measure(name, seed, arguments.out)


if __name__ == "__main__":
    main()
