"""Time a training epoch beside mbrl-lib's: same data, network, batch and threads, taking turns.

pip install --no-deps mbrl==0.2.0 && pip install omegaconf hydra-core termcolor tqdm
python scripts/bench/epoch.py [--device cuda] [--json]
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
import torch

from dynuq.losses import OBJECTIVES
from dynuq.training.config import Config
from dynuq.training.data import Table
from dynuq.training.hardware import bf16_share, choose_device, cpu_has_bf16
from dynuq.training.loop import Training
from dynuq.training.member import Member

Epoch = Callable[[], object]

# Name: inputs, outputs, and the network.
SHAPES = {
    "ObjectSlide, 5 of 3×128": (
        5,
        1,
        {"members": 5, "layers": 3, "width": 128, "activation": "relu", "batch_size": 256},
    ),
    "Fetch, 5 of 4×128": (
        29,
        25,
        {"members": 5, "layers": 4, "width": 128, "activation": "relu", "batch_size": 256},
    ),
    "ObjectSlide, default": (5, 1, {}),
}


def dynuq_epoch(table: Table, config: Config, device: torch.device) -> Epoch:
    members = [
        Member(seed, OBJECTIVES["beta-nll"], 0.5, config.learning_rate) for seed in range(config.members)
    ]
    training, epochs = Training(members, table, table, config, device), count(1)
    return lambda: training.train_epoch(next(epochs))


def mbrl_epoch(table: Table, config: Config, device: torch.device) -> Epoch:
    """As mbrl-lib's own PETS trains, less the validation, which neither side is charged for."""
    from mbrl.models import GaussianMLP, ModelTrainer, OneDTransitionRewardModel
    from mbrl.types import TransitionBatch
    from mbrl.util.replay_buffer import BootstrapIterator

    inputs, targets = (values.float().numpy() for values in table)
    observations, actions = np.split(inputs, [targets.shape[1]], axis=1)
    zeros = np.zeros(len(inputs), dtype=np.float32)
    batch = TransitionBatch(observations, actions, observations + targets, zeros, zeros, zeros)
    activation = {"relu": "ReLU", "silu": "SiLU", "tanh": "Tanh"}[config.activation]
    network = GaussianMLP(
        inputs.shape[1],
        targets.shape[1],
        device,
        num_layers=config.layers,
        ensemble_size=config.members,
        hid_size=config.width,
        activation_fn_cfg={"_target_": f"torch.nn.{activation}"},
    )
    model = OneDTransitionRewardModel(network, normalize=True, learned_rewards=False)
    model.update_normalizer(batch)
    batches = BootstrapIterator(batch, config.batch_size, config.members, shuffle_each_epoch=True)
    return partial(
        ModelTrainer(model, optim_lr=1e-3).train, batches, num_epochs=1, evaluate=False, silent=True
    )


def median_seconds(epochs: dict[str, Epoch], rounds: int, device: torch.device) -> dict[str, float]:
    """Contestants take turns, so that a machine's moods fall on all alike. The first round warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(rounds + 1):
        for name, epoch in epochs.items():
            start = time.perf_counter()
            epoch()
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def measure(
    inputs: int, outputs: int, shape: dict, rows: int, rounds: int, device: torch.device
) -> dict[str, float]:
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(rows, inputs, generator=generator)
    table = Table(x, torch.sin(x @ torch.randn(inputs, outputs, generator=generator)))
    variants = {"fp32": {"precision": "fp32"}, "bf16": {"precision": "bf16"}}
    if device.type == "cuda":
        variants["fp32, CUDA graph"] = {"precision": "fp32", "cuda_graph": True}
    configs = {name: Config(epochs=rounds + 1, **shape, **settings) for name, settings in variants.items()}
    epochs = {name: dynuq_epoch(table, config, device) for name, config in configs.items()}
    seconds = median_seconds(
        {"mbrl-lib": mbrl_epoch(table, configs["fp32"], device)} | epochs, rounds, device
    )
    share = bf16_share(Config(), device)
    return seconds | {"auto": share * seconds["bf16"] + (1 - share) * seconds["fp32"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    device = choose_device(arguments.device)

    results = {
        name: measure(*shape, arguments.rows, arguments.rounds, device) for name, shape in SHAPES.items()
    }
    if arguments.json:
        print(json.dumps(results))
        return
    bf16 = "native" if cpu_has_bf16() else "emulated"
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU with {bf16} bf16"
    print(f"{where}, {torch.get_num_threads()} threads, {arguments.rows} rows, median of {arguments.rounds}")
    for name, seconds in results.items():
        print(f"\n{name}")
        for contestant, taken in seconds.items():
            print(f"  {contestant:<18}{taken:7.3f} s{seconds['mbrl-lib'] / taken:7.2f}×")


if __name__ == "__main__":
    main()
