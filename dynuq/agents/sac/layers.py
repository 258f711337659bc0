"""A stack of torch's layers, run forward and backward without autograd."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_aten = torch.ops.aten
_NARROW = 32  # a product with fewer columns is slow, and its transpose is not


class _Linear:
    def __init__(self, module: nn.Linear) -> None:
        self._weight, self._bias = module.weight.data, module.bias.data
        self._transposed = self._weight.T
        self.gradients = [torch.zeros_like(self._weight), torch.zeros_like(self._bias)]

    def forward(self, x: Tensor) -> Tensor:
        self._x = x
        return torch.addmm(self._bias, x, self._transposed)

    def learn(self, gradient: Tensor) -> None:
        of_weight, of_bias = self.gradients
        if of_weight.shape[1] < _NARROW:
            of_weight.copy_(torch.mm(self._x.T, gradient).T)
        else:
            torch.mm(gradient.T, self._x, out=of_weight)
        torch.sum(gradient, 0, out=of_bias)

    def backward(self, gradient: Tensor, learning: bool) -> Tensor:
        if learning:
            self.learn(gradient)
        return torch.mm(gradient, self._weight)

    def to_last_inputs(self, gradient: Tensor, count: int) -> Tensor:
        return torch.mm(self._transposed[-count:], gradient.T).T


class _LayerNorm:
    def __init__(self, module: nn.LayerNorm) -> None:
        self._shape, self._epsilon = module.normalized_shape, module.eps
        self._parameters = (module.weight.data, module.bias.data)
        self.gradients: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self._x = x
        result, *self._statistics = torch.native_layer_norm(x, self._shape, *self._parameters, self._epsilon)
        return result

    def backward(self, gradient: Tensor, learning: bool) -> Tensor:
        result, *self.gradients = _aten.native_layer_norm_backward.default(
            gradient, self._x, self._shape, *self._statistics, *self._parameters, (True, learning, learning)
        )
        return result


class _ReLU:
    def __init__(self, module: nn.ReLU) -> None:
        self.gradients: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self._result = x.relu_()
        return x

    def backward(self, gradient: Tensor, learning: bool) -> Tensor:
        return _aten.threshold_backward.grad_input(gradient, self._result, 0, grad_input=gradient)


_KINDS: dict[type, Any] = {nn.Linear: _Linear, nn.LayerNorm: _LayerNorm, nn.ReLU: _ReLU}


class Layers:
    """Linear layers, layer normalisations and ReLUs, the first of them linear. It reads their live weights.

    A backward pass is of the latest forward pass, and may overwrite the gradient that it is given.
    """

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._first, *self._rest = (_KINDS[type(module)](module) for module in modules)

    @staticmethod
    def can_run(stack: nn.Module) -> bool:
        return (
            type(stack) is nn.Sequential
            and [*map(type, stack)][:1] == [nn.Linear]
            and all(type(module) in _KINDS for module in stack)
            and all(getattr(module, "bias", True) is not None for module in stack)
        )

    @property
    def gradients(self) -> list[Tensor]:
        """In the order of the modules' parameters."""
        return [gradient for layer in (self._first, *self._rest) for gradient in layer.gradients]

    def __call__(self, x: Tensor) -> Tensor:
        x = self._first.forward(x)
        for layer in self._rest:
            x = layer.forward(x)
        return x

    def learn(self, gradient: Tensor) -> None:
        """From the gradient of the result, compute `gradients`."""
        self._first.learn(self._to_first(gradient, learning=True))

    def backward(self, gradient: Tensor) -> Tensor:
        """As `learn`, and it returns the gradient of the inputs."""
        return self._first.backward(self._to_first(gradient, learning=True), True)

    def to_last_inputs(self, gradient: Tensor, count: int) -> Tensor:
        """The gradient of the last `count` inputs alone."""
        return self._first.to_last_inputs(self._to_first(gradient, learning=False), count)

    def _to_first(self, gradient: Tensor, learning: bool) -> Tensor:
        for layer in reversed(self._rest):
            gradient = layer.backward(gradient, learning)
        return gradient
