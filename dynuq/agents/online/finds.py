"""What an agent has discovered of its system, carried from one refit to the next."""

from dataclasses import replace

from dynuq.models.dynamics import DynamicsModel
from dynuq.task import Task


def known_task(stated: Task, model: DynamicsModel | None) -> Task:
    """With what the model was trained with, wherever that states nothing."""
    if model is None:
        return stated
    found = model.features
    physics = replace(
        stated.physics,
        mirrors=stated.physics.mirrors or found.physics.mirrors,
        workspace=stated.physics.workspace or found.task.physics.workspace,
    )
    overruled = (*stated.overruled, *found.task.overruled)
    return replace(stated.with_goal_of(found.task), physics=physics, overruled=overruled)


def with_finds(known: Task, found: Task) -> Task:
    """A policy's rows are lopsided, and may hide what earlier ones showed. So an earlier find stays."""
    mirrors = max(found.physics.mirrors, known.physics.mirrors, key=len)
    workspace = found.physics.workspace or known.physics.workspace
    physics = replace(found.physics, mirrors=mirrors, workspace=workspace)
    return replace(found.with_goal_of(known), physics=physics, overruled=known.overruled)
