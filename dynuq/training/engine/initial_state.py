"""Where a training starts: from new weights, or from a model that is trained further."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from dynuq._support.references import referent
from dynuq.distributions import HEADS
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import Mlp
from dynuq.models.networks.protocol import Network
from dynuq.models.networks.torch_module import ModuleNetwork
from dynuq.models.networks.whitening import Scaling
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples, ResidentExamples, Whitening
from dynuq.training.engine.members.adamw import Moments
from dynuq.training.engine.members.member import Member
from dynuq.training.engine.members.soap import new_curvature
from dynuq.training.engine.members.state import TrainingState

_MOST_CHANGE = 30.0  # of a column's standard deviation, for weights to remain of use


def starting_state(
    members: Sequence[Member],
    train: Examples,
    validation: Examples | None,
    config: Config,
    device: torch.device,
    init: Ensemble | None = None,
    whiten: bool = True,
) -> TrainingState:
    generators = [torch.Generator().manual_seed(member.seed) for member in members]
    network, reference = _network(members, train, config, init), Whitening.fit(train)
    if init:
        ensemble = _continued(replace(init.to("cpu"), recalibration=None), train)
        ensemble = replace(ensemble, network=network, has_variance=True)
    else:
        own_rows = [member.rows if whiten else None for member in members]
        whitening = (reference if whiten else Whitening.none(train)).for_members(train, own_rows)
        parameters, buffers = network.initial_weights(generators)
        ensemble = Ensemble(network, config.head, parameters, buffers, *whitening)
    if config.bootstrap:
        members = [member.resampled(len(train), own) for member, own in zip(members, generators, strict=True)]
    whitening, ensemble = Whitening(ensemble.inputs, ensemble.targets), ensemble.to(device)
    return TrainingState(
        members,
        ensemble,
        Moments(torch.zeros_like(ensemble.parameters), torch.zeros_like(ensemble.parameters)),
        torch.stack([own.get_state() for own in generators]),
        ResidentExamples(train, reference, whitening, device),
        ResidentExamples(validation, reference, whitening, device) if validation else None,
        new_curvature(network, ensemble.parameters, config),
        is_pretrained=init is not None,
    )


def _network(members: Sequence[Member], train: Examples, config: Config, init: Ensemble | None) -> Network:
    inputs, outputs = train.inputs.shape[1], HEADS[config.head].outputs * train.targets.shape[1]
    if init and isinstance(init.network, ModuleNetwork):
        return replace(init.network, silent=None)
    if config.network:
        return ModuleNetwork.build(referent(config.network), inputs, outputs, [each.seed for each in members])
    sizes = (inputs, *[config.width] * config.layers, outputs)
    return Mlp(sizes, config.activation, config.initialization, config.dropout)


def is_outgrown(init: Ensemble, train: Examples) -> bool:
    """Whether new weights are the better start for these examples.

    A network that has only seen a column stand still has learned its rounding errors, and a variance at
    which it gets no gradient. It never recovers from that.
    """
    new = Whitening.fit(train, constant=0.0)
    grown = any(
        (now.std > _MOST_CHANGE * old.std).any() for old, now in zip(_scalings(init), new, strict=True)
    )
    return grown or bool((init.held_still.cpu() & (new.targets.std[0, 0] > 0)).any())


def _scalings(init: Ensemble) -> list[Scaling]:
    """The members' mean whitening of the inputs, and of the targets."""
    return [Scaling(*(x.mean(0, keepdim=True).cpu() for x in own)) for own in (init.inputs, init.targets)]


def _continued(init: Ensemble, train: Examples) -> Ensemble:
    """A copy of `init` with the same predictions."""
    if not isinstance(init.network, Mlp):  # whose first and last layers could absorb another whitening
        return replace(init, parameters=init.parameters.clone(), buffers=init.buffers.clone())
    # A column that has all but stopped keeps some of its scale, or the model's errors would be huge in it.
    inputs, targets = (
        Scaling(now.mean, torch.where(now.std > 0, now.std.clamp(min=before.std / _MOST_CHANGE), before.std))
        for before, now in zip(_scalings(init), Whitening.fit(train, constant=0.0), strict=True)
    )
    members = [0] * len(init.parameters)
    return init.rewhitened(inputs.select(members), targets.select(members))
