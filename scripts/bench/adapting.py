"""How soon a change of the system is noticed, and how well and how quickly a model adapts to it.

    python scripts/bench/adapting.py --out runs/adapting

Pendulum gets twice the mass, HalfCheetah's first motor 30% of its strength, and ObjectSlide twice the
friction. All actions are random. On ObjectSlide, only steps in which the object moves count as changed, and
coverage is of those, as in a report. Data, models and results that --out holds are not made again.
"""

import argparse
import json
import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gymnasium as gym
import numpy as np

import dynuq
from dynuq.evaluation import detect_shift, evaluate_rollouts
from dynuq.tasks.built_in import slide_physics

SYSTEMS = ("Pendulum-v1", "HalfCheetah-v5", "ObjectSlide")
EXAMPLE = Path(__file__).parents[2] / "examples/adapt_to_a_load.py"
TRAINING, VALIDATION, TEST, UNCHANGED, RECENT = 20_000, 5000, 10_000, 300_000, 100


def collect_changed(system: str, rows: int, seed: int) -> dynuq.Transitions:
    if system == "ObjectSlide":
        with patch.object(slide_physics, "FRICTION", 2 * slide_physics.FRICTION):
            return dynuq.collect(system, rows, seed=seed)
    env = gym.make(system)
    if system == "Pendulum-v1":
        env.unwrapped.m *= 2
    else:
        env.unwrapped.model.actuator_gear[0] *= 0.3
    return dynuq.collect(env, rows, seed=seed)


def affected(data: dynuq.Transitions) -> np.ndarray:
    """For each row, on how many so far the change has had an effect."""
    if not data.task.object_position:
        return np.arange(1, len(data) + 1)
    return np.cumsum((data.observations[:, 3] > 0) | (data.next_observations[:, 3] > 0))


def timed(work: Callable) -> tuple[object, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def stored(file: Path, collect: Callable[[], dynuq.Transitions]) -> dynuq.Transitions:
    if not file.exists():
        collect().save(file)
    return dynuq.Transitions.load(file)


def remembered(file: Path, measure: Callable[[], dict]) -> dict:
    if not file.exists():
        file.with_suffix(".partial").write_text(json.dumps(measure()))
        file.with_suffix(".partial").replace(file)
    return json.loads(file.read_text())


def watching(
    model: dynuq.Model, val: dynuq.Transitions, unchanged: dynuq.Transitions, changed: dynuq.Transitions
) -> dict:
    monitor = dynuq.Monitor(model, val)
    false_alarms = len(monitor.scan(unchanged))
    before, after = (
        list(zip(d.observations, d.actions, d.next_observations, strict=True))
        for d in (unchanged[:1000], changed)
    )
    _, predicting = timed(lambda: [model.predict(obs, action).mean for obs, action, _ in before])
    _, updating = timed(lambda: [monitor.update(*row) for row in before])
    monitor.reset()
    alarm = next(index for index, row in enumerate(after) if monitor.update(*row))
    return {
        "changed steps until the alarm": int(affected(changed)[alarm]),
        f"alarms in {UNCHANGED:,} unchanged steps": false_alarms,
        "update / predict": updating / predicting,
    }


def measure(system: str, seed: int, out: Path) -> dict:
    val, file = dynuq.collect(system, VALIDATION, seed=1000 + seed), out / f"{system}-{seed}.safetensors"

    def fit() -> dict:
        train = dynuq.collect(system, TRAINING, seed=seed)
        model, seconds = timed(lambda: dynuq.fit(train, val, seed=seed, progress=False))
        model.save(file, overwrite=True)
        return {"seconds": seconds}

    fitting = remembered(out / f"{system}-{seed}-fit.json", fit)["seconds"]
    model = dynuq.DynamicsModel.load(file)
    unchanged = stored(out / f"{system}.npz", partial(dynuq.collect, system, UNCHANGED, seed=2000))
    test = stored(out / f"{system}-changed.npz", partial(collect_changed, system, TEST, 3000))
    changed = collect_changed(system, 3000, 4000 + seed)
    found = watching(model, val, unchanged, changed)

    recent = changed[: np.searchsorted(affected(changed), RECENT) + 1]
    adapted, adapting = timed(lambda: dynuq.adapt(model, recent))
    before = dynuq.evaluate(model, unchanged[:TEST])
    stale, after = (dynuq.evaluate(each, test) for each in (model, adapted))
    rollouts = evaluate_rollouts(adapted, test, horizon=10, starts=1000).judged
    return found | {
        "RMSE / that before, stale": stale.rmse / before.rmse,
        "RMSE / that before, adapted": after.rmse / before.rmse,
        "90% interval, stale": 100 * stale.strata.get("moving", stale).coverage[0.9],
        "90% interval, adapted": 100 * after.strata.get("moving", after).coverage[0.9],
        "90% interval, adapted, all rows": 100 * after.coverage[0.9],
        "90% band after ten steps": 100 * rollouts.coverage[0.9][9],
        "fit / adapt": fitting / adapting,
        "seconds of adapt": adapting,
        "AUROC of detect_shift": detect_shift(model, unchanged[:TEST], test).auroc,
        "adapt corrects an unchanged system": int(
            dynuq.adapt(model, unchanged[seed * TEST :][: len(recent)]).correction is not None
        ),
    }


def tracking(seed: int, out: Path) -> dict:
    found = runpy.run_path(EXAMPLE)["main"](seed=seed, figure=out / f"tracking-{seed}.png")
    return {
        "error / that before, adapting": found["adapted"] / found["before"],
        "error / that before, stale": found["stale"] / found["before"],
        "steps until the first alarm": found["alarms"][0],
        "alarms": len(found["alarms"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    arguments = parser.parse_args()
    (out := arguments.out).mkdir(parents=True, exist_ok=True)
    for name, work in (
        {system: partial(measure, system) for system in SYSTEMS} | {"tracking": tracking}
    ).items():
        seeds = [
            remembered(out / f"{name}-{seed}.json", partial(work, seed, out)) for seed in arguments.seeds
        ]
        print(name)
        for score in seeds[0]:
            print(f"  {score:<40}" + "".join(f"{own[score]:>8.3g}" for own in seeds), flush=True)


if __name__ == "__main__":
    main()
