"""A training epoch beside mbrl-lib's: the same data, network, batch and threads."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count, pairwise

import numpy as np
import peer
import torch
from measuring import against_peer, median_seconds

from dynuq._support.devices import threads
from dynuq.losses import OBJECTIVES
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples
from dynuq.training.engine.fast.backend import FastBackend
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.loop import choose_backend
from dynuq.training.engine.members.epoch import Trainer
from dynuq.training.engine.members.hardware import bf16_share, cpu_has_bf16
from dynuq.training.engine.members.member import Member

ROWS, ROUNDS = 60_000, 7

# Inputs, outputs, and the network.
SHAPES = {
    "ObjectSlide, 5 of 3×128": (5, 1, {"members": 5, "layers": 3, "width": 128}),
    "Fetch, 5 of 4×128": (29, 25, {"members": 5, "layers": 4, "width": 128}),
    "ObjectSlide, default": (5, 1, {}),
}


def training(
    table: Examples, device: torch.device, **settings: object
) -> tuple[Trainer | FastBackend, torch.Tensor]:
    """A back end, and the mask of its members."""
    config = Config(epochs=ROUNDS + 1, validate_every=1, **settings)
    members = [
        Member(seed, OBJECTIVES["beta-nll"], 0.5, config.learning_rate) for seed in range(config.members)
    ]
    state = starting_state(members, table, table, config, device)
    return choose_backend(state, config, {}), torch.ones(len(members), dtype=torch.bool)


def epoch_seconds(
    trainings: dict[str, tuple], theirs: peer.Peer | None, device: torch.device
) -> dict[str, float]:
    with ExitStack() as stack:
        # A training at work may lower torch's threads. mbrl-lib and the other trainings must see them all.
        everyone = torch.get_num_threads()
        epochs = {"mbrl-lib": partial(on_threads, everyone, theirs.epoch)} if theirs else {}
        for name, (each, active) in trainings.items():
            torch.set_num_threads(everyone)
            stack.enter_context(each.working())
            one_by_one = map(range, count(1), count(2))
            epochs[name] = partial(next, map(partial(each.train, active=active), one_by_one))
        return median_seconds(epochs, ROUNDS, device)


def on_threads(number: int, work: Callable[[], None]) -> None:
    with threads(number):
        work()


def peak_flops(dtype: torch.dtype, device: torch.device) -> float:
    """By torch or by NumPy, whichever is quicker."""
    size = 8192 if device.type == "cuda" else 2048
    x = torch.randn(size, size, device=device).to(dtype)
    ways = [partial(torch.mm, x, x)]
    if x.is_cpu and dtype == torch.float32:
        ways.append(partial(np.matmul, x.numpy(), x.numpy().copy()))
    return 2 * size**3 / min(median_seconds({"": way}, ROUNDS, device)[""] for way in ways)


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
            Examples(x, torch.sin(x @ torch.randn(inputs, outputs, generator=generator))),
            Config(**shape),
        )
        ours = {name: training(table, device, **shape | settings) for name, settings in variants.items()}
        seconds = epoch_seconds(ours, peer.Peer(table, config, device) if peer.INSTALLED else None, device)
        if share := bf16_share(Config(), device):
            seconds["auto"] = share * seconds["bf16"] + (1 - share) * seconds["fp32"]

        weights = sum(a * b for a, b in pairwise([inputs, *[config.width] * config.layers, 2 * outputs]))
        print(f"{title}, {ROWS:,} rows")
        for name, taken in seconds.items():
            flops = 6 * weights * ROWS * variants.get(name, {}).get("members", config.members) / taken
            of_peak = "" if name == "auto" else f"{flops / peaks.get(name, peaks['fp32']):7.0%} of the peak"
            print(f"  {name:<25}{taken:8.3f} s{against_peer(seconds, name)}{of_peak}", flush=True)
