"""The Task of a simulation that has a dataset, and no environment to ask."""

from dataclasses import replace

from dynuq.errors import warn_of_data
from dynuq.models.base import Model
from dynuq.task import Task
from dynuq.tasks.resolve import complete_task
from dynuq.tasks.screen import screen
from dynuq.transitions import Transitions

_MOST_SCREENED = 50_000  # rows of `starts`; the model's Task has already met all of its training rows


def task_for(model: Model, starts: Transitions, given: str | Task | None) -> Task:
    """As far as these sound rows bear it out. A model does without a function only if it has learned one."""
    stored = model.features.task
    screened, disagreements = screen(starts[:_MOST_SCREENED], stored, given)
    needed = {"reward"} | ({"terminated"} if starts.terminals.any() else set())
    if stuck := (needed & {*screened.overruled}) - {*stored.overruled, *model.learned}:
        cause = " ".join(sentence.partition("\n")[0] for sentence in disagreements)
        warn_of_data(f"{cause}\nThe Task's function stays. To follow the data, train a model on it.")
        lifted = {*stuck, *(("success", "cost") if "reward" in stuck else ())}
        screened = replace(stored, overruled=[name for name in screened.overruled if name not in lifted])
    else:
        for sentence in disagreements:
            warn_of_data(sentence)
    return complete_task(screened, given).with_spaces_of(starts.spaces())
