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
from dynuq.discovery.regression import EXACT, Basis, clearly_worse, standard_errors
from dynuq.discovery.terms import tamed
from dynuq.evaluation.cross_fit import as_doubles
from dynuq.evaluation.data_checks.symmetries import Trial
from dynuq.models.components.mirrors import with_images
from dynuq.physics import Mirror

# Shares of the squared error. An arm is only nearly symmetric, and its errors are slight beside the object's.
_TOLERANCE, _ARM_TOLERANCE = 0.02, 0.15
_CONTRAST = 0.25  # of what the right kind of terms explains, the wrong kind must miss so much
_SKEW, _SKEW_ERRORS = 0.08, 4.0  # the mean of the errors' softened signs, and its standard errors
_LEAST_GAIN = -0.01  # among many noisy rows, a true mirror gains less than chance may lose
_LEAST_CROSSINGS = 12
_SHIFTS, _USUAL_SHIFT = 3, 0.3  # of a column's standard deviation


class _Halves(NamedTuple):
    """A trial's real rows, in the parts that a mirror keeps and flips. The targets are [B, D]."""

    even: Basis
    odd: Basis
    kept: np.ndarray
    flipped: np.ndarray
    trial: Trial

    def errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[B, D] each: with the mirror, without it, and of the flipped part by the wrong kind of terms."""
        by_even, wrong = np.hsplit(self.even.predicted(np.hstack([self.kept, self.flipped]), self.trial), 2)
        real, by_odd = self.kept + self.flipped, self.odd.predicted(self.flipped, self.trial)
        free = Basis.joined(self.even, self.odd).predicted(real, self.trial)
        return by_even + by_odd - real, free - real, wrong - self.flipped


def gain(evidence: Evidence, mirror: Mirror) -> float | None:
    """By how much the mirror lowers the logarithm of the squared errors, or None if it is not borne out."""
    has_arm, (first, *seldom) = bool(evidence.features.task.effector_position), evidence.trials
    tolerance, halves = _ARM_TOLERANCE if has_arm else _TOLERANCE, _halves(evidence, mirror, first)
    errors, free, wrong = halves.errors()
    if clearly_worse(errors**2, free**2, first, tolerance):
        return None
    flips = halves.flipped.any(0)
    right = halves.odd.predicted(halves.flipped, first) - halves.flipped
    explained, by_wrong = (np.sum(halves.flipped**2 - own**2) for own in (right, wrong))
    result = float(np.log((np.mean(free**2, axis=0) + EXACT) / (np.mean(errors**2, axis=0) + EXACT)).mean())
    if result < _LEAST_GAIN or explained <= 0 or by_wrong > (1 - _CONTRAST) * explained:
        return None
    if not has_arm and (_is_lopsided(halves, errors, right[:, flips]) or not _is_astride(evidence, mirror)):
        return None
    further = [(trial, False) for trial in seldom]
    if evidence.has_past and not has_arm:  # what is not observed must be symmetric too
        further.append((first, True))
    for trial, with_past in further:
        errors, free, _ = _halves(evidence, mirror, trial, with_past).errors()
        if clearly_worse(errors**2, free**2, trial, tolerance):
            return None
    return result


def _is_astride(evidence: Evidence, mirror: Mirror) -> bool:
    """Whether the rows go back and forth across each centre. If not, it is only where they happen to lie."""
    values = evidence.columns(evidence.trials[0])[0]
    return all(np.diff(values[:, k] > centre).sum() >= _LEAST_CROSSINGS for k, centre in mirror.about.items())


def _is_lopsided(halves: _Halves, errors: np.ndarray, flipped: np.ndarray) -> bool:
    """Whether the errors [B, D] are larger on one side, as at a single wall, or skewed where they flip."""
    trial, both = halves.trial, Basis.joined(halves.even, halves.odd)
    sizes = tamed(np.mean(tamed(errors) ** 2, axis=1, keepdims=True))
    mirrored, free = ((own.predicted(sizes, trial) - sizes) ** 2 for own in (halves.even, both))
    # A misfit is much the same throughout a piece, and noise is not.
    usual = [np.bincount(trial.pieces, own) / np.bincount(trial.pieces) for own in flipped.T]
    signs = np.tanh(2 * tamed(flipped - np.transpose(usual)[trial.pieces]))
    skewed = (np.abs(signs.mean(0)) > _SKEW) & (np.abs(standard_errors(signs, trial.pieces)) > _SKEW_ERRORS)
    return bool(skewed.any()) or clearly_worse(mirrored, free, trial, _TOLERANCE)


def recentred(evidence: Evidence, mirror: Mirror) -> Mirror:
    """About the centres at which the changes that flip have no constant part left."""
    trial, swapped = evidence.trials[0], sum(mirror.swap, ())
    columns = [k for k in mirror.observation if k not in (*swapped, *evidence.features.task.circles)]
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
