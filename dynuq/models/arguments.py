"""What users pass to a model, as checked tensors."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dynuq._support.tracing import is_traced
from dynuq.errors import InputError
from dynuq.models.components.features import Features
from dynuq.models.components.matching import check_actions

Values = ArrayLike | Tensor


def as_batch(features: Features, obs: Values, action: Values, device: torch.device) -> tuple[Tensor, Tensor]:
    obs, action = as_floats(obs, device), as_floats(action, device)
    if features.discrete_actions and action.ndim < obs.ndim:
        action = action[..., None]
    try:
        if (obs.shape[-1], action.shape[-1]) == (features.past.width, features.action_size):
            if not is_traced():
                check_actions(features, action, "the model was given")
                if obs.shape[:-1] == action.shape[:-1]:
                    return obs, action
            batch = torch.broadcast_tensors(obs[..., :0], action[..., :0])[0].shape[:-1]
            return obs.expand(*batch, -1), action.expand(*batch, -1)
    except (IndexError, RuntimeError):
        pass
    fix = "pass model.with_past(observations, actions), or model.observations(data)"
    raise InputError(
        f"the model takes observations [..., {features.past.width}] and actions "
        f"[..., {features.action_size}]; got {list(obs.shape)} and {list(action.shape)}."
        + (f"\nIt has history={features.history}, so {fix}." if features.history else "")
    )


def as_floats(values: Values, device: torch.device | str | None = None) -> Tensor:
    """In float64 if they are, and else in float32."""
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, order="C"))
    return values.to(device, torch.promote_types(values.dtype, torch.float32))


def as_episodes(
    features: Features, observations: Values, actions: Values, device: torch.device
) -> tuple[Tensor, Tensor]:
    """[..., K, O] and [..., T, A]."""
    observations, actions = as_floats(observations, device), as_floats(actions, device)
    if features.discrete_actions and actions.ndim < observations.ndim:
        actions = actions[..., None]
    sizes = (features.observation_size, features.action_size)
    if min(observations.ndim, actions.ndim) < 2 or (observations.shape[-1], actions.shape[-1]) != sizes:
        raise InputError(
            f"an episode's observations are [..., K, {sizes[0]}] and its actions [..., T, {sizes[1]}]; "
            f"got {list(observations.shape)} and {list(actions.shape)}.\nFor one observation, pass obs[None]."
        )
    return observations, actions


def with_past(features: Features, observations: Tensor, actions: Tensor) -> Tensor:
    """What `Model.with_past` does, for what `as_episodes` gave."""
    past, count = features.past, observations.shape[-2]
    if actions.shape[-2] != count - 1:
        raise InputError(
            f"{count} observations have {count - 1} actions between them; got {actions.shape[-2]}."
        )
    kept = min(count, past.steps + 1)
    # With an action after the last observation, the two have the same length, and can be checked as a batch.
    idle = actions.new_tensor(past.rest.action).expand(*actions.shape[:-2], 1, -1)
    actions = torch.cat([actions, idle], dim=-2)[..., -kept:, :]
    observations, actions = as_batch(
        features.without_past, observations[..., -kept:, :], actions, idle.device
    )
    state = past.at_rest(observations[..., 0, :])
    for step in range(1, kept):
        state = past.shifted(state, actions[..., step - 1, :], observations[..., step, :])
    return state
