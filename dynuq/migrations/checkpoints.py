"""Checkpoints of trainings that earlier releases began. Such a training goes on as it began."""

from collections.abc import Mapping
from typing import Any


def upgraded(header: Mapping[str, Any]) -> dict[str, Any]:
    """The header, with what its release did differently.

    `settings` replace those of the training. With `declared_only`, no angles are found in the data, and a
    model with a history has no mirrors.
    """
    version, recipe, settings = header["format_version"], dict(header["recipe"]), dict[str, Any]()
    if version < 3:
        settings = {"optimizer": "adam"}
    if version == 1:
        settings |= {"robust": False, "physics": False}
        recipe.pop("values of calibrate", None)  # it was off by default, and only follows the training
    return {**header, "recipe": recipe, "settings": settings, "declared_only": version < 3}
