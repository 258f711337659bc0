"""The built-in Tasks. This module needs no simulator."""

from math import inf

from dynuq._references import load_reference
from dynuq.envs import slide_physics as slide
from dynuq.envs.goals import sparse_reward
from dynuq.errors import InputError, unknown
from dynuq.task import Space, Task


def _xyz(*names: str) -> list[str]:
    return [f"{name}_{axis}" for name in names for axis in "xyz"]


OBJECT_SLIDE = Task(
    "ObjectSlide",
    observation_names=("agent_position", "agent_velocity", "object_position", "object_velocity"),
    action_names=("push",),
    object_position=(2,),
    observation_space=Space(
        low=(-slide.EDGE, -slide.MAX_AGENT_SPEED, -inf, -inf),
        high=(slide.EDGE, slide.MAX_AGENT_SPEED, inf, inf),
    ),
    action_space=Space((-1.0,), (1.0,)),
    goal_space=Space((-inf,), (inf,)),
    time_limit=slide.EPISODE_STEPS,
    reward=lambda obs, action, next_obs, goal: sparse_reward(next_obs[..., 2:3], goal, slide.GOAL_RADIUS),
)

FETCH_PICK_AND_PLACE = Task(
    "FetchPickAndPlace",
    observation_names=(
        *_xyz("gripper", "object", "object_offset"),
        *("right_finger", "left_finger"),
        *_xyz("object_angle", "object_velocity", "object_spin", "gripper_velocity"),
        *("right_finger_velocity", "left_finger_velocity"),
    ),
    action_names=(*_xyz("move"), "grip"),
    object_position=(3, 4, 5),
    angles=(11, 12, 13),
    derived={6: (3, 0), 7: (4, 1), 8: (5, 2)},
    observation_space=Space((-inf,) * 25, (inf,) * 25, "float64"),
    action_space=Space((-1.0,) * 4, (1.0,) * 4),
    goal_space=Space((-inf,) * 3, (inf,) * 3, "float64"),
    time_limit=50,
    reward=lambda obs, action, next_obs, goal: sparse_reward(next_obs[..., 3:6], goal, 0.05),
)

TASKS = {
    "dynuq/ObjectSlide-v0": OBJECT_SLIDE,
    "FetchPickAndPlace-v4": FETCH_PICK_AND_PLACE,
}
"""By Gymnasium id."""

ENV_IDS = {task.name: env_id for env_id, task in TASKS.items()}


def get_task(task: str | Task) -> Task:
    """The Task that a built-in name, its Gymnasium id or a `module:attribute` stands for."""
    if isinstance(task, Task):
        return task
    if ":" in task:
        found = load_reference(task)
        if not isinstance(found, Task):
            raise InputError(f"{task} is a {type(found).__name__}, and must be a dynuq.Task.")
        return found
    if (env_id := ENV_IDS.get(task, task)) not in TASKS:
        raise unknown("task", task, [*ENV_IDS, "module:attribute"])
    return TASKS[env_id]
