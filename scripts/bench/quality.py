"""The default's test scores, and mbrl-lib's after as long and after a multiple of that."""

import copy
import math
import time

import peer
import torch

import dynuq
from dynuq.training.data.examples import as_examples


def run(data: dynuq.Transitions, target: str, patience: float, device: torch.device) -> None:
    train, val, test = data.split((1, 1, 1), seed=0)
    start = time.perf_counter()
    model = dynuq.fit(train, val, target=target, calibrate=False, device=str(device), progress=False)
    ours = time.perf_counter() - start
    scores = dynuq.evaluate(model, test, target=target)
    print(f"{len(train):,} rows each to train, select and test; {scores.subject}")
    print(f"  {'dynuq':<10}{ours:6.0f} s  RMSE {scores.rmse:.3g}  LL {scores.ll:.2f}", flush=True)
    if not peer.INSTALLED:
        return

    # It keeps its epoch with the best validation RMSE, and is not charged for finding it.
    train_table, val_table, test_table = (
        as_examples(model.features, part) for part in (train, val[:10_000], test)
    )
    torch.manual_seed(0)
    theirs, seconds, best, lowest = peer.Peer(train_table, peer.PETS, device), 0.0, None, math.inf
    for limit in sorted({ours, patience * ours}):
        while seconds < limit:
            start = time.perf_counter()
            theirs.epoch()
            seconds += time.perf_counter() - start
            if (error := theirs.scores(val_table)[0]) < lowest:
                best, lowest = copy.copy(theirs), error
                best.model = copy.deepcopy(theirs.model)
        rmse, ll = best.scores(test_table)
        print(f"  {'mbrl-lib':<10}{seconds:6.0f} s  RMSE {rmse:.3g}  LL {ll:.2f}", flush=True)
