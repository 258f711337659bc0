"""Hold a Task's physics against data.

A quick regression is fitted with and without each claim, and both predict real rows that they have not seen.
A false claim makes that clearly worse. One that is nearly true, or that the data never tests, does not.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dynuq._support.torch_defaults import cpu_by_default
from dynuq.models.features import Features
from dynuq.models.mirroring import with_images
from dynuq.physics import Physics
from dynuq.transitions import Transitions

_LEAST_ROWS, _MOST_ROWS = 100, 3000
_UNITS, _RIDGE = 192, 1e-3
_FARTHEST = 3.0  # standard deviations at which a target is cut off, so that a few contacts decide nothing
# A false claim multiplies a target's squared error and loses a share of its variance, and not by chance.
_TIMES, _SHARE, _STANDARD_ERRORS = 2.0, 0.1, 4.0


@cpu_by_default()
def borne_out(physics: Physics, features: Features, data: Transitions) -> tuple[Physics, list[str]]:
    """`physics` without the claims that the data contradicts, and a sentence on each of those."""
    claims, sentences = list(_claims(physics)), []
    if not claims or len(data) < _LEAST_ROWS:
        return physics, []
    rows = np.random.default_rng(0).choice(len(data), min(len(data), _MOST_ROWS), replace=False)
    taught, unseen = data[np.sort(rows[len(rows) // 3 :])], data[np.sort(rows[: len(rows) // 3])]
    without = _squared_errors(replace(features, physics=Physics()), taught, unseen)
    for words, claim in claims:
        errors = _squared_errors(replace(features, physics=claim), taught, unseen)
        spread, loss = torch.std_mean(errors - without, dim=0)
        beyond_chance = loss > _STANDARD_ERRORS * spread / math.sqrt(len(unseen))
        worse = (errors.mean(0) > _TIMES * without.mean(0)) & (loss > _SHARE) & beyond_chance
        if worse.any():
            target = int(loss.where(worse, 0).argmax())
            sentences.append(
                f"{words}. Assuming so leaves {errors[:, target].mean():.0%} of the variance of the change "
                f"in {features.target_names[target]} unexplained, "
                f"against {without[:, target].mean():.0%} otherwise."
            )
            physics = _without(physics, claim)
    return physics, sentences


def _claims(physics: Physics) -> Iterator[tuple[str, Physics]]:
    """What to say if it is false, and the claim alone."""
    for number, mirror in enumerate(physics.mirrors):
        yield f"mirror {number} is no symmetry", Physics(mirrors=[mirror])
    if physics.ignored:  # together, since one of them may stand in for another
        yield (
            f"the dynamics do not ignore all of the columns {[*physics.ignored]}",
            Physics(ignored=physics.ignored),
        )
    for column, period in physics.periods.items():
        yield f"column {column} does not have the period {period:.4g}", Physics(periods={column: period})


def _without(physics: Physics, claim: Physics) -> Physics:
    return replace(
        physics,
        mirrors=[each for each in physics.mirrors if each not in claim.mirrors],
        ignored=[each for each in physics.ignored if each not in claim.ignored],
        periods={column: each for column, each in physics.periods.items() if column not in claim.periods},
    )


def _squared_errors(features: Features, taught: Transitions, unseen: Transitions) -> Tensor:
    """[B, D] on `unseen`, of a ridge regression on the inputs and random units. Targets have variance 1."""
    real = replace(features, physics=replace(features.physics, mirrors=()))
    (x, y), (new_x, new_y) = _examples(features, taught), _examples(real, unseen)
    x, new_x = _standardised(x, x), _standardised(new_x, x)
    y, new_y = (_standardised(each, y[: len(taught)]) for each in (y, new_y))
    generator = torch.Generator().manual_seed(0)
    weight, bias = (torch.randn(rows, _UNITS, generator=generator, dtype=x.dtype) for rows in (x.shape[1], 1))

    def units(inputs: Tensor) -> Tensor:
        hidden = torch.relu(inputs @ weight / math.sqrt(inputs.shape[1]) + bias)
        return torch.cat([inputs, hidden, torch.ones_like(hidden[:, :1])], dim=1)

    basis = units(x)
    gram = basis.T @ basis + _RIDGE * len(basis) * torch.eye(basis.shape[1], dtype=x.dtype)
    predicted = units(new_x) @ torch.linalg.solve(gram, basis.T @ y)
    return (predicted.clamp(-_FARTHEST, _FARTHEST) - new_y).square()


def _examples(features: Features, data: Transitions) -> tuple[Tensor, Tensor]:
    obs, actions, after = (torch.from_numpy(each.astype(np.float64)) for each in with_images(features, data))
    return features.inputs(obs, actions), features.targets(obs, after)


def _standardised(values: Tensor, like: Tensor) -> Tensor:
    std, mean = torch.std_mean(like, dim=0)
    return ((values - mean) / std.where(std > 0, math.inf)).clamp(-_FARTHEST, _FARTHEST)
