"""The regression that judges a claim: on inputs, their strongest products, and random units."""

from typing import NamedTuple, Self

import numpy as np
import torch

from dynuq.discovery.terms import BY_CHANCE, strongest_terms, tamed
from dynuq.evaluation.cross_fit import as_doubles, ridge_weights
from dynuq.evaluation.data_checks.symmetries import Trial

FOLDS, _UNITS, _MOST_PRODUCTS = 4, 96, 64
_RIDGES = ((1e-9, 1e-7), (1e-5, 1e-3), (1e-3, 0.3))  # on the inputs and their products, and on the units
_EXACT = 1e-7  # a squared error this small, as a share of the target's, is the penalties' own
_STANDARD_ERRORS = 3.0
_MUCH, _MUCH_ERRORS = 1.0, 1.5  # a large loss needs less evidence, since a few rare events may cause it


class Basis(NamedTuple):
    """`terms` is [B, terms], and `is_unit` marks the random ones."""

    terms: np.ndarray
    is_unit: np.ndarray

    @classmethod
    def of(cls, inputs: np.ndarray, targets: np.ndarray, trial: Trial) -> Self:
        """For inputs [B, in] whose first rows are the trial's."""
        x = np.column_stack([np.ones(len(inputs)), tamed(inputs - inputs.mean(0))])
        found = strongest_terms(x[: len(targets)], targets, trial.pieces)
        ranked = sorted(
            (rank, *sorted(term[:2]))
            for own in found
            for rank, term in enumerate(own)
            if term.evidence > BY_CHANCE
        )
        products = list(dict.fromkeys((i, j) for _, i, j in ranked if i))[:_MOST_PRODUCTS]
        first, second = np.array(products, dtype=int).reshape(-1, 2).T
        weights = np.random.default_rng(0).normal(size=(x.shape[1], _UNITS))
        weights[1:] /= np.sqrt(max(inputs.shape[1], 1))
        smooth, kinked = np.hsplit(x @ weights, 2)
        terms = np.hstack([x, x[:, first] * x[:, second], np.sin(smooth), kinked.clip(min=0)])
        return cls(terms, np.arange(terms.shape[1]) >= terms.shape[1] - _UNITS)

    @classmethod
    def joined(cls, *parts: "Basis") -> Self:
        return cls(*(np.hstack(each) for each in zip(*parts, strict=True)))

    def without_zeros(self) -> Self:
        used = np.abs(self.terms).max(0) > 1e-9
        return type(self)(self.terms[:, used], self.is_unit[used])

    def predicted(self, targets: np.ndarray, trial: Trial) -> np.ndarray:
        """[B, D]: each row by a ridge regression that has not seen its stretch of time."""
        folds = torch.from_numpy(trial.pieces * FOLDS // (trial.pieces.max() + 1))
        x, y, masks = as_doubles(self.terms), as_doubles(targets), [folds == fold for fold in range(FOLDS)]
        penalties = [as_doubles(np.where(self.is_unit, unit, own)) for own, unit in _RIDGES]
        weights = ridge_weights(x, y, masks, penalties)
        each = torch.cat([x[rows] @ weights[:, fold] for fold, rows in enumerate(masks)], dim=1)
        each = each.clamp(y.amin(0), y.amax(0))
        best = (each - y).square().mean(1).argmin(0)
        return each.take_along_dim(best[None, None], dim=0)[0].numpy()


def clearly_worse(errors: np.ndarray, others: np.ndarray, trial: Trial, tolerance: float) -> bool:
    """Whether some target's squared errors [B, D] exceed the others by this share, and not by chance."""
    loss, evidence = (errors - others).mean(0) - _EXACT, standard_errors(errors - others, trial.pieces)
    some = (loss > tolerance * others.mean(0)) & (evidence > _STANDARD_ERRORS)
    return bool((some | (loss > _MUCH * others.mean(0)) & (evidence > _MUCH_ERRORS)).any())


def standard_errors(values: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """[D]: by how many the mean of [B, D] exceeds 0, if each piece of rows is one observation."""
    by_piece = np.add.reduceat(values, np.flatnonzero(np.diff(pieces, prepend=-1)))
    return by_piece.sum(0) / np.linalg.norm(by_piece, axis=0).clip(min=1e-30)
