"""Mistakes in a user's own loss that train without an error, and give a bad model."""

import torch

from dynuq._support.devices import seeded
from dynuq._support.references import referent
from dynuq.losses import OBJECTIVES
from dynuq.training.config.settings import Config


def loss_mistake(config: Config, shape: tuple[int, ...], device: torch.device) -> str | None:
    """From three more calls of the loss, on tensors of a `shape` that it has been trained on."""
    if config.loss in OBJECTIVES:
        return None
    try:
        with seeded(0, device):
            target, error = torch.randn(2, *shape, dtype=torch.float32, device=device)
            near, far, narrow = (
                referent(config.loss)(target + size * error, torch.full_like(target, variance), target).mean()
                for size, variance in ((0.1, 1.0), (3.0, 1.0), (0.1, 0.1))
            )
    except Exception:  # a loss that works only within training must not cost the trained model
        return None
    if not near < far:
        return (
            f"The loss {config.loss} does not fall as the mean nears the target. "
            "dynuq calls it as loss(mean, variance, target), and minimises it."
        )
    if near == narrow:
        return (
            f"The loss {config.loss} does not use the variance, so LL and intervals mean nothing. "
            "Apply it to (target - mean) / variance.sqrt(), and add variance.log() / 2."
        )
    return None
