"""What a planner minimises: a function from the members' trajectories to one cost for each plan."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from dynuq.models.base import Model
from dynuq.task import Task
from dynuq.tasks.goals import columns_of


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Where B plans of H steps lead, according to each of E members. With `particles`, E counts those too.

    Attributes:
        states: [H + 1, E, B, O], starting with the present observation.
        actions: [H, B, A], in the environment's units.
        goals: [B, G], or None.
        step_costs: [H, E, B], the Task's cost, or else the negative reward, or else zero.
        weights: [H, E, B], how much each step counts. It is the chance that the episode has not yet ended,
            times `final_weight` for a plan's last step.
        steps: [B], how many steps each plan's episode has taken so far.
        going_on: [E, B], the chance that the episode has not ended after the plan's last step. A value of
            `states[-1]` counts so much.
    """

    states: Tensor
    actions: Tensor
    goals: Tensor | None
    step_costs: Tensor
    weights: Tensor
    model: Model
    task: Task
    steps: Tensor
    going_on: Tensor
    _variances: Callable[[], Tensor] = field(repr=False)

    def total(self, per_step: Tensor) -> Tensor:
        """[H, E, B] or [H, B] -> [E, B]: the weighted sum over the steps."""
        per_step = per_step[:, None] if per_step.ndim == 2 else per_step
        return (per_step.where(self.weights > 0, 0.0) * self.weights).sum(0)

    @cached_property
    def costs(self) -> Tensor:
        """[E, B]: the `total` of `step_costs`."""
        return self.total(self.step_costs)

    @cached_property
    def spread(self) -> Tensor:
        """[H, B]: how far apart the members' trajectories are after each step, as a standard deviation.

        It is of the object's position if the Task names one. Otherwise it is of the whole state, in standard
        deviations of a step in the training data.
        """
        states, features = self.states[1:], self.model.features
        if self.task.object_position:
            position = columns_of(states, self.task.object_position)
            return (position - position.mean(1, keepdim=True)).square().mean(1).sum(-1).sqrt()
        apart = features.targets(states[:, :1], states) / self.model.target_std.float()
        return (apart - apart.mean(1, keepdim=True)).square().mean((1, 3)).sqrt()

    @cached_property
    def variances(self) -> Tensor:
        """[H, E, B, D]: the noise that each member expects in each step. It runs the model again."""
        return self._variances()

    @cached_property
    def noise(self) -> Tensor:
        """[H, E, B]: the root of `variances`, averaged over the targets in units of their `target_std`."""
        return (self.variances / self.model.target_std.float().square()).mean(-1).sqrt()


PlanObjective = Callable[[Trajectories], Tensor]
"""Returns [B]. The planner chooses the plan with the lowest value."""


def mean_cost(trajectories: Trajectories) -> Tensor:
    """The default objective: the members' mean of each plan's cost."""
    return trajectories.costs.mean(0)
