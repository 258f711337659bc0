"""What a step usually does, by least squares, and what that says of a doubtful value.

An *input* is a column of the observation or, after those, of the action.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from dynuq.readings.circles import Circles, shortest
from dynuq.readings.spread import Spread, sampled_rows
from dynuq.steps import Steps

_ROWS_AN_INPUT = 4  # that a fit needs; with fewer, a step is taken to change nothing
_STRONG_SHARE, _STRONG_ERRORS = 0.25, 6.0  # of the residual variance; standard errors
_LONGEST_DELAY = 16  # steps after which an effect may still begin
_MOST_EVENTS = 300
_CHUNK = 2**14


class UsualStep:
    """A linear map from a row's inputs to its next observation.

    Args:
        trusted: [B], the rows that it may be fitted to.

    Attributes:
        inputs, errors: The spread of each input, and of each column's error.
        acts: [inputs], whether the input clearly shows in the next observation.
    """

    def __init__(self, data: Steps, trusted: np.ndarray, circles: Circles) -> None:
        self.data, self.trusted, self._circles = data, trusted, circles
        self._rows = np.flatnonzero(trusted)[sampled_rows(int(trusted.sum()))]
        self.inputs = Spread.of(inputs := self.inputs_of(self._rows), levels=True)
        precision = np.finfo(np.promote_types(data.next_observations.dtype, np.float32)).eps
        sizes = np.quantile(np.abs(after := self._after(self._rows)), 0.99, axis=0)
        self._rounding = max(8 * float(precision), 1e-12) * sizes
        # Least squares would bend towards a bad reading and so hide it, so it does without all far rows.
        changes = after - inputs[:, : after.shape[1]]
        self._fit(self._without(self.inputs.is_wild(inputs), Spread.of(changes).is_far(changes)))
        spread = Spread.of(errors := self.errors_of(self._rows)).at_least(self._rounding)
        self._fit(self._without(self.inputs.is_wild(inputs), spread.is_far(errors)))
        self.errors = Spread.of(errors := self.errors_of(self._rows)).at_least(self._rounding)
        self._rows = self._without(self.inputs.is_wild(inputs), self.errors.is_wild(errors))

    def _without(self, *cells: np.ndarray) -> np.ndarray:
        kept = ~np.hstack(cells).any(1)
        return self._rows[kept] if kept.any() else self._rows

    def _fit(self, rows: np.ndarray) -> None:
        inputs, after = self.inputs_of(rows), self._after(rows)
        size, count = after.shape[1], inputs.shape[1]
        self._weights, self._bias, self.acts = np.eye(count, size), np.zeros(size), np.zeros(count, bool)
        if len(rows) < _ROWS_AN_INPUT * (count + 1):
            return
        centre = inputs[0] + (inputs - inputs[0]).mean(0)  # exact for a constant column
        unit = np.where((inputs != inputs[0]).any(0), inputs.std(0), np.inf)
        scaled, middle = (inputs - centre) / unit, after[0] + (after - after[0]).mean(0)
        inverse = np.linalg.pinv(scaled.T @ scaled / len(rows), 1e-10, hermitian=True)
        weights = inverse @ (scaled.T @ (after - middle)) / len(rows)
        left = (after - middle - scaled @ weights).var(0) * inverse.diagonal()[:, None]
        self.acts = (weights**2 > max(_STRONG_SHARE, _STRONG_ERRORS**2 / len(rows)) * left).any(1)
        self._weights = weights / unit[:, None]
        self._bias = middle - centre @ self._weights

    def inputs_of(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.hstack([self.data.observations[rows], self.data.actions[rows]], dtype=np.float64)

    def _after(self, rows: np.ndarray | slice) -> np.ndarray:
        before = self.data.observations[rows].astype(np.float64)
        after = self.data.next_observations[rows].astype(np.float64)
        turning = list(self._circles)
        after[:, turning] = (before + shortest(after - before, self._circles))[:, turning]
        return after

    def errors_of(self, rows: np.ndarray | slice, inputs: np.ndarray | None = None) -> np.ndarray:
        """[rows, O]: the recorded next observations less the expected ones, perhaps for other `inputs`."""
        inputs = self.inputs_of(rows) if inputs is None else inputs
        return self._after(rows) - inputs @ self._weights - self._bias

    def errors_with(self, rows: np.ndarray, column: int, value: float | np.ndarray) -> np.ndarray:
        """The errors had this input held another value."""
        inputs = self.inputs_of(rows)
        inputs[:, column] = value
        return self.errors_of(rows, inputs)

    def typical_errors(self) -> np.ndarray:
        """[O]: the size that three errors in four stay below, or 0 where a column seldom changes."""
        moves = (self._after(self._rows) != self.data.observations[self._rows]).mean(0) > 0.25
        return np.where(moves, np.quantile(self.errors.distance(self._sorted_errors), 0.75, axis=0), 0)

    def rows_where(self, condition: Callable[[slice], np.ndarray]) -> np.ndarray:
        """The trusted rows in which it holds for some column. A piece at a time, which bounds the memory."""
        pieces = [
            condition(slice(start, start + _CHUNK)).any(1) for start in range(0, len(self.data), _CHUNK)
        ]
        return np.flatnonzero(np.concatenate(pieces) & self.trusted)

    def lacks_effect(self, rows: np.ndarray, column: int) -> np.ndarray:
        """[rows]: the input's value should have shown in the next observation, and did not."""
        recorded = np.abs(self.errors_of(rows))
        without = np.abs(self.errors_with(rows, column, self.inputs.median[column]))
        missing = (recorded > self._largest_errors) & (without < recorded / 3)
        return missing.any(1) & self.acts[column]

    def has_effect(self, rows: np.ndarray, column: int, values: np.ndarray, chance: float) -> bool:
        """Whether other columns behave unusually in the rows of an input's values, or soon after."""

        def errors_without(rows: np.ndarray) -> np.ndarray:
            given = self.inputs_of(rows)[:, column]
            return self.errors_with(
                rows, column, np.where(np.isin(given, values), self.inputs.median[column], given)
            )

        others = np.arange(self.data.observations.shape[1]) != column
        at_once = np.abs(errors_without(rows)) > 3 * self._largest_errors
        if (at_once[:, others].mean(0) > 0.5).any():
            return True
        later = _beginnings(rows)[:, None] + np.arange(_LONGEST_DELAY)
        later = later[later[:, -1] < len(self.data)]
        errors = errors_without(later.ravel())
        scores = _normal_scores(errors[:, others], self._sorted_errors[:, others])
        return _stand_out(scores.reshape(len(later), _LONGEST_DELAY * others.sum()), chance)

    def has_cause(self, rows: np.ndarray, column: int | None, chance: float) -> bool:
        """Whether these rows begin in like circumstances, judged by all columns but this one."""
        usual, own = (self._circumstances(each, column) for each in (self._rows, _beginnings(rows)))
        return _stand_out(_normal_scores(own, np.sort(usual, axis=0)), chance)

    def _circumstances(self, rows: np.ndarray, column: int | None) -> np.ndarray:
        inputs, after = self.inputs_of(rows), self.data.next_observations[rows]
        others = [each[:, np.arange(each.shape[1]) != column] for each in (inputs, after)]
        return np.column_stack([*others, self.data.terminals[rows]])

    @cached_property
    def _sorted_errors(self) -> np.ndarray:
        return np.sort(self.errors_of(self._rows), axis=0)

    @cached_property
    def _largest_errors(self) -> np.ndarray:
        """[O], but for wild ones."""
        return np.maximum(np.abs(self._sorted_errors[[0, -1]]).max(0), self._rounding)


def _beginnings(rows: np.ndarray) -> np.ndarray:
    """Rows that follow each other are one event."""
    return rows[np.diff(rows, prepend=-2) > 1][:_MOST_EVENTS]


def _normal_scores(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Each value's rank in its column of `usual`, which is sorted, as a standard normal number."""
    ranks = np.zeros(values.shape)
    for k in range(values.shape[1]):
        ranks[:, k] = sum(np.searchsorted(usual[:, k], values[:, k], side) for side in ("left", "right")) / 2
    return ndtri((ranks + 0.5) / (len(usual) + 1))


def _stand_out(scores: np.ndarray, chance: float) -> bool:
    """Whether a column's mean is so far from 0 that usual rows would get there with only this chance."""
    if not scores.size:
        return False
    return bool(np.abs(scores.sum(0)).max() > -ndtri(chance / (2 * scores.shape[1])) * len(scores) ** 0.5)
