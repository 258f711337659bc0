"""A planner's settings: the defaults, under the Task's, under those that were given."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from dynuq._support.validation import Count, Natural, NonNegative, checked_keywords
from dynuq.agents.planning.optimizers import OPTIMIZERS, optimizer_from
from dynuq.task import Task

_SEARCH_SIZES = ("candidates", "iterations")  # which mean the same to every optimizer


@dataclass(frozen=True)
class PlanningSettings:
    """Those that a Task may give. `Planner` describes them."""

    optimizer: Any = "icem"
    horizon: Count = 15
    penalty: NonNegative = 0.0
    particles: Natural = 0
    final_weight: NonNegative = 1.0
    noise_penalty: NonNegative = 0.0


def merged_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each layer outranks those before it, within the optimizer's settings too. None stands for unset."""
    settings: dict[str, Any] = {}
    for layer in layers:
        given = {name: value for name, value in layer.items() if value is not None}
        if "optimizer" in given:
            given["optimizer"] = _merged_optimizer(settings.get("optimizer", {}), given["optimizer"])
        settings |= given
    return settings


def planning_settings(task: Task, given: Mapping[str, Any]) -> PlanningSettings:
    """Complete and checked, from `Planner`'s keywords."""
    defaults = asdict(PlanningSettings())
    merged = merged_settings(defaults, task.planning, {name: given.get(name) for name in defaults})
    settings = PlanningSettings(**checked_keywords(merged, "planning setting", PlanningSettings))
    return replace(settings, optimizer=optimizer_from(settings.optimizer))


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
