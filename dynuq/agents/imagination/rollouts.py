"""Rollouts of an agent's policy through a model, from real states."""

import math
from collections import deque
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dynuq.agents.imagination.mixed_buffer import MixedBuffer, Rows
from dynuq.agents.imagination.settings import RolloutSettings
from dynuq.agents.model_env.goal_changes import GoalChanges
from dynuq.agents.sac.agent import scaled_actions
from dynuq.agents.sac.policies import whiten_by
from dynuq.models.base import Model
from dynuq.models.simulation.simulator import Simulator
from dynuq.task import Task
from dynuq.tasks import observations
from dynuq.tasks.resolve import complete_task
from dynuq.transitions import Transitions

_REUSE = 3  # times that an imagined row is sampled, on average
_LEAST_ROWS, _RANKING_ROWS = 1000, 5000


class _Steps(NamedTuple):
    """Imagined rows, each with the number of its rollout and the entropy bonus of its action."""

    rows: Rows
    rollout: Tensor
    bonus: Tensor


class Imaginer:
    """Fills pools for an SB3 agent whose actor is like SAC's. Call `look_at` before `draw`.

    Attributes:
        blown_up: The latest draw's steps that were dropped, since the model's prediction was absurd.
        mean_length: Of that draw's rollouts.
    """

    def __init__(self) -> None:
        self.pool: MixedBuffer | None = None
        self.blown_up, self.mean_length = 0, 0.0
        self._draws: deque[Rows] = deque()

    def look_at(self, data: Transitions, model: Model, task: Task, agent: Any) -> None:
        """Take these as the real transitions and the model, and whiten the agent's observations by them."""
        data = model.sound_rows(data)  # the environment's own readings may be bad too
        if data.next_unknown is not None:  # SAC needs no next observation where an episode has ended
            data = data[data.terminals | ~data.next_unknown]
        model = model if model.device == agent.device else copy(model).to(agent.device)
        self._model, self._task = model, task
        goals = np.empty((len(data), 0)) if data.desired_goals is None else data.desired_goals
        actions, discounts = scaled_actions(data.actions, agent.action_space), np.ones(len(data))
        columns = (data.observations, actions, data.next_observations, goals, data.rewards, data.terminals)
        self._changes = GoalChanges.of(data, task.achieved_goal) if task.goal_space else None
        next_goals = goals[self._changes.following] if self._changes else goals
        self._real = Rows(
            *(torch.as_tensor(each, device=agent.device) for each in (*columns, discounts, next_goals))
        )
        usable = model.features.past.usable(data)
        states, rows = model.features.past.states(data, usable), usable
        self._ranked = _ranked_members(model, data, usable)
        for mirror in model.features.physics.mirrors:
            images = mirror.of_observations(states).astype(states.dtype)
            states, rows = np.concatenate([states, images]), np.concatenate([rows, rows])
        self._states, self._goals, self._rows = (
            torch.as_tensor(each, device=agent.device) for each in (states, goals[rows], rows)
        )
        seen = model.features.past.present(self._states)
        self._spread = (spread := seen.std(0, correction=0)).where(spread > 0, math.inf)
        whiten_by(agent.policy, self._packed(seen, self._goals))

    @torch.no_grad()
    def draw(self, agent: Any, settings: RolloutSettings, real_steps: int, seed: int) -> MixedBuffer:
        """New rollouts with the agent's present policy, in a pool with the retained and the real rows."""
        generator = torch.Generator(agent.device).manual_seed(seed)
        longest, parts, rows, rollouts = settings.length_at(real_steps), [], 0, 0
        self.blown_up = 0
        wanted = max(self.pool.sampled / _REUSE if self.pool else 0, _LEAST_ROWS)
        for _ in range(1 if settings.rollouts else 2):  # a second time if they came out shorter than before
            if rows < 0.8 * wanted:
                count = settings.rollouts or math.ceil((wanted - rows) / max(self.mean_length or longest, 1))
                steps = self._roll_out(agent, settings, count, longest, generator)
                parts.append(_with_returns(steps, settings.return_steps))
                rows, rollouts = rows + len(steps.rollout), rollouts + count
                self.mean_length = rows / rollouts
        self._draws = deque([*self._draws, Rows.join(parts)], settings.retain)
        real = self._real._replace(discount=agent.gamma * self._real.discount)
        self.pool = MixedBuffer(self._task, real, self._draws, settings.real_ratio, generator)
        agent.logger.record("model/rollout_length", self.mean_length)
        return self.pool

    def _roll_out(
        self, agent: Any, settings: RolloutSettings, count: int, longest: int, generator: torch.Generator
    ) -> _Steps:
        features, device, space = self._model.features, agent.device, self._task.action_space
        assert space
        measure = bool(settings.penalty) or settings.largest_error < math.inf
        simulator = Simulator(
            self._model, complete_task(self._model.task or self._task, self._task), not measure
        )
        elites = self._ranked[: settings.elites] if settings.elites else None
        low, high = torch.tensor([space.low, space.high], dtype=torch.float32, device=device)
        temperature = agent.ent_coef_tensor if agent.log_ent_coef is None else agent.log_ent_coef.exp()

        def some(count: int, out_of: int) -> Tensor:
            return torch.randint(out_of, (count,), generator=generator, device=device)

        steps: list[tuple[Rows, Tensor, Tensor, Tensor]] = []
        starts, rollout = some(count, len(self._states)), torch.arange(count, device=device)
        state, goal, squared_error = self._states[starts], self._goals[starts], low.new_zeros(count)
        goal_row = self._rows[starts]
        while len(state) and len(steps) < longest:
            obs = features.past.present(state)
            action, log_prob = agent.actor.action_log_prob(self._packed(obs, goal))
            step = simulator.step(
                state,
                low.lerp(high, (action + 1) / 2),
                goal if self._task.goal_space else None,
                generator,
                None if elites is None else elites[some(len(state), len(elites))],
                measure,
            )
            reward = step.reward
            if step.uncertainty is not None and step.variance is not None:
                reward = reward - settings.penalty * step.uncertainty
                error = features.by_column(step.variance.sqrt()) / self._spread
                squared_error = squared_error + error.square().mean(-1)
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
        self.blown_up += int((~sound).sum())
        order = (order := rollout.argsort(stable=True))[sound[order]]
        return _Steps(Rows.join(each_step).take(order), rollout[order], bonus[order])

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
        return observations.pack(self._task, obs, goal if self._task.goal_space else None)


@torch.no_grad()
def _ranked_members(model: Model, data: Transitions, usable: np.ndarray) -> Tensor:
    """[E]: from the least squared error to the largest, on the latest rows that it was not trained on."""
    validated, trained = (
        model.seen[part].holds(data)[usable] if part in model.seen else np.zeros(len(usable), dtype=bool)
        for part in ("validation", "training")
    )
    # A given model may have been validated on other data, or trained on all of this.
    rows = next(each for each in (usable[validated & ~trained], usable[~trained], usable) if len(each))
    rows = rows[-_RANKING_ROWS:]
    means = model.predict(model.features.past.states(data, rows), data.actions[rows]).members.mean
    return ((means - model.targets(data[rows])) / model.target_std).square().mean((1, 2)).argsort()


def _with_returns(steps: _Steps, count: int) -> Rows:
    """Each row reaches up to `count` steps ahead in its rollout, whose rows lie side by side.

    Its reward becomes r₀ + Σ γᵗ (rₜ + bonusₜ). The rollouts follow the present policy, so that is unbiased.
    """
    rows, rollout, bonus = steps
    reward, discount, last = (
        rows.reward.clone(),
        rows.discount.clone(),
        torch.arange(len(rollout)).to(rollout),
    )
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
