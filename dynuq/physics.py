"""What a Task knows of its physics, as plain data. It spares a model from learning this from transitions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from dynuq._support.column_names import Column, as_tuple
from dynuq._support.validation import Finite, Positive, check_fields
from dynuq.errors import InputError

_MOST_MIRRORS = 4  # each one doubles the training rows

_Columns = Annotated[Sequence[Column], BeforeValidator(lambda own: tuple(dict.fromkeys(as_tuple(own))))]
_Claim = Literal["mirrors", "ignored", "scales", "periods", "workspace", "rates", "world_rates", "boxes"]
_Pairs = Annotated[Sequence[tuple[Column, Column]], BeforeValidator(tuple)]
_Bound = Annotated[float | None, AfterValidator(lambda x: None if x is None or math.isinf(x) else x)]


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

    observation: _Columns = ()
    action: _Columns = ()
    _: KW_ONLY
    about: Mapping[Column, Finite] = field(default_factory=dict, hash=False)
    swap: _Pairs = ()
    swap_actions: _Pairs = ()

    def __post_init__(self) -> None:
        check_fields(self, "a Mirror's ")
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

    columns: _Columns
    size: Positive
    about: Finite = 0.0
    relative_to: Column | None = None

    def __post_init__(self) -> None:
        check_fields(self, "a Scale's ")


@dataclass(frozen=True)
class Box:
    """A box that tumbles on a floor. The network also gets its lowest corner, and the gap under that.

    Attributes:
        quaternion: The columns of its w, x, y and z.
        height: The column of its centre's height.
        up: The world's vertical axis: 0, 1 or 2.
        half_sizes: Along its own three axes. They are negative if the height counts downward.
        floor: The floor's height.
        spin: The columns of its rates about its own three axes, if there are such.
    """

    quaternion: tuple[Column, Column, Column, Column]
    height: Column
    up: Literal[0, 1, 2]
    half_sizes: tuple[Finite, Finite, Finite]
    floor: Finite = 0.0
    spin: _Columns = ()

    def __post_init__(self) -> None:
        check_fields(self, "a Box's ")
        if not (min(self.half_sizes) > 0 or max(self.half_sizes) < 0) or len(self.spin) not in (0, 3):
            raise InputError("a Box needs three half_sizes of one sign, and three columns of spin or none.")


@dataclass(frozen=True, kw_only=True)
class Physics:
    """Give it to a Task as `physics=`. All columns are the observation's, by name or counted from 0.

    Training tests the mirrors, ignored columns, periods and rates, and drops those that are false.

    Attributes:
        mirrors: Symmetries, the most exact one first. Training also sees each training row's mirror images.
        ignored: Columns that do not affect what changes, such as an absolute position. They are still
            predicted, but the network does not see them.
        scales: Lengths at which columns matter.
        periods: `{column: period}` for angles whose effect repeats before a full turn: π / 2 for a cube.
        workspace: `{column: (low, high)}`. Outside it the task is lost, as when a block lies on the floor.
            Agents leave such transitions out of their model's training. `fit` does not.
        rates: `{column: {rate: gain}}` says that a step adds about gain × the column `rate` to the column.
            For a pair's sine, it adds that to the angle. For a quaternion's x, y or z, it turns the body by
            that about its own axis. The network learns what is left.
        world_rates: The w of each quaternion whose rates are about the world's axes instead.
        boxes: Bodies that tumble on a floor.
        covered: `{column: (low, high)}` for ignored columns of which nothing is known beyond that range.
            dynuq fills it in.
        found: The names of those fields that `discover` has filled. dynuq fills it in.
    """

    mirrors: Annotated[Sequence[Mirror], BeforeValidator(tuple)] = ()
    ignored: _Columns = ()
    scales: Annotated[Sequence[Scale], BeforeValidator(tuple)] = ()
    periods: Mapping[Column, Positive] = field(default_factory=dict, hash=False)
    workspace: Mapping[Column, tuple[_Bound, _Bound]] = field(default_factory=dict, hash=False)
    rates: Mapping[Column, Mapping[Column, Finite]] = field(default_factory=dict, hash=False)
    world_rates: _Columns = ()
    boxes: Annotated[Sequence[Box], BeforeValidator(tuple)] = ()
    covered: Mapping[Column, tuple[Finite, Finite]] = field(default_factory=dict, hash=False)
    found: Annotated[Sequence[_Claim], BeforeValidator(tuple)] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        check_fields(self, "Physics: ")
        if len(self.mirrors) > _MOST_MIRRORS:
            raise InputError(
                f"Physics takes at most {_MOST_MIRRORS} mirrors. Their combinations are used anyway."
            )

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in get_args(_Claim))

    def with_findings(self, other: "Physics") -> Self:
        """With the fields of `other` wherever this one's are empty. They count as found."""
        new = {
            name: own
            for name in get_args(_Claim)
            if (own := getattr(other, name)) and not getattr(self, name)
        }
        return replace(self, **new, found=sorted({*self.found, *new}))

    @property
    def stated(self) -> Self:
        """The part that was not found."""
        return type(self)(
            **{name: getattr(self, name) for name in get_args(_Claim) if name not in self.found}
        )

    @property
    def of_inputs(self) -> Self:
        """The part that shapes a network's inputs and targets."""
        return replace(self, mirrors=(), workspace={}, covered={}, found=())

    @property
    def observation_columns(self) -> list[int]:
        """All that it names."""
        mirrored = [column for each in self.mirrors for column in (*each.observation, *sum(each.swap, ()))]
        scaled = [column for each in self.scales for column in each.columns]
        scaled += [each.relative_to for each in self.scales if each.relative_to is not None]
        moving = [column for own, gains in self.rates.items() for column in (own, *gains)]
        moving += [column for each in self.boxes for column in (*each.quaternion, each.height, *each.spin)]
        named = (self.ignored, self.periods, self.workspace, self.world_rates, self.covered)
        return [*mirrored, *scaled, *moving, *(column for own in named for column in own)]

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
        for name in ("rates", "world_rates", "boxes", "covered", "found"):
            if not stored[name]:
                del stored[name]
        return stored


def _swapped(values: np.ndarray, pairs: Sequence[tuple[int, int]]) -> np.ndarray:
    for first, second in pairs:
        values[..., [first, second]] = values[..., [second, first]]
    return values
