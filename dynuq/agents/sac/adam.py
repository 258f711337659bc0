"""A step of one of torch's Adam optimisers by its fused kernel, without the optimiser's overhead."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer


class FusedAdam:
    """Works on the optimiser's own state, which can be saved and used as before after `close`."""

    def __init__(self, optimizer: Optimizer) -> None:
        (self._group,) = optimizer.param_groups
        self._states = [optimizer.state[parameter] for parameter in self._group["params"]]
        self._parameters = [parameter.data for parameter in self._group["params"]]
        for parameter, state in zip(self._parameters, self._states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=parameter.device if self._group["fused"] else "cpu")
                state["exp_avg"], state["exp_avg_sq"] = (
                    torch.zeros_like(parameter),
                    torch.zeros_like(parameter),
                )
        self._moments = [[state[name] for state in self._states] for name in ("exp_avg", "exp_avg_sq")]
        self._steps = self._states[0]["step"].to(self._parameters[0].device, torch.float32, copy=True)
        decoupled = isinstance(optimizer, AdamW) or self._group.get("decoupled_weight_decay")
        self._kernel: Any = torch._fused_adamw_ if decoupled else torch._fused_adam_

    @staticmethod
    def can_run(optimizer: Optimizer) -> bool:
        first, *others = optimizer.param_groups
        return (
            type(optimizer) in (Adam, AdamW)
            and not (others or first["amsgrad"] or first["maximize"])
            and all(each.requires_grad and each.dtype == torch.float32 for each in first["params"])
        )

    def step(self, gradients: Sequence[Tensor]) -> None:
        """The kernel needs contiguous gradients, and does not check."""
        group = self._group
        self._kernel(
            self._parameters,
            list(gradients),
            *self._moments,
            [],
            [self._steps.add_(1)] * len(gradients),
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )

    def close(self) -> None:
        for state in self._states:
            state["step"].copy_(self._steps)
