"""What a resumed agent must find unchanged, beyond its command's options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dynuq.agents.online.refits import config_of
from dynuq.models.components.features import Features
from dynuq.task import Space, Task
from dynuq.training.recipes import data_recipe, dynamics_code_recipe, task_recipe
from dynuq.transitions import Transitions

_MADE_UP_ROWS = 512


def agent_recipe(task: Task, data: Transitions | None, model_settings: Mapping[str, Any]) -> dict[str, Any]:
    """`task` has its functions and, if there is no dataset to start from, its spaces."""
    rows, config = data or _made_up(task), config_of(model_settings)
    features = replace(Features.choose(rows, task, "state"), history=config.history or 0)
    return data_recipe("given", data) | task_recipe(task, rows) | dynamics_code_recipe(config, features, rows)


def _made_up(task: Task) -> Transitions:
    rng = np.random.default_rng(0)

    def drawn(space: Space | None) -> np.ndarray:
        assert space
        sizes = 10 ** rng.uniform(-2, 1, (_MADE_UP_ROWS, 1))
        values = (sizes * rng.uniform(-1, 1, (_MADE_UP_ROWS, space.size))).clip(space.low, space.high)
        return values.round() if space.discrete else values

    spaces = (task.observation_space, task.action_space, task.observation_space)
    return Transitions(*map(drawn, spaces), desired_goals=drawn(task.goal_space) if task.goal_space else None)
