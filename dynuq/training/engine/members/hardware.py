"""Which device and precision to use."""

import re

import torch

from dynuq._support.devices import checked_device
from dynuq._support.memory import check_fits
from dynuq.distributions import HEADS
from dynuq.errors import InputError, unknown
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples

_AUTO_BF16_SHARE = 0.6


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:N"])
    return checked_device(name)


def check_training_fits(config: Config, members: int, train: Examples, device: torch.device) -> None:
    """From the sizes alone, so that a mistyped one is refused before anything is allocated."""
    rows, inputs = train.inputs.shape
    outputs = HEADS[config.head].outputs * train.targets.shape[1]
    weights = config.width * (inputs + outputs + (config.layers - 1) * config.width)
    activations = min(config.batch_size, rows) * (config.layers * config.width + outputs)
    # Weights, their gradient, Adam's moments, the best so far, the workers' copies and temporary ones.
    copies = 11 + 8 * (config.optimizer == "soap")  # and its axes, with the workers' copies
    needed = members * (4 * (copies * weights + 5 * activations) + 4 * rows)
    if config.cuda_graph and device.type == "cpu":
        raise InputError(
            "cuda_graph needs a GPU, and this runs on the CPU.\nPass --no-cuda-graph (cuda_graph=False)."
        )
    check_fits(
        needed,
        f"training {members:,} networks of {config.layers:,} × {config.width:,} units",
        "Lower --width, --layers, --members or --batch-size.",
        torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None,
    )


def cpu_has_bf16() -> bool:
    """Whether bf16 is native. Where it is emulated, it is several times slower than fp32."""
    return torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001


def bf16_share(config: Config, device: torch.device) -> float:
    """The share of the epochs, from the first, whose hidden layers are multiplied in bf16.

    bf16's rounding is larger than the smallest errors that a finished model makes, so `auto` ends
    in fp32. On a GPU a step this small waits for launches, not arithmetic, and `auto` is fp32.
    """
    if config.precision == "auto":
        return _AUTO_BF16_SHARE if device.type == "cpu" and cpu_has_bf16() else 0.0
    return 1.0 if config.precision == "bf16" else 0.0
