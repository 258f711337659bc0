"""Find readings that a sensor or a logger got wrong, and tell them from rare real events.

Size alone cannot: a contact may change a velocity by thirty standard deviations. But a real event moves
several columns together, or leaves the state changed. A glitch is alone, and is gone in the next row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dynuq.glitches.glitch import Glitch, sound_rows
from dynuq.glitches.spread import DEVIATIONS, FEW, Spread, cells_where, rows_where, sampled_rows

if TYPE_CHECKING:
    from dynuq.transitions import Transitions

_ABSURD = 100.0  # reaches
_PLACEHOLDER = 9999.0  # loggers write this, or more, for a missing reading
_DETERMINED = 0.2  # of a column's standard deviation, left by a linear fit to the others
_COMPARABLE = 6.0  # reaches; a larger spike is unlike the rows that the fit knows
_ROWS_A_COLUMN = 150  # that such a fit needs
_RESET = 5.0  # times a usual step


def find_glitches(data: Transitions) -> list[Glitch]:
    """At most one for each row and array, in the order of the rows."""
    found = [
        *_resets(data),
        *_placeholders(data),
        *_disagreeing_records(data),
        *_lone_values(data),
        *_broken_relations(data),
    ]
    first = {(glitch.row, glitch.array): glitch for glitch in reversed(found)}
    return sorted(first.values())


def absurd_cells(values: np.ndarray) -> list[tuple[int, int]]:
    """The rows and columns of values that are a hundred reaches out, where nothing else is known of them."""
    spread = Spread.of(values)
    cells = cells_where(
        values, lambda part: spread.distance(part) > np.maximum(_ABSURD * spread.reach, spread.limit)
    )
    return sorted({*cells, *_placeholder_cells(values)})


def _placeholders(data: Transitions) -> Iterator[Glitch]:
    for name, array in data.arrays().items():
        if array.dtype != bool and array.size and name != "sample_weights":
            values = array.reshape(len(array), -1)
            for row, column in _placeholder_cells(values):
                if not (
                    name == "rewards" and data.terminals[row] and abs(values[row, 0]) < 10 * _PLACEHOLDER
                ):
                    yield Glitch(row, name, column, float(values[row, column]))


def _placeholder_cells(values: np.ndarray) -> Iterator[tuple[int, int]]:
    """Huge values of which there are few distinct ones, with nothing between them and the rest."""
    highest = np.maximum(values.max(0).astype(np.float64), -values.min(0).astype(np.float64))
    for column in np.flatnonzero(highest >= _PLACEHOLDER).tolist():
        sizes = np.abs(values[:, column].astype(np.float64))
        top = np.unique(sizes)[-FEW - 1 :]
        above_a_gap = top[1:][(top[1:] >= _PLACEHOLDER) & (top[1:] / _ABSURD > top[:-1])]
        if len(above_a_gap) and (wild := sizes >= above_a_gap[0]).mean() < 0.1:
            yield from ((row, column) for row in np.flatnonzero(wild).tolist())


def _disagreeing_records(data: Transitions) -> Iterator[Glitch]:
    """A state is stored twice: as one row's next observation, and as the following row's observation."""
    obs, after = data.observations, data.next_observations
    differing = (after[:-1] != obs[1:]).sum(1)
    if not len(differing) or (differing == 0).mean() < 0.5:
        return
    inside = ~(data.terminals | data.timeouts)
    rows = np.flatnonzero((differing == 1) & (sound_rows(data, []) & inside)[:-1])
    columns = (after[rows] != obs[rows + 1]).argmax(1)
    deviation = Spread.of(obs).deviation[columns]
    start, first, second, end = (
        array[rows + later, columns].astype(np.float64) for later in (0, 1) for array in (obs, after)
    )
    # The wrong one is the detour on the way from the state before to the state after.
    detours = [np.abs(record - start) + np.abs(end - record) for record in (first, second)]
    excess = (detours[0] - detours[1]) / 2
    for index in np.flatnonzero(np.abs(excess) > DEVIATIONS / 2 * deviation):
        row, column = int(rows[index]), int(columns[index])
        if excess[index] > 0:
            yield Glitch(row, "next_observations", column, first[index], "is not where the next row starts")
        else:
            yield Glitch(row + 1, "observations", column, second[index], "is not where the last row ended")


def _lone_values(data: Transitions) -> Iterator[Glitch]:
    """Wild values that no other column bears out, and that do not last."""
    before, action, after = map(Spread.of, (data.observations, data.actions, data.next_observations))
    step, continues = Spread.of(_changes(data, sampled_rows(len(data)))), data.continues()
    deviation = np.maximum(before.deviation, after.deviation)

    def wild(rows: Any) -> np.ndarray:
        """[..., O]: a long jump, that is itself wild or has a wild end."""
        change = _changes(data, rows)
        ends = before.is_wild(data.observations[rows]) | after.is_wild(data.next_observations[rows])
        return (np.abs(change) > DEVIATIONS * deviation) & (ends | step.is_wild(change))

    for row in rows_where(len(data), lambda rows: wild(rows).any(1)):
        change = _changes(data, row)
        column, unusual = int(wild(row).argmax()), wild(row) | (step.distance(change) > step.reach)
        neighbours = [other for other, link in ((row - 1, row - 1), (row + 1, row)) if continues[link]]
        undone = [
            other
            for other in neighbours
            if (np.abs(change + _changes(data, other)) < np.abs(change) / 2)[unusual].all()
        ]
        if undone:
            array = "next_observations" if undone[0] > row else "observations"
        else:
            start, end = before.distance(data.observations[row]), after.distance(data.next_observations[row])
            array = "observations" if start[column] > end[column] else "next_observations"
            confirmed = (row - 1 if array == "observations" else row + 1) in neighbours
            if confirmed or unusual.sum() > 1 or action.is_wild(data.actions[row]).any():
                continue
        yield Glitch(row, array, column, float(getattr(data, array)[row, column]))

    for name in ("actions", "desired_goals"):
        if (values := getattr(data, name)) is not None:
            for row, column in cells_where(values, Spread.of(values).is_wild):
                if not step.is_wild(_changes(data, row)).any():  # or it is a kick, which had its effect
                    yield Glitch(row, name, column, float(values[row, column]))


def _broken_relations(data: Transitions) -> Iterator[Glitch]:
    """Spikes of a size that real events reach too, in a column that the others all but determine.

    A block that is struck gains speed and moves. A speed that rises and falls without moving it is wrong.
    """
    state, continues = Spread.of(data.observations), data.continues()
    least = DEVIATIONS * state.deviation
    jumps = rows_where(
        len(data), lambda rows: continues[rows] & (np.abs(_changes(data, rows)) > least).any(1)
    )
    rows = np.array(jumps, dtype=int)
    there, back = _changes(data, rows), _changes(data, rows + 1)
    spiking = (np.minimum(np.abs(there), np.abs(back)) > least) & (there * back < 0)
    spiking &= (spiking.sum(1, keepdims=True) == 1) & (np.abs(there) < _COMPARABLE * state.reach)
    rows = rows[spiking.any(1)]
    others = np.setdiff1d(np.arange(len(data))[sampled_rows(len(data))], [rows, rows + 1])
    if not len(rows) or len(others) < _ROWS_A_COLUMN * len(least):
        return

    arrays = (data.next_observations, data.observations, data.actions)
    usual, spikes = (np.hstack([array[own] for array in arrays], dtype=np.float64) for own in (others, rows))
    centre, unit = usual.mean(0), np.where(usual.std(0) > 0, usual.std(0), 1)
    usual, spikes = (usual - centre) / unit, (spikes - centre) / unit
    # Column j of this gives what is left of column j, once a linear fit to the others has explained it.
    precision = np.linalg.inv(usual.T @ usual / len(others) + 1e-6 * np.eye(len(unit)))
    unexplained = (precision / precision.diagonal())[:, : len(least)]
    left = Spread.of(usual @ unexplained)
    wrong = np.abs(spikes @ unexplained) > np.maximum(left.reach, DEVIATIONS)
    for index, column in np.argwhere(
        wrong & spiking[spiking.any(1)] & (left.deviation < _DETERMINED)
    ).tolist():
        row, reason = int(rows[index]), "does not fit the other columns"
        yield Glitch(row, "next_observations", column, float(data.next_observations[row, column]), reason)
        yield Glitch(row + 1, "observations", column, float(data.observations[row + 1, column]), reason)


def _resets(data: Transitions) -> Iterator[Glitch]:
    """A vector environment resets by itself, and a careless recording takes that jump for a step.

    It is the last row of an episode or the one after it, depending on Gymnasium's autoreset mode.
    """
    ends = data.episode_ends()[:-1] - 1
    if len(joined := ends[data.continues()[ends]]) < max(len(ends) / 2, 3):
        return
    usual = np.quantile(np.abs(_changes(data, sampled_rows(len(data)))), 0.75, axis=0)
    for rows, array in ((joined, "next_observations"), (joined + 1, "observations")):
        size = np.median(np.abs(_changes(data, rows)), axis=0)
        before = np.median(np.abs(_changes(data, np.maximum(joined - 1, 0))), axis=0)
        if (jumps := size > _RESET * np.maximum(usual, before)).any() and (usual[jumps] > 0).any():
            column, values = int(jumps.argmax()), getattr(data, array)
            for row in rows.tolist():
                yield Glitch(row, array, column, float(values[row, column]), "belongs to another episode")


def _changes(data: Transitions, rows: int | slice | np.ndarray) -> np.ndarray:
    change = data.next_observations[rows].astype(np.float64) - data.observations[rows]
    angles = list(data.task.angles) if data.task else []
    change[..., angles] -= math.tau * np.round(change[..., angles] / math.tau)
    return change
