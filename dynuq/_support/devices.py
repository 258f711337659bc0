"""The devices that a model can be on, and work that must not depend on torch's global settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from dynuq.errors import InputError

_Place = tuple[torch.device, torch.dtype]


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Have torch use so many threads for the caller's operations."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def checked_device(name: torch.device | str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"there is no device {name!r}. Write cpu, cuda or cuda:N.") from None
    if device.type == "mps":
        raise InputError('a model keeps its scales in float64, which the device mps lacks. Use "cpu".')
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} needs a GPU, and torch {torch.__version__} finds "
            f"{torch.cuda.device_count() or 'none'}.\n"
            "Use --device cpu, or a CUDA build of torch on a machine with a GPU."
        )
    return device


@contextmanager
def cpu_by_default() -> Iterator[None]:
    """dynuq names the device of whatever belongs on a GPU, and expects the rest on the CPU."""
    # Setting a default device slows every operation, so it is set only to undo another.
    with nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu"):
        yield


@contextmanager
def for_training() -> Iterator[None]:
    """Also leaves inference mode, whose tensors autograd refuses."""
    leaving = torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext()
    with cpu_by_default(), leaving:
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the device's global generator, which users' modules draw from, and put it back afterwards."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)


class Placed:
    """A user's function of tensors, which gets copies of them on one device and in one dtype.

    A function that multiplies by a matrix takes only that matrix's device and dtype. So if it fails on the
    arguments as they are, it gets them where it works. The result is brought to the first argument's device.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self._places = function, dict[_Place, _Place]()

    def __call__(self, first: Tensor, *rest: Tensor | None) -> Tensor:
        given, errors = (first.device, first.dtype), []
        for place in [self._places[given]] if given in self._places else _places_from(*given):
            try:
                result = self.function(
                    *(each if each is None else each.to(*place, copy=True) for each in (first, *rest))
                )
            except (RuntimeError, TypeError) as error:
                errors.append(error)
            else:
                self._places[given] = place
                return (result if isinstance(result, Tensor) else torch.as_tensor(result)).to(first.device)
        raise errors[0]


def _places_from(device: torch.device, dtype: torch.dtype) -> Iterator[_Place]:
    """A GPU is looked for last, since that starts its driver."""
    dtypes = dict.fromkeys([dtype, torch.float32, torch.float64])
    yield from ((each, kind) for each in dict.fromkeys([device, torch.device("cpu")]) for kind in dtypes)
    if torch.accelerator.is_available() and (gpu := torch.accelerator.current_accelerator()):
        for index in range(torch.accelerator.device_count()):
            yield from ((torch.device(gpu.type, index), kind) for kind in dtypes)
