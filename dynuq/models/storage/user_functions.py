"""A model's file names the user's functions and never holds them, so they are passed again."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

from dynuq._support.references import Reference
from dynuq.errors import InputError

Given = str | Callable[..., Any]


class UserFunctions(NamedTuple):
    network: Any = None
    prior: Any = None

    @classmethod
    def of(cls, network: Given | None, prior: Given | None) -> Self:
        return cls(network, prior)


NO_CODE = UserFunctions()


def passed_again(given: Given | None, trained_with: str | None, setting: str, kind: str) -> Any:
    """The function itself. `trained_with` is shown, and never imported."""
    if isinstance(given, tuple | list):
        given = given[0] if given else None
    if given is None:
        raise InputError(
            f"it was trained with the {setting} {trained_with}, and a model's file holds no code.\n"
            f"Pass that {kind} again: --{setting} module:{kind}, or {setting}={kind} in Python."
        )
    return Reference.of(given).target
