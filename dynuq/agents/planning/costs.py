"""What candidate plans cost, by the trajectories that a model's members expect of them.

Shapes: V problems solved at once, N candidates for each, and B = V · N.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dynuq.agents.planning.actions import Actions
from dynuq.agents.planning.endings import going_on, lost_share, with_charge
from dynuq.agents.planning.objectives import PlanObjective, Trajectories, mean_cost
from dynuq.agents.planning.settings import PlanningSettings
from dynuq.agents.planning.tracking import Limits, Tracking
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.replay.programs import Programs
from dynuq.models.simulation.stepper import CACHED_ROWS
from dynuq.models.simulator import Simulator, are_built_in, placed
from dynuq.task import Task
from dynuq.tasks.resolve import overridden
from dynuq.tasks.shaping import with_shaped_cost

_WORST = 1e30


class World:
    """All that a planner has from its model and its Task."""

    def __init__(self, model: Model, task: str | Task | None, objective: PlanObjective) -> None:
        if not isinstance(model, Model):
            raise InputError(
                f"a planner takes a dynuq.Model; got {model!r}.\nAn agent has none before its first fit."
            )
        own = model.features.task
        self.model, self.features = model, model.features
        self.task = task = with_shaped_cost(overridden(own, task).with_goal_of(own))
        self.simulator = Simulator(model, task, quick=True)
        # An objective of the user's own may need no reward.
        needs_reward = objective is mean_cost and not task.cost
        reward = self.simulator.reward if needs_reward or task.reward or "reward" in model.learned else None
        self.actions = Actions(model, task)
        self.step_cost = placed(task.cost) or (partial(_negative, reward) if reward else _zero)
        # Whatever the environment pays for an ending, it is the end of following a reference, or a distance.
        unpaid = isinstance(objective, Tracking) or (task.success and task.goal_radius)
        self.judges = (placed(task.success), None if unpaid else reward)
        is_own = are_built_in(task.cost, reward, task.success, self.simulator.terminated)
        self.programs = Programs(is_own and self.simulator.stepper.programs.replays)


@dataclass(eq=False)
class Costs:
    """The `Cost` of one search.

    Attributes:
        obs: [V, W], with their past.
        goal: [V, G], or None.
        steps: [V], how many steps each episode has taken.
        clearance: [V, O], which is kept from the `limits`.
        undefined: Whether some problem has had no plan whose cost is a number. It is a tensor, so that a GPU
            is waited for only once.
    """

    world: World
    settings: PlanningSettings
    objective: PlanObjective
    obs: Tensor
    goal: Tensor | None
    steps: np.ndarray
    generator: torch.Generator
    limits: Limits | None = None
    clearance: Tensor | None = None
    undefined: Tensor | bool = False

    def __call__(self, plans: Tensor) -> Tensor:
        """[V, N, H, A] -> [V, N]."""
        return self.as_numbers(self.raw(plans))

    def raw(self, plans: Tensor) -> Tensor:
        """Those that may be NaN or infinite."""
        world, copies = self.world, max(self.settings.particles, 1)
        scaled = plans[:, :, : len(self._weights)].flatten(0, 1).transpose(0, 1)
        actions = world.actions.unscaled(scaled).to(self.obs)
        starts = self.obs.repeat_interleave(plans.shape[1], dim=0)
        repeated = actions
        if copies > 1:
            starts, repeated = starts.repeat(copies, 1), actions.repeat(1, copies, 1)
        stepper = world.simulator.stepper
        drawn = stepper.rollout(starts, repeated, self.generator if self.settings.particles else None, True)
        given = (drawn, actions, self.goal, self._weights, self._steps, self._penalty)
        if self._is_plain and drawn.shape[1] * drawn.shape[2] <= CACHED_ROWS:
            return world.programs(self._scored, *given)
        return self._scored(*given, partial(stepper.variances_along, drawn, repeated))

    def as_numbers(self, costs: Tensor) -> Tensor:
        """Of `raw` ones. It notes for `check_defined` what it replaces."""
        self.undefined = costs.isnan().all(1).any() | self.undefined
        return costs.nan_to_num(_WORST, _WORST, _WORST)

    def check_defined(self) -> None:
        if self.undefined:
            raise InputError(
                "no plan has a cost that is a number, so there is no action to choose.\n"
                "Check the observation's units, and guard the divisions and roots of the cost or reward."
            )

    def _scored(
        self,
        drawn: Tensor,
        actions: Tensor,
        goal: Tensor | None,
        weights: Tensor,
        steps: Tensor,
        penalty: Tensor | None,
        variances: Any = None,
    ) -> Tensor:
        """[V, N], from the rollouts [H + 1, E, copies · B, W] of the actions [H, B, A]."""
        world, settings, shape = self.world, self.settings, (len(steps), actions.shape[1] // len(steps))

        def for_each_plan(values: Tensor, dim: int = 0) -> Tensor:
            return values.repeat_interleave(shape[1], dim)

        states = world.features.past.present(drawn.reshape(len(drawn), -1, actions.shape[1], drawn.shape[-1]))
        leading = (len(actions), *states.shape[1:3])  # [H, E, B]
        goals = None if goal is None else for_each_plan(goal)
        each_goal = None if goals is None else goals.expand(*leading, -1)
        transitions = (states[:-1], actions[:, None].expand(*leading, -1), states[1:], each_goal)
        weights = for_each_plan(weights, 1)[:, None].expand(leading)
        lost, at_end = None, weights.new_ones(leading[1:])
        if world.simulator.terminated:
            chances = world.simulator.terminated(*transitions).to(weights)
            reached = going_on(chances)
            weights, at_end = weights * reached[:-1], reached[-1]
            # A return is what it is, with or without an ending.
            if (
                self.objective is not mean_cost
                or world.task.cost
                or penalty is not None
                or settings.noise_penalty
            ):
                lost = lost_share(chances, transitions, *world.judges)
        known = (
            world.model,
            world.task,
            for_each_plan(steps),
            at_end,
            lambda: variances().reshape(*leading, -1),
        )
        trajectories = Trajectories(states, actions, goals, world.step_cost(*transitions), weights, *known)

        costs = self._with_penalties(trajectories, penalty).reshape(shape)
        costs = costs if lost is None else with_charge(costs, lost.view(shape))
        if self.limits and self.clearance is not None:
            usual_step = world.features.by_column(world.simulator.target_std)
            costs = costs + self.limits(trajectories, for_each_plan(self.clearance), usual_step).view(shape)
        return costs

    def _with_penalties(self, trajectories: Trajectories, penalty: Tensor | None) -> Tensor:
        costs = self.objective(trajectories)
        if not isinstance(costs, Tensor) or costs.shape != trajectories.step_costs.shape[2:]:
            raise InputError(
                "the objective must return a tensor with one cost for each plan, [B].\n"
                "Reduce over the steps and the members, as trajectories.costs.mean(0) does."
            )
        if penalty is not None:
            costs = costs + penalty * trajectories.total(trajectories.spread).mean(0)
        if self.settings.noise_penalty:
            noise = trajectories.noise.where(trajectories.weights > 0, 0.0)
            costs = costs + self.settings.noise_penalty * noise.sum(0).mean(0)
        return costs

    @property
    def is_divisible(self) -> bool:
        """Whether other processes may do some of the problems: it runs no user's code, and draws no noise."""
        return self._is_plain and self.world.programs.replays and not self.settings.particles

    @cached_property
    def _is_plain(self) -> bool:
        """Whether `_scored` depends on its arguments and the world alone, and its plans keep their length."""
        settings = self.settings
        is_cut = settings.final_weight != 1 and self.world.task.time_limit
        return self.objective is mean_cost and not (self.limits or settings.noise_penalty or is_cut)

    @cached_property
    def _penalty(self) -> Tensor | None:
        """A tensor, so that another value needs no other program."""
        return self.obs.new_full((), self.settings.penalty) if self.settings.penalty else None

    @cached_property
    def _steps(self) -> Tensor:
        return torch.from_numpy(self.steps).to(self.obs.device)

    @cached_property
    def _weights(self) -> Tensor:
        """[H, V], cut to the steps that any problem still needs."""
        lengths, limit = np.full(len(self.steps), self.settings.horizon), self.world.task.time_limit
        if self.settings.final_weight != 1 and limit:
            lengths = np.minimum(lengths, limit - self.steps % limit)
        step = np.arange(1, lengths.max() + 1)[:, None]
        return torch.from_numpy((step < lengths) + self.settings.final_weight * (step == lengths)).to(
            self.obs
        )


def _negative(function: Any, *transition: Any) -> Tensor:
    return -function(*transition)


def _zero(obs: Tensor, *rest: Any) -> Tensor:
    return obs.new_zeros(obs.shape[:-1])
