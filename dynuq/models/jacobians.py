"""What `Model.linearize` computes: each member's derivatives of the next state, in one of two ways."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import grad

from dynuq.distributions import Prediction
from dynuq.errors import InputError
from dynuq.models.components.features import Features

Predict = Callable[[Tensor, Tensor], Prediction]


@torch.inference_mode(False)
@torch.enable_grad()
def by_outputs(features: Features, predict: Predict, obs: Tensor, action: Tensor) -> tuple[Tensor, ...]:
    """One backward pass for each member, through a copy of the batch for each column of the result."""
    width = features.past.width
    obs, action = (x.detach().expand(width, *x.shape).clone().requires_grad_() for x in (obs, action))
    changes = predict(obs, action).members.mean
    if not changes.requires_grad:
        raise InputError(
            "this model's predictions have no gradient.\nWrite its function with torch's functions."
        )
    owns = [features.advanced(obs, action, change).diagonal(dim1=0, dim2=-1).sum() for change in changes]
    jacobians = [grad(own, (obs, action), retain_graph=True, materialize_grads=True) for own in owns]
    return tuple(torch.stack(each).movedim(1, -2) for each in zip(*jacobians, strict=True))


@torch.inference_mode(False)
@torch.enable_grad()
def by_inputs(features: Features, predict: Predict, obs: Tensor, action: Tensor) -> tuple[Tensor, ...]:
    """One pass for all members, through a copy of the batch for each column of the state and the action.

    A backward pass is linear in the weights that it starts from, so its own gradient with respect to those is
    the derivative along an input. A user's code may not have that second gradient.
    """
    both, sizes = torch.cat([obs, action], dim=-1).detach(), [obs.shape[-1], action.shape[-1]]
    copies = both.expand(sum(sizes), *both.shape).clone().requires_grad_()
    state, acted = copies.split(sizes, dim=-1)
    changes = predict(state.to(obs.dtype), acted.to(action.dtype)).members.mean
    state, acted = (x.expand(len(changes), *x.shape) for x in (state, acted))
    after = features.advanced(state, acted, changes)
    weights = torch.zeros_like(after, requires_grad=True)
    (pulled,) = grad((after * weights).sum(), copies, create_graph=True)
    (pushed,) = grad(pulled.diagonal(dim1=0, dim2=-1).sum(), weights)
    of_obs, of_action = pushed.movedim(1, -1).split(sizes, dim=-1)
    return of_obs.to(obs.dtype), of_action.to(action.dtype)
