"""Train a student's network on its teacher's answers, by the usual loop.

To that loop it is one Gaussian member with 3D targets, and so with six blocks of D outputs. The student keeps
the first block of means, and the first two blocks of variances for its noise and its spread.
"""

from dataclasses import replace

import torch
from torch import Tensor

from dynuq._support.progress import progress_bar
from dynuq.distributions import HEADS, Distribution
from dynuq.losses import Objective, gaussian_nll
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import Layer, Mlp
from dynuq.models.networks.student import Student
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples, Whitening
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.loop import train_members
from dynuq.training.engine.members.hardware import check_training_fits
from dynuq.training.engine.members.member import Member, member_seed

_NOISE_COUNTS, _SPREAD_COUNTS = 0.3, 0.2  # beside the mean, which needs most of the network
_LEAST_SPREAD = 1e-5


def imitation_loss(prediction: Distribution, answers: Tensor, beta: Tensor) -> Tensor:
    """[E, B, D]: β-NLL as the teacher expects it, plus the error in the logarithm of the spread.

    The student's noise so comes to hold the teacher's, and its own error in imitating the mean.
    """
    their_mean, their_noise, their_spread = answers.chunk(3, dim=-1)
    mean, (noise, spread, _) = prediction.mean.chunk(3, dim=-1)[0], prediction.variance.chunk(3, dim=-1)
    of_mean = (mean - their_mean).square() / (2 * noise.detach())
    of_noise = gaussian_nll(mean.detach(), noise, their_mean) + their_noise.square() / (2 * noise)
    of_spread = (spread / (their_spread + _LEAST_SPREAD)).log().abs()
    # Far from the data a teacher's noise may vanish, and that is where its spread matters most.
    weight, of_all = (
        (each.log() * beta).exp() for each in (noise.detach(), noise.detach() + their_spread.square())
    )
    return weight * (of_mean + _NOISE_COUNTS * of_noise) + of_all * _SPREAD_COUNTS * of_spread


def can_start_from(ensemble: Ensemble, config: Config) -> bool:
    """Whether a member's weights fit the student, which then needs far fewer updates."""
    network = ensemble.network
    return (
        isinstance(network, Mlp)
        and network.sizes[1:-1] == (config.width,) * config.layers
        and HEADS[ensemble.head].mean_comes_first
    )


def trained_student(
    examples: Examples,
    whitening: Whitening,
    config: Config,
    start: Ensemble | None,
    device: torch.device,
    progress: bool,
) -> Ensemble:
    """Without a recalibration. It begins as the first member of `start`, whose whitening it has."""
    assert config.epochs and config.beta
    check_training_fits(config, 1, examples, device)
    member = Member(member_seed(config.seed, 0), Objective(imitation_loss), config.beta, config.learning_rate)
    state = starting_state([member], examples, None, config, device, whiten=False)
    if start:
        _take_over(state.ensemble, start.select([0]))
    with progress_bar("student, epoch", config.epochs, progress) as report:
        result = train_members(state, config, watch=lambda epoch, _: report(epoch, ""))

    trained = result.survivors(config).ensemble
    disagrees = examples.targets[:].chunk(3, dim=1)[2].amax(0) > _LEAST_SPREAD
    network, parameters = _kept_outputs(trained, disagrees.to(device))
    phases = network.initial_weights([torch.Generator().manual_seed(member.seed)] * config.members)[1]
    weights = (parameters.expand(config.members, -1), phases)
    targets = whitening.targets.select([0] * config.members)
    return Ensemble(network, "gaussian", *weights, whitening.inputs, targets).to(device)


def _kept_outputs(trained: Ensemble, disagrees: Tensor) -> tuple[Student, Tensor]:
    """The network and its parameters [1, P]. Only the targets [D] that `disagrees` marks have a spread."""
    *hidden, last = trained.layers
    blocks = (each.chunk(6, dim=-1) for each in last)
    weight, bias = (
        torch.cat([own[0], own[3], own[4].where(disagrees, none)], dim=-1)
        for own, none in zip(blocks, (0.0, Distribution.LOWEST_RAW), strict=True)
    )
    mlp = replace(trained.mlp, sizes=(*trained.mlp.sizes[:-1], bias.shape[-1]))
    return Student(mlp), mlp.pack([*hidden, Layer(weight, bias)])


def _take_over(student: Ensemble, member: Ensemble) -> None:
    """In place. The first guess at the spread is about the member's noise."""
    *hidden, last = student.layers
    *their_hidden, their_last = member.layers
    for layer, theirs in zip(hidden, their_hidden, strict=True):
        for own, their in zip(layer, theirs, strict=True):
            own.copy_(their)
    for own, their in zip(last, their_last, strict=True):
        mean, noise, *_ = their.chunk(HEADS[member.head].outputs, dim=-1)
        noise = noise if member.has_variance else 0 * noise
        own.copy_(torch.cat([mean, 0 * mean, 0 * mean, noise, noise / 2, 0 * noise], dim=-1))
