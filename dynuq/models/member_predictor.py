"""Predictions for a simulation, in which each member follows trajectories of its own."""

from collections.abc import Callable

from torch import Tensor

from dynuq.distributions import Distribution, Prediction


class MemberPredictor:
    """Works for any model's `predict`, at the price of showing every row to every member.

    Attributes:
        quick: A stand-in that shows each member its own rows alone, and is only nearly the same. None if
            there is none, or no need for one.
    """

    quick: "MemberPredictor | None" = None

    def __init__(self, predict: Callable[[Tensor, Tensor], Prediction]) -> None:
        self._predict = predict

    def __call__(self, obs: Tensor, action: Tensor) -> Distribution:
        """Rows [B, ...] for all members, or each one's own [E, B, ...] -> a distribution over [E, B, D]."""
        if obs.ndim == 2:
            return self._of_all_members(obs, action)
        return own_rows(self._of_all_members(obs.flatten(0, 1), action.flatten(0, 1)))

    def means(self, obs: Tensor, action: Tensor) -> Tensor:
        return self(obs, action).mean

    def _of_all_members(self, obs: Tensor, action: Tensor) -> Distribution:
        return self._predict(obs, action).members


def own_rows(everyone: Distribution) -> Distribution:
    """[E, E · B, D] -> [E, B, D]: each member's prediction for its own B rows."""
    return everyone.map(lambda x: x.unflatten(1, (len(x), -1)).diagonal().movedim(-1, 0))
