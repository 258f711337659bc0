"""Learn the reward and the termination that a Task leaves out."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from dynuq.losses import OBJECTIVES
from dynuq.models.features import Features
from dynuq.models.reward_model import RewardModel
from dynuq.task import Task
from dynuq.training.data import Computed, Examples
from dynuq.training.loop import Training, TrainingResult
from dynuq.training.member import Member
from dynuq.training.settings import Config
from dynuq.transitions import Transitions


def fit_reward_model(
    features: Features,
    task: Task,
    train: Transitions,
    val: Transitions,
    config: Config,
    device: torch.device,
    progress: bool,
) -> RewardModel | None:
    """One small network, for as many epochs as the dynamics get. None if there is nothing to learn."""
    wanted = {
        "reward": (task.reward is None or "reward" in task.overruled) and train.rewards is not None,
        "terminated": (task.terminated is None or "terminated" in task.overruled) and train.terminals.any(),
    }
    if not (names := tuple(name for name in wanted if wanted[name])):
        return None

    def table(data: Transitions) -> Examples:
        goals = [] if train.desired_goals is None or data.desired_goals is None else [data.desired_goals]
        inputs = Computed(
            partial(RewardModel.inputs, features),
            data.observations,
            data.actions,
            data.next_observations,
            *goals,
        )
        columns: dict[str, Any] = {"reward": data.rewards, "terminated": data.terminals}
        return Examples(
            inputs, Computed(lambda *values: torch.stack(values, dim=1), *(columns[name] for name in names))
        )

    selector = val if val.arrays().keys() >= train.arrays().keys() - {"contacts", "next_unknown"} else train
    # Not robust, since the few worst rows are the rare rewards and endings that it is there to learn.
    small = Config(layers=2, width=64, precision="fp32", robust=False)
    small = replace(small, epochs=config.epochs, validate_every=config.validate_every)
    member = Member(config.seed % 2**32, OBJECTIVES["mse"], 0.0, small.learning_rate)
    training = Training([member], table(train), table(selector), small, device)
    ensemble = training.run(progress, f"{' and '.join(names)}, epoch").ensemble
    return RewardModel(replace(ensemble, has_variance=False), names, train.desired_goals is not None)


def with_imagined_next(
    data: Transitions, features: Features, trained: TrainingResult, has_variance: bool
) -> Transitions:
    """With a draw from the dynamics for each next observation that was not recorded.

    Left as it is, a repeated observation would be all that the network learns to tell an ending by.
    """
    sound = [member for member, epoch in enumerate(trained.diverged_at) if not epoch]
    if data.next_unknown is None or not data.next_unknown.any() or not sound:
        return data
    rows, ensemble = data.next_unknown, trained.ensemble.select(sound[:1]).to("cpu")
    obs, action = (
        torch.from_numpy(each[rows].astype(np.float64)) for each in (data.observations, data.actions)
    )
    members = ensemble(features.inputs(obs, action))
    change = members.sample(torch.Generator().manual_seed(0)) if has_variance else members.mean
    after = data.next_observations.astype(np.float64)
    after[rows] = features.apply(obs, change[0]).numpy()
    return data.replace(next_observations=after, next_unknown=None)
