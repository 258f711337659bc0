"""Rollouts of an agent's policy through a model, from real states."""

import math
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq.agents.imagination.curiosity import Curiosity, near_rare_rewards, surprises_of
from dynuq.agents.imagination.mixed_buffer import Rows
from dynuq.agents.imagination.settings import RolloutSettings
from dynuq.agents.model_env.goal_changes import GoalChanges
from dynuq.agents.sac.agent import scaled_actions
from dynuq.agents.sac.policies import whiten_by
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.simulator import Simulator
from dynuq.task import Task
from dynuq.tasks import observations
from dynuq.tasks.resolve import overridden
from dynuq.training.reward_inputs import is_regional
from dynuq.transitions import Transitions

_RANKING_ROWS = 5000
_STRAY = 0.5  # of the difference between two real states: the most by which a start is moved
_FAR = 1e4  # from zero; nearer to it, a column that float32 cannot resolve is merely at rest


class Steps(NamedTuple):
    """Imagined rows, each with the number of its rollout and the entropy bonus of its action."""

    rows: Rows
    rollout: Tensor
    bonus: Tensor


class Rollouts:
    """A model, and the real states to start from. Making it whitens the agent's observations by those.

    Attributes:
        real: The real transitions, as SAC learns from them.
    """

    def __init__(
        self, agent: Any, model: Model, data: Transitions, task: Task, curiosity: float = 0, reach: float = 0
    ) -> None:
        self.model, self.task = model, task
        data = model.sound_rows(data)  # the environment's own readings may be bad too
        _check_precision(data.observations)
        if data.next_unknown is not None:  # SAC needs no next observation where an episode has ended
            data = data[data.terminals | ~data.next_unknown]
        model = model if model.device == agent.device else copy(model).to(agent.device)
        self._on_device, self._data, self._simulators = model, data, dict[bool, Simulator]()
        goals = np.empty((len(data), 0)) if data.desired_goals is None else data.desired_goals
        actions, discounts = scaled_actions(data.actions, agent.action_space), np.ones(len(data))
        surprises = surprises_of(data)
        self._curiosity = Curiosity.of(model, data, surprises, curiosity, reach)
        rewards = data.rewards + self._curiosity.of_real if self._curiosity else data.rewards
        columns = (data.observations, actions, data.next_observations, goals, rewards, data.terminals)
        self._changes = GoalChanges.of(data, task.achieved_goal) if task.goal_space else None
        next_goals = goals[self._changes.following] if self._changes else goals
        self.real = Rows(
            *(torch.as_tensor(each, device=agent.device) for each in (*columns, discounts, next_goals))
        )
        usable = model.features.past.usable(data)
        states, rows = model.features.past.states(data, usable), usable
        for mirror in model.features.physics.mirrors:
            images = mirror.of_observations(states).astype(states.dtype)
            states, rows = np.concatenate([states, images]), np.concatenate([rows, rows])
        self._states, self._goals, self._rows = (
            torch.as_tensor(each, device=agent.device) for each in (states, goals[rows], rows)
        )
        near = near_rare_rewards(data, surprises)[rows] if curiosity else ()
        self._promising = torch.as_tensor(np.flatnonzero(near), device=agent.device)
        assert data.rewards is not None
        self._stray = _STRAY if curiosity and not task.goal_space and is_regional(data.rewards) else 0.0
        seen = model.features.past.present(self._states)
        spread = seen.std(0, correction=0)
        self._spread = spread.where(spread > 0, math.inf)
        turning = torch.zeros_like(seen[:1])
        turning[:, [k for k, period in model.features.physics.periods.items() if period == math.tau]] = 1
        no_goal = torch.zeros_like(self._goals[:1])
        whiten_by(agent.policy, self._packed(seen, self._goals), self._packed(turning, no_goal))

    @torch.no_grad()
    def run(
        self,
        agent: Any,
        settings: RolloutSettings,
        count: int,
        longest: int,
        generator: torch.Generator,
        reach: float = 0.0,
    ) -> tuple[Steps, int]:
        """`count` rollouts with the agent's present policy, and the number of their steps that blew up.

        `reach` is the share of `longest` for which the model has lately been trusted.
        """
        features, device, space = self._on_device.features, agent.device, self.task.action_space
        assert space
        measure = bool(settings.penalty or self._curiosity) or settings.largest_error < math.inf
        simulator = self._simulator(quick=not measure)
        elites = self.ranked_members[: settings.elites] if settings.elites else None
        low, high = torch.tensor([space.low, space.high], dtype=torch.float32, device=device)
        temperature = agent.ent_coef_tensor if agent.log_ent_coef is None else agent.log_ent_coef.exp()

        def some(count: int, out_of: int) -> Tensor:
            return torch.randint(out_of, (count,), generator=generator, device=device)

        steps: list[tuple[Rows, Tensor, Tensor, Tensor]] = []
        starts, rollout = some(count, len(self._states)), torch.arange(count, device=device)
        if len(self._promising):
            starts[: count // 2] = self._promising[some(count // 2, len(self._promising))]
        state, goal, squared_error = self._states[starts], self._goals[starts], low.new_zeros(count)
        goal_row = self._rows[starts]
        if self._stray:
            one, other = self._states[some(2 * count, len(self._states))].chunk(2)
            state += (
                self._stray * reach * torch.rand(count, 1, generator=generator, device=device) * (one - other)
            )
        while len(state) and len(steps) < longest:
            obs = features.past.present(state)
            action, log_prob = agent.actor.action_log_prob(self._packed(obs, goal))
            step = simulator.step(
                state,
                low.lerp(high, (action + 1) / 2),
                goal if self.task.goal_space else None,
                generator,
                None if elites is None else elites[some(len(state), len(elites))],
                measure,
            )
            reward = step.reward
            if step.uncertainty is not None and step.variance is not None:
                reward = reward - settings.penalty * step.uncertainty
                error = features.by_column(step.variance.sqrt()) / self._spread
                squared_error = squared_error + error.square().mean(-1)
            if self._curiosity and step.disagreement is not None:
                reward = reward + self._curiosity(step.disagreement)
            after, discount = features.past.present(step.next_obs), torch.full_like(reward, agent.gamma)
            goal_row, next_goal = self._moved_goals(goal_row, goal, obs, after, generator)
            rows = Rows(obs, action, after, goal, reward, step.terminated, discount, next_goal)
            steps.append((rows, rollout, -temperature * log_prob, ~step.blown_up))
            going = ~(step.blown_up | step.terminated) & (squared_error < settings.largest_error**2)
            state, goal, goal_row, rollout, squared_error = (
                each[going] for each in (step.next_obs, next_goal, goal_row, rollout, squared_error)
            )
        each_step, *columns = zip(*steps, strict=True)
        rollout, bonus, sound = map(torch.cat, columns)
        order = rollout.argsort(stable=True)
        order = order[sound[order]]
        return Steps(Rows.join(each_step).take(order), rollout[order], bonus[order]), int((~sound).sum())

    @cached_property
    @torch.no_grad()
    def ranked_members(self) -> Tensor:
        """[E]: from the least squared error to the largest, on the latest rows that it was not trained on."""
        model, data = self._on_device, self._data
        usable = model.features.past.usable(data)
        validated, trained = (
            model.seen[part].holds(data)[usable] if part in model.seen else np.zeros(len(usable), dtype=bool)
            for part in ("validation", "training")
        )
        # A given model may have been validated on other data, or trained on all of this.
        rows = next(each for each in (usable[validated & ~trained], usable[~trained], usable) if len(each))
        rows = rows[-_RANKING_ROWS:]
        means = model.predict(model.features.past.states(data, rows), data.actions[rows]).members.mean
        return ((means - model.targets(data[rows])) / model.target_std).square().mean((1, 2)).argsort()

    def _simulator(self, quick: bool) -> Simulator:
        """It is kept, so that each draw need not record its programs again."""
        if quick not in self._simulators:
            # A fit may have found that the data contradicts a function of the Task.
            task = overridden(self._on_device.features.task, self.task)
            self._simulators[quick] = Simulator(self._on_device, task, quick)
        return self._simulators[quick]

    def _moved_goals(
        self, rows: Tensor, goals: Tensor, obs: Tensor, after: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """`GoalChanges.after_step` on tensors. Without changes in the real episodes, the goals stay."""
        if self._changes is None:
            return rows, goals
        rng = np.random.default_rng(
            int(torch.randint(2**62, (), generator=generator, device=generator.device))
        )
        numbers, present, before, later = (each.cpu().numpy() for each in (rows, goals, obs, after))
        moved_rows, moved = self._changes.after_step(numbers, present, before, later, rng)
        return torch.from_numpy(moved_rows).to(rows), torch.from_numpy(moved).to(goals)

    def _packed(self, obs: Tensor, goal: Tensor) -> Any:
        return observations.pack(self.task, obs, goal if self.task.goal_space else None)


def _check_precision(states: np.ndarray) -> None:
    """SAC's networks take float32, in which small moves far from zero vanish."""
    size = np.abs(states).max(0)
    coarse = np.spacing(size.astype(np.float32)) > 0.01 * states.std(0)
    lost = coarse & (size > _FAR) & (np.ptp(states, axis=0) > 0)
    if states.dtype == np.float64 and lost.any():
        column = lost.argmax()
        raise InputError(
            f"observation column {column} varies too little around {size[column]:.3g} for SAC's float32.\n"
            "Subtract an origin from it: in the dataset, or with gymnasium.wrappers.TransformObservation."
        )


def with_returns(steps: Steps, count: int) -> Rows:
    """Each row reaches up to `count` steps ahead in its rollout, whose rows lie side by side.

    Its reward becomes r₀ + Σ γᵗ (rₜ + bonusₜ). The rollouts follow the present policy, so that is unbiased.
    """
    rows, rollout, bonus = steps
    reward, discount = rows.reward.clone(), rows.discount.clone()
    last = torch.arange(len(rollout)).to(rollout)
    for ahead in range(1, count):
        (reaching,) = (rollout[ahead:] == rollout[:-ahead]).nonzero(as_tuple=True)
        if not len(reaching):
            break
        last[reaching] = later = reaching + ahead
        reward[reaching] += discount[reaching] * (rows.reward[later] + bonus[later])
        discount[reaching] *= rows.discount[later]
    return rows._replace(
        next_goal=rows.next_goal[last],
        next_obs=rows.next_obs[last],
        terminated=rows.terminated[last],
        reward=reward,
        discount=discount,
    )
