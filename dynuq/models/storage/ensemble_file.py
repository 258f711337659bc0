"""An ensemble as a part of a file: a description for the header, and named tensors."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from dynuq.distributions import HEADS
from dynuq.distributions.base import VARIANCE_FLOOR
from dynuq.errors import InputError, unknown
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import ACTIVATIONS, Layer, Mlp, no_buffers
from dynuq.models.networks.protocol import Network
from dynuq.models.networks.recalibration import Recalibration
from dynuq.models.networks.student import Student
from dynuq.models.networks.torch_module import ModuleNetwork
from dynuq.models.networks.whitening import Scaling
from dynuq.models.storage.user_functions import NO_CODE, UserFunctions, passed_again

_Group = Layer | Scaling | Recalibration


def describe_ensemble(ensemble: Ensemble) -> dict[str, Any]:
    network = ensemble.network
    own: dict[str, Any]
    if isinstance(network, ModuleNetwork):
        own = {"seeds": network.seeds}
    elif isinstance(network, Student):
        own = {"sizes": network.mlp.sizes, "activation": network.mlp.activation, "student": True}
    else:
        own = {"activation": ensemble.mlp.activation}
    return {
        "sizes": network.sizes,
        **own,
        "head": ensemble.head,
        "has_variance": ensemble.has_variance,
        "variance_floor": VARIANCE_FLOOR,
        "recalibrated": ensemble.recalibration is not None,
    }


def ensemble_tensors(ensemble: Ensemble, prefix: str = "") -> dict[str, Tensor]:
    ensemble, tensors = ensemble.to("cpu"), {}
    groups: dict[str, _Group] = {"inputs": ensemble.inputs, "targets": ensemble.targets}
    groups |= {"recalibration": ensemble.recalibration} if ensemble.recalibration else {}
    if isinstance(network := ensemble.network, ModuleNetwork):
        weights = (ensemble.parameters, ensemble.buffers)
        tensors = {f"module.{name}": tensor for name, tensor in network.unpack(*weights).items()}
        tensors |= {"probe": network.probe(*weights), "silent": network.silent_outputs(weights[0])}
    else:
        layers = ensemble.layers if not isinstance(network, Student) else network.layers(ensemble.parameters)
        groups |= {f"layers.{index}": layer for index, layer in enumerate(layers)}
        tensors = {"phases": ensemble.buffers} if isinstance(network, Student) else {}
    tensors |= {
        f"{name}.{field}": each for name, group in groups.items() for field, each in group._asdict().items()
    }
    return {
        prefix + name: each.clone(memory_format=torch.contiguous_format) for name, each in tensors.items()
    }


def read_ensemble(
    description: Mapping[str, Any],
    stored: Mapping[str, Tensor],
    prefix: str = "",
    trained_with: str | None = None,
    code: UserFunctions = NO_CODE,
) -> Ensemble:
    """`trained_with` is the name of the user's factory."""
    stored = under(prefix, stored)
    if description["head"] not in HEADS:
        raise unknown("head", description["head"], HEADS)
    if "seeds" in description:
        network, parameters, buffers = _modules(description, stored, trained_with, code)
    elif description.get("student"):
        network, parameters, buffers = _student(description, stored)
    else:
        network, parameters, buffers = _mlp(description, stored)
    inputs, targets = (Scaling(*_group(name, Scaling, stored)) for name in ("inputs", "targets"))
    ensemble = Ensemble(
        network, description["head"], parameters, buffers, inputs, targets, description["has_variance"]
    )
    if description["recalibrated"]:
        return replace(ensemble, recalibration=Recalibration(*_group("recalibration", Recalibration, stored)))
    return ensemble


def _mlp(description: Mapping[str, Any], stored: Mapping[str, Tensor]) -> tuple[Mlp, Tensor, Tensor]:
    if description["activation"] not in ACTIVATIONS:
        raise unknown("activation", description["activation"], ACTIVATIONS)
    network = Mlp(tuple(description["sizes"]), description["activation"])
    layers = [Layer(*_group(f"layers.{index}", Layer, stored)) for index in range(len(network.sizes) - 1)]
    if [layer.weight.shape[1:] for layer in layers] != list(pairwise(network.sizes)):
        raise ValueError("its weights are not those its header describes")
    return network, network.pack(layers), no_buffers(len(layers[0].weight))


def _student(description: Mapping[str, Any], stored: Mapping[str, Tensor]) -> tuple[Network, Tensor, Tensor]:
    (mlp, parameters, _), phases = _mlp(description, stored), stored["phases"]
    if (len(parameters), *phases.shape) != (1, len(stored["targets.mean"]), mlp.sizes[-1] / 3):
        raise ValueError("its members' phases are not those of its network")
    return Student(mlp), parameters.expand(len(phases), -1), phases


def _modules(
    description: Mapping[str, Any],
    stored: Mapping[str, Tensor],
    trained_with: str | None,
    code: UserFunctions,
) -> tuple[Network, Tensor, Tensor]:
    factory = passed_again(code.network, trained_with, "network", "factory")
    inputs, outputs = description["sizes"]
    network = ModuleNetwork.build(factory, inputs, outputs, description["seeds"])
    network = replace(network, silent=stored["silent"] if stored["silent"].any() else None)
    parameters, buffers = network.pack(under("module.", stored))
    size = float(stored["probe"].abs().max())
    if not torch.allclose(network.probe(parameters, buffers), stored["probe"], rtol=0, atol=1e-4 * size):
        raise InputError(
            f"with these weights, the network computes something other than {trained_with} did.\n"
            "Pass the same factory, unchanged, and keep what it draws at random in buffers."
        )
    return network, parameters, buffers


def _group(name: str, kind: type[_Group], stored: Mapping[str, Tensor]) -> list[Tensor]:
    return [stored[f"{name}.{field}"] for field in kind._fields]


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): each for name, each in tensors.items() if name.startswith(prefix)}
