"""Training time of the default network by the tuned step, by the plain step, and as a user's own module.

    python scripts/bench/own_network.py

All three run on one thread and multiply through torch in fp32, so that only the steps differ.
"""

from functools import partial

import torch
from measuring import median_seconds
from torch import nn

import dynuq
from dynuq.training.engine.fast import products


def default_network(inputs: int, outputs: int) -> nn.Module:
    hidden = (layer for size in (inputs, 128, 128) for layer in (nn.Linear(size, 128), nn.ReLU()))
    return nn.Sequential(*hidden, nn.Linear(128, outputs))


def main() -> None:
    torch.set_num_threads(1)
    products.quick_blas = lambda: False
    train, val = dynuq.collect("ObjectSlide", 36_000).split((5, 1))
    settings = {"epochs": 2, "precision": "fp32", "calibrate": False}
    fit = partial(dynuq.fit, train, val, **settings, device="cpu", progress=False)
    ways = {
        "tuned": fit,
        "plain": partial(fit, fast=False),
        "a user's": partial(fit, network=default_network),
    }
    seconds = median_seconds(ways, 15, torch.device("cpu"))
    for name, taken in seconds.items():
        print(f"{name:<10}{taken:6.2f} s{taken / seconds['tuned']:7.2f}×")


if __name__ == "__main__":
    main()
