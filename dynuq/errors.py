"""What dynuq raises and warns."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in the caller's data, files or options. The message names the cause and the fix."""


class DivergenceError(RuntimeError):
    """Training blew up before it had any usable weights."""


class DivergenceWarning(RuntimeWarning):
    """Part of a training blew up, and the model is what was left."""


class DataWarning(UserWarning):
    """Something in the data would mislead a training or a score. The message says what was done about it."""


def warn_of_data(message: str) -> None:
    warn_caller(DataWarning(message))


def warn_caller(warning: Warning) -> None:
    """Warn at the line of the user's program that called dynuq, however deep the cause lies."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("dynuq", "torch", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


@contextmanager
def noted(note: str) -> Iterator[None]:
    """Around a call of the user's code. Its errors stay as they are, and end with the note."""
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest of them."""
    choices = list(choices)
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint}\nChoose from: {', '.join(choices)}.")
