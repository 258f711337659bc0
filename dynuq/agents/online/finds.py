"""What an agent has discovered of its system, carried from one refit to the next."""

from dataclasses import replace

from dynuq.discovery.discover import confirmed_mirrors, discover
from dynuq.models.dynamics import DynamicsModel
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.transitions import Transitions

_MANY_MOVES = 300  # rows; an agent that moves the object so often has the right effector


def known_task(stated: Task, model: DynamicsModel | None) -> Task:
    """With what the model was trained with, wherever that states nothing."""
    if model is None:
        return stated
    own = model.features
    found = Physics(
        mirrors=own.physics.mirrors, periods=own.physics.periods, workspace=own.task.physics.workspace
    )
    return replace(
        stated.with_goal_of(own.task),
        physics=stated.physics.with_findings(found),
        overruled=(*stated.overruled, *own.task.overruled),
    )


def finds_new_angles(task: Task, model: DynamicsModel) -> bool:
    """Whether a column has turned out to be an angle. The model's weights take it for a plain number."""
    return model.config.get("physics", True) and bool(
        task.physics.periods.keys() - model.features.physics.periods.keys()
    )


def rediscovered(stated: Task, known: Task, data: Transitions) -> Task:
    """`discover`, with earlier finds that a policy's lopsided rows may hide. Mirrors must still hold."""
    start = replace(known, physics=stated.physics, push_distance=stated.push_distance)
    moves = known.moves(data.observations, data.next_observations).sum()
    if moves < _MANY_MOVES:  # a few touches may mislead
        start = replace(start, effector_position=stated.effector_position)
    task = discover(data.replace(task=start)).with_goal_of(known)
    physics = task.physics.with_findings(
        Physics(periods=known.physics.periods, workspace=known.physics.workspace)
    )
    if not task.effector_position:  # an agent goes where no row has been, and a wall may stand there
        physics = replace(physics, ignored=stated.physics.ignored)
    if len(known.physics.mirrors) > len(physics.mirrors):
        earlier = replace(task, physics=replace(physics, mirrors=known.physics.mirrors))
        if len(mirrors := confirmed_mirrors(earlier, data.sound().with_known_next())) > len(physics.mirrors):
            physics = replace(physics, mirrors=()).with_findings(Physics(mirrors=mirrors))
    return replace(task, physics=physics)
