"""A user's own `torch.nn.Module`, one for each member, as a `Network`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad

from dynuq._support.devices import for_training, seeded
from dynuq.errors import InputError, noted

NetworkFactory = Callable[[int, int], nn.Module]
"""(the number of inputs, the number of outputs) -> a module that maps [B, inputs] to [B, outputs]."""

_ALIGNMENT = 8  # bytes, so that a buffer of any dtype can be a view of its row


class _Slot(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    trained: bool

    @property
    def bytes(self) -> int:
        return self.shape.numel() * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class ModuleNetwork:
    """The modules only lend their `forward`. They keep their initial weights, and are never changed.

    Attributes:
        seeds: Of torch's global generator while the factory made each module.
        silent: [out], the outputs that are held at zero, if any.
    """

    sizes: tuple[int, ...]
    modules: Sequence[nn.Module]
    seeds: Sequence[int]
    silent: Tensor | None = None

    @classmethod
    @for_training()
    def build(cls, factory: NetworkFactory, inputs: int, outputs: int, seeds: Sequence[int]) -> Self:
        modules = [_checked_module(factory, inputs, outputs, seed) for seed in seeds]
        if any(_slots(module) != _slots(modules[0]) for module in modules):
            raise InputError("the network factory must give every member the same layers and shapes.")
        trained = [id(each) for module in modules for each in module.parameters() if each.requires_grad]
        if not trained:
            raise InputError("the network has no parameters to train. Register them, as nn.Linear does.")
        if len({*trained}) < len(trained):
            raise InputError(
                "the network factory gave the same parameters twice, so the members would not differ.\n"
                "Build a new module inside the factory."
            )
        return cls((inputs, outputs), modules, list(seeds))

    def __call__(
        self, parameters: Tensor, buffers: Tensor, inputs: Tensor, generators: Sequence[torch.Generator] = ()
    ) -> Tensor:
        if not generators:
            return self.bound(parameters, buffers)(inputs)
        outputs = []
        for index, (trained, stored) in enumerate(self._each_members(parameters, buffers)):
            # Copies, since updating one view of `buffers` would spoil all the others for autograd.
            tensors = trained | {name: view.clone() for name, view in stored.items()}
            with seeded(int(torch.randint(2**62, (), generator=generators[index])), inputs.device):
                outputs.append(self._forward(index, tensors, inputs[index], training=True))
            for name, view in stored.items():
                view.copy_(tensors[name].detach())
        return self._stacked(outputs)

    def bound(self, parameters: Tensor, buffers: Tensor) -> Callable[[Tensor], Tensor]:
        each = [trained | stored for trained, stored in self._each_members(parameters, buffers)]
        return lambda inputs: self._stacked(
            [self._forward(k, own, inputs[k], training=False) for k, own in enumerate(each)]
        )

    def _each_members(self, parameters: Tensor, buffers: Tensor) -> Iterator[tuple[dict[str, Tensor], ...]]:
        """Its trained and its stored tensors."""
        weights = {name: each.unbind() for name, each in self._trained(parameters).items()}
        for index in range(len(self.modules)):
            yield {name: each[index] for name, each in weights.items()}, self._stored(buffers[index])

    def _forward(self, index: int, tensors: dict[str, Tensor], inputs: Tensor, training: bool) -> Tensor:
        if (module := self.modules[index]).training != training:
            module.train(training)
        # cuDNN's recurrent layers pass no gradient in evaluation mode, and want their weights in one block.
        with (
            torch.backends.cudnn.flags(enabled=False) if self._recurrent and inputs.is_cuda else nullcontext()
        ):
            return functional_call(module, tensors, inputs, tie_weights=self._tied)

    def _stacked(self, outputs: list[Tensor]) -> Tensor:
        stacked = torch.stack(outputs)
        return stacked if self.silent is None else stacked.masked_fill(self.silent.to(stacked.device), 0.0)

    def initial_weights(self, generators: Sequence[torch.Generator]) -> tuple[Tensor, Tensor]:
        each = [_tensors(module) for module in self.modules]
        return self.pack({name: torch.stack([own[name].detach() for own in each]) for name in self._slots})

    def select(self, members: slice | list[int]) -> Self:
        chosen = range(len(self.modules))[members] if isinstance(members, slice) else members
        return replace(self, modules=[self.modules[k] for k in chosen], seeds=[self.seeds[k] for k in chosen])

    def silenced(self, parameters: Tensor, outputs: Tensor) -> tuple[Self, Tensor]:
        return replace(self, silent=outputs.cpu()), parameters

    def silent_outputs(self, parameters: Tensor) -> Tensor:
        return torch.zeros(self.sizes[-1], dtype=torch.bool) if self.silent is None else self.silent

    def unpack(self, parameters: Tensor, buffers: Tensor) -> dict[str, Tensor]:
        """All the members' tensors [E, ...], by their names in the module."""
        kept = [self._stored(own) for own in buffers]
        return self._trained(parameters) | {
            name: torch.stack([own[name] for own in kept]) for name in kept[0]
        }

    def pack(self, tensors: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The inverse of `unpack`."""
        for name in sorted(tensors.keys() | self._slots.keys()):
            slot, tensor = self._slots.get(name), tensors.get(name)
            if slot is None or tensor is None or (slot.shape, slot.dtype) != (tensor.shape[1:], tensor.dtype):
                now, then = slot and [*slot.shape], None if tensor is None else [*tensor.shape[1:]]
                raise InputError(
                    f"the network's {name!r} is not as the model was trained with: {now} against {then}.\n"
                    "Pass the same network factory, unchanged."
                )
        count = len(self.modules)
        parameters, buffers = [], [torch.zeros(count, 0, dtype=torch.uint8, device="cpu")]
        for name, slot in self._slots.items():
            rows = tensors[name].reshape(count, slot.shape.numel())
            if slot.trained:
                parameters.append(rows)
            else:
                buffers.append(pad(rows.contiguous().view(torch.uint8), (0, -slot.bytes % _ALIGNMENT)))
        return torch.cat(parameters, dim=1), torch.cat(buffers, dim=1)

    def probe(self, parameters: Tensor, buffers: Tensor) -> Tensor:
        """The outputs for some fixed inputs. They tell networks apart whose tensors have the same shapes."""
        inputs = torch.arange(8 * self.sizes[0], dtype=torch.float64, device="cpu").square().sin().float()
        with torch.no_grad(), seeded(0, inputs.device):
            return self(parameters, buffers, inputs.view(1, 8, -1).repeat(len(self.modules), 1, 1))

    @cached_property
    def _slots(self) -> dict[str, _Slot]:
        return _slots(self.modules[0])

    @cached_property
    def _recurrent(self) -> bool:
        return any(isinstance(each, nn.RNNBase) for each in self.modules[0].modules())

    @cached_property
    def _tied(self) -> bool:
        """Whether a tensor has several names. Looking for them takes a tenth of a step."""
        module = self.modules[0]
        names = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        return len(names) > len(self._slots)

    def _trained(self, parameters: Tensor) -> dict[str, Tensor]:
        """Views [E, ...] of `parameters`."""
        shapes = {name: slot.shape for name, slot in self._slots.items() if slot.trained}
        pieces = parameters.split([shape.numel() for shape in shapes.values()], dim=1)
        return {
            name: piece.view(len(piece), *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)
        }

    def _stored(self, buffers: Tensor) -> dict[str, Tensor]:
        """Views of one member's row."""
        views, start = {}, 0
        for name, slot in self._slots.items():
            if not slot.trained:
                views[name] = buffers[start : start + slot.bytes].view(slot.dtype).view(slot.shape)
                start += math.ceil(slot.bytes / _ALIGNMENT) * _ALIGNMENT
        return views


def _checked_module(factory: NetworkFactory, inputs: int, outputs: int, seed: int) -> nn.Module:
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            "network must be a function that builds a module, since each member needs its own.\n"
            "Write network=lambda inputs, outputs: YourModule(inputs, outputs)."
        )
    with seeded(seed, torch.device("cpu")):
        module = factory(inputs, outputs)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"the network factory returned a {type(module).__name__}, not a torch.nn.Module."
            )
        note = f"The network gets [B, {inputs}], as the factory's first argument says."
        with torch.no_grad(), noted(note):  # this also gives lazy layers their shapes
            result = module.to("cpu", torch.float32).eval()(torch.zeros(3, inputs, dtype=torch.float32))
    if not isinstance(result, Tensor) or result.shape != (3, outputs):
        found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(
            f"the network must map [B, {inputs}] to one tensor [B, {outputs}], and gave {found} for B = 3.\n"
            "End it in a plain linear layer with as many units as the factory's second argument."
        )
    return module


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _slots(module: nn.Module) -> dict[str, _Slot]:
    """A frozen parameter is kept among the buffers."""
    return {
        name: _Slot(each.shape, each.dtype, isinstance(each, nn.Parameter) and each.requires_grad)
        for name, each in _tensors(module).items()
    }
