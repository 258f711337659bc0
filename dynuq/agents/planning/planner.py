"""Model predictive control: search through the model, carry out the first action, and search again."""

import zlib
from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq._support.arrays import as_array
from dynuq._support.memory import check_fits
from dynuq._support.validation import Natural, NonNegative, Positive, checked
from dynuq.agents.planning.costs import Costs, World
from dynuq.agents.planning.deadline import search_within, sized_for
from dynuq.agents.planning.helpers import Helpers
from dynuq.agents.planning.memory import Memory
from dynuq.agents.planning.objectives import PlanObjective, mean_cost
from dynuq.agents.planning.optimizers import Optimizer
from dynuq.agents.planning.settings import PlanningSettings, planning_settings
from dynuq.agents.planning.tracking import Column, Limits
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.components.matching import check_time_step
from dynuq.models.export.rows import trial_rows
from dynuq.models.simulation.simulate import Simulation, simulate
from dynuq.task import Task
from dynuq.tasks.observations import unpack

_UNHURRIED = 2.0  # seconds


class Plan(NamedTuple):
    """`actions` are [..., H, A], and `simulation` has the H observations that should follow them."""

    actions: Tensor
    simulation: Simulation


class Planner:
    """A policy with SB3's `predict`. It minimises the Task's cost, or else the negative reward.

    Every member rolls out every candidate plan, and the objective turns their trajectories into the plan's
    cost. Settings that are left out come from the Task's `planning`.

    Args:
        optimizer: "icem", "cem" or "mppi", or an `ICEM`, `CEM` or `MPPI` with other settings. As plain data,
            that is `{"name": "icem", "candidates": 64}`.
        objective: A function from `Trajectories` to each plan's cost [B]. By default it is `mean_cost`.
        horizon: Steps to look ahead.
        penalty: Makes the planner avoid what the model is unsure of. Whatever the objective, each step's cost
            gains `penalty` × `Trajectories.spread`.
        noise_penalty: Makes it avoid steps whose outcome the model expects to vary, such as a hit that may be
            a miss. Each step's cost gains `noise_penalty` × `Trajectories.noise`, whatever `final_weight` is.
        particles: Noisy trajectories for each member. With 0, a member follows its mean. A recalibrated
            model's members take turns at the noisy ones.
        final_weight: How many times the cost of a plan's last step counts. Other than 1, plans
            end at the episode's time limit, so `predict` must be told when episodes start.
        limits: `(low, high)` for observation columns, by name or number. Every member's trajectory is to stay
            within them.
        margin: Plans keep so many standard deviations of the model's next prediction away from each limit.
        deadline: Seconds for one `predict`. The search is made as small as it must be on this machine, and
            `optimizer` then shows its size. If none is small enough, an `InputError` says so at once.

    Attributes:
        late: How many calls of `predict` have passed the deadline.
        helpers: Within `with planner.helpers:`, a large batch of observations is shared out among the cores.
    """

    def __init__(
        self,
        model: Model,
        optimizer: str | Mapping[str, Any] | Optimizer | None = None,
        *,
        task: str | Task | None = None,
        objective: PlanObjective | None = None,
        horizon: int | None = None,
        penalty: float | None = None,
        noise_penalty: float | None = None,
        particles: int | None = None,
        final_weight: float | None = None,
        limits: Mapping[Column, tuple[float | None, float | None]] | None = None,
        margin: float = 2.0,
        deadline: float | None = None,
        seed: int = 0,
    ) -> None:
        self._given_task, self.objective = task, objective or mean_cost
        self._world = World(model, task, self.objective)
        self.task = self._world.task
        given = {"optimizer": optimizer, "horizon": horizon, "penalty": penalty, "particles": particles}
        given |= {"final_weight": final_weight, "noise_penalty": noise_penalty}
        settings = planning_settings(self.task, given)
        self.optimizer, self.horizon = settings.optimizer, settings.horizon
        self.particles, self.final_weight = settings.particles, settings.final_weight
        self.penalty, self.noise_penalty = settings.penalty, settings.noise_penalty
        self._check_fits()
        self._limits = Limits(model.features, limits) if limits else None
        self.margin = checked("margin", margin, NonNegative)
        self._seed = checked("seed", seed, Natural)
        self._generator = torch.Generator(model.device).manual_seed(self._seed % 2**64)
        self._memory, self.helpers = Memory(), Helpers()
        self.deadline, self.late = checked("deadline", deadline, Positive | None), 0
        self._largest, self._sized_rows = self.optimizer, 1
        self.optimizer = self._sized(self._world, 1)

    def set_model(self, model: Model) -> None:
        """Plan through another model from now on. The settings, the plans and the memory are kept.

        It must have the same columns, history and time step, and be on the same device.
        """
        if (theirs := _shape_of(model)) != (ours := _shape_of(self._world.model)):
            raise InputError(
                f"the new model has {theirs}, and the planner's has {ours}.\nMake a new Planner for it."
            )
        check_time_step(self._world.features, model.features.time_step, "the new model")
        world = World(model, self._given_task, self.objective)
        self.optimizer = self._sized(world, self._sized_rows)
        self._world, self.task = world, world.task

    def acted(self, actions: Any) -> None:
        """Say which actions were carried out after the last `predict`, if they were not those that it gave.

        Only a model with a history needs to know.
        """
        actions, count = as_array(actions), len(self._memory.plans)
        if not count or actions.size != count * self._world.actions.size:
            raise InputError("acted takes an action for each observation that the last predict was given.")
        self._memory.action = self._tensor(actions.reshape(count, -1), actions.dtype)

    @torch.inference_mode()
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, None]:
        """The action for one observation, or the actions for a batch.

        Each search starts from the last one's plans, except where `episode_start` is true. An
        episode that starts so depends only on the planner's seed and on what it observes.

        For a model with a history, it remembers the observations and its own actions. If other actions were
        carried out, call `acted`, or pass `model.with_past(observations, actions)` as the observation.
        """
        start, world, memory = perf_counter(), self._world, self._memory
        states, goals = self._checked(observation)
        obs = self._tensor(np.atleast_2d(states), states.dtype)
        goal = None if goals is None else self._tensor(np.atleast_2d(goals), states.dtype)
        starting = np.broadcast_to(
            False if episode_start is None else as_array(episode_start).astype(bool), len(obs)
        )
        if self.deadline and len(obs) != self._sized_rows:
            self.optimizer, self._sized_rows = self._sized(world, len(obs)), len(obs)
        if starting.all():
            self._generator.manual_seed(zlib.crc32(states.tobytes(), self._seed % 2**32))
        memory.move_on(starting, self._no_plans(len(obs)))
        if obs.shape[-1] != world.features.past.width:
            obs = memory.with_past(world.features.past, obs, starting)

        cost = self._costs(world, obs, goal, memory.steps, memory.plans, self._generator)
        if self.deadline:
            plans = search_within(self.deadline, start, self.optimizer, cost, memory.plans, self._generator)
        else:
            plans = self.helpers.search(cost, memory.plans, self._generator)
        cost.check_defined()
        memory.plans, memory.steps = plans, memory.steps + 1
        memory.state = obs[0] if states.ndim == 1 else obs
        memory.action = world.actions.unscaled(plans[:, 0, 0])
        actions = world.actions.as_array(memory.action)
        self.late += bool(self.deadline and perf_counter() - start > self.deadline)
        return (actions[0] if states.ndim == 1 else actions), None

    @torch.no_grad()
    def planned(self, particles: int = 256) -> Plan:
        """The plan that the last `predict` chose, and where the model expects it to lead."""
        model, state = self._world.model, self._memory.state
        if not len(state):
            raise InputError("there is no plan yet. Call predict first.")
        actions = self._world.actions.unscaled(self._memory.plans[:, 0]).to(state)
        actions = actions.reshape(*state.shape[:-1], self.horizon, -1)
        generator = torch.Generator(model.device).manual_seed(self._seed % 2**64)
        return Plan(actions, simulate(model.stepper(), state, actions, particles, generator))

    def _costs(
        self,
        world: World,
        obs: Tensor,
        goal: Tensor | None,
        steps: np.ndarray,
        plans: Tensor,
        generator: torch.Generator,
    ) -> Costs:
        settings = PlanningSettings(*(getattr(self, each.name) for each in fields(PlanningSettings)))
        clearance = None
        if self._limits:
            expected = world.model.predict(obs, world.actions.unscaled(plans[:, 0, 0]))
            clearance = self.margin * world.features.by_column(expected.variance.sqrt())
        return Costs(world, settings, self.objective, obs, goal, steps, generator, self._limits, clearance)

    @torch.inference_mode()
    def _sized(self, world: World, rows: int) -> Optimizer:
        """The optimizer that keeps the deadline for so many observations, by trials on a usual one."""
        if not self.deadline:
            return self.optimizer
        device, space = world.model.device, world.task.goal_space
        state = trial_rows(world.model).observations[:1].repeat(rows, 1).to(device)
        generator, steps = torch.Generator(device), np.zeros(rows, dtype=np.int64)

        def search(optimizer: Optimizer, seconds: float, obs: Tensor, guesses: Tensor) -> Tensor:
            goal = obs.new_zeros(rows, space.size) if space else None
            cost = self._costs(world, obs, goal, steps, guesses, generator)
            return search_within(seconds, perf_counter(), optimizer, cost, guesses, generator)

        first = self._no_plans(rows)
        chosen = sized_for(self.deadline, self._largest, partial(search, obs=state, guesses=first))
        for obs in (state, state.float()):  # so that no call of predict has a program to prepare
            search(chosen, _UNHURRIED, obs, search(chosen, _UNHURRIED, obs, first))
        return chosen

    def _checked(self, observation: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Its states and its goals."""
        states, goals = (None if part is None else as_array(part) for part in unpack(observation, self.task))
        features = self._world.features
        widths = [(features.observation_size,), (features.past.width,)]
        if states is None or states.ndim > 2 or states.shape[-1:] not in widths:
            raise InputError(
                f"the planner's model takes observations of {features.observation_size} columns."
            )
        if self.task.goal_space and goals is None:
            raise InputError(f"{self.task.name} has goals: pass the whole observation dictionary.")
        for name, values in (("observation", states), ("goal", goals)):
            if values is not None and not np.isfinite(values).all():
                column = np.argwhere(~np.isfinite(values))[0, -1]
                raise InputError(
                    f"the {name} is not finite in column {column}, so there is no action for it.\n"
                    "Stop the system, or pass a reading that you trust."
                )
        return states, goals

    def _check_fits(self) -> None:
        """From the sizes alone, so that a mistyped one is refused before anything is allocated."""
        model = self._world.model
        rows = model.members * getattr(self.optimizer, "candidates", 1) * max(self.particles, 1)
        columns = model.features.observation_size + model.features.action_size
        each = 4 * self.horizon * columns + 2 * model.config.get("width", 0)
        check_fits(
            4 * (rows * each + 4 * self.horizon**2),  # the trajectories, and the filter of coloured noise
            f"planning {rows:,} trajectories of {self.horizon:,} steps",
            "Lower --horizon, --candidates or --particles.",
        )

    def _no_plans(self, count: int) -> Tensor:
        shape = (count, 1, self.horizon, self._world.actions.size)
        return torch.zeros(shape, dtype=torch.float32, device=self._world.model.device)

    def _tensor(self, values: np.ndarray, dtype: np.dtype) -> Tensor:
        return torch.from_numpy(values.astype(np.promote_types(dtype, np.float32))).to(
            self._world.model.device
        )


def _shape_of(model: Model) -> str:
    features = model.features
    columns = f"{features.observation_size} observation and {features.action_size} action columns"
    return f"{columns} with history={features.history} on {model.device}"
