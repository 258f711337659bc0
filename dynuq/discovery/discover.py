"""`discover`: from transitions to a Task."""

from dataclasses import replace

from dynuq._support.devices import cpu_by_default
from dynuq.discovery.bodies import contact_physics, with_bodies
from dynuq.discovery.columns import achieved_goal, derived_columns
from dynuq.discovery.evidence import Evidence
from dynuq.discovery.handling import push_distance
from dynuq.discovery.ignored import find_ignored
from dynuq.discovery.mirrors import find_mirrors
from dynuq.errors import InputError
from dynuq.evaluation.data_checks.excitation import poor_actions
from dynuq.evaluation.data_checks.symmetries import drop_false_claims
from dynuq.models.components.features import NO_TASK, Features
from dynuq.physics import Physics
from dynuq.task import Task
from dynuq.tasks.resolve import whole
from dynuq.transitions import Transitions

LEAST_ROWS = 500
_MOST_ROWS = 200_000


def discover(data: Transitions) -> Task:
    """The data's Task, with what the rows show wherever that states nothing.

    It looks for angles, derived columns, the achieved goal, the object and the effector that moves it, length
    scales, a workspace, mirrors and ignored columns. It keeps what the rows bear out, which takes a few
    seconds. In fewer than 500 rows it finds only angles.
    """
    if not isinstance(data, Transitions):
        raise InputError("discover takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    data = data.sound().with_known_next()
    task = whole(data.task or NO_TASK).with_circles(data.circles())
    return with_symmetries(with_columns(task, data), data)


def with_columns(task: Task, data: Transitions) -> Task:
    """With the parts that its columns play in these sound rows, and the lengths that follow from those."""
    if len(data := data[-_MOST_ROWS:]) < LEAST_ROWS:
        return task
    task = replace(task, achieved_goal=task.achieved_goal or achieved_goal(data))
    kept = {*task.achieved_goal, *task.object_position, *task.effector_position, *task.circles}
    task = with_bodies(replace(task, derived=task.derived or derived_columns(data, kept)), data)
    task = _filled(task, contact_physics(task, data))
    return replace(task, push_distance=task.push_distance or push_distance(task, data))


@cpu_by_default()
def with_symmetries(task: Task, data: Transitions) -> Task:
    """With the mirrors and ignored columns of these sound rows."""
    data, stated = data[-_MOST_ROWS:], task.physics
    features = replace(Features.choose(data, task, "state"), physics=Physics(scales=stated.scales))
    evidence = Evidence(features, data)
    if len(evidence.rows) < LEAST_ROWS or not evidence.changes.any() or poor_actions(task, data):
        return task
    found = Physics(
        mirrors=() if stated.mirrors else find_mirrors(evidence),
        ignored=() if stated.ignored else find_ignored(evidence),
        workspace=stated.workspace,
    )
    # Training holds a Task's physics against its data in this way, and must not warn of what was found here.
    return _filled(task, drop_false_claims(found, features, data)[0])


def _filled(task: Task, found: Physics) -> Task:
    stated = {name: value for name, value in vars(task.physics).items() if value}
    return replace(task, physics=replace(found, **stated))
