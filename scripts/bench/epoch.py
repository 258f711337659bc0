"""A training epoch beside mbrl-lib's: the same data, network, batch and threads."""

from collections.abc import Callable
from functools import partial
from itertools import count, pairwise

import peer
import torch
from measuring import against_peer, median_seconds

from dynuq.losses import OBJECTIVES
from dynuq.training.config import Config
from dynuq.training.data import Table
from dynuq.training.hardware import bf16_share, cpu_has_bf16
from dynuq.training.loop import Training
from dynuq.training.member import Member

ROWS, ROUNDS = 60_000, 7

# Inputs, outputs, and the network.
SHAPES = {
    "ObjectSlide, 5 of 3×128": (5, 1, {"members": 5, "layers": 3, "width": 128}),
    "Fetch, 5 of 4×128": (29, 25, {"members": 5, "layers": 4, "width": 128}),
    "ObjectSlide, default": (5, 1, {}),
}


def dynuq_epoch(table: Table, device: torch.device, **settings: object) -> Callable[[], None]:
    config = Config(epochs=ROUNDS + 1, **settings)
    members = [
        Member(seed, OBJECTIVES["beta-nll"], 0.5, config.learning_rate) for seed in range(config.members)
    ]
    training, epochs = Training(members, table, table, config, device), count(1)
    return lambda: training.train_epoch(next(epochs))


def peak_flops(dtype: torch.dtype, device: torch.device) -> float:
    size = 8192 if device.type == "cuda" else 2048
    x = torch.randn(size, size, device=device).to(dtype)
    return 2 * size**3 / median_seconds({"": partial(torch.mm, x, x)}, ROUNDS, device)[""]


def run(device: torch.device) -> None:
    dtypes = {"fp32": torch.float32} | (
        {"bf16": torch.bfloat16} if device.type == "cuda" or cpu_has_bf16() else {}
    )
    peaks = {name: peak_flops(dtype, device) for name, dtype in dtypes.items()}
    print(
        "Matrix-multiply peak: "
        + ", ".join(f"{name} {peak / 1e9:.0f} GFLOP/s" for name, peak in peaks.items())
    )
    variants = {name: {"precision": name} for name in dtypes}
    if device.type == "cuda":
        variants["fp32, graph"] = {"precision": "fp32", "cuda_graph": True}
        variants["fp32, graph, 35 members"] = variants["fp32, graph"] | {"members": 35}

    for title, (inputs, outputs, shape) in SHAPES.items():
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(ROWS, inputs, generator=generator)
        table, config = (
            Table(x, torch.sin(x @ torch.randn(inputs, outputs, generator=generator))),
            Config(**shape),
        )
        epochs = {"mbrl-lib": peer.Peer(table, config, device).epoch} if peer.INSTALLED else {}
        epochs |= {
            name: dynuq_epoch(table, device, **shape | settings) for name, settings in variants.items()
        }
        seconds = median_seconds(epochs, ROUNDS, device)
        if share := bf16_share(Config(), device):
            seconds["auto"] = share * seconds["bf16"] + (1 - share) * seconds["fp32"]

        weights = sum(a * b for a, b in pairwise([inputs, *[config.width] * config.layers, 2 * outputs]))
        print(f"{title}, {ROWS:,} rows")
        for name, taken in seconds.items():
            flops = 6 * weights * ROWS * variants.get(name, {}).get("members", config.members) / taken
            of_peak = "" if name == "auto" else f"{flops / peaks.get(name, peaks['fp32']):7.0%} of the peak"
            print(f"  {name:<25}{taken:8.3f} s{against_peer(seconds, name)}{of_peak}", flush=True)
