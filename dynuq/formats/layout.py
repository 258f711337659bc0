"""What a user says about a file that does not describe itself."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from numbers import Integral
from typing import Self, TypeVar

from dynuq.errors import InputError, unknown
from dynuq.transitions import Transitions

Named = TypeVar("Named")
Columns = str | Sequence[str]
"""Names or patterns such as `pos*`: a list, or one text with commas between."""

_LEROBOT_STATES = ("observation.state", "observation.environment_state")
_DATE_ORDERS = ("dmy", "mdy", "ymd")


@dataclass(frozen=True)
class Layout:
    """The options of `dynuq convert`. In a file of arrays, keys take the place of columns."""

    obs: Columns = ()
    actions: Columns = ()
    next_obs: Columns = ()
    reward: str = ""
    terminal: str = ""
    timeout: str = ""
    done: str = ""
    episode: str = ""
    time: str = ""
    action_first: bool = False
    episode_length: int | None = None
    one_episode: bool = False
    envs: int | None = None
    time_axis: int | None = None
    date_order: str = ""
    sep: str = ""
    decimal: str = ""
    encoding: str = "utf-8"
    order: Sequence[str] = field(default=(), init=False, compare=False)

    def __post_init__(self) -> None:
        for option, value, least in (
            ("--episode-length", self.episode_length, 1),
            ("--envs", self.envs, 1),
            ("--time-axis", self.time_axis, 0),
        ):
            if value is not None and not (isinstance(value, Integral) and value >= least):
                raise InputError(f"{option} must be a whole number, at least {least}; got {value!r}.")
        if self.date_order and self.date_order not in _DATE_ORDERS:
            raise unknown("date order", self.date_order, _DATE_ORDERS)
        if self.one_episode and (self.episode or self.done or self.episode_length):
            raise InputError(
                "--one-episode contradicts --episode, --done and --episode-length. Give one of them."
            )
        if self.decimal not in ("", ".", ","):
            raise unknown("decimal mark", self.decimal, [".", ","])
        object.__setattr__(self, "sep", {"tab": "\t", r"\t": "\t", "space": " "}.get(self.sep, self.sep))
        if len(self.sep) > 1 or self.sep in {*'"\r\n'}:
            raise InputError(f"--sep takes one character, or tab or space; got {self.sep!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "cp1252", "latin-1"]) from None

    @property
    def without_actions(self) -> bool:
        return patterns(self.actions) == ["none"]

    @property
    def without_clock(self) -> bool:
        return plain(self.time) == "none"

    def chosen(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """The patterns of `obs` and `actions`. Left out, they are D4RL's names, or else LeRobot's."""
        states = lerobot_states(names)
        obs = patterns(self.obs or states or "observations")
        if self.actions:
            return obs, [] if self.without_actions else patterns(self.actions)
        usual = "action" if states else "actions"
        return obs, [usual] if matching(usual, names) else []

    def named(self) -> list[str]:
        """The patterns of all the options that name columns."""
        single = [self.reward, self.terminal, self.timeout, self.done, self.episode, self.time]
        options = (self.obs, self.actions, self.next_obs, single)
        return [each for columns in options for each in patterns(columns) if each != "none"]

    def first_columns(self, names: Sequence[str]) -> tuple[str, str]:
        """The first of these names that `obs` chooses, and that `actions` does, or else empty text."""
        obs, action = (all_matching(own, names) for own in self.chosen(names))
        return next(iter(obs), ""), next(iter(action), "")

    def following(self, first: Transitions) -> Self:
        """The layout for a later file, which orders each pattern's columns as the first file did."""
        later = replace(self)
        names = (*first.task.observation_names, *first.task.action_names) if first.task else ()
        object.__setattr__(later, "order", tuple(map(plain, names)))
        return later


def lerobot_states(names: Sequence[str]) -> list[str]:
    """LeRobot keeps the robot's state and that of the objects apart."""
    return [name for name in _LEROBOT_STATES if name in names]


def plain(name: str) -> str:
    """Letter case and stray spaces make no difference to a name."""
    return " ".join(name.split()).casefold()


def patterns(columns: Columns) -> list[str]:
    return [each for each in map(plain, columns.split(",") if isinstance(columns, str) else columns) if each]


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """Only `*` and `?` are special, because names hold brackets: `pos[0]`, `speed [m/s]`."""
    return [name for name in names if fnmatchcase(plain(name), pattern.replace("[", "[[]"))]


def all_matching(wanted: Iterable[str], names: Sequence[str]) -> list[str]:
    return [*dict.fromkeys(name for pattern in wanted for name in matching(pattern, names))]


def in_natural_order(names: Iterable[Named]) -> list[Named]:
    """With demo_2 before demo_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)))
