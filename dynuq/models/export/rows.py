"""Rows on which to try an export, and whether float32 can carry them."""

import torch
from torch import Tensor

from dynuq.models.components.past import Rows
from dynuq.models.export.step import Exportable

_ROWS = 64
# Rounding may move a prediction by a tenth of its standard deviation, within these shares of the target's.
_SHARE_OF_SPREAD, _SHARES_OF_TARGET = 0.1, (3e-5, 1e-3)
_SHARE_OF_STEP = 0.01  # that may be lost in rounding the next observation


def trial_rows(model: Exportable) -> Rows:
    """In float64. A model from a file has no real rows, and gets some that lie where its data did."""
    if model.sample_rows:
        return model.sample_rows
    features, generator = model.features, torch.Generator().manual_seed(0)
    size, columns = features.observation_size, features.observation_size + features.action_size
    draws = torch.randn(features.history + 1, _ROWS, columns, generator=generator, dtype=torch.float64)

    # A column that the network sees as it is has its mean and its spread in the whitening.
    inputs = features.without_past.inputs(draws[0, :, :size], draws[0, :, size:])
    mean, std = draws.new_zeros(columns), draws.new_ones(columns)
    if ensemble := getattr(model, "ensemble", None):
        for column, place in (draws[0, :, :, None] == inputs[:, None]).all(0).nonzero().tolist():
            mean[column], std[column] = (each[0, 0, place] for each in ensemble.inputs)
    actions = (mean + std * draws)[..., size:]
    if choices := features.discrete_actions:
        actions = actions.new_tensor(choices.low).expand_as(actions)

    step = draws.new_zeros(size)
    step[list(features.columns)] = model.target_std.double()
    observation = (mean + std * draws[0])[:, :size]
    pieces = [observation]
    for draw, action in zip(draws[1:], actions[1:], strict=True):
        pieces += [observation := observation - step * draw[:, :size], action]
    return Rows(torch.cat(pieces, dim=1), actions[0].contiguous())


def needs_float64(model: Exportable, rows: Rows) -> bool:
    """Whether float32 would change its step, as it does for a position with a large offset."""
    features, usual, rounded = model.features, model.target_std, rows.to(torch.float32)
    if features.physics.ignored and not (model.sample_rows or features.task.observation_space):
        return True  # nothing shows how large a log's ignored columns are
    if features.covers_state:
        lost = features.past.present(rows.observations - rounded.observations)
        if (_typical(lost) > _SHARE_OF_STEP * features.by_column(usual)).any():
            return True
    exact = model.predict(*rows)
    least, most = (share * usual for share in _SHARES_OF_TARGET)
    allowed = most
    if exact.members.has_density:
        allowed = (_SHARE_OF_SPREAD * exact.variance.sqrt().nanmedian(0).values).clamp(least, most)
    return bool((_typical(exact.mean - model.predict(*rounded).mean) > allowed).any())


def _typical(errors: Tensor) -> Tensor:
    return errors.square().nanmean(0).sqrt()
