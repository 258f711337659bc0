"""The Task of a simulation that has a dataset, and no environment to ask."""

from dataclasses import replace

from dynuq.errors import warn_of_data
from dynuq.task import Task
from dynuq.tasks.resolve import without_overruled
from dynuq.tasks.screen import screen
from dynuq.transitions import Transitions

_MOST_SCREENED = 50_000  # rows of `starts`; the model's Task has already met all of its training rows


def simulated_task(task: Task, starts: Transitions, learned: tuple[str, ...]) -> Task:
    """A whole Task as far as these sound rows bear it out, and with their spaces where it states none.

    A function is given up only if the model has `learned` one to take its place.
    """
    screened, disagreements = screen(starts[:_MOST_SCREENED], task)
    needed = {"reward", "terminated"} if starts.terminals.any() else {"reward"}
    irreplaceable = (needed & {*screened.overruled}) - {*task.overruled, *learned}
    if irreplaceable:
        cause = " ".join(sentence.partition("\n")[0] for sentence in disagreements)
        disagreements = [f"{cause}\nThe Task's function stays. To follow the data, train a model on it."]
        kept = irreplaceable | {"success", "cost"} if "reward" in irreplaceable else irreplaceable
        screened = without_overruled(replace(task, overruled=tuple({*screened.overruled} - kept)))
    for sentence in disagreements:
        warn_of_data(sentence)
    return screened.with_spaces_of(starts.spaces())
