"""Rows on which to try an export, and whether float32 can carry them."""

import torch
from torch import Tensor

from dynuq.models.base import Model
from dynuq.models.forward import ForwardPass

_ROWS = 64
# Rounding may move a prediction by a tenth of its standard deviation, within these shares of the target's.
_SHARE_OF_SPREAD, _SHARES_OF_TARGET = 0.1, (3e-5, 1e-3)


def usual_rows(model: Model, forward: ForwardPass) -> tuple[Tensor, Tensor]:
    """Observations with their past, and actions, in float64. They lie where the training data did."""
    features, generator = model.features, torch.Generator().manual_seed(0)
    size, columns = features.observation_size, features.observation_size + features.action_size
    draws = torch.randn(features.history + 1, _ROWS, columns, generator=generator, dtype=torch.float64)

    # A column that the network sees as it is has its mean and its spread in the whitening.
    inputs = features.without_past.inputs(draws[0, :, :size], draws[0, :, size:])
    mean, std = draws.new_zeros(columns), draws.new_ones(columns)
    for column, place in (draws[0, :, :, None] == inputs[:, None]).all(0).nonzero().tolist():
        mean[column], std[column] = (each[0, 0, place] for each in forward.ensemble.inputs)
    actions = (mean + std * draws)[..., size:]
    if choices := features.discrete_actions:
        actions = actions.new_tensor(choices.low).expand_as(actions)

    step = draws.new_zeros(size)
    step[list(features.columns)] = model.target_std.double()
    observation = (mean + std * draws[0])[:, :size]
    pieces = [observation]
    for draw, action in zip(draws[1:], actions[1:], strict=True):
        pieces += [observation := observation - step * draw[:, :size], action]
    return torch.cat(pieces, dim=1), actions[0].contiguous()


def needs_float64(model: Model, forward: ForwardPass, obs: Tensor, action: Tensor) -> bool:
    """Whether float32 would change its predictions, as it does for a position with a large offset."""
    features = model.features
    read_anyway = features.history or features.physics.scales or (forward.trend and forward.trend.prior)
    if features.physics.ignored and read_anyway and not features.task.observation_space:
        return True  # nothing shows how large a log's ignored columns are
    exact, rounded = model.predict(obs, action), model.predict(obs.float(), action.float())
    least, most = (share * model.target_std for share in _SHARES_OF_TARGET)
    allowed = most
    if forward.ensemble.has_variance:
        allowed = (_SHARE_OF_SPREAD * exact.variance.sqrt().nanmedian(0).values).clamp(least, most)
    return bool(((exact.mean - rounded.mean).square().nanmean(0).sqrt() > allowed).any())
