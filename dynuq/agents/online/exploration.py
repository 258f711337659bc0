"""How PETS strays from its best plan while it learns. It never does when it is evaluated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from dynuq._support.validation import Count, NonNegative, Share, check_fields, checked_keywords
from dynuq.agents.planning.objectives import PlanObjective, Trajectories, mean_cost
from dynuq.errors import InputError
from dynuq.task import Space


@dataclass(frozen=True, kw_only=True)
class Exploration:
    """By default there is none. Sizes are shares of half the action's range, so 1 reaches its bounds.

    Attributes:
        bursts: The chance at each step that a burst begins: one random action, held for several steps.
            The planner brings a gripper to the object, and a burst finds out what can be done there.
        burst_steps: The least and the most steps that a burst lasts.
        burst_size: The largest action of a burst, as one number or as one for each column.
        noise: The standard deviation of the noise that is added to planned actions, unless they are discrete.
        penalty, noise_penalty: The planner's while learning. By default they are the same as in evaluation.
        bonus: Each step's cost is lowered by `bonus` × the members' spread, which draws the planner to what
            the model does not know. It replaces the penalty.
    """

    bursts: Share = 0.0
    burst_steps: tuple[Count, Count] = (2, 6)
    burst_size: NonNegative | tuple[NonNegative, ...] = 1.0
    noise: NonNegative = 0.0
    penalty: NonNegative | None = None
    noise_penalty: NonNegative | None = None
    bonus: NonNegative = 0.0

    def __post_init__(self) -> None:
        check_fields(self, "exploration: ")
        if self.burst_steps[0] > self.burst_steps[1]:
            raise InputError(f"exploration: burst_steps is (least, most); got {self.burst_steps}.")

    @classmethod
    def of(cls, *layers: "Exploration | Mapping[str, Any]") -> Self:
        """Later layers outrank earlier ones."""
        settings: dict[str, Any] = {}
        for layer in layers:
            if not isinstance(layer, Exploration | Mapping):
                raise InputError(f"exploration takes settings by name, such as bursts = 0.1; got {layer!r}.")
            settings |= vars(layer) if isinstance(layer, Exploration) else layer
        return cls(**checked_keywords(settings, "exploration setting", cls))

    def check_suits(self, space: Space) -> None:
        if np.size(self.burst_size) not in (1, space.size):
            raise InputError(
                f"exploration: burst_size must be one number, or {space.size}, one for each action."
            )

    def planner_settings(self, usual: Mapping[str, Any]) -> dict[str, Any]:
        """From the planner's keywords for evaluation to those for learning."""
        own: dict[str, Any] = {"penalty": self.penalty, "noise_penalty": self.noise_penalty}
        if self.bonus:
            own |= {"penalty": 0.0, "objective": _WithBonus(usual.get("objective") or mean_cost, self.bonus)}
        return {**usual} | {name: value for name, value in own.items() if value is not None}


@dataclass(frozen=True)
class _WithBonus:
    """An objective that also rewards the members' disagreement."""

    objective: PlanObjective
    bonus: float

    def __call__(self, trajectories: Trajectories) -> Tensor:
        return self.objective(trajectories) - self.bonus * trajectories.total(trajectories.spread).mean(0)


class Explorer:
    """Disturbs the planned actions of V environments that run in step."""

    def __init__(self, settings: Exploration, space: Space, environments: int, seed: Sequence[int]) -> None:
        settings.check_suits(space)
        self._settings, self._space, self._rng = settings, space, np.random.default_rng(seed)
        self._held, self._steps_left = np.zeros((environments, space.size)), np.zeros(environments, dtype=int)

    def __call__(self, planned: np.ndarray, episode_starts: np.ndarray) -> np.ndarray:
        """[V, A], or [V] of discrete actions -> the same shape. A burst ends with its episode."""
        settings, rng = self._settings, self._rng
        if not (settings.bursts or settings.noise):
            return planned
        self._steps_left[episode_starts] = 0
        begins = (self._steps_left == 0) & (rng.random(len(planned)) < settings.bursts)
        self._steps_left[begins] = rng.integers(*settings.burst_steps, size=begins.sum(), endpoint=True)
        low, high = np.array([self._space.low, self._space.high])
        actions, shape = planned.reshape(self._held.shape), self._held[begins].shape
        if np.issubdtype(planned.dtype, np.integer):
            self._held[begins] = rng.integers(low, high, shape, endpoint=True)
        else:
            middle, half = (high + low) / 2, (high - low) / 2
            self._held[begins] = middle + half * np.array(settings.burst_size) * rng.uniform(-1, 1, shape)
            actions = actions + half * settings.noise * rng.standard_normal(actions.shape)
        actions = np.where(self._steps_left[:, None] > 0, self._held, actions)
        self._steps_left = np.maximum(self._steps_left - 1, 0)
        return actions.clip(low, high).astype(planned.dtype).reshape(planned.shape)
