"""Where a training that goes on from a model starts."""

import torch

from dynuq.models.ensemble import Ensemble
from dynuq.models.scaling import Scaling
from dynuq.training.data import Examples, Whitening

_MOST_CHANGE = 30.0  # of a column's standard deviation, for weights to remain of use


def continued(init: Ensemble, table: Examples) -> Ensemble | None:
    """`init` with the same predictions, whitened for the new data. None if that has outgrown it.

    A network that has only seen a column stand still has learned its rounding errors, and a variance at
    which it gets no gradient. It never recovers from that, so new weights are the better start.
    """
    old = Whitening(
        *(Scaling(*(x.mean(0, keepdim=True) for x in own)) for own in (init.inputs, init.targets))
    )
    new = Whitening.fit(table, constant=0.0)
    if any((now.std > _MOST_CHANGE * before.std).any() for before, now in zip(old, new, strict=True)):
        return None
    if (init.held_still & (new.targets.std[0, 0] > 0)).any():
        return None
    # A column that has all but stopped keeps some of its scale, or the model's errors would be huge in it.
    inputs, targets = (
        Scaling(now.mean, torch.where(now.std > 0, now.std.clamp(min=before.std / _MOST_CHANGE), before.std))
        for before, now in zip(old, new, strict=True)
    )
    members = [0] * len(init.parameters)
    return init.rewhitened(inputs.select(members), targets.select(members))
