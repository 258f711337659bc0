"""A search that ends in time. It is sized beforehand by trials, and is cut short if it still runs late."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from dynuq.agents.planning.optimizers import ICEM, MPPI, Cost, Optimizer
from dynuq.errors import InputError

_PLANNED = 0.65  # the share of the deadline that a search should take; the rest is for the machine's moods
_LATEST = 0.92  # the share by which a search must end, since the action has yet to be handed over
_SLOWER = 1.2  # an iteration is expected to take so many times as long as the last
_FEW_CANDIDATES = 48  # with fewer, a search may never find the way out of a plan that is only locally best
_LEAST_CANDIDATES, _LEAST_ELITES = 16, 4
_TRIALS = 4  # of each size; the first prepares its programs


class _OutOfTimeError(Exception):
    pass


def search_within(
    deadline: float,
    start: float,
    optimizer: Optimizer,
    cost: Cost,
    guesses: Tensor,
    generator: torch.Generator,
) -> Tensor:
    """The optimizer's plans, or the best one so far if its next iteration would end too late.

    The first iteration always runs. `start` is when the call began, by `time.perf_counter`.
    """
    best, least, seconds, size, last = guesses[:, :1], None, 0.0, 1, start

    def timed(plans: Tensor) -> Tensor:
        nonlocal best, least, seconds, size, last
        expected = _SLOWER * seconds * max(plans.shape[1] / size, 1)
        if least is not None and perf_counter() + expected > start + _LATEST * deadline:
            raise _OutOfTimeError
        costs = cost(plans)
        lowest, index = costs.min(1)
        found = plans.take_along_dim(index[:, None, None, None], dim=1)
        best = found if least is None else found.where((lowest < least)[:, None, None, None], best)
        least = lowest if least is None else lowest.minimum(least)
        least.cpu()  # a GPU's work counts once it is done
        now = perf_counter()
        seconds, size, last = now - last, plans.shape[1], now
        return costs

    try:
        return optimizer(timed, guesses, generator)
    except _OutOfTimeError:
        return best


def sized_for(
    deadline: float, optimizer: Optimizer, trial: Callable[[Optimizer, float], object]
) -> Optimizer:
    """The largest search that leaves time to spare, up to the one that is given.

    Args:
        trial: Searches with an optimizer, within a deadline.
    """

    def seconds_of(each: Optimizer) -> float:
        start = perf_counter()
        # Another kind of optimizer cannot be made smaller, and needs time only for its first iteration.
        trial(each, math.inf if isinstance(each, ICEM | MPPI) else 0.0)
        return perf_counter() - start

    *larger, chosen = _smaller(optimizer)
    if (least := min(seconds_of(chosen) for _ in range(2 * _TRIALS))) > _LATEST * deadline:
        raise InputError(
            f"a deadline of {1000 * deadline:.3g} ms cannot be met: the smallest search takes "
            f"{1000 * least:.3g} ms on this machine.\n"
            f"Allow {least / _PLANNED:.2g} seconds, shorten the horizon, or use a smaller model."
        )
    for each in reversed(larger):
        if not any(seconds_of(each) <= _PLANNED * deadline for _ in range(_TRIALS)):
            break
        chosen = each
    return chosen


def _smaller(optimizer: Optimizer) -> Iterator[Optimizer]:
    """Itself, and then ever smaller ones. Iterations go before the candidates become few."""
    yield optimizer
    if not isinstance(optimizer, ICEM | MPPI):
        return
    candidates, iterations = optimizer.candidates, optimizer.iterations
    while candidates > _LEAST_CANDIDATES or iterations > 1:
        if candidates <= _FEW_CANDIDATES and iterations > 1:
            iterations = iterations * 3 // 4
        else:
            candidates = max(
                candidates * 3 // 4, _FEW_CANDIDATES if candidates > _FEW_CANDIDATES else _LEAST_CANDIDATES
            )
        sizes: dict[str, Any] = {"candidates": candidates, "iterations": iterations}
        if isinstance(optimizer, ICEM):
            elites = round(optimizer.elites * candidates / optimizer.candidates)
            sizes["elites"] = max(elites, min(optimizer.elites, _LEAST_ELITES))
        yield replace(optimizer, **sizes)
