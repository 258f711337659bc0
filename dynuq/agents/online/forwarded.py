"""Attributes that an agent shows, and that belong to one of its parts."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Forwarded(Generic[T]):
    """With `dynamics = Forwarded("learner", "model")`, `agent.dynamics` is `agent.learner.model`."""

    def __init__(self, part: str, name: str) -> None:
        self.part, self.name = part, name

    def __get__(self, holder: Any, kind: type | None = None) -> T:
        if holder is None:
            return self  # type: ignore[return-value]
        return getattr(getattr(holder, self.part), self.name)

    def __set__(self, holder: Any, value: T) -> None:
        setattr(getattr(holder, self.part), self.name, value)


def forwarded_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if isinstance(getattr(kind, name), Forwarded)]
