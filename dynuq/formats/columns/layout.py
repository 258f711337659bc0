"""What a user says about a file that does not describe itself, and how that matches the file's names."""

# ruff: noqa: RUF009  # `_option` makes a field

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from dynuq._support.validation import Count, Natural, check_fields
from dynuq.errors import InputError, unknown

LEROBOT_STATES = ("observation.state", "observation.environment_state")  # the robot's, and the objects'


def plain(name: str) -> str:
    """Letter case and stray spaces make no difference to a name."""
    return " ".join(name.split()).casefold()


def as_patterns(columns: str | Iterable[str]) -> tuple[str, ...]:
    """Names or patterns such as `pos*` come as a list, or as one text with commas between."""
    given = columns.split(",") if isinstance(columns, str) else map(str, columns)
    return tuple(filter(None, map(plain, given)))


def matching(names: Sequence[str], *patterns: str) -> list[str]:
    """In the patterns' order. Only `*` and `?` are special, because names hold brackets: `speed [m/s]`."""
    escaped = (pattern.replace("[", "[[]") for pattern in patterns)
    return [*dict.fromkeys(name for each in escaped for name in names if fnmatchcase(plain(name), each))]


def natural_order(name: object) -> str:
    """A key for sorting, with demo_2 before demo_10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name))


def _option(default: Any, metavar: str | None, help: str) -> Any:
    return field(default=default, metadata={"metavar": metavar, "help": help})


Patterns = Annotated[tuple[str, ...], BeforeValidator(as_patterns)]
Pattern = Annotated[str, AfterValidator(plain)]


@dataclass(frozen=True)
class Layout:
    """The options of `read` and of `dynuq convert`. In a file of arrays, keys take the place of columns."""

    obs: Patterns = _option((), "COLS", "The state's columns, by name or pattern: 'pos*,vel*'.")
    actions: Patterns = _option((), "COLS", "The action's columns, or none for a system without input.")
    next_obs: Patterns = _option((), "COLS", "The next state's. By default the next row holds it.")
    reward: Pattern = _option("", "COL", "The reward.")
    episode: Pattern = _option("", "COL", "A column that changes where a new episode starts.")
    done: Pattern = _option("", "COL", "A column that is true in each episode's last row.")
    terminal: Pattern = _option("", "COL", "True where the environment ended an episode.")
    timeout: Pattern = _option("", "COL", "True where an episode was cut short.")
    episode_length: Count | None = _option(None, "N", "An episode also ends after so many rows.")
    one_episode: bool = _option(False, None, "Each file is one episode.")
    envs: Count | None = _option(None, "N", "The rows are of N environments that take turns.")
    time: Pattern = _option("", "COL", "The clock, if it has no usual name, or none to do without.")
    date_order: Literal["dmy", "mdy", "ymd", ""] = _option("", "dmy|mdy|ymd", "Where the dates leave doubt.")
    time_axis: Natural | None = _option(None, "N", "The states' axis of time, where an array leaves doubt.")
    action_first: bool = _option(False, None, "Each row's action led to its state, and does not follow it.")
    sep: str = _option("", None, "Between cells, if not a comma, a semicolon or a tab.")
    decimal: Literal[".", ",", ""] = _option("", None, "The decimal mark, where the numbers leave doubt.")
    encoding: str = _option("utf-8", None, "Of a CSV file, if it is not UTF-8.")

    def __post_init__(self) -> None:
        check_fields(self)
        if self.one_episode and (self.episode or self.done or self.episode_length):
            raise InputError("--one-episode contradicts --episode, --done and --episode-length. Give one.")
        object.__setattr__(self, "sep", {"tab": "\t", r"\t": "\t", "space": " "}.get(self.sep, self.sep))
        if len(self.sep) > 1 or self.sep in {*'"\r\n'}:
            raise InputError(f"--sep takes one character, or tab or space; got {self.sep!r}.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise unknown("encoding", self.encoding, ["utf-8", "utf-16", "cp1252", "latin-1"]) from None

    @property
    def without_actions(self) -> bool:
        return self.actions == ("none",)

    def obs_patterns(self, names: Sequence[str] = ()) -> list[str]:
        """If the option is left out, they are LeRobot's names in a file that has them, and else D4RL's."""
        return [*self.obs] or matching(names, *LEROBOT_STATES) or ["observations"]

    def action_patterns(self, names: Sequence[str] = ()) -> list[str]:
        if self.actions:
            return [] if self.without_actions else [*self.actions]
        usual = "action" if matching(names, *LEROBOT_STATES) else "actions"
        return [usual] if matching(names, usual) else []

    def input_patterns(self, names: Sequence[str] = ()) -> list[str]:
        return self.obs_patterns(names) + self.action_patterns(names)

    def given_patterns(self) -> list[str]:
        """Of all the options that name columns."""
        single = (self.reward, self.terminal, self.timeout, self.done, self.episode, self.time)
        return [
            each for each in (*self.obs, *self.actions, *self.next_obs, *single) if each not in ("", "none")
        ]
