"""Mirrors that are worth a test.

Each column's change is fitted by a few products of inputs. If a mirror holds, the change has the sign of each
of its terms, which is an equation for the columns that flip. Two columns trade places if their difference
flips.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dynuq.discovery.bodies import effector_step, episode_starts, resting_levels
from dynuq.discovery.evidence import Evidence
from dynuq.discovery.pairs import likely_pairs
from dynuq.discovery.signs import completed, likely_flips
from dynuq.discovery.terms import BY_CHANCE, strongest_terms, tamed
from dynuq.discovery.turning import passenger_equations, passengers
from dynuq.physics import Mirror

_MOST_PROPOSED = 4  # with swapped pairs, and as many without
_MOST_PASSENGERS = 12
_ALONG = 0.7  # the correlation of a velocity with the step along its axis
_MARGIN = 10.0  # squared standard errors, by which the passengers' signs must beat all others
_ASTRIDE = 1.2  # a column is mirrored about 0 if its range, widened so many times, holds that
Pairs = Sequence[tuple[int, int]]


def proposals(evidence: Evidence, about_medians: bool = False) -> list[Mirror]:
    """The likeliest first. They are about 0 where that is possible, unless `about_medians`."""
    size, riding = evidence.features.observation_size, passengers(evidence)
    if len(riding) > _MOST_PASSENGERS:
        return []
    bits = [1 << k if k in riding else bit for k, bit in enumerate(_bits(evidence))]
    known = [0 if k in riding else bit for k, bit in enumerate(bits)]
    actions, seldom = sum({*known[size:]}), sum({known[k] for k in evidence.seldom})
    turning = passenger_equations(evidence, riding, bits) if riding else {}

    mirrors = []
    for pairs in dict.fromkeys([(), _pairs(evidence, riding)]):
        centres = _centres(evidence, pairs, about_medians)
        weights = _equations(evidence, known, centres, pairs, riding)
        flips, free = likely_flips(weights, sum({*known}), actions if len(bits) > size else -1)
        if any(flip & seldom and not flip & actions for flip in free):  # too few events show these signs
            continue
        if not riding and any(flip & actions == flip for flip in free):
            return []  # with a wrong sign, images would cancel an effect that is too weak to be seen here
        for flip in flips[:_MOST_PROPOSED]:
            whole, margin = completed(flip, riding, turning) if riding else (flip, np.inf)
            if margin > _MARGIN:
                mirrors.append(_mirror([bool(whole & bit) for bit in bits], centres, pairs, size))
    return list(dict.fromkeys(mirrors))


def _pairs(evidence: Evidence, riding: list[int]) -> Pairs:
    task = evidence.features.task
    values, changes = evidence.columns(evidence.trials[0])
    kinds = (np.arange(values.shape[1]) >= evidence.features.observation_size).astype(int)
    alone = [*task.circles, *sum(_linked(evidence), ()), *riding, *np.flatnonzero(~evidence.varies)]
    if task.effector_position:  # its axes are not exchanged, and so neither are the actions along them
        alone += [*np.flatnonzero(kinds)]
    kinds[alone] = -1 - np.array(alone, dtype=int)
    # The columns of one rotation look alike whenever it turns freely, and that shows no diagonal mirror.
    rotations = [{*own} for own in (*task.sine_pairs, *task.quaternions)]
    pairs = likely_pairs(values, changes, kinds)
    return tuple(pair for pair in pairs if not any({*pair} <= own for own in rotations))


def _equations(
    evidence: Evidence, bits: list[int], centres: np.ndarray, pairs: Pairs, riding: list[int]
) -> dict[int, float]:
    """Each with the shares of variance that its terms explain."""
    task, circles = evidence.features.task, evidence.features.task.circles
    angles = [*circles, *(k for k in evidence.turning if k not in (*riding, *sum(pairs, ())))]
    frequencies = [2 * np.pi / np.ptp(circles.get(k, (0, 2 * np.pi))) for k in angles]
    plain = [k for k in np.flatnonzero(evidence.varies).tolist() if k not in (*circles, *riding)]
    bodies = list(zip(task.object_position, task.effector_position, strict=False))
    of_inputs = [*(bits[k] for k in (*plain, *angles, *dict(bodies))), *[0] * (len(angles) + 1)]
    weights: dict[int, float] = defaultdict(float)
    for trial in evidence.trials:
        values, changes = evidence.columns(trial)
        gaps = [
            np.tanh((values[:, k] - values[:, j]) / effector_step(task, evidence.data)) for k, j in bodies
        ]
        values = _sums_and_differences(values - centres, pairs)
        turns = values[:, angles] * frequencies
        inputs = np.column_stack(
            [values[:, plain], np.sin(turns), *gaps, np.cos(turns), np.ones(len(values))]
        )
        columns = [k for target in trial.targets if (k := evidence.features.columns[target]) not in riding]
        targets = _sums_and_differences(changes, pairs)[:, columns]
        for k, terms in zip(
            columns, strongest_terms(tamed(inputs), tamed(targets), trial.pieces), strict=True
        ):
            for term in terms:
                equation = bits[k] ^ of_inputs[term.first] ^ of_inputs[term.second]
                if equation and term.evidence > BY_CHANCE:
                    weights[equation] += term.share * (1 - (BY_CHANCE / term.evidence) ** 2)
    return weights


def _bits(evidence: Evidence) -> list[int]:
    """For each column. Those that flip together share one, and those that cannot flip have none."""
    task, size = evidence.features.task, evidence.features.observation_size
    bits = [1 << k if varies else 0 for k, varies in enumerate(evidence.varies.tolist())]
    for group in _linked(evidence):
        shared = {bits[k] for k in group}
        bits = [min(shared) if bit and bit in shared else bit for bit in bits]
    if task.effector_position:
        level = {bits[k] for k in resting_levels(task, evidence.data)}
        bits = [0 if bit in level else bit for bit in bits]
    if (space := task.action_space) and not space.discrete:
        bits[size:] = [
            bit * (low == -high) for bit, low, high in zip(bits[size:], space.low, space.high, strict=True)
        ]
    return bits


def _linked(evidence: Evidence) -> list[tuple[int, ...]]:
    """Columns along one axis: a difference and its parts, or the bodies' positions and velocities."""
    task, size = evidence.features.task, evidence.features.observation_size
    groups: list[tuple[int, ...]] = [(k, *sources) for k, sources in task.derived.items()]
    if not task.effector_position:
        return groups
    values, changes = (own[:, :size] for own in evidence.columns(evidence.trials[0]))
    own, other = changes[:, task.object_position], changes[:, task.effector_position]
    steps = [
        np.abs(tamed(step).T @ tamed(values + changes)) / len(values) for step in (own, other, own - other)
    ]
    along = np.max(steps, axis=0)  # [axes, O]
    velocities = (along > _ALONG) & (along == along.max(0))
    bodies = zip(task.object_position, task.effector_position, velocities, strict=True)
    return groups + [(k, j, *np.flatnonzero(found).tolist()) for k, j, found in bodies]


def _centres(evidence: Evidence, pairs: Pairs, about_medians: bool) -> np.ndarray:
    """0 where that lies among a column's values, or else where the episodes start, or else its median."""
    task, size = evidence.features.task, evidence.features.observation_size
    values, starts = evidence.columns(evidence.trials[0])[0], episode_starts(evidence.data)
    centres = np.median(values, axis=0)
    alike = (starts.std(0) < 0.1 * values[:, :size].std(0)) & (len(starts) > 2)
    centres[:size][alike] = np.median(starts, axis=0)[alike]
    if not about_medians:
        centres[np.abs(values.min(0) + values.max(0)) < _ASTRIDE * np.ptp(values, axis=0)] = 0
    choices = evidence.features.discrete_actions
    centres[size:] = (choices.low[0] + choices.high[0]) / 2 if choices else 0
    centres[list(task.rotation_columns)] = 0
    for column, bounds in task.circles.items():
        centres[column] = sum(bounds) / 2
    for first, second in (*zip(task.object_position, task.effector_position, strict=False), *pairs):
        centres[first] = centres[second]
    for column, (first, second) in task.derived.items():
        centres[column] = centres[first] - centres[second]
    return centres


def _sums_and_differences(values: np.ndarray, pairs: Pairs) -> np.ndarray:
    """[B, columns], with each pair's sum in its first column, and its difference in its second."""
    result = values.copy()
    for first, second in pairs:
        result[:, first] += values[:, second]
        result[:, second] -= values[:, first]
    return result


def _mirror(flips: list[bool], centres: np.ndarray, pairs: Pairs, size: int) -> Mirror:
    swapped = [(first, second) for first, second in pairs if flips[first] != flips[second]]
    for first, second in pairs:
        flips[second] = flips[first]
    columns = [k for k in range(size) if flips[k]]
    return Mirror(
        columns,
        [k for k, flip in enumerate(flips[size:]) if flip],
        about={k: float(centres[k]) for k in columns if centres[k]},
        swap=[pair for pair in swapped if pair[0] < size],
        swap_actions=[(first - size, second - size) for first, second in swapped if first >= size],
    )
