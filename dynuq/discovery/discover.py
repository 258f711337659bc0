"""`discover`: from transitions to a Task."""

from dataclasses import replace

from dynuq.discovery.bodies import contact_physics, with_bodies
from dynuq.discovery.columns import achieved_goal, derived_columns
from dynuq.discovery.handling import push_distance
from dynuq.errors import InputError
from dynuq.models.components.features import NO_TASK
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.tasks.resolve import whole
from dynuq.transitions import Transitions

LEAST_ROWS = 500


def discover(data: Transitions) -> Task:
    """The data's Task, with what the rows show wherever that states nothing."""
    if not isinstance(data, Transitions):
        raise InputError("discover takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    task = whole(data.task or NO_TASK)
    data = data.sound().with_known_next()
    task = task.with_circles(data.circles())
    if len(data) < LEAST_ROWS:
        return task
    task = replace(task, achieved_goal=task.achieved_goal or achieved_goal(data))
    kept = {*task.achieved_goal, *task.object_position, *task.effector_position, *task.circles}
    task = with_bodies(replace(task, derived=task.derived or derived_columns(data, kept)), data)
    stated = {name: value for name, value in vars(task.physics).items() if value}
    task = replace(task, physics=Physics(**vars(contact_physics(task, data)) | stated))
    return replace(task, push_distance=task.push_distance or push_distance(task, data))
