"""What `Model.linearize` does."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dynuq.errors import InputError

if TYPE_CHECKING:
    from dynuq.models.base import Model


@torch.inference_mode(False)
@torch.enable_grad()
def linearize(model: "Model", obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """One backward pass for each member, through a copy of the batch for each column of the result."""
    model.features.check_simulates()
    if model.features.discrete_actions:
        raise InputError("discrete actions have no derivative, so this model cannot be linearised.")
    width = obs.shape[-1]
    given = [each.detach().expand(width, *each.shape).clone().requires_grad_() for each in (obs, action)]
    changes = model.predict(*given).members.mean
    if not changes.requires_grad:
        raise InputError(
            "this model's predictions have no gradient.\nWrite its function with torch's functions."
        )
    jacobians = []
    for change in changes:
        own = model.features.advanced(given[0], given[1], change).diagonal(dim1=0, dim2=-1).sum()
        jacobians.append(torch.autograd.grad(own, given, retain_graph=True, materialize_grads=True))
    of_obs, of_action = (torch.stack(each).movedim(1, -2) for each in zip(*jacobians, strict=True))
    return of_obs, of_action
