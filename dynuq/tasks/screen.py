"""Hold a Task against data. What the data contradicts is overruled."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dynuq.task import Space, Task, TransitionFunction
from dynuq.tasks.resolve import is_built_in, without_overruled
from dynuq.transitions import Transitions

_FEW = 12  # rows that may be misrecorded; more show how the environment is
_ROUNDING = 1e-4  # relative, and generous to float32
_BY_ROUNDING = 1e-5  # share of the rows that rounding may put on the other side of a threshold
_GUIDES = -0.1  # the correlation with the reward below which a planning cost still leads towards it
_CHUNK = 2**15
OFF_RADIUS = 0.02  # relative, and generous to a log with two decimals


class Screening(NamedTuple):
    """`task` is the Task as far as the data bears it out, and `disagreements` say what was changed."""

    task: Task
    disagreements: list[str]


class _Disagreement(NamedTuple):
    """`sentence` says what is wrong and what is done about it. `changes` are fields of the Task."""

    sentence: str
    overruled: tuple[str, ...] = ()
    changes: dict[str, Any] = {}  # noqa: RUF012


def screen(data: Transitions, task: Task) -> Screening:
    """For a whole Task, and rows without bad readings. What is already overruled stays so."""
    sound = np.ones(len(data), bool) if data.next_unknown is None else ~data.next_unknown
    if not sound.any():
        return Screening(task, [])
    found = [*_endings(task, data, sound), *_bounds(task, data, sound), *_columns(task, data, sound)]
    found += _rotations(task, data, sound)
    if task.reward and data.rewards is not None and "reward" not in task.overruled and _has_goals(task, data):
        found = [*_rewards(task, data, sound), *found]
    for each in found:
        task = replace(task, overruled=(*task.overruled, *each.overruled), **each.changes)
    name = f"the Task {task.name!r}" if task.name else "the Task"
    sentences = [f"the data contradicts {name}: {each.sentence}" for each in found]
    return Screening(without_overruled(task), sentences)


def _rewards(task: Task, data: Transitions, sound: np.ndarray) -> Iterator[_Disagreement]:
    assert task.reward and data.rewards is not None
    stated, recorded = _applied(task.reward, data), data.rewards.astype(np.float64)
    errors = np.where(sound, np.abs(stated - recorded), 0)
    wrong = errors > 10 * task.reward_tolerance + _ROUNDING * (1 + np.abs(stated))
    # A few rewards overrule the Task only if they show a pattern: they are usual values, as after a change of
    # a goal's radius, or they end episodes, or they differ by one and the same bonus.
    bonuses = np.sort((recorded - stated)[wrong])
    patterned = (
        np.isin(recorded[wrong], recorded[sound & ~wrong]).any()
        or (wrong & data.terminals).sum() > 1
        or np.isclose(bonuses[1:], bonuses[:-1], rtol=_ROUNDING / 10, atol=0).any()
    )
    if wrong.sum() <= min(_FEW, sound.sum() / 20) and not patterned:
        errors[wrong], wrong[:] = 0, False
    rmse = math.sqrt((errors**2).sum() / sound.sum())
    if wrong.sum() <= _BY_ROUNDING * len(data) and not 0 < task.reward_tolerance < rmse:
        return
    row = int(errors.argmax())
    sentence = (
        f"its reward is off by {rmse:.3g} (RMSE). In one row it gives {stated[row]:.4g}, and the data has "
        f"{recorded[row]:.4g}.\n{_remedy(task, 'reward')}"
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        guides = task.cost and np.corrcoef(_applied(task.cost, data)[sound], recorded[sound])[0, 1] < _GUIDES
    yield _Disagreement(sentence, ("reward", "success") if guides else ("reward", "success", "cost"))


def _endings(task: Task, data: Transitions, sound: np.ndarray) -> Iterator[_Disagreement]:
    goes_on = data.continues() & ~data.terminals & ~data.timeouts
    starts = np.append(0, np.flatnonzero(~goes_on[:-1]) + 1)
    lengths = np.diff(starts, append=len(data))
    if task.time_limit and lengths.max() > task.time_limit:
        yield _Disagreement(
            f"an episode lasts {lengths.max():,} steps, and its time limit is {task.time_limit:,}.\n"
            "The longest episode is taken as the limit.",
            changes={"time_limit": int(lengths.max())},
        )
    if not task.terminated or "terminated" in task.overruled or not _has_goals(task, data):
        return
    stated = _applied(task.terminated, data) > 0
    out_of_time = np.arange(len(data)) - np.repeat(starts, lengths) + 1 == task.time_limit
    early, late = (sound & rows for rows in (stated & goes_on, ~stated & data.terminals & ~out_of_time))
    if early.sum() + late.sum() > _BY_ROUNDING * len(data):
        yield _Disagreement(
            f"it would end {early.sum():,} rows' episodes that go on, and misses {late.sum():,} of the "
            f"{data.terminals.sum():,} terminal rows.\n{_remedy(task, 'terminated')}",
            ("terminated",),
        )


def _bounds(task: Task, data: Transitions, sound: np.ndarray) -> Iterator[_Disagreement]:
    for name, values in (("observation", data.next_observations), ("action", data.actions)):
        space: Space | None = getattr(task, f"{name}_space")
        if space is None or space.discrete or f"{name}_space" in task.overruled:
            continue
        for column, (low, high) in enumerate(zip(space.low, space.high, strict=True)):
            if not (math.isfinite(low) or math.isfinite(high)):
                continue
            least, most = (float(extreme(values[sound, column])) for extreme in (np.min, np.max))
            if least < low - _ROUNDING * abs(low) or most > high + _ROUNDING * abs(high):
                yield _Disagreement(
                    f"{name} column {column} runs from {least:.4g} to {most:.4g}, and its declared bounds "
                    f"are {low:.4g} and {high:.4g}.\nSimulated {name}s are not held within the bounds.",
                    (f"{name}_space",),
                )
                break


def _columns(task: Task, data: Transitions, sound: np.ndarray) -> Iterator[_Disagreement]:
    def column(index: int) -> np.ndarray:
        return data.next_observations[sound, index].astype(np.float64)

    def holds(index: int, first: int, second: int) -> bool:
        allowed = _ROUNDING * (np.abs(column(first)) + np.abs(column(second)))
        return bool((np.abs(column(first) - column(second) - column(index)) > allowed).sum() <= 2 * _FEW)

    if false := [index for index, pair in task.derived.items() if not holds(index, *pair)]:
        yield _Disagreement(
            f"columns {false} are not the differences that it says.\nThey are predicted like the others.",
            changes={"derived": {index: pair for index, pair in task.derived.items() if index not in false}},
        )
    circles = task.circles

    def passes(index: int, low: float, high: float) -> bool:
        return bool(
            (np.abs(column(index) - (low + high) / 2) > (0.5 + _ROUNDING) * (high - low)).mean() > 0.01
        )

    if unwrapped := [index for index, bounds in circles.items() if passes(index, *bounds)]:
        kept = task.with_circles({index: own for index, own in circles.items() if index not in unwrapped})
        yield _Disagreement(
            f"the angles in columns {unwrapped} pass their bounds without wrapping around there.\n"
            "They are treated as the data shows them.",
            changes={"angles": kept.angles, "wraps": kept.wraps},
        )


def _rotations(task: Task, data: Transitions, sound: np.ndarray) -> Iterator[_Disagreement]:
    false = [
        own
        for own in (*task.quaternions, *task.sine_pairs)
        if not is_on_sphere(data.next_observations[:, list(own)][sound], task.radii.get(own[0], 1.0))
    ]
    if false:
        kept = {
            name: [own for own in getattr(task, name) if own not in false]
            for name in ("quaternions", "sine_pairs")
        }
        yield _Disagreement(
            f"the columns {', '.join(str(list(own)) for own in false)} do not keep a rotation's length.\n"
            "They are predicted like the others.",
            changes=kept,
        )


def is_on_sphere(values: np.ndarray, radius: float) -> bool:
    """For rows [B, k], apart from a few."""
    off = np.abs(np.linalg.norm(values.astype(np.float64), axis=1) / radius - 1) > OFF_RADIUS
    return bool(off.sum() <= min(_FEW, len(values) / 100))


def _remedy(task: Task, function: str) -> str:
    what = "reward" if function == "reward" else "ending"
    if is_built_in(task, function):
        return f"The {what} that a model learns from the data is used in its place."
    return f"Your function holds wherever you pass this Task. Without it, a model uses the data's {what}."


def _has_goals(task: Task, data: Transitions) -> bool:
    return data.desired_goals is not None or not (task.goal_space or task.achieved_goal)


def _applied(function: TransitionFunction, data: Transitions) -> np.ndarray:
    """[B] in float64. The function sees the precision that a simulation of this data would give it."""
    import torch

    dtype = np.promote_types(data.observations.dtype, np.float32)
    arrays, values = (data.observations, data.actions, data.next_observations, data.desired_goals), []
    for start in range(0, len(data), _CHUNK):
        rows = slice(start, start + _CHUNK)
        transition = [
            None if each is None else torch.from_numpy(np.array(each[rows], dtype)) for each in arrays
        ]
        result = torch.as_tensor(function(*transition)).expand(len(data.actions[rows]))
        values.append(result.numpy(force=True).astype(np.float64))
    return np.concatenate(values)
