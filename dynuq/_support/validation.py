"""Values from users, checked against type annotations by pydantic."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from dynuq.errors import InputError, unknown

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NonNegative = Annotated[Finite, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[Sequence[str], BeforeValidator(lambda names: tuple(map(str, names)))]


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as that type, such as a tuple of ints for a list of NumPy's."""
    try:
        return _adapter(annotation).validate_python((value,))[0]
    except TypeError:
        raise InputError(f"{name} must be a list; got {value!r}.") from None
    except ValidationError as error:
        raise _in_words(name, value, error) from None


def check_fields(instance: Any, prefix: str = "") -> None:
    """For a dataclass's `__post_init__`. Each field is checked, and replaced by its value as that type."""
    hints = _hints(instance.__class__)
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


def _in_words(name: str, value: Any, error: ValidationError) -> InputError:
    """Of the first wrong item. A union gives several errors for it, one for each of its types."""
    errors = [each for each in error.errors() if each["input"] is error.errors()[0]["input"]]
    if isinstance(own := errors[0].get("ctx", {}).get("error"), InputError):  # from a nested dataclass
        return own
    if errors[0]["type"] == "unexpected_keyword_argument":
        return InputError(f"{name} has no setting {errors[0]['loc'][-1]!r}.")
    subject = name if errors[0]["input"] is value else f"each item of {name}"
    demands = dict.fromkeys(
        each["msg"].partition(", unable")[0].removeprefix("Input should be ") for each in errors
    )
    return InputError(f"{subject} must be {' or '.join(demands)}; got {errors[0]['input']!r}.")


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    """Of a tuple of one, since pydantic takes no configuration for a dataclass itself."""
    annotation = Any if annotation is inspect.Parameter.empty else annotation
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True, extra="forbid"))


@cache
def _hints(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)
