"""A stand-in for a GPU. It computes on the CPU, and refuses what CUDA would refuse.

That is: mixing devices in one operation, drawing with a generator of another device, and `.numpy()`.
It cannot check kernels, graph capture or speed. Importing it changes torch for the rest of the process.
"""

# ruff: noqa: SLF001

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("gpu")
torch._C._set_only_lift_cpu_tensors(True)  # so that `torch.tensor(..., device=)` is a copy that we see
torch.autograd.set_multithreading_enabled(False)  # a device's own backward thread would escape the modes
torch.__future__.set_swap_module_params_on_conversion(True)  # as on CUDA, optimisers follow a module's move

DEVICE = torch.device("gpu:0")
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class Resident(Tensor):
    """Says that it is on `DEVICE`, and keeps its numbers in the CPU tensor `on_cpu`."""

    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values: Tensor) -> "Resident":
        layout = (values.shape, values.stride(), values.storage_offset())
        with torch.inference_mode(values.is_inference()):
            resident = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        resident.on_cpu = values
        return resident

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return _carry_out(operation, args, kwargs or {})

    def __repr__(self) -> str:
        return f"Resident({self.on_cpu})"

    def tolist(self) -> Any:
        return self.on_cpu.tolist()

    def numpy(self, force: bool = False) -> Any:
        if force:
            return self.on_cpu.numpy(force=True).copy()
        raise TypeError("a tensor on the GPU cannot become a NumPy array")


class _Generator(torch.Generator):
    """Draws as a CPU's generator does, and remembers the device that it was made for."""

    def __new__(cls, device: Any = "cpu") -> "_Generator":
        generator = super().__new__(cls)
        generator.claimed = torch.device(device)
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:
        return self.claimed


def _carry_out(operation: Any, args: tuple, kwargs: dict) -> Any:
    name = operation.overloadpacket.__name__
    if name == "to":  # inference mode hands it over whole
        with _Operations():
            return operation._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    residents = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Resident)]
    on_device = isinstance(args[0], Resident) if name == "copy_" else bool(residents)
    if kwargs.get("device"):
        on_device, kwargs = torch.device(kwargs["device"]).type == DEVICE.type, kwargs | {"device": "cpu"}
    if residents and name not in ("copy_", "_to_copy"):
        _refuse_mixing(name, args, kwargs)
    plain_args, plain_kwargs = tree_map_only(Resident, lambda each: each.on_cpu, (args, kwargs))
    result = operation(*plain_args, **plain_kwargs)
    if not on_device:
        return result
    same = {} if name == "_to_copy" else {id(each.on_cpu): each for each in residents}
    return tree_map_only(Tensor, lambda each: same[id(each)] if id(each) in same else Resident(each), result)


def _refuse_mixing(name: str, args: tuple, kwargs: dict) -> None:
    """CUDA accepts from the CPU a single number that is only read, and indices into its own tensors."""
    if name in _INDEXING and isinstance(args[0], Resident):
        args = (args[0], *args[2:])
    written = [kwargs.get("out"), args[0] if name.endswith("_") else None]
    for leaf in tree_leaves((args, kwargs)):
        on_cpu = isinstance(leaf, Tensor) and not isinstance(leaf, Resident)
        if on_cpu and (leaf.ndim > 0 or any(leaf is each for each in written)):
            raise RuntimeError(f"{name} mixes tensors of the GPU and of the CPU")


class _Operations(TorchDispatchMode):
    """Also sees the operations that make a tensor on the device out of nothing."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        return _carry_out(operation, args, kwargs or {})


class _Draws(TorchFunctionMode):
    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        generator = (kwargs or {}).get("generator")
        if generator is not None and result.device.type != generator.device.type:
            raise RuntimeError(f"a generator on {generator.device} drew for {result.device}")
        return result


@contextmanager
def pretending() -> Iterator[torch.device]:
    """Within this, dynuq takes `DEVICE` wherever it is not told "cpu". Enter it before importing dynuq."""
    from dynuq.training.engine.members import hardware

    torch.Generator = _Generator
    hardware.choose_device = lambda name: torch.device("cpu") if name == "cpu" else DEVICE
    with _Operations(), _Draws():
        yield DEVICE
