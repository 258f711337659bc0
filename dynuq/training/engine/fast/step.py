"""`PlainStep`'s update for the built-in network, tuned. Nothing here reads a value back from the device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dynuq.distributions import HEADS, Distribution, Gaussian
from dynuq.losses import OBJECTIVES, Objective
from dynuq.models.networks.mlp import Mlp
from dynuq.training.config.schedule import steps_an_epoch
from dynuq.training.config.settings import Config
from dynuq.training.engine.fast.adam import Adam
from dynuq.training.engine.fast.backprop import Backprop
from dynuq.training.engine.fast.graph import GraphedCall
from dynuq.training.engine.members.gradient_mask import GradientMask
from dynuq.training.engine.members.hardware import bf16_share
from dynuq.training.engine.members.member import runs_of
from dynuq.training.engine.members.state import TrainingState

LossGradient = Callable[[Tensor, Tensor, Tensor], Tensor]
"""(outputs, targets, β) -> the gradient of the summed loss with respect to the outputs."""


class TunedStep:
    """A faster `PlainStep`, with the same constructor and call."""

    def __init__(self, state: TrainingState, config: Config) -> None:
        assert config.epochs and isinstance(state.ensemble.network, Mlp)
        self._network, self._parameters = state.ensemble.network, state.ensemble.parameters
        self._data, self._mask = state.train, GradientMask.of(state)
        self._graphed = config.cuda_graph and self._parameters.is_cuda
        rates = [each.learning_rate for each in state.members]
        apart = self._mask.apart if self._mask else None
        self._adam = Adam(self._parameters, state.moments, rates, config.clip, config.weight_decay, apart)
        betas, head = [each.beta for each in state.members], HEADS[config.head]
        self._losses = [
            (
                _gradient_of(objective, head, {*betas[own]}),
                own,
                self._parameters.new_tensor(betas[own]).view(-1, 1, 1),
            )
            for objective, own in runs_of([each.objective for each in state.members])
        ]
        bf16_epochs = int(bf16_share(config, self._parameters.device) * config.epochs)
        self._bf16_steps = bf16_epochs * steps_an_epoch(config, state.epoch_rows)
        self._updates: dict[torch.dtype, Callable[..., None]] = {}

    def __call__(
        self, rows: Tensor, rate_factor: Tensor, number: int, generators: Sequence[torch.Generator]
    ) -> None:
        dtype, batch = torch.bfloat16 if number <= self._bf16_steps else torch.float32, rows.shape[1]
        if dtype not in self._updates:
            self._updates = {dtype: self._build(batch, dtype)}
        self._adam.steps.fill_(number)
        self._updates[dtype](
            rows, rate_factor, *self._network.dropout_factors(generators, batch, rows.device)
        )

    def _build(self, batch: int, dtype: torch.dtype) -> Callable[..., None]:
        backprop = Backprop(self._network, self._parameters, self._adam.gradient, batch, dtype)
        passing = self._mask.passing if self._mask else None

        def update(rows: Tensor, rate_factor: Tensor, *keep: Tensor) -> None:
            inputs, targets = self._data.batch(rows)
            gradient = self._loss_gradient(backprop.forward(inputs, keep), targets)
            backprop.backward(self._data.weighted(gradient, rows), passing)
            self._adam.step(rate_factor)

        return GraphedCall(update) if self._graphed else update

    def _loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient of each member's mean loss, with respect to its outputs [E, B, out]."""
        parts = [
            gradient(outputs[members], targets[members], beta) for gradient, members, beta in self._losses
        ]
        joined = parts[0] if len(parts) == 1 else torch.cat([part.mT for part in parts]).mT
        return joined / (targets.shape[1] * targets.shape[2])


def beta_nll_gradient(outputs: Tensor, targets: Tensor, beta: Tensor) -> Tensor:
    """The gradient of the summed β-NLL with respect to a Gaussian head's `outputs` (equations 10 and 11)."""
    mean, raw = outputs.chunk(2, dim=-1)
    variance = Gaussian.variance_from(raw)
    error = mean - targets
    weight = variance.log().mul_(beta - 1).exp_()  # σ^(2β - 2), faster than `pow`
    of_mean = error * weight
    of_variance = weight.addcdiv_(error.mul_(of_mean), variance, value=-1)
    slope = raw.clamp(min=Gaussian.LOWEST_RAW).sigmoid_()  # the derivative of softplus
    return torch.cat([of_mean.mT, of_variance.mul_(slope).mul_(0.5).mT], dim=-2).mT


def _gradient_of(objective: Objective, head: type[Distribution], betas: set[float]) -> LossGradient:
    @torch.enable_grad()
    def by_autograd(outputs: Tensor, targets: Tensor, beta: Tensor) -> Tensor:
        outputs = outputs.detach().requires_grad_()
        loss = objective.function(head.from_outputs(outputs), targets, beta)
        return torch.autograd.grad(loss.sum(), outputs)[0]

    by_hand = head is Gaussian and objective in (OBJECTIVES["nll"], OBJECTIVES["beta-nll"])
    return beta_nll_gradient if by_hand and _agree(beta_nll_gradient, by_autograd, betas) else by_autograd


@torch.inference_mode(False)
def _agree(by_hand: LossGradient, by_autograd: LossGradient, betas: set[float]) -> bool:
    """Whether the hand-written gradient matches autograd's, so that edits to `losses.beta_nll` apply."""
    sizes = torch.logspace(-6, 3, 10, dtype=torch.float64)
    errors, raw = torch.cartesian_prod(torch.cat([sizes, -sizes]), torch.linspace(-30, 15, 10).double()).T
    beta = torch.tensor([*betas], dtype=torch.float64).view(-1, 1, 1)
    outputs = torch.stack([errors, raw], dim=1).repeat(len(beta), 1, 1)
    given = (outputs, torch.zeros_like(outputs[..., :1]), beta)
    return torch.allclose(by_hand(*given), by_autograd(*given), rtol=1e-6, atol=1e-12)
