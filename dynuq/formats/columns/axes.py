"""Which axis of an array of states is time, and which one counts episodes."""

from typing import NamedTuple

import numpy as np

from dynuq.errors import InputError

_CLEARLY = 0.7  # the most that a smaller distance may be of a larger one
_SAMPLE = 200  # entries along each axis


class Axes(NamedTuple):
    """`episodes` is None for a matrix."""

    time: int
    episodes: int | None = None

    def first(self, array: np.ndarray) -> np.ndarray:
        """A stack as [episodes, time, ...]. An array with fewer axes has these two in the same order."""
        assert self.episodes is not None
        if array.ndim == 3:
            return np.moveaxis(array, (self.episodes, self.time), (0, 1))
        return array.T if array.ndim == 2 and self.time < self.episodes else array


def find_axes(name: str, states: np.ndarray, actions: np.ndarray | None, given: int | None) -> Axes:
    """By the shapes if they leave one reading, and else by the axis along which the states change slowly."""
    if states.ndim not in (2, 3) or not states.size or states.dtype.kind not in "biuf":
        return Axes(0)
    fitting = _of_matrix(states.shape, actions) if states.ndim == 2 else _of_stack(states.shape, actions)
    if given is not None:
        if given >= states.ndim:
            raise InputError(f"{name} has shape {states.shape}. Choose a --time-axis below {states.ndim}.")
        usual = Axes(given) if states.ndim == 2 else Axes(given, int(given == 0))
        return next((axes for axes in fitting if axes.time == given), usual)
    longest = max((states.shape[axes.time] for axes in fitting), default=0)
    shortest = 2 if states.ndim == 3 else max(min(10, longest / 2), longest / 20)
    fitting = [axes for axes in fitting if states.shape[axes.time] >= min(shortest, longest)]
    if len(fitting) < 2 or (states.ndim == 2 and states.shape[0] == longest):
        return fitting[0] if fitting else Axes(0)
    return _by_the_motion(name, states, fitting)


def _by_the_motion(name: str, states: np.ndarray, fitting: list[Axes]) -> Axes:
    """The first of the `fitting` readings is the usual one, and any other needs clear evidence."""
    usual, sample = fitting[0], states[(slice(_SAMPLE),) * states.ndim].astype(np.float64)
    if states.ndim == 3 and all(2 not in axes for axes in fitting) and sample[..., 0].size >= _SAMPLE:
        columns = [_without_extremes(column) for column in np.moveaxis(sample, 2, 0)]
        sample = min(columns, key=_disorder)  # speeds may hide what a position shows
    sample = _without_extremes(sample)
    steps = {axes: _apart(sample, axes.time, 1) for axes in fitting}
    ordered = [axes for axes in fitting if steps[axes] < _CLEARLY * _far_apart(sample, axes.time)]
    slowest, second = sorted(fitting, key=steps.__getitem__)[:2]
    if steps[slowest] < _CLEARLY * steps[second] and (slowest == usual or ordered == [slowest]):
        return slowest
    is_longest = all(states.shape[usual.time] >= states.shape[axes.time] for axes in fitting)
    if ordered == [usual] or (is_longest and len(ordered) != 1):
        return usual
    other = fitting[1] if slowest == usual else slowest
    raise InputError(
        f"{name} has shape {states.shape}, and time could run along its axis {usual.time} or, transposed, "
        f"{other.time} (counting from 0).\nConvert with --time-axis {usual.time} or --time-axis {other.time}."
    )


def with_time_first(array: np.ndarray, rows: int, transposed: bool) -> np.ndarray:
    """A matrix beside states that have so many `rows`. A square one is turned if the states were."""
    if array.ndim != 2:
        return array
    down, across = (abs(size - rows) <= 1 for size in array.shape)
    return array.T if across and (transposed or not down) else array


def _of_matrix(shape: tuple[int, ...], actions: np.ndarray | None) -> list[Axes]:
    if actions is None:
        return [Axes(0), Axes(1)]
    # The actions may lie the other way, as MATLAB's often do. Time is then their longer axis.
    own = actions.shape if actions.ndim == 2 else actions.shape[:1] * 2
    return [Axes(k) for k in (0, 1) if {shape[k] - own[k], shape[k] - max(own)} & {0, 1}]


def _of_stack(shape: tuple[int, ...], actions: np.ndarray | None) -> list[Axes]:
    def fits(axes: Axes) -> bool:
        if actions is None:
            return True
        episodes, time = axes.first(np.broadcast_to(0, shape)).shape[:2]
        own = axes.first(actions).shape
        return actions.ndim in (2, 3) and own[0] == episodes and time - own[1] in (0, 1)

    usual = [*filter(fits, (Axes(1, 0), Axes(0, 1)))]
    others = [*filter(fits, (Axes(2, 0), Axes(1, 2), Axes(0, 2), Axes(2, 1)))]
    # With one column more than the actions have, the columns fit as a few steps of time too.
    few = max((shape[axes.time] for axes in usual), default=0)
    longer = [axes for axes in others if few < min(10, shape[axes.time] / 2)]
    return usual + sorted(longer, key=lambda axes: -shape[axes.time])[:1]


def _without_extremes(sample: np.ndarray) -> np.ndarray:
    """One placeholder such as -99999 would outweigh all real steps."""
    return sample.clip(*np.quantile(np.nan_to_num(sample), [0.01, 0.99]))


def _apart(sample: np.ndarray, axis: int, lag: int) -> float:
    along = np.moveaxis(sample, axis, 0)
    distances = np.abs(along[lag:] - along[:-lag])
    return float(distances[np.isfinite(distances)].sum() / max(np.isfinite(distances).sum(), 1))


def _disorder(column: np.ndarray) -> float:
    """Near 0 if it changes slowly along one of its two axes, and 1 if along neither."""
    steps = [_apart(column, axis, 1) for axis in (0, 1)]
    return min(steps) / max(steps) if min(steps) else 1.0


def _far_apart(sample: np.ndarray, axis: int) -> float:
    """Episodes and columns come in any order, so distant ones differ no more than neighbours."""
    return float(np.mean([_apart(sample, axis, max(sample.shape[axis] // part, 1)) for part in (2, 3, 5)]))
