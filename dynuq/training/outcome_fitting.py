"""Learn the reward and the termination that a Task leaves out."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

from dynuq.features import Features
from dynuq.losses import OBJECTIVES
from dynuq.outcomes import Outcomes
from dynuq.task import Task
from dynuq.training.config import Config
from dynuq.training.data import Computed, Table
from dynuq.training.loop import Training
from dynuq.training.member import Member
from dynuq.transitions import Transitions


def fit_outcomes(
    features: Features,
    task: Task,
    train: Transitions,
    val: Transitions,
    config: Config,
    device: torch.device,
    progress: bool,
) -> Outcomes | None:
    """One small network, for as many epochs as the dynamics get. None if there is nothing to learn."""
    wanted = {
        "reward": task.reward is None and train.rewards is not None,
        "terminated": task.terminated is None and train.terminals.any(),
    }
    if not (names := tuple(name for name in wanted if wanted[name])):
        return None

    def table(data: Transitions) -> Table:
        goals = [] if train.desired_goals is None or data.desired_goals is None else [data.desired_goals]
        inputs = Computed(
            partial(Outcomes.inputs, features),
            data.observations,
            data.actions,
            data.next_observations,
            *goals,
        )
        columns: dict[str, Any] = {"reward": data.rewards, "terminated": data.terminals}
        return Table(
            inputs, Computed(lambda *values: torch.stack(values, dim=1), *(columns[name] for name in names))
        )

    selector = val if val.arrays().keys() >= train.arrays().keys() - {"contacts"} else train
    small = Config(
        layers=2, width=64, epochs=config.epochs, validate_every=config.validate_every, precision="fp32"
    )
    member = Member(config.seed % 2**32, OBJECTIVES["mse"], 0.0, small.learning_rate)
    training = Training([member], table(train), table(selector), small, device)
    ensemble = training.run(progress, f"{' and '.join(names)}, epoch").ensemble
    return Outcomes(replace(ensemble, has_variance=False), names, train.desired_goals is not None)
