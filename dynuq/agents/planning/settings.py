"""A planner's settings: the defaults, under the Task's, under those that were given."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any

from dynuq.agents.planning.optimizers import OPTIMIZERS, optimizer_from
from dynuq.errors import InputError, unknown
from dynuq.task import Task

_DEFAULTS = {
    "optimizer": "icem",
    "horizon": 15,
    "penalty": 0.0,
    "particles": 0,
    "final_weight": 1.0,
    "noise_penalty": 0.0,
}
_SEARCH_SIZES = ("candidates", "iterations")  # which mean the same to every optimizer
_WHOLE_NUMBERS = {"horizon": 1, "particles": 0, "seed": 0}  # with the least of each


def merged_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each layer outranks those before it, within the optimizer's settings too. None stands for unset."""
    settings: dict[str, Any] = {}
    for layer in layers:
        given = {name: value for name, value in layer.items() if value is not None}
        if "optimizer" in given:
            given["optimizer"] = _merged_optimizer(settings.get("optimizer", {}), given["optimizer"])
        settings |= given
    return settings


def planning_settings(task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
    """`Planner`'s keywords, complete and checked."""
    if strange := sorted(task.planning.keys() - _DEFAULTS.keys()):
        raise unknown("planning setting", strange[0], _DEFAULTS)
    settings = merged_settings(_DEFAULTS, task.planning, given)
    for name, least in _WHOLE_NUMBERS.items():
        value = settings.get(name, least)
        if not (isinstance(value, Integral) and int(value) >= least):
            raise InputError(f"{name} must be at least {least}, and a whole number; got {value!r}.")
    for name in ("penalty", "noise_penalty", "final_weight"):
        if not (isinstance(settings[name], Real) and 0 <= float(settings[name]) < math.inf):
            raise InputError(f"{name} must be at least 0, and finite; got {settings[name]!r}.")
    return settings | {"optimizer": optimizer_from(settings["optimizer"])}


def _merged_optimizer(earlier: Any, later: Any) -> Any:
    """An object is taken as it is. Another kind of optimizer keeps only the size of the search."""
    if not isinstance(later, str | Mapping):
        return later
    given = {"name": later} if isinstance(later, str) else later
    kept, given = _keywords_of(earlier), {name: value for name, value in given.items() if value is not None}
    if given.get("name", kept.get("name")) != kept.get("name", given.get("name")):
        kept = {name: kept[name] for name in _SEARCH_SIZES if name in kept}
    return kept | given


def _keywords_of(optimizer: Any) -> dict[str, Any]:
    if isinstance(optimizer, Mapping):
        return dict(optimizer)
    names = [name for name, kind in OPTIMIZERS.items() if type(optimizer) is kind]
    return {"name": names[0], **asdict(optimizer)} if names else {}
