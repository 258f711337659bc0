"""Whether some data, or an environment, is of the system that a model's features describe."""

from typing import Any

from dynuq.errors import InputError, warn_of_data
from dynuq.migrations.tasks import present_name
from dynuq.models.components.features import NO_TASK, Features
from dynuq.time_step import TimeStep, steps_differ
from dynuq.transitions import Transitions


def check_data(features: Features, data: Transitions, role: str = "the data") -> None:
    """Raise `InputError` unless `data` could come from the same environment."""
    check_columns(features, data, role)
    check_actions(features, data.actions, f"{role} has")


def check_columns(features: Features, data: Transitions, role: str) -> None:
    """`check_data`, without a look at the values."""
    check_origin(
        features, role, (data.task or NO_TASK).name, data.observations.shape[1], data.actions.shape[1]
    )
    check_time_step(features, data.time_step, role)
    ours, theirs = (
        [name.casefold() for name in (*task.observation_names, *task.action_names)]
        for task in (features.task, data.task or NO_TASK)
    )
    if len(ours) != len(theirs) or ours == theirs:
        return
    fix = f"Convert it with: {', '.join((*features.task.observation_names, *features.task.action_names))}."
    if sorted(ours) == sorted(theirs):
        raise InputError(f"{role} has the model's columns in another order.\n{fix}")
    for own, other in zip(ours, theirs, strict=True):
        if own != other and other in ours:
            raise InputError(f"{role} has the column {other!r} where the model has {own!r}.\n{fix}")
    if not features.task.name:  # a user's own Task may well rename the columns of a log
        warn_of_data(f"{role} has other columns than the model: {', '.join(theirs)}.\n{fix}")


def check_time_step(features: Features, time_step: TimeStep | None, role: str) -> None:
    if steps_differ(features.time_step, time_step):
        raise InputError(
            f"{role} has a time step of {time_step}, and the model of {features.time_step}.\n"
            "Train a model at that step, or lengthen a log's step with convert's --every."
        )


def check_actions(features: Features, actions: Any, subject: str) -> None:
    """A discrete action that is not among the choices would be one-hot encoded as none of them."""
    if space := features.discrete_actions:
        wrong = (actions < space.low[0]) | (actions > space.high[0]) | (actions * 1 % 1 != 0)
        if wrong.any():
            raise InputError(
                f"{subject} the action {actions[wrong][0].item():g}, and the actions are the whole "
                f"numbers from {space.low[0]} to {space.high[0]}.\nStable-Baselines3 ignores where a "
                "Discrete space starts, so wrap such an environment to start at 0."
            )


def check_origin(features: Features, role: str, name: str, observation_size: int, action_size: int) -> None:
    ours = (features.task.name, features.observation_size, features.action_size)
    theirs = (name, observation_size, action_size)
    known = map(present_name, ("", features.source, features.task.name))
    if ours[1:] != theirs[1:] or (features.source and present_name(name) not in known):
        raise InputError(
            f"{role} ({_describe(*theirs)}) does not match the model ({_describe(*ours)}).\n"
            "Use the environment that the model is trained on, or train a model on this one."
        )


def _describe(name: str, observation_size: int, action_size: int) -> str:
    return f"{name + ', ' if name else ''}{observation_size} observation and {action_size} action columns"
