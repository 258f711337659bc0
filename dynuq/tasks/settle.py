"""A model's Task is settled once, on its training rows. Everything later reads it from the model."""

from collections.abc import Sequence
from dataclasses import replace

from dynuq.errors import warn_of_data
from dynuq.task import Task
from dynuq.tasks.resolve import overridden, whole
from dynuq.tasks.screen import screen
from dynuq.transitions import Transitions


def settle(parts: Sequence[Transitions], declared: Task, given: str | Task | None = None) -> Task:
    """A whole Task, as far as these sound rows bear it out, and with the angles that they show.

    It warns of whatever they contradict.

    Args:
        declared: The data's, or that of a model which is trained further. Its columns hold.
        given: The caller's, whose functions take the place of the declared ones.
    """
    task = whole(declared)
    if given is not None:
        task = overridden(declared, given).with_rotations_of(Task(""))
        task = replace(task, derived=declared.derived, time_limit=declared.time_limit)
        task = task.with_circles(declared.circles).with_rotations_of(declared)
    for data in parts:
        task, disagreements = screen(data, task)
        for sentence in disagreements:
            warn_of_data(sentence)
        found = data.replace(task=task).circles()
        if found.keys() != task.circles.keys():
            task = task.with_circles(task.circles | found)
    return task
