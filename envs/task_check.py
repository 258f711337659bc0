"""A Task's contract, checked against what an environment really did."""

import numpy as np

from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.tasks.screen import is_on_sphere
from dynuq.transitions import Transitions


def check_task(task: Task, data: Transitions, *, tolerance: float = 1e-4) -> None:
    """Raise `InputError` unless the Task describes these transitions.

    Checks the columns it names, that derived columns are the stated differences, that its functions
    take tensors with several leading dimensions, and that they give the recorded rewards and terminals.
    Its physics must not make the transitions clearly harder to predict. Bad readings and rows of
    weight 0 are left out.

    Args:
        tolerance: The largest root mean squared error of the reward and of each derived column.
    """
    import torch  # not before it is needed, since collecting does without it

    from dynuq.evaluation.data_checks.symmetries import drop_false_claims
    from dynuq.models.components.features import Features

    task = task.with_spaces_of(data.task or task)
    task.check_sizes(data.observations.shape[1], data.actions.shape[1])
    data = data.sound()
    for own in (*task.quaternions, *task.sine_pairs):
        if not is_on_sphere(data.next_observations[:, list(own)], task.radii.get(own[0], 1.0)):
            raise InputError(f"the Task's columns {list(own)} do not keep the length of a rotation.")
    for column, (first, second) in task.derived.items():
        difference = data.observations[:, first] - data.observations[:, second]
        _compare(f"column {first} minus {second}", difference, data.observations[:, column], tolerance)
    if data.desired_goals is not None and len(task.achieved_goal) not in (0, data.desired_goals.shape[1]):
        raise InputError(
            f"achieved_goal names {len(task.achieved_goal)} columns, and goals have "
            f"{data.desired_goals.shape[1]}."
        )
    seen = task.with_circles(data.replace(task=task).circles())
    if false := drop_false_claims(
        task.physics,
        Features.choose(data, seen, "state"),
        data.with_known_next(),
    )[1]:
        raise InputError(f"the data contradicts the Task's physics: {false[0]}")

    arrays = (data.observations, data.actions, data.next_observations, data.desired_goals)
    flat = [None if array is None else torch.from_numpy(array.astype(np.float64)) for array in arrays]
    stacked = [None if tensor is None else tensor.expand(2, -1, -1) for tensor in flat]
    for name, recorded in (
        ("reward", data.rewards),
        ("terminated", data.terminals),
        ("success", None),
        ("cost", None),
    ):
        if (function := getattr(task, name)) is None:
            continue
        values, twice = function(*flat), function(*stacked)
        shaped = torch.is_tensor(values) and (values.shape, twice.shape) == ((len(data),), (2, len(data)))
        if not (shaped and torch.allclose(values.double(), twice.double())):
            raise InputError(
                f"{name} must return a tensor with one finite value for each row, whatever the leading "
                "dimensions.\nIndex columns as obs[..., 0], and reduce over dim=-1."
            )
        if recorded is not None:
            _compare(name, values.numpy(), recorded, tolerance if name == "reward" else 0.0)


def _compare(what: str, computed: np.ndarray, recorded: np.ndarray, tolerance: float) -> None:
    errors = np.abs(computed.astype(np.float64) - recorded)
    if not (rmse := np.sqrt(np.mean(errors**2))) <= tolerance:
        row = errors.argmax()
        raise InputError(
            f"the Task's {what} differs from the data (RMSE {rmse:.3g}).\n"
            f"In row {row} it gives {computed[row]}, and the data has {recorded[row]}."
        )
