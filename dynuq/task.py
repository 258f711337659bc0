"""What a model must know of an environment."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields, replace
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from dynuq._support.column_names import Column, Columns, groups_of, numbered
from dynuq._support.validation import Finite, Names, NonNegative, Positive, check_fields
from dynuq.errors import InputError
from dynuq.physics import Physics

TransitionFunction = Callable[[Any, Any, Any, Any], Any]
"""(obs [..., O], action [..., A], next_obs [..., O], goal [..., G] or None) -> [...], on tensors."""

_SetOfNames = Annotated[Sequence[str], BeforeValidator(lambda names: tuple(sorted({*names})))]
_Quaternions = Annotated[Sequence[tuple[Column, ...]], groups_of(4, "four columns", "[(3, 4, 5, 6)]")]
_Pairs = Annotated[Sequence[tuple[Column, Column]], groups_of(2, "two columns", "[(1, 0)]")]
_HALF_TURNS = (-math.pi, math.pi)


@dataclass(frozen=True)
class Space:
    """A Gymnasium space as plain data: a flat box or, if `discrete`, the integers from low to high."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    dtype: str = "float32"
    discrete: bool = False

    @property
    def size(self) -> int:
        return len(self.low)

    def to_json(self) -> dict[str, Any]:
        # JSON has no infinity, so an open side is null.
        return asdict(self) | {
            "low": [bound if math.isfinite(bound) else None for bound in self.low],
            "high": [bound if math.isfinite(bound) else None for bound in self.high],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            low=tuple(-math.inf if bound is None else bound for bound in stored["low"]),
            high=tuple(math.inf if bound is None else bound for bound in stored["high"]),
            dtype=stored["dtype"],
            discrete=stored["discrete"],
        )


@dataclass(frozen=True)
class Task:
    """The facts that are particular to one environment. All but the name are optional.

    The plain data travels in datasets and models. The functions do not: they come from the
    built-in Task of the same name, or from the user.

    Columns are the observation's, by name or counted from 0.

    Attributes:
        observation_names: One name for each column of the observation.
        action_names: One name for each column of the action.
        object_position: The columns that `target="object"` predicts and `evaluate` scores.
        effector_position: For each of the object's columns, that of the body which the actions move directly,
            such as a gripper.
        moving_above: The object moves if it is displaced by more than this on some axis. A simulated
            object is seldom exactly still.
        push_distance: The effector pushes the object to its goal from so far behind. With 0, it carries it.
        achieved_goal: In a goal environment, the columns that are its `achieved_goal`.
        goal_radius: Says that the reward falls with the distance from the goal, and is highest within this
            distance. Without a `reward` or a `cost`, planners then follow a shaped distance.
        goal_apart: The achieved goal is the last columns, and the environment's own `observation` lacks them.
            dynuq fills it in.
        angles: Columns in radians that wrap around at ±π.
        wraps: `{column: (low, high)}` for columns that wrap around at other bounds, such as a compass's 0 and
            360. Training adds those that the data shows to these two fields.
        quaternions: For each rotation in space, the columns of its w, x, y and z.
        sine_pairs: For each angle that is given by its sine and its cosine, those two columns.
        radii: `{sine: r}` for each pair that is r times a sine and a cosine, as the tip of an arm is.
        derived: `{k: (i, j)}` says that column k is column i minus column j, so it is computed
            rather than predicted.
        time_limit: Steps after which an episode is truncated.
        physics: Symmetries and the like, which let a model learn from fewer transitions.
        overruled: What the data has contradicted, out of "reward", "terminated", "success", "cost",
            "observation_space" and "action_space". dynuq fills it in. A built-in function that is named
            here is not used, and the bounds of such a space are not enforced.
        reward: A transition's reward.
        reward_tolerance: The root mean squared error that `reward` may have before the data overrules it.
        terminated: Whether a transition ends its episode.
        success: Whether a transition reaches the goal.
        cost: What planners minimise in place of the negative reward, where that is too sparse.
        touching: Takes the running environment, and says whether the agent touches the object. It
            gives a dataset its `contacts` where the environment's info has no `is_contact`.
        planning: Settings of `Planner` that suit the environment, such as `{"horizon": 30}`.
        learning: Settings of `PETS` that suit it, such as `{"exploration": {"bursts": 0.1}}`.
        mbpo_paper: What the MBPO paper sets for this environment. `MBPO(preset="paper")` takes it.
        goal_kind: Takes a goal, and names its kind. Success is then also given for each kind.
    """

    name: str
    _: KW_ONLY
    observation_names: Names = ()
    action_names: Names = ()
    object_position: Columns = ()
    effector_position: Columns = ()
    moving_above: float = 1e-4
    push_distance: NonNegative = 0.0
    achieved_goal: Columns = ()
    goal_radius: NonNegative | None = None
    goal_apart: bool = False
    angles: Columns = ()
    wraps: Mapping[Column, tuple[Finite, Finite]] = field(default_factory=dict, hash=False)
    quaternions: _Quaternions = ()
    sine_pairs: _Pairs = ()
    radii: Mapping[Column, Positive] = field(default_factory=dict, hash=False)
    derived: Mapping[Column, tuple[Column, Column]] = field(default_factory=dict, hash=False)
    observation_space: Space | None = None
    action_space: Space | None = None
    goal_space: Space | None = None
    time_limit: int | None = None
    physics: Physics = field(default_factory=Physics, compare=False, repr=False)
    overruled: _SetOfNames = field(default=(), repr=False)
    reward: TransitionFunction | None = field(default=None, compare=False, repr=False)
    reward_tolerance: float = field(default=0.0, compare=False, repr=False)
    terminated: TransitionFunction | None = field(default=None, compare=False, repr=False)
    success: TransitionFunction | None = field(default=None, compare=False, repr=False)
    cost: TransitionFunction | None = field(default=None, compare=False, repr=False)
    touching: Callable[[Any], bool] | None = field(default=None, compare=False, repr=False)
    goal_kind: Callable[[Any], str] | None = field(default=None, compare=False, repr=False)
    # The rest is for agents. No model, score or file depends on it.
    planning: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    learning: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    mbpo_paper: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        check_fields(self, f"task {self.name!r}: ")
        for name in _OF_COLUMNS:
            own = numbered(getattr(self, name), self.observation_names, self.action_names)
            object.__setattr__(self, name, own)
        if len({*self.rotation_columns} - {*self.circles, *self.derived}) < len(self.rotation_columns):
            raise InputError(
                f"task {self.name!r}: a column of a quaternion or a sine pair is named twice, or is also an "
                "angle or derived.\nGive each rotation columns of its own."
            )
        if not all(low < high for low, high in self.wraps.values()):
            raise InputError(f"task {self.name!r}: each of its wraps needs a low bound below a high one.")
        if any(source in self.derived for pair in self.derived.values() for source in pair):
            raise InputError(f"task {self.name!r}: a derived column cannot follow from a derived one.")
        if len(self.effector_position) not in (0, len(self.object_position)):
            raise InputError(
                f"task {self.name!r}: its effector_position needs one column for each of its object_position."
            )

    @property
    def circles(self) -> dict[int, tuple[float, float]]:
        """The bounds of all columns that wrap around."""
        return dict.fromkeys(self.angles, _HALF_TURNS) | dict(self.wraps)

    @property
    def rotation_columns(self) -> tuple[int, ...]:
        """Those of its quaternions and sine pairs."""
        return tuple(column for own in (*self.quaternions, *self.sine_pairs) for column in own)

    def with_rotations_of(self, other: "Task") -> Self:
        return replace(self, **{name: getattr(other, name) for name in _ROTATIONS})

    def with_circles(self, circles: Mapping[int, tuple[float, float]]) -> Self:
        """This task, in which exactly these columns wrap around, unless they are of a rotation."""
        circles = {column: own for column, own in circles.items() if column not in self.rotation_columns}
        angles = [column for column, bounds in circles.items() if bounds == _HALF_TURNS]
        return replace(self, angles=angles, wraps={k: own for k, own in circles.items() if k not in angles})

    def check_sizes(self, observation_size: int, action_size: int) -> None:
        """Raise `InputError` unless this task describes data with so many columns."""
        for kind, size, names, space in (
            ("observation", observation_size, self.observation_names, self.observation_space),
            ("action", action_size, self.action_names, self.action_space),
        ):
            for stated in (len(names), space.size if space else 0):
                if stated not in (0, size):
                    raise InputError(
                        f"task {self.name!r} has {stated} {kind} columns, and the data has {size}.\n"
                        "Use the task of the environment that the data came from."
                    )
        sources = [source for pair in self.derived.values() for source in pair]
        bodies = (*self.object_position, *self.effector_position, *self.achieved_goal)
        observed = (*bodies, *self.circles, *self.derived, *sources, *self.rotation_columns, *self.radii)
        for kind, size, columns in (
            ("observation", observation_size, (*observed, *self.physics.observation_columns)),
            ("action", action_size, self.physics.action_columns),
        ):
            for column in columns:
                if isinstance(column, str):
                    raise InputError(
                        f"task {self.name!r} names the column {column!r}, and its columns have no names.\n"
                        f"Give it {kind}_names, or give the column by its number."
                    )
                if not 0 <= column < size:
                    raise InputError(
                        f"task {self.name!r} names column {column}, "
                        f"and the {kind}'s columns are 0 to {size - 1}."
                    )

    def moves(self, obs: Any, next_obs: Any) -> Any:
        """[...]: whether the object moved, for arrays or tensors [..., O]."""
        position = list(self.object_position)
        return (abs(next_obs[..., position] - obs[..., position]) > self.moving_above).any(-1)

    def with_spaces_of(self, other: "Task") -> Self:
        """This task, with `other`'s spaces, columns' names and time limit wherever it states none."""
        names: tuple[str, ...] = (*_SPACES, "observation_names", "action_names", "time_limit")
        names += ("goal_apart", "achieved_goal") if other.goal_apart else ()
        return replace(self, **{name: getattr(self, name) or getattr(other, name) for name in names})

    def with_goal_of(self, other: "Task") -> Self:
        """This task, with what `other` knows of the goal and of the bodies wherever it states nothing."""
        known: dict[str, Any] = {"achieved_goal": self.achieved_goal or other.achieved_goal}
        known["goal_radius"] = other.goal_radius if self.goal_radius is None else self.goal_radius
        if not self.effector_position and self.object_position in ((), other.object_position):
            bodies = ("object_position", "effector_position", "push_distance")
            known |= {name: getattr(self, name) or getattr(other, name) for name in bodies}
            known["moving_above"] = (self if self.object_position else other).moving_above
        return replace(self, **known)

    def to_json(self) -> dict[str, Any]:
        rotations = {name: own for name in _ROTATIONS if (own := getattr(self, name))}
        return self.identity() | rotations | ({"physics": self.physics.to_json()} if self.physics else {})

    def identity(self) -> dict[str, Any]:
        """Its plain fields but the rotations, as JSON values. Stored runs are recognised by this text."""
        plain = {name: getattr(self, name) for name in _plain_fields() if name not in _ROTATIONS}
        for name in ("overruled", "wraps", "goal_apart", "effector_position", "push_distance"):
            if not plain[name]:
                del plain[name]
        if self.goal_radius is None:
            del plain["goal_radius"]
        return plain | {name: plain[name] and plain[name].to_json() for name in _SPACES}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        plain = {name: stored[name] for name in _plain_fields() if name in stored}
        plain.update({name: Space.from_json(plain[name]) for name in _SPACES if plain.get(name)})
        return cls(**plain, physics=Physics(**stored.get("physics", {})))


_SPACES = ("observation_space", "action_space", "goal_space")
_ROTATIONS = ("quaternions", "sine_pairs", "radii")
_BODIES = ("object_position", "effector_position", "achieved_goal")
_OF_COLUMNS = (*_BODIES, "angles", "wraps", "derived", *_ROTATIONS, "physics")


def _plain_fields() -> list[str]:
    return [each.name for each in fields(Task) if each.compare]
