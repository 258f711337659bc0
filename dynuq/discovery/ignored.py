"""Columns that do not affect what changes."""

from dataclasses import replace

import numpy as np

from dynuq.discovery.bodies import resting_levels
from dynuq.discovery.evidence import Evidence
from dynuq.discovery.regression import Basis, clearly_worse
from dynuq.discovery.terms import tamed
from dynuq.evaluation.cross_fit import as_doubles
from dynuq.evaluation.data_checks.symmetries import Trial

_PRECISE, _SURPRISE = 1e-3, 0.25  # the mean and the largest squared error, as shares of a target's
_NOISE, _WORST_NOISE = 0.95, 20.0  # likewise, of a target that is nothing but noise
_WHITE = 0.2  # the correlation of one row's noise with the next one's
_INDEPENDENT = 0.05  # of a column's variance, the other inputs must leave so much
_TOLERANCE = 0.05
_MOST_TESTED, _LEAST_MOVES = 6, 100


def find_ignored(evidence: Evidence) -> list[int]:
    return _places(evidence) if evidence.features.task.effector_position else _without_effect(evidence)


def _places(evidence: Evidence) -> list[int]:
    """Where on its surface the object is, and the effector, if the gap between them predicts both as well."""
    task, data = evidence.features.task, evidence.data
    levels = resting_levels(task, data)
    if not levels or task.moves(data.observations, data.next_observations).sum() < _LEAST_MOVES:
        return []
    pairs = zip(task.object_position, task.effector_position, strict=True)
    columns = sorted(column for pair in pairs if pair[0] not in levels for column in pair)
    for trial in evidence.trials:
        if judged := [
            k for k in _columns(evidence, trial) if k in (*task.object_position, *task.effector_position)
        ]:
            targets = tamed(evidence.changes[trial.rows][:, judged])
            bases = (Basis.of(_inputs(evidence, own, trial), targets, trial) for own in (columns, []))
            without, whole = ((basis.predicted(targets, trial) - targets) ** 2 for basis in bases)
            if clearly_worse(without, whole, trial, _TOLERANCE):
                return []
    return columns


def _without_effect(evidence: Evidence) -> list[int]:
    """Those with the smallest weights in a linear fit are tried, one after another."""
    size, trial = evidence.features.observation_size, evidence.trials[0]
    values, changes = evidence.columns(trial)
    values = tamed(values - values.mean(0))
    weights = np.linalg.lstsq(values, tamed(changes[:, :size]), rcond=1e-6)[0][:size]
    ignored: list[int] = []
    free = {*np.flatnonzero(evidence.varies)} - {*evidence.features.task.rotation_columns}
    for column in [k for k in np.abs(weights).max(1).argsort().tolist() if k in free][:_MOST_TESTED]:
        if not _does_without(evidence, [*ignored, column], values[:, [column]]):
            break
        ignored.append(column)
    return sorted(ignored)


def _does_without(evidence: Evidence, ignored: list[int], last: np.ndarray) -> bool:
    """Only a regression that predicts every row well can show that the last column [B, 1] has no part in it.

    Nor is that shown of a column which the other inputs give away.
    """
    trial = evidence.trials[0]
    columns, inputs = _columns(evidence, trial), _inputs(evidence, ignored, trial)
    targets = tamed(evidence.changes[trial.rows][:, columns])
    basis = Basis.of(inputs, targets, trial)
    errors = basis.predicted(targets, trial) - targets
    usual, worst = np.mean(errors**2, axis=0), np.max(errors**2, axis=0)
    precise = (usual < _PRECISE) & (worst < _SURPRISE)
    is_white = np.abs(np.mean(errors[1:] * errors[:-1], axis=0)) < _WHITE * usual
    if not precise.any() or not (precise | is_white & (usual > _NOISE) & (worst < _WORST_NOISE)).all():
        return False
    terms = np.hstack([last**2, last**3, last * basis.terms[:, : 1 + inputs.shape[1]]])
    whole = Basis.joined(basis, Basis(terms, np.zeros(terms.shape[1], bool))).predicted(targets, trial)
    if clearly_worse(errors**2, (whole - targets) ** 2, trial, _TOLERANCE):
        return False
    return bool(np.mean((Basis.of(inputs, last, trial).predicted(last, trial) - last) ** 2) > _INDEPENDENT)


def _columns(evidence: Evidence, trial: Trial) -> list[int]:
    return [evidence.features.columns[target] for target in trial.targets]


def _inputs(evidence: Evidence, ignored: list[int], trial: Trial) -> np.ndarray:
    features, rows = evidence.features, evidence.data[trial.rows]
    features = replace(features, physics=replace(features.physics, ignored=ignored))
    return evidence.inputs(features, as_doubles(rows.observations), as_doubles(rows.actions))
