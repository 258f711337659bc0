"""What a Task knows of its physics, as plain data. It spares a model from learning this from transitions."""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any, Self

import numpy as np

from dynuq.errors import InputError

_MOST_MIRRORS = 4  # each one doubles the training rows


@dataclass(frozen=True)
class Mirror:
    """A symmetry: the mirror image of a real transition could have happened as well.

    Attributes:
        observation: The observation columns that change their sign.
        action: The action columns that change their sign. Discrete choices reverse their order.
        about: `{column: c}` mirrors one of the `observation` columns about c, so that x becomes 2c - x.
        swap: Pairs of observation columns that trade places, such as a left and a right finger.
        swap_actions: Likewise, pairs of action columns.
    """

    observation: Sequence[int] = ()
    action: Sequence[int] = ()
    _: KW_ONLY
    about: Mapping[int, float] = field(default_factory=dict, hash=False)
    swap: Sequence[tuple[int, int]] = ()
    swap_actions: Sequence[tuple[int, int]] = ()

    def __post_init__(self) -> None:
        with _plain(
            self, "observation and action list columns, about is {column: number}, the swaps list pairs"
        ) as own:
            own["observation"], own["action"] = _columns(self.observation), _columns(self.action)
            own["about"] = {int(column): _finite(centre) for column, centre in self.about.items()}
            for name in ("swap", "swap_actions"):
                own[name] = tuple((operator.index(i), operator.index(j)) for i, j in getattr(self, name))
        if not self.about.keys() <= {*self.observation}:
            raise InputError("a Mirror's about names a column that is not among its observation columns.")
        if any(len({*sum(pairs, ())}) < 2 * len(pairs) for pairs in (self.swap, self.swap_actions)):
            raise InputError("a Mirror's swap names a column twice.")

    def of_observations(self, observations: np.ndarray) -> np.ndarray:
        """[..., O] -> their mirror images, in float64."""
        image = observations.astype(np.float64)
        for column in self.observation:
            image[..., column] = 2 * self.about.get(column, 0.0) - image[..., column]
        return _swapped(image, self.swap)

    def of_actions(self, actions: np.ndarray, about: float = 0.0) -> np.ndarray:
        """[..., A] -> their mirror images, in float64."""
        image = actions.astype(np.float64)
        image[..., list(self.action)] = 2 * about - image[..., list(self.action)]
        return _swapped(image, self.swap_actions)


@dataclass(frozen=True)
class Scale:
    """A length at which some observation columns matter. The network also gets tanh((x - about) / size).

    Whitening scales a column by its whole range. A grasp is decided within millimetres of that range.
    With `relative_to`, x is a column's distance from that other column, such as the gap between two bodies.
    """

    columns: Sequence[int]
    size: float
    about: float = 0.0
    relative_to: int | None = None

    def __post_init__(self) -> None:
        kinds = "columns lists columns, size is a number above 0, about a number, and relative_to a column"
        with _plain(self, kinds) as own:
            own |= {
                "columns": _columns(self.columns),
                "size": _positive(self.size),
                "about": _finite(self.about),
                "relative_to": None if self.relative_to is None else operator.index(self.relative_to),
            }


@dataclass(frozen=True, kw_only=True)
class Physics:
    """Give it to a Task as `physics=`. All columns are the observation's, counted from 0.

    Training tests the mirrors, ignored columns and periods on the data, and drops those that are false.

    Attributes:
        mirrors: Symmetries, the most exact one first. Training also sees each training row's mirror images.
        ignored: Columns that do not affect what changes, such as an absolute position. They are still
            predicted, but the network does not see them.
        scales: Lengths at which columns matter.
        periods: `{column: period}` for angles whose effect repeats before a full turn: π / 2 for a cube.
        workspace: `{column: (low, high)}`. Outside it the task is lost, as when a block lies on the floor.
            Agents leave such transitions out of their model's training. `fit` does not.
    """

    mirrors: Sequence[Mirror] = ()
    ignored: Sequence[int] = ()
    scales: Sequence[Scale] = ()
    periods: Mapping[int, float] = field(default_factory=dict, hash=False)
    workspace: Mapping[int, tuple[float | None, float | None]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        kinds = (
            "mirrors, scales and ignored are lists of Mirrors, Scales and columns, "
            "periods is {column: period}, and workspace is {column: (low, high)}, with None for an open side"
        )
        with _plain(self, kinds) as own:
            own["mirrors"] = tuple(
                each if isinstance(each, Mirror) else Mirror(**each) for each in self.mirrors
            )
            own["scales"] = tuple(each if isinstance(each, Scale) else Scale(**each) for each in self.scales)
            own["ignored"] = _columns(self.ignored)
            own["periods"] = {int(column): _positive(period) for column, period in self.periods.items()}
            own["workspace"] = {
                int(k): (_bound(low), _bound(high)) for k, (low, high) in self.workspace.items()
            }
        if len(self.mirrors) > _MOST_MIRRORS:
            raise InputError(
                f"Physics takes at most {_MOST_MIRRORS} mirrors. Their combinations are used anyway."
            )

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def of_inputs(self) -> Self:
        """The part that shapes a network's inputs."""
        return type(self)(ignored=self.ignored, scales=self.scales, periods=self.periods)

    @property
    def observation_columns(self) -> list[int]:
        """All that it names."""
        mirrored = [column for each in self.mirrors for column in (*each.observation, *sum(each.swap, ()))]
        scaled = [column for each in self.scales for column in each.columns]
        scaled += [each.relative_to for each in self.scales if each.relative_to is not None]
        return [*mirrored, *self.ignored, *scaled, *self.periods, *self.workspace]

    @property
    def action_columns(self) -> list[int]:
        """All that it names."""
        return [column for each in self.mirrors for column in (*each.action, *sum(each.swap_actions, ()))]

    def within_workspace(self, observations: np.ndarray) -> np.ndarray:
        """[B, O] -> a mask [B]."""
        inside = np.ones(len(observations), dtype=bool)
        for column, (low, high) in self.workspace.items():
            inside &= observations[:, column] >= (-math.inf if low is None else low)
            inside &= observations[:, column] <= (math.inf if high is None else high)
        return inside

    def to_json(self) -> dict[str, Any]:
        """`Physics(**stored)` reads it back."""
        stored = asdict(self)
        for mirror in stored["mirrors"]:  # stored runs are recognised by this text
            if not mirror["swap_actions"]:
                del mirror["swap_actions"]
        return stored


@contextmanager
def _plain(owner: Any, kinds: str) -> Iterator[dict[str, Any]]:
    """Sets the fields that the block puts into the dictionary, or says what `kinds` of values they take."""
    values: dict[str, Any] = {}
    try:
        yield values
    except (TypeError, ValueError, AttributeError):
        raise InputError(f"{type(owner).__name__}: {kinds}.") from None
    for name, value in values.items():
        object.__setattr__(owner, name, value)


def _swapped(values: np.ndarray, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    for first, second in pairs:
        values[..., [first, second]] = values[..., [second, first]]
    return values


def _columns(columns: Sequence[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(operator.index, columns)))


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError
    return float(value)


def _positive(value: float) -> float:
    if not value > 0:
        raise ValueError
    return _finite(value)


def _bound(value: float | None) -> float | None:
    return None if value is None or math.isinf(value) else _finite(value)
