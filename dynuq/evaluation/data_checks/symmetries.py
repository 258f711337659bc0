"""Hold a Task's physics against data.

A quick regression is fitted with and without each claim, and both predict real rows that they have not seen.
A false claim makes that clearly worse. One that is nearly true, or that the data never tests, does not.

A column that seldom changes would be lost among the rows in which it rests. So it is also judged on the rows
in which it changes, and by whether the regression can tell when it starts to.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq._support.devices import cpu_by_default
from dynuq.evaluation.cross_fit import as_doubles, ridge_weights
from dynuq.models.components.features import Features
from dynuq.models.components.mirrors import with_images
from dynuq.physics import Physics
from dynuq.transitions import Transitions

_LEAST_ROWS, _MOST_ROWS, _MOST_SEARCHED = 100, 3000, 200_000
_LEAST_CHANGING, _MOST_CHANGING, _MOST_GROUPS = 40, 1000, 3
AT_REST = 0.05  # of the root mean square of a column's change
SELDOM, _TOGETHER = 0.5, 0.5  # shares of all rows, and of those in which either of two columns changes
_FOLDS, _LONGEST_PIECE, _LEAST_PIECES = 3, 25, 40
_UNITS, _GAPS = 192, 4
_RIDGES = ((1e-3, 1e-3), (1e-2, 0.1), (0.1, 10.0))  # on the inputs and on the units
_FARTHEST = 3.5  # of a standardised value, so that a few wild rows decide nothing
_MARGIN = 0.1  # of an input's range
ROUNDING = 1e-7  # of the largest column's variation; a simulator leaves such jitter in what stands still
_SHARE, _STANDARD_ERRORS = 0.1, 3.0  # a false claim loses this much of a target's variance, and not by chance


class Trial(NamedTuple):
    """Some rows, and the targets that are judged on them.

    Attributes:
        pieces: Neighbouring rows share a number. They are held out together, and are one piece of evidence.
        subject: What is predicted, with {} for a target's name.
        starts: Whether the targets start to change in each row, if that is what is predicted.
    """

    rows: np.ndarray
    pieces: np.ndarray
    targets: list[int]
    subject: str
    starts: np.ndarray | None = None


@cpu_by_default()
def drop_false_claims(physics: Physics, features: Features, data: Transitions) -> tuple[Physics, list[str]]:
    """`physics` without the claims that the data contradicts, and a sentence on each of those."""
    physics, sentences = _with_true_rates(physics, features, data)
    if not (claims := list(_claims(physics))):
        return physics, sentences
    rows = np.flatnonzero(physics.within_workspace(data.next_observations))
    if len(rows) < _LEAST_ROWS:
        return physics, sentences
    plain = features.plain
    trials = [(trial, _squared_errors(plain, data, trial)) for trial in trials_of(plain, data, rows)]
    for words, claim in claims:
        for trial, without in trials:
            errors = _squared_errors(replace(plain, physics=claim), data, trial)
            if (worst := _clearly_worse(errors, without, trial, claim)) is not None:
                subject = trial.subject.format(features.target_names[trial.targets[worst]])
                sentences.append(
                    f"{words}. Assuming so leaves {errors[:, worst].mean():.0%} of the variance of {subject} "
                    f"unexplained, against {without[:, worst].mean():.0%} otherwise."
                )
                physics = _without(physics, claim)
                break
    return physics, sentences


def _with_true_rates(physics: Physics, features: Features, data: Transitions) -> tuple[Physics, list[str]]:
    """A rate is false if it leaves more of its column's change than there was."""
    if not physics.rates or len(data) < _LEAST_ROWS:
        return physics, []
    frames, rows = replace(features, physics=physics).frames, data[:: math.ceil(len(data) / _MOST_ROWS)]
    obs, after = map(as_doubles, (rows.observations, rows.next_observations))
    change = frames.local(obs, features.targets(obs, after))
    worse = ((change - frames.kinematics(obs)).norm(dim=0) > change.norm(dim=0)).tolist()
    false = [k for k, own in zip(features.columns, worse, strict=True) if own and k in physics.rates]
    rates = {column: gains for column, gains in physics.rates.items() if column not in false}
    return replace(physics, rates=rates), [
        f"column {k} does not follow the rates that it says." for k in false
    ]


def trials_of(features: Features, data: Transitions, rows: np.ndarray) -> Iterator[Trial]:
    rng, length = np.random.default_rng(0), min(len(rows) // _LEAST_PIECES, _LONGEST_PIECE)

    def some(rows: np.ndarray, most: int) -> np.ndarray:
        return np.sort(rng.choice(rows, min(len(rows), most), replace=False))

    def in_pieces(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows, np.unique(rows // length, return_inverse=True)[1]

    sample, rows = some(rows, _MOST_ROWS), rows[-_MOST_SEARCHED:]
    searched = data[rows]
    size = (
        features.targets(*map(as_doubles, (searched.observations, searched.next_observations))).abs().numpy()
    )
    usual = np.sqrt(np.mean(size**2, axis=0))
    varies = usual >= ROUNDING * usual.max()
    yield Trial(*in_pieces(sample), np.flatnonzero(varies).tolist(), "the change in {}")
    for targets, changes in _seldom_changing(varies & (size > AT_REST * usual)):
        changing = some(rows[changes], _MOST_CHANGING)
        yield Trial(*in_pieces(changing), targets, "the change in {}, where it moves,")
        rested = ~np.roll(changes & searched.continues(), 1)
        if len(starts := some(rows[rested & changes], _MOST_CHANGING)) >= _LEAST_CHANGING:
            both = np.union1d(starts, some(rows[rested & ~changes], _MOST_CHANGING))
            yield Trial(*in_pieces(both), targets, "whether {} starts to move", np.isin(both, starts))


def _seldom_changing(changes: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Given a mask [B, D], the groups of targets that change seldom and together, each with its mask [B]."""
    counts, groups = changes.sum(0), list[tuple[list[int], np.ndarray]]()
    for target in np.argsort(-counts, kind="stable").tolist():
        if not _LEAST_CHANGING <= counts[target] < SELDOM * len(changes):
            continue
        own = changes[:, target]
        for targets, rows in groups:
            if (own & rows).sum() > _TOGETHER * (own | rows).sum():
                targets.append(target)
                break
        else:
            groups.append(([target], own))
    return groups[:_MOST_GROUPS]


def _clearly_worse(errors: Tensor, without: Tensor, trial: Trial, claim: Physics) -> int | None:
    """The target that loses most, of those that clearly lose. Both errors are [B, D].

    A mirror only adds rows, which cannot hurt if it is true. The other claims take inputs away, which also
    hurts where they are nearly true, as at a table's edge. So they must double the squared error or, since
    the start of a motion is never well predicted, lose half of what is explained of that.
    """
    loss, left = (errors - without).mean(0), without.mean(0)
    by_piece = torch.zeros_like(errors).index_add_(0, torch.from_numpy(trial.pieces), errors - without)
    worse = (loss > _SHARE) & (by_piece.sum(0) > _STANDARD_ERRORS * by_piece.norm(dim=0))
    if trial.starts is not None:
        worse &= loss > (1 - left) / 2
    elif not claim.mirrors:
        worse &= loss > left
    return int(loss.where(worse, 0).argmax()) if worse.any() else None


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


def _squared_errors(features: Features, data: Transitions, trial: Trial) -> Tensor:
    """[rows, targets], as shares of the targets' variances, of a ridge regression on inputs and random units.

    Each real row is predicted by a fit to the other folds' rows and their mirror images. Each target gets the
    penalties that suit it best.
    """
    obs, actions, after = map(as_doubles, with_images(features, data[trial.rows]))
    real, copies = len(trial.rows), len(obs) // len(trial.rows)
    x, y = features.inputs(obs, actions), features.targets(obs, after)[:, trial.targets]
    counted = _within_range(x, x[:real])
    if trial.starts is not None:
        starts = torch.from_numpy(trial.starts).repeat(copies)
        x, y = torch.cat([x, _closing_gaps(x, starts)], dim=1), starts.double()[:, None]
    x, y = _standardised(x, x[:real]), _standardised(y, y[:real])
    generator = torch.Generator().manual_seed(0)
    weight, bias = (torch.randn(rows, _UNITS, generator=generator, dtype=x.dtype) for rows in (x.shape[1], 1))
    units = torch.relu(x @ weight / math.sqrt(max(x.shape[1], 1)) + bias)
    basis = torch.cat([torch.ones_like(units[:, :1]), x, units], dim=1)

    folds = torch.from_numpy(trial.pieces % _FOLDS)
    masks = [counted & (folds.repeat(copies) == fold) for fold in range(_FOLDS)]
    share = counted.double().mean()
    penalties = [share * x.new_tensor([own] * (1 + x.shape[1]) + [other] * _UNITS) for own, other in _RIDGES]
    predicted = (basis[:real] @ ridge_weights(basis, y, masks, penalties))[:, folds, torch.arange(real)]
    each = (predicted.clamp(y.amin(0), y.amax(0)) - y[:real]).square()
    best = each.take_along_dim(each.mean(1, keepdim=True).argmin(0, keepdim=True), dim=0)[0]
    variance = y[:real].var(0)
    return best / variance.where(variance > 0, math.inf)


def _within_range(inputs: Tensor, real: Tensor) -> Tensor:
    """A mask [B]. An image far from every real row contradicts none, and would only strain the regression."""
    low, high = real.aminmax(dim=0)
    margin = _MARGIN * (high - low) + ROUNDING * (high - low).norm()
    return ((inputs >= low - margin) & (inputs <= high + margin)).all(1)


def _closing_gaps(inputs: Tensor, starts: Tensor) -> Tensor:
    """[B, gaps]: the distances between two inputs, or of one from 0, that shrink most where a motion starts.

    A contact is a matter of such distances, which random units would take many rows to learn.
    """
    columns = torch.nn.functional.pad(inputs, (1, 0)).T
    near, far = (torch.cdist(own, own, p=1) for own in (columns[:, starts], columns[:, ~starts]))
    shrinkage, gaps = (near / far).nan_to_num(math.inf), []
    for _ in range(_GAPS):
        first, second = divmod(int(shrinkage.argmin()), len(columns))
        gaps.append((columns[first] - columns[second]).abs())
        for used in {first, second} - {0}:
            shrinkage[used], shrinkage[:, used] = math.inf, math.inf
    return torch.stack(gaps, dim=1)


def _standardised(values: Tensor, like: Tensor) -> Tensor:
    """Linear near the median, and logarithmic far from it."""
    centre = like.median(0).values
    size = (like - centre).abs().mean(0)
    return ((values - centre) / size.where(size > 0, math.inf)).asinh().clamp(-_FARTHEST, _FARTHEST)
