"""`--preset best` beside the β-NLL paper's Fetch recipe, which gets the same data and at least as long.

python scripts/bench/paper_recipe.py fetch.npz
"""

import math
import sys
import time

import torch

import dynuq

train, val, test = dynuq.Transitions.load(sys.argv[1]).split((70, 15, 15), seed=0)


def timed(threads: int, **options: object) -> tuple[float, dynuq.DynamicsModel]:
    torch.set_num_threads(threads)
    start = time.perf_counter()
    model = dynuq.fit(train, val, target="object", device="cpu", progress=False, **options)
    return time.perf_counter() - start, model


def show(name: str, seconds: float, model: dynuq.DynamicsModel) -> None:
    print(
        f"{name}, {model.config['epochs']} epochs, {seconds:.0f} s: {dynuq.evaluate(model, test)}", flush=True
    )


def paper_epoch(threads: int) -> float:
    """Seconds, without those of the start."""
    one, three = (timed(threads, preset="paper-fetch", epochs=epochs)[0] for epochs in (1, 3))
    return (three - one) / 2


cores = torch.get_num_threads()
allowed, best = timed(cores, preset="best")
show("best", allowed, best)

pace, threads = min((paper_epoch(count), count) for count in {1, cores})
print(f"The paper's single network takes {pace:.2f} s an epoch, on {threads} of {cores} threads.", flush=True)
show("paper-fetch", *timed(threads, preset="paper-fetch", epochs=math.ceil(1.1 * allowed / pace)))
