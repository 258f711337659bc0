"""A model's file names the user's functions and never holds them, so they are passed again."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dynuq._support.references import Reference
from dynuq.errors import InputError

Given = str | Callable[..., Any] | None


class UserFunctions(NamedTuple):
    network: Given = None
    prior: Given = None


NO_CODE = UserFunctions()


def passed_again(given: Given, trained_with: str | None, setting: str, kind: str) -> Any:
    """The function itself. `trained_with` is shown, and never imported."""
    if given is None:
        raise InputError(
            f"it was trained with the {setting} {trained_with}, and a model's file holds no code.\n"
            f"Pass that {kind} again: --{setting} module:{kind}, or {setting}={kind} in Python."
        )
    return Reference.of(given).target
