"""Model predictive control: search through the model, carry out the first action, and search again."""

import math
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq._support.arrays import as_array
from dynuq._support.memory import check_fits
from dynuq._support.validation import Natural, NonNegative, checked
from dynuq.agents.planning.endings import going_on, lost_share, with_charge
from dynuq.agents.planning.objectives import PlanObjective, Trajectories, mean_cost
from dynuq.agents.planning.optimizers import Optimizer
from dynuq.agents.planning.settings import planning_settings
from dynuq.agents.planning.tracking import Column, Limits, Tracking
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.simulation.simulate import Simulation, simulate
from dynuq.models.simulator import Simulator, placed
from dynuq.task import Space, Task
from dynuq.tasks.observations import unpack
from dynuq.tasks.resolve import overridden
from dynuq.tasks.shaping import with_shaped_cost

_WORST = 1e30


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
        seed: int = 0,
    ) -> None:
        self._given_task, self.objective = task, objective or mean_cost
        self._use(model)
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
        self._plans = torch.empty(0)
        self._steps = np.empty(0, dtype=np.int64)
        self._state = self._action = torch.empty(0)  # the last ones, the state in the shape that it was given

    def set_model(self, model: Model) -> None:
        """Plan through another model from now on. The settings, the plans and the memory are kept.

        It must have the same columns, history and time step, and be on the same device.
        """
        if _shape_of(model) != _shape_of(self._model):
            raise InputError(
                f"the new model has {_shape_of(model)}, and the planner's has {_shape_of(self._model)}.\n"
                "Make a new Planner for it."
            )
        self._features.check_time_step(model.features.time_step, "the new model")
        self._use(model)

    def acted(self, actions: Any) -> None:
        """Say which actions were carried out after the last `predict`, if they were not those that it gave.

        Only a model with a history needs to know.
        """
        actions = as_array(actions)
        if not len(self._plans) or actions.size != len(self._plans) * self._space.size:
            raise InputError("acted takes an action for each observation that the last predict was given.")
        self._action = self._tensor(actions.reshape(len(self._plans), -1), actions.dtype)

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
        states, goals = self._checked(observation)
        obs = self._tensor(np.atleast_2d(states), states.dtype)
        goal = None if goals is None else self._tensor(np.atleast_2d(goals), states.dtype)
        starting = np.broadcast_to(
            False if episode_start is None else as_array(episode_start).astype(bool), len(obs)
        )
        self._shift_plans(states, starting)
        if obs.shape[-1] != self._features.past.width:
            obs = self._with_past(obs, starting)

        cost = partial(self._cost, obs, goal, self._clearance(obs))
        self._plans = self.optimizer(cost, self._plans, self._generator)
        self._steps += 1
        self._state = obs[0] if states.ndim == 1 else obs
        self._action = self._unscale(self._plans[:, 0, 0])
        actions = self._action.cpu().numpy().astype(self._space.dtype)
        actions = actions[:, 0] if self._space.discrete else actions
        return (actions[0] if states.ndim == 1 else actions), None

    @torch.no_grad()
    def planned(self, particles: int = 256) -> Plan:
        """The plan that the last `predict` chose, and where the model expects it to lead."""
        if not len(self._state):
            raise InputError("there is no plan yet. Call predict first.")
        actions = self._unscale(self._plans[:, 0]).to(self._state)
        actions = actions.reshape(*self._state.shape[:-1], self.horizon, -1)
        generator = torch.Generator(self._model.device).manual_seed(self._seed % 2**64)
        return Plan(actions, simulate(self._model.stepper(), self._state, actions, particles, generator))

    def _use(self, model: Model) -> None:
        """Take all that depends on the model. If it is refused, nothing has changed."""
        if not isinstance(model, Model):
            raise InputError(
                f"a planner takes a dynuq.Model; got {model!r}.\nAn agent has none before its first fit."
            )
        own = model.features.task
        task = with_shaped_cost(overridden(own, self._given_task).with_goal_of(own))
        simulator = Simulator(model, task, quick=True)
        # An objective of the user's own may need no reward.
        needs_reward = self.objective is mean_cost and not task.cost
        reward = simulator.reward if needs_reward or task.reward or "reward" in model.learned else None
        self._space = _action_space(model, task)
        dtype = torch.float64 if self._space.dtype == "float64" else torch.float32
        bounds = [self._space.low, self._space.high]
        self._low, self._high = torch.tensor(bounds, dtype=dtype, device=model.device)
        self.task, self._model, self._features, self._simulator = task, model, model.features, simulator
        self._step_cost = placed(task.cost) or (partial(_negative, reward) if reward else _zero)
        # Whatever the environment pays for an ending, it is the end of following a reference, or a distance.
        unpaid = isinstance(self.objective, Tracking) or (task.success and task.goal_radius)
        self._judges = (placed(task.success), None if unpaid else reward)

    def _checked(self, observation: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Its states and its goals."""
        states, goals = (None if part is None else as_array(part) for part in unpack(observation, self.task))
        widths = [(self._features.observation_size,), (self._features.past.width,)]
        if states is None or states.ndim > 2 or states.shape[-1:] not in widths:
            raise InputError(
                f"the planner's model takes observations of {self._features.observation_size} columns."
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

    def _with_past(self, obs: Tensor, starting: np.ndarray) -> Tensor:
        """[V, O] -> [V, W]. `starting` [V] says where an episode begins."""
        past = self._features.past
        if len(self._action) != len(obs):
            return past.at_rest(obs)
        shifted = past.shifted(torch.atleast_2d(self._state), self._action.to(obs), obs)
        return past.at_rest(obs).where(torch.tensor(starting, device=obs.device)[:, None], shifted)

    def _clearance(self, obs: Tensor) -> Tensor | None:
        """[V, O], if there are limits."""
        if self._limits is None:
            return None
        expected = self._model.predict(obs, self._unscale(self._plans[:, 0, 0]))
        return self.margin * self._features.by_column(expected.variance.sqrt())

    def _check_fits(self) -> None:
        """From the sizes alone, so that a mistyped one is refused before anything is allocated."""
        rows = self._model.members * getattr(self.optimizer, "candidates", 1) * max(self.particles, 1)
        columns = self._features.observation_size + self._space.size
        each = 4 * self.horizon * columns + 2 * self._model.config.get("width", 0)
        check_fits(
            4 * (rows * each + 4 * self.horizon**2),  # the trajectories, and the filter of coloured noise
            f"planning {rows:,} trajectories of {self.horizon:,} steps",
            "Lower --horizon, --candidates or --particles.",
        )

    def _shift_plans(self, states: np.ndarray, starting: np.ndarray) -> None:
        count = len(starting)
        if starting.all():
            self._generator.manual_seed(zlib.crc32(states.tobytes(), self._seed % 2**32))
        if starting.all() or len(self._plans) != count:
            self._plans = self._low.new_zeros(count, 1, self.horizon, self._space.size, dtype=torch.float32)
            self._steps = np.zeros(count, dtype=np.int64)
            return
        self._plans = torch.cat([self._plans[:, :, 1:], self._plans[:, :, -1:]], dim=2)
        if starting.any():
            self._plans[torch.tensor(starting, device="cpu")] = 0
            self._steps[starting] = 0

    def _cost(self, obs: Tensor, goal: Tensor | None, clearance: Tensor | None, plans: Tensor) -> Tensor:
        """[V, N, H, A] -> [V, N]."""
        trajectories, lost = self._trajectories(obs, goal, plans)
        costs = self.objective(trajectories)
        if not isinstance(costs, Tensor) or costs.shape != trajectories.step_costs.shape[2:]:
            raise InputError(
                "the objective must return a tensor with one cost for each plan, [B].\n"
                "Reduce over the steps and the members, as trajectories.costs.mean(0) does."
            )
        if self.penalty:
            costs = costs + self.penalty * trajectories.total(trajectories.spread).mean(0)
        if self.noise_penalty:
            noise = trajectories.noise.where(trajectories.weights > 0, 0.0)
            costs = costs + self.noise_penalty * noise.sum(0).mean(0)
        if lost is not None:
            costs = with_charge(costs.reshape(plans.shape[:2]), lost.view(plans.shape[:2])).flatten()
        if self._limits and clearance is not None:
            usual_step = self._features.by_column(self._simulator.target_std)
            costs = costs + self._limits(
                trajectories, clearance.repeat_interleave(plans.shape[1], 0), usual_step
            )
        costs = costs.reshape(plans.shape[:2])
        if costs.isnan().all(1).any():
            raise InputError(
                "no plan has a cost that is a number, so there is no action to choose.\n"
                "Check the observation's units, and guard the divisions and roots of the cost or reward."
            )
        return costs.nan_to_num(_WORST, _WORST, _WORST)

    def _trajectories(
        self, obs: Tensor, goal: Tensor | None, plans: Tensor
    ) -> tuple[Trajectories, Tensor | None]:
        """The N plans of all V problems are one batch of B. With them, a `lost_share` to charge for."""
        candidates, copies, weights = plans.shape[1], max(self.particles, 1), self._step_weights().to(obs)
        actions = self._unscale(plans[:, :, : len(weights)]).to(obs).flatten(0, 1).transpose(0, 1)
        starts = obs.repeat_interleave(candidates, dim=0)
        noise = self._generator if self.particles else None
        stepper, repeated = self._simulator.stepper, actions.repeat(1, copies, 1)
        drawn = stepper.rollout(starts.repeat(copies, 1), repeated, noise, with_past=True)
        states = self._features.past.present(drawn.view(len(drawn), -1, len(starts), drawn.shape[-1]))
        leading = states[1:].shape[:3]  # [H, E, B]
        goals = None if goal is None else goal.repeat_interleave(candidates, dim=0)
        each_goal = None if goals is None else goals.expand(*leading, -1)
        transitions = (states[:-1], actions[:, None].expand(*leading, -1), states[1:], each_goal)
        weights = weights.repeat_interleave(candidates, dim=1)[:, None].expand(leading)
        lost, at_end = None, weights.new_ones(leading[1:])
        if self._simulator.terminated:
            chances = self._simulator.terminated(*transitions).to(weights)
            reached = going_on(chances)
            weights, at_end = weights * reached[:-1], reached[-1]
            # A return is what it is, with or without an ending.
            if self.objective is not mean_cost or self.task.cost or self.penalty or self.noise_penalty:
                lost = lost_share(chances, transitions, *self._judges)
        steps = torch.from_numpy(self._steps).to(obs.device).repeat_interleave(candidates)

        def variances() -> Tensor:
            return stepper.variances_along(drawn, repeated).reshape(*leading, -1)

        costs = self._step_cost(*transitions)
        known = (self._model, self.task, steps, at_end, variances)
        return Trajectories(states, actions, goals, costs, weights, *known), lost

    def _step_weights(self) -> Tensor:
        """[H, V], cut to the steps that any problem still needs."""
        lengths, limit = np.full(len(self._steps), self.horizon), self.task.time_limit
        if self.final_weight != 1 and limit:
            lengths = np.minimum(lengths, limit - self._steps % limit)
        step = np.arange(1, lengths.max() + 1)[:, None]
        return torch.from_numpy((step < lengths) + self.final_weight * (step == lengths))

    def _unscale(self, scaled: Tensor) -> Tensor:
        share = (scaled + 1) / 2
        if np.issubdtype(self._space.dtype, np.integer):
            return (self._low + share * (self._high - self._low + 1)).floor().clamp(self._low, self._high)
        return (self._low + share * (self._high - self._low)).clamp(self._low, self._high)

    def _tensor(self, values: np.ndarray, dtype: np.dtype) -> Tensor:
        return torch.from_numpy(values.astype(np.promote_types(dtype, np.float32))).to(self._low.device)


def _action_space(model: Model, task: Task) -> Space:
    if not model.features.action_size:
        raise InputError("this model has no actions, so there is nothing to plan. Use model.simulate.")
    space = task.action_space
    if space is None or not all(map(math.isfinite, (*space.low, *space.high))):
        raise InputError(
            "planning needs the actions' bounds, and the Task has none.\n"
            "Pass a Task with action_space=dynuq.Space(low, high) (task=, --task)."
        )
    return space


def _shape_of(model: Model) -> str:
    features = model.features
    columns = f"{features.observation_size} observation and {features.action_size} action columns"
    return f"{columns} with history={features.history} on {model.device}"


def _negative(function: Any, *transition: Any) -> Tensor:
    return -function(*transition)


def _zero(obs: Tensor, *rest: Any) -> Tensor:
    return obs.new_zeros(obs.shape[:-1])
