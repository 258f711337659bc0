"""Fused AdamW on [E, P], with clipping and a learning rate for each member."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dynuq.training.engine.members.adamw import BETA_1, BETA_2, EPSILON, Moments
from dynuq.training.engine.members.member import runs_of


class Adam:
    """Torch's fused kernel takes one learning rate, so it is called for each run of members that share one.

    The kernel needs contiguous memory and does not check, so it gets whole members. Calling it directly
    saves `torch.optim`'s overhead on every step, and the second that its import takes.

    Args:
        apart: [E, P], true for parameters whose gradient is clipped by a norm of its own.

    Attributes:
        steps: The number of the step, counted from 1, which the caller sets.
    """

    def __init__(
        self,
        parameters: Tensor,
        moments: Moments,
        learning_rates: Sequence[float],
        clip: float,
        weight_decay: float,
        apart: Tensor | None = None,
    ) -> None:
        assert parameters.is_contiguous()
        self.gradient = torch.zeros_like(parameters)
        self._mean, self._square = moments
        self.steps = parameters.new_zeros(())
        self._clip, self._weight_decay, self._apart = clip, weight_decay, apart
        runs = list(runs_of(learning_rates))
        self._peaks = parameters.new_tensor([rate for rate, _ in runs])
        self._groups = [
            [[tensor[members]] for tensor in (parameters, self.gradient, self._mean, self._square)]
            for _, members in runs
        ]

    def step(self, rate_factor: Tensor) -> None:
        """Apply `gradient`, at each member's learning rate times `rate_factor`, a scalar on the device."""
        if self._clip and self._apart is None:
            self.gradient.div_(self._excess(self.gradient))
        elif self._clip and self._apart is not None:
            own, others = (self._excess(self.gradient * part) for part in (self._apart, ~self._apart))
            self.gradient.div_(own.where(self._apart, others))
        rates = (self._peaks * rate_factor).unbind()
        for (parameters, gradient, mean, square), rate in zip(self._groups, rates, strict=True):
            torch._fused_adamw_(
                parameters,
                gradient,
                mean,
                square,
                [],
                [self.steps],
                lr=rate,
                beta1=BETA_1,
                beta2=BETA_2,
                weight_decay=self._weight_decay,
                eps=EPSILON,
                amsgrad=False,
                maximize=False,
            )

    def _excess(self, gradient: Tensor) -> Tensor:
        return torch.linalg.vector_norm(gradient, dim=1, keepdim=True).div_(self._clip).clamp_(min=1.0)
