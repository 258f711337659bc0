"""From a name, or from a stored Task, to a whole one. Files hold no functions, so this puts them back."""

from dataclasses import fields, replace
from typing import Any

from dynuq._support.references import load_reference
from dynuq.errors import InputError, unknown
from dynuq.task import Task
from dynuq.tasks.built_in import (
    control as control_tasks,
    fetch as fetch_tasks,
    locomotion as locomotion_tasks,
)
from dynuq.tasks.built_in.agent_settings import AGENT_SETTINGS
from dynuq.tasks.built_in.slide import NOISY_OBJECT_SLIDE, OBJECT_SLIDE

_DESCRIBED = {
    "dynuq/ObjectSlide-v0": OBJECT_SLIDE,
    "dynuq/NoisyObjectSlide-v0": NOISY_OBJECT_SLIDE,
    "FetchPickAndPlace-v4": fetch_tasks.FETCH_PICK_AND_PLACE,
    "FetchPush-v4": fetch_tasks.FETCH_PUSH,
    "FetchReach-v4": fetch_tasks.FETCH_REACH,
    "FetchSlide-v4": fetch_tasks.FETCH_SLIDE,
    "Pendulum-v1": control_tasks.PENDULUM,
    "CartPole-v1": control_tasks.CART_POLE,
    "InvertedPendulum-v5": control_tasks.INVERTED_PENDULUM,
    "Hopper-v5": locomotion_tasks.HOPPER,
    "HalfCheetah-v5": locomotion_tasks.HALF_CHEETAH,
    "Walker2d-v5": locomotion_tasks.WALKER,
    "Ant-v5": locomotion_tasks.ANT,
    "Humanoid-v5": locomotion_tasks.HUMANOID,
}
TASKS = {key: replace(task, **AGENT_SETTINGS.get(task.name, {})) for key, task in _DESCRIBED.items()}
"""By Gymnasium id."""

ENV_IDS = {task.name: env_id for env_id, task in TASKS.items()}


def get_task(task: str | Task) -> Task:
    """The Task that a built-in name, its Gymnasium id or a `module:attribute` stands for."""
    if isinstance(task, Task):
        return task
    if ":" in task:
        found = load_reference(task)
        if not isinstance(found, Task):
            raise InputError(f"{task} is a {type(found).__name__}, and must be a dynuq.Task.")
        return found
    if (env_id := ENV_IDS.get(task, task)) not in TASKS:
        raise unknown("task", task, [*ENV_IDS, "module:attribute"])
    return TASKS[env_id]


def whole(stored: Task) -> Task:
    """With all that a file does not hold, from the built-in Task of its name. What is overruled stays out."""
    if stored.name not in ENV_IDS:
        return stored
    known = TASKS[ENV_IDS[stored.name]]
    unstored = [each.name for each in fields(Task) if not each.compare]
    filled = {name: getattr(stored, name) or getattr(known, name) for name in unstored}
    return without_overruled(replace(stored.with_spaces_of(known), **filled))


def overridden(task: Task, given: str | Task | None) -> Task:
    """The caller's Task if there is one, with the spaces of `task` and what the data has overruled in it."""
    if given is None:
        return task
    own = get_task(given).with_spaces_of(task)
    return without_overruled(replace(own, overruled=(*own.overruled, *task.overruled)))


def without_overruled(task: Task) -> Task:
    """Without the built-in functions that the data has overruled. A user's own may differ on purpose."""
    dropped: dict[str, Any] = {name: None for name in task.overruled if is_built_in(task, name)}
    return replace(task, **dropped)


def is_built_in(task: Task, function: str) -> bool:
    own = getattr(task, function)
    return callable(own) and any(own == getattr(known, function) for known in TASKS.values())
