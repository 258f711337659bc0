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

_LEROBOT = ("observation.state", "action")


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
    sep: str = ""
    decimal: str = ""
    encoding: str = "utf-8"
    order: Sequence[str] = field(default=(), init=False, compare=False)

    def __post_init__(self) -> None:
        length = self.episode_length
        if length is not None and not (isinstance(length, Integral) and length >= 1):
            raise InputError(f"--episode-length must be a whole number, at least 1; got {length!r}.")
        if self.one_episode and (self.episode or self.done or length):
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

    def chosen(self, names: Sequence[str]) -> tuple[Columns, Columns]:
        """`obs` and `actions`. Where they are left out, they have D4RL's names, or else LeRobot's."""
        usual = _LEROBOT if {*_LEROBOT} <= {*names} else ("observations", "actions")
        return self.obs or usual[0], self.actions or usual[1]

    def first_columns(self, names: Sequence[str]) -> tuple[str, str]:
        """The first of these names that `obs` chooses, and that `actions` does, or else empty text."""
        obs, action = (
            [name for each in patterns(own) for name in matching(each, names)] for own in self.chosen(names)
        )
        return next(iter(obs), ""), next(iter(action), "")

    def following(self, first: Transitions) -> Self:
        """The layout for a later file, which orders each pattern's columns as the first file did."""
        later = replace(self)
        names = (*first.task.observation_names, *first.task.action_names) if first.task else ()
        object.__setattr__(later, "order", tuple(map(plain, names)))
        return later


def plain(name: str) -> str:
    """Letter case and stray spaces make no difference to a name."""
    return " ".join(name.split()).casefold()


def patterns(columns: Columns) -> list[str]:
    return [each for each in map(plain, columns.split(",") if isinstance(columns, str) else columns) if each]


def matching(pattern: str, names: Sequence[str]) -> list[str]:
    """Only `*` and `?` are special, because names hold brackets: `pos[0]`, `speed [m/s]`."""
    return [name for name in names if fnmatchcase(plain(name), pattern.replace("[", "[[]"))]


def in_natural_order(names: Iterable[Named]) -> list[Named]:
    """With demo_2 before demo_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name)))
