"""Episodes that end within a plan. Their later steps cost nothing, which must not make ending attractive."""

import torch
from torch import Tensor

from dynuq.task import TransitionFunction

_CHARGE = 2.0  # times the dearest plan's cost, for losing a whole plan


def going_on(chances: Tensor) -> Tensor:
    """[H + 1, ...]: from each step's chance of ending the episode, that of its going on before and after."""
    return torch.cat([torch.ones_like(chances[:1]), (1 - chances).cumprod(0)])


def lost_share(
    chances: Tensor, transitions: tuple, success: TransitionFunction | None, reward: TransitionFunction | None
) -> Tensor:
    """[B]: the share of each plan's steps that is lost to failures, from `chances` [H, E, B].

    An ending is no failure if it is a success, or if it earns more than going on at the usual reward would.
    """
    reached = going_on(chances)[:-1]
    left = torch.arange(len(chances), 0, -1).to(chances)[:, None, None]
    failures = reached * chances
    if success:
        failures = failures * ~success(*transitions).bool()
    if reward:
        rewards, others = reward(*transitions).to(chances).nan_to_num(0.0), reached * (1 - chances)
        usual = (rewards * others).sum() / others.sum().clamp(min=1e-9)
        failures = failures * (rewards <= usual * left)
    return (failures * left).sum(0).mean(0) / len(chances)


def with_charge(costs: Tensor, lost: Tensor) -> Tensor:
    """[V, N] each. Lost steps cost more than those of the same problem's dearest plan."""
    dearest = costs.nan_to_num(0.0, 0.0, 0.0).amax(1, keepdim=True).clamp(min=0)
    return costs + _CHARGE * dearest * lost
