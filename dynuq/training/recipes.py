"""The parts of a recipe that settings do not show: a whole dataset, and what a user's functions compute."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynuq._support.devices import for_training, seeded
from dynuq._support.recipes import digest, probe
from dynuq._support.references import referent
from dynuq.distributions import HEADS
from dynuq.losses import OBJECTIVES
from dynuq.models.components.features import Features
from dynuq.models.components.trend import Prior
from dynuq.models.networks.torch_module import ModuleNetwork
from dynuq.task import Task
from dynuq.tasks.resolve import is_built_in
from dynuq.training.config.settings import Config
from dynuq.transitions import Transitions

_ROWS = 2048
_CPU = torch.device("cpu")


def data_recipe(role: str, data: Transitions | None) -> dict[str, Any]:
    """`role` is a word such as "training". A fingerprint covers only observations and actions."""
    return {
        f"{role} data": data and data.fingerprint(),
        f"rewards, episode ends, goals or weights in the {role} data": data and digest(data.arrays()),
        f"time steps in the {role} data": data and data.time_step and data.time_step.to_json(),
    }


def task_recipe(task: Task, data: Transitions) -> dict[str, Any]:
    """All of a Task that an agent uses. Its functions are called on some of the data's rows."""
    rows = _some_rows(data)
    transition = (rows.observations, rows.actions, rows.next_observations, rows.desired_goals)

    def values(name: str) -> Tensor:
        with seeded(0, _CPU), torch.no_grad():
            return getattr(task, name)(
                *(each if each is None else torch.tensor(each).float() for each in transition)
            )

    def described(name: str) -> Any:
        if getattr(task, name) is None:
            return None
        return "built in" if is_built_in(task, name) else probe(partial(values, name))

    functions = {
        f"code for the Task's {name}": described(name) for name in ("reward", "terminated", "success", "cost")
    }
    return {"Task fields": task.to_json(), **functions}


def dynamics_code_recipe(config: Config, features: Features, data: Transitions) -> dict[str, Any]:
    """`code_recipe`, and the prior."""

    def changes() -> Tensor:
        assert config.prior
        rows = _some_rows(data)
        given = (torch.tensor(each).double() for each in (rows.observations, rows.actions))
        return Prior(referent(config.prior), *given).probe[2]

    recipe = code_recipe(config, features.input_size, len(features.columns))
    return recipe | ({"code for the prior": probe(changes)} if config.prior else {})


@for_training()
def code_recipe(config: Config, inputs: int, targets: int) -> dict[str, Any]:
    """The user's loss and network, if there are any."""
    recipe = {}
    if config.loss not in OBJECTIVES:
        recipe["code for the loss"] = probe(partial(_losses, config, targets))
    if config.network:
        recipe["code for the network"] = probe(partial(_outputs, config, inputs, targets))
    return recipe


def _losses(config: Config, targets: int) -> Tensor:
    """For errors and variances from very small to very large."""
    waves = torch.arange(4 * 64 * targets, dtype=torch.float32).sin().view(4, 1, 64, targets)
    target, error, size, spread = waves
    with seeded(0, _CPU), torch.no_grad():
        return referent(config.loss)(target + error * (3 * size).exp(), (3 * spread).exp(), target)


def _outputs(config: Config, inputs: int, targets: int) -> np.ndarray:
    """Those of a new network, and its rates of dropout, which only a training pass would show."""
    assert config.network
    network = ModuleNetwork.build(referent(config.network), inputs, HEADS[config.head].outputs * targets, [0])
    rates = [
        rate for each in network.modules[0].modules() if isinstance(rate := getattr(each, "p", None), float)
    ]
    return np.append(network.probe(*network.initial_weights(())).numpy(), rates)


def _some_rows(data: Transitions) -> Transitions:
    return data[:: max(len(data) // _ROWS, 1)]
