"""A model's file names the user's functions and never holds them, so they are passed again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from dynuq._support.references import Reference
from dynuq.errors import InputError

Given = str | Callable[..., Any]


class UserFunctions(NamedTuple):
    """Network factories and priors. A file takes the one that it names, or else the first."""

    networks: Sequence[Given] = ()
    priors: Sequence[Given] = ()

    @classmethod
    def of(cls, network: Given | None, prior: Given | None) -> Self:
        return cls(*([] if each is None else [each] for each in (network, prior)))

    def network(self, trained_with: str | None) -> Reference:
        return _chosen(self.networks, trained_with, "network", "factory")

    def prior(self, trained_with: str | None) -> Reference:
        return _chosen(self.priors, trained_with, "prior", "function")


NO_CODE = UserFunctions()


def _chosen(given: Sequence[Given], trained_with: str | None, setting: str, kind: str) -> Reference:
    """`trained_with` is compared and shown, and never imported."""
    if not given:
        raise InputError(
            f"it was trained with the {setting} {trained_with}, and a model's file holds no code.\n"
            f"Pass that {kind} again: --{setting} module:{kind}, or {setting}={kind} in Python."
        )
    references = [Reference.of(each) for each in given]
    return next((each for each in references if each == trained_with), references[0])
