"""Find readings that a sensor or a logger got wrong.

Being large or rare is no evidence, since an impact is both. A value is wrong if the rest of the data
contradicts it: by another record of the same state, or by going on as if the value had never been.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dynuq.readings.bad_reading import BadReading, sound_rows
from dynuq.readings.circles import possible_circles
from dynuq.readings.placeholders import find_suspects, is_real
from dynuq.readings.usual_step import UsualStep
from dynuq.steps import Steps

_ABSURD = 200.0  # reaches; training copes with a smaller error, and not with this
_BEYOND_ACTUATORS = 10.0  # reaches; no controller asks for that much, once
_RESET = 4.0  # times a usual error
_CHANCE = 0.01  # that a wrong jump seems to have a cause


def find_bad_readings(data: Steps) -> list[BadReading]:
    """At most one for each row and array, in the order of the rows."""
    suspects = list(find_suspects(data))
    trusted = sound_rows(data, [reading for each in suspects for reading in each.bad_readings(data)])
    trusted &= True if data.sample_weights is None else data.sample_weights > 0
    if not trusted.any():
        return [reading for each in suspects if not each.among_levels for reading in each.bad_readings(data)]
    usual = UsualStep(data, trusted, possible_circles(data) | (data.task.circles if data.task else {}))
    found = [reading for each in suspects if not is_real(each, usual) for reading in each.bad_readings(data)]
    found += [*_resets(usual), *_disagreeing_records(usual), *_idle_inputs(usual)]
    surprising = usual.rows_where(lambda rows: usual.errors.is_far(usual.errors_of(rows)))
    for rule in (_spikes, _absurd_values):
        surprising = surprising[sound_rows(data, found)[surprising]]
        found += _without_a_cause(usual, list(rule(usual, surprising)))
    first = {(reading.row, reading.array): reading for reading in reversed(found)}
    weights = data.sample_weights
    return sorted(each for each in first.values() if weights is None or weights[each.row] > 0)


def _in_both_records(data: Steps, row: int, column: int, reason: str) -> Iterator[BadReading]:
    """Of the state that this row leads to."""
    yield BadReading.at(data, row, "next_observations", column, reason)
    if row + 1 < len(data) and data.observations[row + 1, column] == data.next_observations[row, column]:
        yield BadReading.at(data, row + 1, "observations", column, reason)


def _disagreeing_records(usual: UsualStep) -> Iterator[BadReading]:
    """A state is stored twice: as one row's next observation, and as the following row's observation."""
    data = usual.data
    differs = data.next_observations[:-1] != data.observations[1:]
    if not len(differs) or differs.any(1).mean() > 0.5:
        return
    inside = usual.trusted & ~(data.terminals | data.timeouts)
    rows = np.flatnonzero((differs.sum(1) == 1) & inside[:-1] & usual.trusted[1:])
    columns = differs[rows].argmax(1)
    first, second = (
        values[rows + later, columns].astype(np.float64)
        for values, later in ((data.next_observations, 0), (data.observations, 1))
    )
    arriving, leaving = (np.abs(usual.errors_of(rows + k)[np.arange(len(rows)), columns]) for k in (0, 1))
    # If each record suits its own row, the system was set to a new state between the two.
    gap, reach = np.abs(first - second), usual.errors.reach[columns]
    for index in np.flatnonzero(np.maximum(arriving, leaving) > np.maximum(gap / 2, reach)):
        row, column = rows[index], columns[index]
        if arriving[index] > leaving[index]:
            yield BadReading.at(data, row, "next_observations", column, "is not where the next row starts")
        else:
            yield BadReading.at(data, row + 1, "observations", column, "is not where the last row ended")


def _spikes(usual: UsualStep, rows: np.ndarray) -> Iterator[BadReading]:
    """A state that comes from nowhere, and from which the system goes on as if it had not been."""
    data, errors = usual.data, usual.errors
    rows = rows[data.continues()[rows] & usual.trusted[np.minimum(rows + 1, len(data) - 1)]]
    arriving, size = usual.errors_of(rows), data.observations.shape[1]
    far, expected = errors.is_far(arriving), usual.inputs_of(rows + 1)
    wild = (errors.is_wild(arriving) | usual.inputs.is_wild(expected)[:, :size]) & usual.acts[:size]
    expected[:, :size] -= np.where(far, arriving, 0)
    recorded, mended = (usual.errors_of(rows + 1, each) for each in (None, expected))
    undone = errors.is_far(recorded) & (errors.distance(mended) < errors.distance(recorded) / 4)
    wrong = undone.any(1) & (undone | ~errors.is_far(mended)).all(1) & (wild | ~far).all(1)
    for row, own in zip(rows[wrong], far[wrong], strict=True):
        yield from _in_both_records(data, row, own.argmax(), "the next row contradicts")


def _idle_inputs(usual: UsualStep) -> Iterator[BadReading]:
    """An action or a first state, far beyond the others, without the effect that it should have had."""
    data, inputs, size = usual.data, usual.inputs, usual.data.observations.shape[1]
    rows = usual.rows_where(lambda rows: inputs.is_wild(usual.inputs_of(rows)))
    wild = inputs.is_wild(values := usual.inputs_of(rows)) & usual.acts
    wild[data.continues()[rows - 1], :size] = False
    wild &= wild.sum(1, keepdims=True) == 1
    for index, column in np.argwhere(wild):
        row, beyond = rows[[index]], values[index, column] - inputs.median[column]
        if column < size and (values[:, column] == values[index, column]).sum() > 1:
            continue  # episodes begin there
        # An actuator that saturates gives the effect of its largest usual command.
        edge = inputs.median[column] + np.sign(beyond) * inputs.reach[column]
        saturates = (usual.errors.distance(usual.errors_with(row, column, edge)) <= usual.errors.reach).all()
        if usual.lacks_effect(row, column)[0] and (
            abs(beyond) > _BEYOND_ACTUATORS * inputs.reach[column] or not saturates
        ):
            array, own = ("observations", column) if column < size else ("actions", column - size)
            yield BadReading.at(data, row[0], array, own, "had none of the effect that it should have")


def _absurd_values(usual: UsualStep, rows: np.ndarray) -> Iterator[BadReading]:
    """A jump, hundreds of times the largest usual one, in a column that has a memory, and nowhere else."""
    data, errors, size = usual.data, usual.errors, usual.data.observations.shape[1]
    distance = errors.distance(missed := usual.errors_of(rows))
    absurd = (distance > np.maximum(_ABSURD * errors.reach, errors.limit)) & usual.acts[:size]
    absurd &= usual.inputs.is_far(np.hstack([data.next_observations[rows], data.actions[rows]]))[:, :size]
    alone = absurd.any(1) & (errors.is_far(missed).sum(1) == 1)
    alone &= ~data.terminals[rows] & ~usual.inputs.is_wild(usual.inputs_of(rows)).any(1)
    continues = data.continues()
    for row, column in zip(rows[alone], absurd[alone].argmax(1), strict=True):
        start, there = float(data.observations[row, column]), float(data.next_observations[row, column])
        left = abs(float(data.next_observations[row + continues[row], column]) - start)
        if not (continues[row] and left > abs(there - start) / _ABSURD**0.5):
            yield from _in_both_records(data, row, column, "has neither a cause nor an effect")


def _without_a_cause(usual: UsualStep, bad_readings: list[BadReading]) -> list[BadReading]:
    """Jumps of one column that come in like circumstances are real, as impacts on a wall are."""
    arrivals = defaultdict(list)
    for each in bad_readings:
        if each.array == "next_observations":
            arrivals[each.column].append(each.row)
    real = {column for column, rows in arrivals.items() if usual.has_cause(np.array(rows), column, _CHANCE)}
    return [each for each in bad_readings if each.column not in real]


def _resets(usual: UsualStep) -> Iterator[BadReading]:
    """A vector environment resets by itself, and a careless recording takes that jump for a step.

    It is the last row of an episode or the one after it, depending on Gymnasium's autoreset mode.
    """
    data = usual.data
    ends = data.episode_ends()[:-1] - 1
    if not len(joined := ends[data.continues()[ends]]) or len(joined) < len(ends) / 2:
        return
    before, last, first = (
        np.median(usual.errors.distance(usual.errors_of((joined + k).clip(0, len(data) - 1))), axis=0)
        for k in (-1, 0, 1)
    )
    least = usual.typical_errors() if len(joined) >= 3 else usual.errors.limit
    jumps = np.stack([last, first]) / np.where(least > 0, np.maximum(least, before), np.inf)
    if jumps.max() > (_RESET if len(joined) >= 3 else 1):
        later, column = np.unravel_index(jumps.argmax(), jumps.shape)
        array = "observations" if later else "next_observations"
        for row in joined + later:
            yield BadReading.at(data, row, array, int(column), "belongs to another episode")
