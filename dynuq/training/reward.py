"""Learn the reward and the termination that a Task leaves out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from dynuq.models.base import Model
from dynuq.models.components.reward import RewardModel
from dynuq.models.networks.ensemble import Ensemble
from dynuq.models.networks.mlp import Layer
from dynuq.training.config.schedule import steps_an_epoch
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Computed, Examples, as_examples
from dynuq.training.engine.ensembles import EnsemblePlan
from dynuq.training.engine.initial_state import is_outgrown
from dynuq.training.engine.loop import train_ensembles
from dynuq.training.reward_inputs import deciding_inputs
from dynuq.transitions import Transitions

_CHUNK = 2**15
_NEW_STEPS = 1500
_CLEARLY = 0.02  # a difference of squared errors, as a share of the rewards' variance


def fit_reward_model(
    model: Model,
    train: Transitions,
    val: Transitions,
    config: Config,
    progress: bool = False,
    earlier: RewardModel | None = None,
) -> RewardModel | None:
    """One small network, for as many epochs as the dynamics get. None if there is nothing to learn.

    Args:
        earlier: That of a model which is trained further. Such a training is too short for new weights.
    """
    task = model.features.task
    wanted = {
        "reward": (task.reward is None or "reward" in task.overruled) and train.rewards is not None,
        "terminated": (task.terminated is None or "terminated" in task.overruled) and train.terminals.any(),
    }
    if not (names := tuple(name for name in wanted if wanted[name])) or not model.features.covers_state:
        return None

    def examples(data: Transitions) -> Examples:
        goals = [] if train.desired_goals is None or data.desired_goals is None else [data.desired_goals]
        transition = (data.observations, data.actions, _next_observations(model, data), *goals)
        columns: dict[str, Any] = {"reward": data.rewards, "terminated": data.terminals}
        return Examples(
            Computed(partial(RewardModel.inputs, model.features.without_past), *transition),
            Computed(lambda *values: torch.stack(values, dim=1), *(columns[name] for name in names)),
            as_examples(model.features.without_past, data).weights,
        )

    needed = train.arrays().keys() & {"rewards", "desired_goals"}
    parts = [examples(part) for part in (train, val if needed <= val.arrays().keys() else train)]
    fitted = partial(_fitted, parts, config, earlier is not None, progress, f"{' and '.join(names)}, epoch")
    init = _to_continue(earlier, names, parts[0]) if earlier else None
    used = _used_inputs(init) if init else torch.ones(parts[0].inputs.shape[1], dtype=torch.bool)
    ensemble = fitted(used, init)
    if names == ("reward",) and train.desired_goals is None:
        assert train.rewards is not None
        if not torch.equal(deciding := deciding_inputs(parts[0], train.rewards), used):
            ensemble = _plainer_unless_worse([ensemble, fitted(deciding)], parts)
    chances = _chances(ensemble, parts) if "terminated" in names else None
    return RewardModel(ensemble, names, train.desired_goals is not None, chances)


def _fitted(
    parts: Sequence[Examples],
    config: Config,
    is_refit: bool,
    progress: bool,
    label: str,
    used: Tensor,
    init: Ensemble | None = None,
) -> Ensemble:
    """A network whose weights are zero for the inputs that the mask `used` leaves out."""
    shared: dict[str, Any] = {name: getattr(config, name) for name in ("epochs", "validate_every", "device")}
    # Not robust, since the few worst rows are the rare rewards and endings that it is there to learn.
    small = Config(
        loss="mse", beta=None, members=1, layers=2, width=64, precision="fp32", robust=False, **shared
    )
    if init:
        small = replace(small, learning_rate=config.learning_rate)
    elif is_refit:
        epochs = math.ceil(config.effort * _NEW_STEPS / steps_an_epoch(small, len(parts[0])))
        small = replace(small, epochs=max(epochs, small.epochs or 0))
    train, val = parts if used.all() else (replace(part, inputs=part.inputs[:] * used) for part in parts)
    plan = EnsemblePlan(small, seeds=[config.seed % 2**32])
    (result,) = train_ensembles([plan], train, val, init=init, progress=progress, label=label)
    ensemble = result.survivors(small).ensemble
    (weight, bias), *later = ensemble.layers
    first = Layer(weight * used[:, None].to(weight), bias)
    return replace(ensemble, parameters=ensemble.mlp.pack([first, *later]))


def _used_inputs(ensemble: Ensemble) -> Tensor:
    return ensemble.layers[0].weight[0].any(1).cpu()


def _plainer_unless_worse(candidates: Sequence[Ensemble], parts: Sequence[Examples]) -> Ensemble:
    """The network with fewer inputs, unless the other is clearly better on the validation rows."""
    plain, other = sorted(candidates, key=lambda each: int(_used_inputs(each).sum()))
    rewards = parts[1].targets[:][:, -1]
    plain_error, error = (
        (_last_outputs(each, parts[1:]) - rewards).square().mean() for each in (plain, other)
    )
    return other if plain_error > error + _CLEARLY * parts[0].targets[:].var() else plain


@torch.no_grad()
def _last_outputs(ensemble: Ensemble, parts: Sequence[Examples]) -> Tensor:
    device = ensemble.parameters.device
    pieces = (part.inputs[k : k + _CHUNK] for part in parts for k in range(0, len(part), _CHUNK))
    return torch.cat([ensemble.predict(inputs.to(device)).mean[:, -1].cpu() for inputs in pieces])


def _to_continue(earlier: RewardModel, names: Sequence[str], train: Examples) -> Ensemble | None:
    """Its weights, unless the problem has changed, as when the first reward has been found."""
    same = earlier.names == names and earlier.ensemble.inputs.mean.shape[-1] == train.inputs.shape[1]
    return earlier.ensemble if same and not is_outgrown(earlier.ensemble, train) else None


def _chances(ensemble: Ensemble, parts: Sequence[Examples]) -> Tensor:
    """`RewardModel.chances`, by isotonic regression.

    The output itself is no chance. Where no episode ever ends it is still off by a few percent, and that
    would end most simulated episodes early.
    """
    outputs, order = _last_outputs(ensemble, parts).sort()
    fitted = isotonic_regression(torch.cat([part.targets[:][:, -1] for part in parts])[order].numpy())
    first = fitted.blocks[:-1]
    thresholds = (outputs[first] + outputs[np.maximum(first - 1, 0)]) / 2
    return torch.stack([thresholds, torch.from_numpy(fitted.x[first])]).to(ensemble.parameters.device)


@torch.no_grad()
def _next_observations(model: Model, data: Transitions) -> np.ndarray:
    """With a draw from the dynamics for each that was not recorded.

    Left as it is, a repeated observation would be all that the network learns to tell an ending by.
    """
    if (rows := data.next_unknown) is None or not rows.any():
        return data.next_observations
    after, generator = data.next_observations.astype(np.float64), torch.Generator().manual_seed(0)
    states = model.features.past.states(data, np.flatnonzero(rows))
    drawn = model.step(states, data.actions[rows], generator=generator)
    after[rows] = model.features.past.present(drawn).numpy(force=True)
    return after
