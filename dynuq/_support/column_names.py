"""Columns that a user gives by name. A name stays as it is until the names of all columns are known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, WrapValidator

from dynuq.errors import InputError, unknown


def _number_or_name(value: Any, as_number: Callable[[Any], int]) -> Any:
    return value if isinstance(value, str) and not value.lstrip("-").isdigit() else as_number(value)


def as_tuple(columns: Any) -> tuple:
    """A name alone is one column, and not one for each letter."""
    return (columns,) if isinstance(columns, str) else tuple(columns)


def groups_of(size: int, words: str, example: str) -> BeforeValidator:
    def check(groups: Any) -> tuple:
        if not all(
            hasattr(own, "__len__") and not isinstance(own, str) and len(own) == size for own in groups
        ):
            raise InputError(f"each of these rotations needs {words}, as in {example}; got {groups!r}.")
        return tuple(map(tuple, groups))

    return BeforeValidator(check)


Column = Annotated[int, WrapValidator(_number_or_name)]
Columns = Annotated[Sequence[Column], BeforeValidator(as_tuple)]

_OF_ACTIONS = ("action", "swap_actions")


def numbered(value: Any, names: Sequence[str], action_names: Sequence[str] = ()) -> Any:
    """A column, or containers and dataclasses of columns, with numbers in place of names."""
    if isinstance(value, str) and names:
        if value not in names:
            raise unknown("column", value, names)
        if names.count(value) > 1:
            raise InputError(f"several columns are called {value!r}.\nGive this one by its number.")
        return names.index(value)
    if isinstance(value, Mapping):
        return {numbered(key, names): numbered(own, names) for key, own in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(numbered(own, names, action_names) for own in value)
    if is_dataclass(value) and not isinstance(value, type):
        old = {each.name: getattr(value, each.name) for each in fields(value) if each.compare}
        new = {
            name: numbered(own, action_names if name in _OF_ACTIONS else names, action_names)
            for name, own in old.items()
        }
        return value if new == old else replace(value, **new)
    return value
