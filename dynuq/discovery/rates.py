"""Columns that integrate others, and rotations that follow their rates.

A change over a step is held against the rates at both of the step's ends, so it does not matter how the
system was integrated. The rates are chosen on one half of the rows, and judged on the other.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynuq.evaluation.cross_fit import as_doubles
from dynuq.evaluation.data_checks.symmetries import AT_REST
from dynuq.models.components.features import Features
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.transitions import Transitions

_MOST_ROWS, _MOST_TERMS = 4000, 5
_LEAST_MOVING = 0.1  # of the rows; what only settles at each episode's start seems to follow anything
_WORTH = 0.8  # each further term must leave at most this share of the error
_LEFT_BY_BOTH, _LEFT_BY_FIRST = 0.4, 0.7  # of the change, given the rates at both ends and at the first alone
# What a rate leaves repeats the change of that rate. If that is much, a network overfits it twice, and does
# worse on all columns. A rotation gains more from its frame than it loses in that way.
_LEFT_IF_STRAIGHT = 0.45
_QUANTILES = (0.1, 0.5)  # the small errors must shrink too, or a body at rest would be set in motion
_NEGLIGIBLE = 1e-4  # of the change's standard deviation, which is as narrow as a prediction gets


class Rate(NamedTuple):
    """`gains` are `{column: gain}`, and `left` is the share of the change that they do not explain."""

    gains: dict[int, float]
    left: float


class RateFinder:
    """For sound rows, and their Task with its rotations."""

    def __init__(self, task: Task, data: Transitions) -> None:
        chosen = np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS]
        self._task, self._rows = task, data[np.sort(chosen)]
        self._ends = tuple(map(as_doubles, (self._rows.observations, self._rows.next_observations)))
        varies = np.flatnonzero(np.ptp(self._rows.observations, axis=0) > 0)
        self._free = np.setdiff1d(varies, [*task.circles, *task.rotation_columns]).astype(int)
        self._values = np.stack([each.numpy()[:, self._free] for each in self._ends], axis=-1)  # [B, free, 2]
        self._half = len(self._rows) // 2
        middles = self._values[: self._half].mean(-1)
        self._middles, self._gram = middles, middles.T @ middles

    def of_columns(self) -> dict[int, dict[int, float]]:
        """`Physics.rates`, apart from those of quaternions."""
        task = self._task
        columns = [
            k for k in range(self._ends[0].shape[1]) if k not in (*task.derived, *task.rotation_columns)
        ]
        changes = Features.choose(self._rows, task, "state").difference(*self._ends[::-1]).numpy()
        targets = {column: changes[:, column] for column in columns}
        for sine, cosine in task.sine_pairs:
            before, after = (each[:, cosine].numpy() + 1j * each[:, sine].numpy() for each in self._ends)
            targets[sine] = np.angle(after * before.conj())
        return {column: rate.gains for column, rate in self._found(targets).items()}

    def of_quaternion(self, columns: tuple[int, ...], in_world: bool) -> dict[int, Rate]:
        """For each of x, y and z about whose axis it turns at a known rate."""
        task = replace(self._task, quaternions=[columns], physics=Physics())
        physics = Physics(world_rates=columns[:1] if in_world else ())
        features = Features(task, self._ends[0].shape[1], 0, columns, physics=physics)
        half = features.frames.local(self._ends[0], features.targets(*self._ends))[:, 1:].numpy()
        sine = np.linalg.norm(half, axis=1, keepdims=True).clip(1e-12, 1)
        return self._found(dict(zip(columns[1:], (2 * half * np.arcsin(sine) / sine).T, strict=True)))

    def _found(self, changes: dict[int, np.ndarray]) -> dict[int, Rate]:
        rates = {
            column: self._rate(column, change)
            for column, change in changes.items()
            if np.mean(np.abs(change) > AT_REST * np.sqrt(np.mean(change**2))) >= _LEAST_MOVING
        }
        return {column: rate for column, rate in rates.items() if rate}

    def _rate(self, column: int, change: np.ndarray) -> Rate | None:
        """One column, or a sum or difference of a few, as along the links of a leg."""
        fitted, unseen = change[: self._half], change[self._half :]
        best, least = None, np.inf
        for places, signs in self._sums(column, fitted):
            ends = np.einsum("bte,t->be", self._values[:, places], signs)
            weights = np.linalg.lstsq(ends[: self._half], fitted, rcond=1e-9)[0]
            left = np.linalg.norm(unseen - ends[self._half :] @ weights) / np.linalg.norm(unseen).clip(1e-300)
            if left < _WORTH * least:
                best, least = (places, signs * weights.sum(), ends[self._half :, 0] * weights.sum()), left
        if best is None or least > _LEFT_BY_BOTH:
            return None
        places, gains, known = best
        with_rate, without = (
            np.append(np.linalg.norm(own), np.quantile(np.abs(own), _QUANTILES))
            for own in (unseen - known, unseen)
        )
        if not (with_rate < _LEFT_BY_FIRST * without + _NEGLIGIBLE * unseen.std()).all():
            return None
        if column not in self._task.rotation_columns and with_rate[0] > _LEFT_IF_STRAIGHT * without[0]:
            return None
        return Rate(dict(zip(self._free[places].tolist(), gains.tolist(), strict=True)), float(least))

    def _sums(self, column: int, change: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Places among the free columns, with their signs: the best one alone, then ever more of them."""
        others = np.flatnonzero((self._free != column) & (self._gram.diagonal() > 0))
        if not len(others):
            return []
        sizes = np.sqrt(self._gram.diagonal()[others])
        alone = change @ self._middles[:, others] / sizes
        if np.abs(alone).max() < 0.3 * np.linalg.norm(change):
            return []
        gram = self._gram[np.ix_(others, others)] / np.outer(sizes, sizes)
        together = np.linalg.solve(gram + 1e-6 * np.eye(len(others)), alone)
        order = np.argsort(-np.abs(together))
        chosen = [np.abs(alone).argmax(keepdims=True), *(order[:n] for n in range(2, _MOST_TERMS + 1))]
        return [(others[own], np.sign(together[own] if len(own) > 1 else alone[own])) for own in chosen]
