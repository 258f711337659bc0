"""The built-in Tasks by name. This module needs no simulator."""

from dataclasses import fields, replace
from typing import Any

from dynuq._support.references import load_reference
from dynuq.errors import InputError, unknown
from dynuq.task import Task
from dynuq.tasks.built_in import control as control_tasks
from dynuq.tasks.built_in import fetch as fetch_tasks
from dynuq.tasks.built_in import locomotion as locomotion_tasks
from dynuq.tasks.built_in.slide import NOISY_OBJECT_SLIDE, OBJECT_SLIDE

TASKS = {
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


def complete_task(stored: Task, given: str | Task | None = None) -> Task:
    """A Task with its functions: the one given, or else the built-in Task of the stored one's name.

    What the data has overruled in the stored Task is overruled in the result.
    """
    if given is not None:
        task = get_task(given).with_spaces_of(stored)
        return without_overruled(replace(task, overruled=(*task.overruled, *stored.overruled)))
    if stored.name not in ENV_IDS:
        return stored
    known = TASKS[ENV_IDS[stored.name]]
    unstored = [each.name for each in fields(Task) if not each.compare]
    filled = {name: getattr(stored, name) or getattr(known, name) for name in unstored}
    return without_overruled(replace(stored.with_spaces_of(known), **filled))


def without_overruled(task: Task) -> Task:
    """Without the built-in functions that the data has overruled. A user's own may differ on purpose."""
    dropped: dict[str, Any] = {name: None for name in task.overruled if is_built_in(task, name)}
    return replace(task, **dropped)


def is_built_in(task: Task, function: str) -> bool:
    own = getattr(task, function)
    return callable(own) and any(own == getattr(known, function) for known in TASKS.values())
