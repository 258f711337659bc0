"""Mistakes in a user's own loss or network that train without an error, and give a bad model."""

import torch

from dynuq._support.references import referent
from dynuq._support.torch_defaults import seeded
from dynuq.losses import OBJECTIVES
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.torch_module import ModuleNetwork
from dynuq.training.config.settings import Config

_NEVER_NEGATIVE = ("Relu", "Softplus", "Exp", "Sigmoid")  # as autograd names them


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


@torch.enable_grad()
def network_mistake(ensemble: Ensemble) -> str | None:
    """From the last operation that autograd records, or the last ones of outputs that are joined."""
    if not isinstance(network := ensemble.network, ModuleNetwork):
        return None
    with seeded(0, torch.device("cpu")):
        last = network.modules[0].eval()(torch.zeros(3, network.sizes[0], dtype=torch.float32)).grad_fn
    joined = last and last.name().startswith("Cat")
    for step in filter(None, [each for each, _ in last.next_functions] if joined else [last]):
        if (name := step.name().partition("Backward")[0]) in _NEVER_NEGATIVE:
            return (
                f"The network ends in {name.lower()}, whose outputs are never negative. "
                "End it in a plain linear layer: dynuq makes the variance positive itself."
            )
    return None
