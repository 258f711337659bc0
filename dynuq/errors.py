"""What dynuq raises and warns."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in the caller's data, files or options. The message names the cause and the fix."""


class DivergenceError(RuntimeError):
    """Training blew up before it had any usable weights."""


class DivergenceWarning(RuntimeWarning):
    """Part of a training blew up, and the model is what was left."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest of them."""
    choices = list(choices)
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint}\nChoose from: {', '.join(choices)}.")
