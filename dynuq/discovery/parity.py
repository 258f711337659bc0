"""The test of a mirror.

A regression's terms are split into those that the mirror keeps and those whose sign it changes. If it holds,
a target that keeps its sign needs only the first kind, and one that changes it only the second. So the other
kind must add nothing on unseen rows. It must also do clearly worse on its own: where the rows' images lie far
from all real rows, as under a controller, either kind fits, and nothing has been shown.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynuq.discovery.evidence import Evidence
from dynuq.discovery.regression import FOLDS, Basis, clearly_worse, standard_errors
from dynuq.discovery.terms import tamed
from dynuq.evaluation.cross_fit import as_doubles
from dynuq.evaluation.data_checks.symmetries import Trial
from dynuq.models.components.mirrors import with_images
from dynuq.physics import Mirror

# Shares of the squared error. An arm is only nearly symmetric, and its errors are slight beside the object's.
_TOLERANCE, _ARM_TOLERANCE = 0.02, 0.15
_MOST_BY_WRONG, _MOST_IF_ROUGH = 0.75, 0.2  # of what the right kind of terms explains
_NEGLIGIBLE = 1e-5  # the ratio of two squared errors below this is a matter of chance
_PRECISE = 0.02  # a typical target's squared error, as a share of its mean square
_SKEW, _SKEW_ERRORS = 0.08, 4.0  # the mean of the errors' softened signs, and its standard errors
_LEAST_GAIN = -0.01  # among many noisy rows, a true mirror gains less than chance may lose
_LEAST_CROSSINGS = 12
_SHIFTS, _USUAL_SHIFT = 3, 0.3  # of a column's standard deviation


class _Errors(NamedTuple):
    """[B, D] each: with the mirror and without it, and of the flipped part by the right kind of terms.

    Attributes:
        by_wrong: What the wrong kind explains of that part, as a share of what the right kind does.
    """

    mirrored: np.ndarray
    free: np.ndarray
    flipped: np.ndarray
    by_wrong: float


class _Halves(NamedTuple):
    """A trial's real rows, in the parts that a mirror keeps and flips. The targets are [B, D]."""

    even: Basis
    odd: Basis
    kept: np.ndarray
    flipped: np.ndarray
    trial: Trial

    def errors(self) -> _Errors:
        even, odd, kept, flipped, trial = self
        by_even, wrong = np.hsplit(even.predicted(np.hstack([kept, flipped]), trial), 2)
        real, right = kept + flipped, odd.predicted(flipped, trial)
        explained, by_wrong = (np.sum(flipped**2 - (fit - flipped) ** 2) for fit in (right, wrong))
        free = Basis.joined(even, odd).predicted(real, trial)
        share = by_wrong / explained if explained > 0 else np.inf
        return _Errors(by_even + right - real, free - real, (right - flipped)[:, flipped.any(0)], share)


def gain(evidence: Evidence, mirror: Mirror) -> float | None:
    """By how much the mirror lowers the logarithm of the squared errors, or None if it is not borne out."""
    has_arm, (first, *seldom) = bool(evidence.features.task.effector_position), evidence.trials
    tolerance, halves = _ARM_TOLERANCE if has_arm else _TOLERANCE, _halves(evidence, mirror, first)

    def loses(errors: _Errors, trial: Trial) -> bool:
        return clearly_worse(errors.mirrored**2, errors.free**2, trial, tolerance)

    errors = halves.errors()
    result = _typical(errors.free) - _typical(errors.mirrored)
    if loses(errors, first) or result < _LEAST_GAIN or errors.by_wrong > _MOST_BY_WRONG:
        return None
    if any(loses(_halves(evidence, mirror, trial).errors(), trial) for trial in seldom):
        return None
    if has_arm:
        return result
    if (
        _is_lopsided(halves, errors)
        or not _is_astride(evidence, mirror)
        or not _holds_nearby(evidence, mirror)
    ):
        return None
    # What is not observed must be symmetric too.
    return (
        None
        if evidence.has_past and loses(_halves(evidence, mirror, first, True).errors(), first)
        else result
    )


def is_refuted(evidence: Evidence, mirror: Mirror) -> bool:
    """For a mirror that other rows have borne out. A policy's lopsided rows may not show it again.

    On a stretch that is unlike all others, a regression may lose by chance. So it must also lose nearby.
    """

    def loses(trial: Trial) -> bool:
        errors = _halves(evidence, mirror, trial).errors()
        return clearly_worse(errors.mirrored**2, errors.free**2, trial, _ARM_TOLERANCE)

    return any(loses(trial) and loses(_dealt_in_turn(trial)) for trial in evidence.trials)


def _dealt_in_turn(trial: Trial) -> Trial:
    """So that each piece of rows has its neighbours in other folds."""
    places = trial.pieces % FOLDS * len(trial.rows) + trial.pieces
    order = places.argsort(kind="stable")
    return trial._replace(rows=trial.rows[order], pieces=np.unique(places[order], return_inverse=True)[1])


def _typical(errors: np.ndarray) -> float:
    """The mean over the targets of the logarithm of the mean squared error."""
    return float(np.log(np.mean(errors**2, axis=0) + _NEGLIGIBLE).mean())


def _holds_nearby(evidence: Evidence, mirror: Mirror) -> bool:
    """The test again, with the pieces of rows dealt among the folds in turn.

    On a long stretch that it has not seen, as of a walker that lies in a new way, a regression does badly
    with or without a mirror, and cannot tell a false one. Here twice the terms fit somewhat better even if
    the mirror is true, which shows once the regression is precise.
    """
    trial = _dealt_in_turn(evidence.trials[0])
    mirrored, free, _, by_wrong = _halves(evidence, mirror, trial).errors()
    if _typical(mirrored) < np.log(_PRECISE):
        return not clearly_worse(mirrored**2, free**2, trial, tolerance=1.0)
    if mirror.about.keys() - evidence.features.task.circles.keys():  # a rough fit cannot place a centre
        return False
    return by_wrong < _MOST_IF_ROUGH and not clearly_worse(mirrored**2, free**2, trial, _TOLERANCE)


def _is_astride(evidence: Evidence, mirror: Mirror) -> bool:
    """Whether the rows go back and forth across each centre. If not, it is only where they happen to lie."""
    values = evidence.columns(evidence.trials[0])[0]
    return all(np.diff(values[:, k] > centre).sum() >= _LEAST_CROSSINGS for k, centre in mirror.about.items())


def _is_lopsided(halves: _Halves, errors: _Errors) -> bool:
    """Whether the errors are larger on one side, as at a single wall, or skewed where they flip."""
    trial, both = halves.trial, Basis.joined(halves.even, halves.odd)
    sizes = tamed(np.mean(tamed(errors.mirrored) ** 2, axis=1, keepdims=True))
    mirrored, free = ((own.predicted(sizes, trial) - sizes) ** 2 for own in (halves.even, both))
    # A misfit is much the same throughout a piece, and noise is not.
    usual = [np.bincount(trial.pieces, own) / np.bincount(trial.pieces) for own in errors.flipped.T]
    signs = np.tanh(2 * tamed(errors.flipped - np.transpose(usual)[trial.pieces]))
    skewed = (np.abs(signs.mean(0)) > _SKEW) & (np.abs(standard_errors(signs, trial.pieces)) > _SKEW_ERRORS)
    return bool(skewed.any()) or clearly_worse(mirrored, free, trial, _TOLERANCE)


def recentred(evidence: Evidence, mirror: Mirror) -> Mirror:
    """About the centres at which the changes that flip have no constant part left."""
    trial, task = evidence.trials[0], evidence.features.task
    fixed = (*sum(mirror.swap, ()), *task.circles, *task.rotation_columns)
    columns = [k for k in mirror.observation if k not in fixed]
    values = evidence.columns(trial)[0]
    for _ in range(_SHIFTS if columns else 0):
        _, odd, _, flipped, _ = _halves(evidence, mirror, trial)
        flipped, terms = flipped[:, flipped.any(0)], np.column_stack([np.ones(len(values)), odd.terms])
        weights = np.linalg.lstsq(terms, flipped, rcond=1e-5)[0]
        noise = (terms @ weights - flipped).std(0) / np.sqrt(trial.pieces.max() + 1) + 1e-9
        slopes = np.linalg.lstsq(values - values.mean(0), flipped - flipped.mean(0), rcond=1e-9)[0][columns]
        usual = _USUAL_SHIFT * values[:, columns].std(0)
        effects = slopes * usual[:, None] / noise
        shifts = usual * np.linalg.solve(
            effects @ effects.T + np.eye(len(columns)), effects @ (weights[0] / noise)
        )
        moved = {k: mirror.about.get(k, 0.0) - float(shift) for k, shift in zip(columns, shifts, strict=True)}
        mirror = replace(mirror, about=dict(mirror.about) | moved)
    return mirror


def _halves(evidence: Evidence, mirror: Mirror, trial: Trial, with_past: bool = False) -> _Halves:
    features = replace(evidence.features, physics=replace(evidence.features.physics, mirrors=[mirror]))
    obs, actions, after = map(as_doubles, with_images(features, evidence.data[trial.rows]))
    inputs = [evidence.inputs(features, obs, actions)]
    if with_past:
        before, actions, _ = map(as_doubles, with_images(features, evidence.data[trial.rows - 1]))
        inputs += [features.targets(before, obs).numpy(), actions.numpy()]
    real, images = np.split(tamed(features.targets(obs, after)[:, trial.targets].numpy()), 2)
    basis = Basis.of(np.hstack(inputs), real, trial)
    terms, their_images = np.split(basis.terms, 2)
    even, odd = (Basis(terms + sign * their_images, basis.is_unit).without_zeros() for sign in (1, -1))
    return _Halves(even, odd, (real + images) / 2, (real - images) / 2, trial)
