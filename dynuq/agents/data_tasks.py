"""The Task of a simulation that has a dataset, and no environment to ask."""

import math
from dataclasses import replace

import numpy as np

from dynuq.envs.screening import screen
from dynuq.envs.tasks import complete_task
from dynuq.errors import warn_of_data
from dynuq.models.interface import Model
from dynuq.task import Space, Task
from dynuq.transitions import Transitions

_MOST_SCREENED = 50_000  # rows of `starts`; the model's Task has already met all of its training rows


def task_for(model: Model, starts: Transitions, given: str | Task | None) -> Task:
    """As far as `starts` bears it out. A model can do without a function only if it has learned its own."""
    stored = model.features.task
    _, screened, disagreements = screen(starts[:_MOST_SCREENED], stored, given)
    needed = {"reward"} | ({"terminated"} if starts.terminals.any() else set())
    if stuck := (needed & {*screened.overruled}) - {*stored.overruled, *model.learned}:
        cause = " ".join(sentence.partition("\n")[0] for sentence in disagreements)
        warn_of_data(f"{cause}\nThe Task's function stays. To follow the data, train a model on it.")
        lifted = {*stuck, *(("success", "cost") if "reward" in stuck else ())}
        screened = replace(stored, overruled=[name for name in screened.overruled if name not in lifted])
    else:
        for sentence in disagreements:
            warn_of_data(sentence)
    return complete_task(screened, given).with_spaces_of(spaces_of(starts))


def spaces_of(data: Transitions) -> Task:
    """The data's own Task's spaces, or else what the data shows: actions stay within those seen."""

    def unbounded(array: np.ndarray) -> Space:
        dtype = np.promote_types(array.dtype, np.float32)
        return Space((-math.inf,) * array.shape[1], (math.inf,) * array.shape[1], str(dtype))

    discrete = data.actions.dtype.kind != "f" and data.actions.shape[1] == 1
    bounds = (tuple(extreme(data.actions, axis=0).tolist()) for extreme in (np.min, np.max))
    seen = Task(
        "",
        observation_space=unbounded(data.observations),
        action_space=Space(next(bounds), next(bounds), "int64" if discrete else "float32", discrete),
        goal_space=None if data.desired_goals is None else unbounded(data.desired_goals),
        time_limit=int(np.diff(data.episode_ends(), prepend=0).max()),
    )
    return data.task.with_spaces_of(seen) if data.task else seen
