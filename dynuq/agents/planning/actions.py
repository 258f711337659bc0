"""Between a search's numbers in [-1, 1] and the environment's actions."""

import math

import numpy as np
import torch
from torch import Tensor

from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.task import Task


class Actions:
    """Those of a Task, on a model's device."""

    def __init__(self, model: Model, task: Task) -> None:
        if not model.features.action_size:
            raise InputError("this model has no actions, so there is nothing to plan. Use model.simulate.")
        space = task.action_space
        if space is None or not all(map(math.isfinite, (*space.low, *space.high))):
            raise InputError(
                "planning needs the actions' bounds, and the Task has none.\n"
                "Pass a Task with action_space=dynuq.Space(low, high) (task=, --task)."
            )
        dtype = torch.float64 if space.dtype == "float64" else torch.float32
        self._low, self._high = torch.tensor([space.low, space.high], dtype=dtype, device=model.device)
        self._space, self._are_whole, self.size = space, np.issubdtype(space.dtype, np.integer), space.size
        self._span = self._high - self._low + int(self._are_whole)

    def unscaled(self, scaled: Tensor) -> Tensor:
        """[..., A]."""
        actions = self._low + (scaled + 1) / 2 * self._span
        return (actions.floor() if self._are_whole else actions).clamp(self._low, self._high)

    def as_array(self, actions: Tensor) -> np.ndarray:
        """[V, A] -> what the environment takes for each of the V."""
        array = actions.cpu().numpy().astype(self._space.dtype)
        return array[:, 0] if self._space.discrete else array
