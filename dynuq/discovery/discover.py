"""`discover`: from transitions to a Task."""

from dataclasses import replace

from dynuq._support.blas import single_blas_thread
from dynuq._support.devices import cpu_by_default
from dynuq.discovery.bodies import contact_physics, with_bodies
from dynuq.discovery.columns import achieved_goal, derived_columns
from dynuq.discovery.evidence import Evidence
from dynuq.discovery.handling import push_distance
from dynuq.discovery.ignored import find_ignored
from dynuq.discovery.kinematics import with_kinematics, with_rotations
from dynuq.discovery.mirrors import find_mirrors
from dynuq.discovery.parity import gain, is_refuted
from dynuq.discovery.periods import find_periods
from dynuq.errors import InputError
from dynuq.evaluation.data_checks.excitation import poor_actions
from dynuq.evaluation.data_checks.symmetries import drop_false_claims
from dynuq.models.components.features import NO_TASK, Features
from dynuq.physics import Mirror, Physics
from dynuq.task import Task
from dynuq.tasks.resolve import whole
from dynuq.transitions import Transitions

_LEAST_ROWS, _LEAST_FOR_SYMMETRIES, _MOST_ROWS = 500, 900, 200_000
_MOST_INPUTS = 64  # the search for symmetries grows with their square


def discover(data: Transitions) -> Task:
    """The data's Task, with what the rows show wherever that states nothing.

    It looks for angles, rotations, derived columns, rates, boxes, the achieved goal, the object and the
    effector that moves it, length scales, a workspace, mirrors, ignored columns and periods. It keeps what
    the rows bear out, which takes a few seconds. In fewer than 500 rows it finds only angles, and the last
    three need about 1,000.
    """
    if not isinstance(data, Transitions):
        raise InputError("discover takes dynuq.Transitions. For a file, use dynuq.Transitions.load(path).")
    data = data.sound().with_known_next()
    task = whole(data.task or NO_TASK).with_circles(data.circles())
    return with_symmetries(with_columns(task, data), data)


def with_columns(task: Task, data: Transitions) -> Task:
    """With the parts that its columns play in these sound rows, and the lengths that follow from those."""
    if len(data) < _LEAST_ROWS:
        return task
    data, stated = data[-_MOST_ROWS:], task
    task = replace(with_rotations(task, data), achieved_goal=task.achieved_goal or achieved_goal(data))
    kept = {*task.achieved_goal, *task.object_position, *task.effector_position, *task.circles}
    task = replace(task, derived=task.derived or derived_columns(data, {*kept, *task.rotation_columns}))
    task = with_kinematics(with_bodies(task, data), stated, data)
    task = replace(task, physics=task.physics.with_findings(contact_physics(task, data)))
    return replace(task, push_distance=task.push_distance or push_distance(task, data))


@cpu_by_default()
@single_blas_thread
def with_symmetries(task: Task, data: Transitions) -> Task:
    """With the mirrors, ignored columns and periods of these sound rows."""
    stated = task.physics
    if (stated.mirrors and stated.ignored) or not (evidence := _evidence(task, data)):
        return task
    found = Physics(
        mirrors=() if stated.mirrors else find_mirrors(evidence),
        # Whoever has stated physics may know of a wall that the rows do not reach.
        ignored=() if stated.ignored or stated.stated else find_ignored(evidence),
        workspace=stated.workspace,
    )
    if task.effector_position:  # this test also asks whether the start of a motion is foreseen
        found = drop_false_claims(found, evidence.features, evidence.data)[0]
    found = replace(found, periods={} if stated.periods else find_periods(evidence))
    return replace(task, physics=stated.with_findings(found))


@cpu_by_default()
@single_blas_thread
def confirmed_mirrors(task: Task, data: Transitions) -> list[Mirror]:
    """Those of its mirrors, found in other data, that these sound rows do not refute."""
    evidence = _evidence(task, data)
    return [each for each in task.physics.mirrors if not (evidence and is_refuted(evidence, each))]


@cpu_by_default()
@single_blas_thread
def mirrors_shown_again(task: Task, data: Transitions) -> list[Mirror]:
    """Those that the rows bear out by themselves, as they must if the system may have changed."""
    evidence = _evidence(task, data)
    return [each for each in task.physics.mirrors if evidence and gain(evidence, each) is not None]


def _evidence(task: Task, data: Transitions) -> Evidence | None:
    """None if the rows can show no symmetry: they are few, nothing changes, or a controller chose them."""
    plain = Features.choose(data, task, "state").plain
    if len(data) < _LEAST_FOR_SYMMETRIES or plain.input_size > _MOST_INPUTS:
        return None
    if poor_actions(task, data := data[-_MOST_ROWS:]):
        return None
    features = replace(plain, physics=Physics(scales=task.physics.scales))
    evidence = Evidence(features, features.rotations.unflipped(data))
    return evidence if len(evidence.rows) >= _LEAST_ROWS and evidence.changes.any() else None
