"""Values from users, checked against type annotations by pydantic."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dynuq.errors import InputError, unknown

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as that type, such as a tuple of ints for a list of NumPy's."""
    try:
        return _adapter(annotation).validate_python((value,))[0]
    except ValidationError as error:
        demands = dict.fromkeys(each["msg"].removeprefix("Input should be ") for each in error.errors())
        raise InputError(f"{name} must be {' or '.join(demands)}; got {value!r}.") from None


def check_fields(instance: Any, prefix: str = "") -> None:
    """For a dataclass's `__post_init__`. Each field is checked, and replaced by its value as that type."""
    hints = _hints(type(instance))
    for name in (each.name for each in fields(instance)):
        object.__setattr__(instance, name, checked(prefix + name, getattr(instance, name), hints[name]))


def checked_keywords(given: Mapping[str, Any], kind: str, *takers: Callable[..., Any]) -> dict[str, Any]:
    """Each must be a parameter of one of these functions or classes. The first that has it gives its type."""
    known: dict[str, Any] = {}
    for taker in reversed(takers):
        parameters = inspect.signature(taker, eval_str=True).parameters.values()
        known |= {each.name: each.annotation for each in parameters if each.kind is not each.VAR_KEYWORD}
    if strange := [name for name in given if name not in known]:
        raise unknown(kind, strange[0], (name for name in known if not name.startswith("_")))
    return {name: checked(name, value, known[name]) for name, value in given.items()}


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    """Of a tuple of one, since pydantic takes no configuration for a dataclass itself."""
    annotation = Any if annotation is inspect.Parameter.empty else annotation
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)
