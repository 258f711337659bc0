"""MBPO (Janner et al., 2019): SB3's SAC, trained mostly on short model rollouts from real states."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples, RolloutReturn
from torch import Tensor

from dynuq.agents import observations
from dynuq.agents.online import ModelBasedAgent, checked_env
from dynuq.envs.spaces import observation_space_of
from dynuq.envs.tasks import complete_task
from dynuq.errors import InputError
from dynuq.glitches import find_glitches, without_glitches
from dynuq.models.simulator import Simulator
from dynuq.task import Task
from dynuq.transitions import Transitions


class _Rows(NamedTuple):
    """Transitions as SAC learns from them, with actions in [-1, 1]. Without goals, `goal` has no columns."""

    obs: Tensor
    action: Tensor
    next_obs: Tensor
    goal: Tensor
    reward: Tensor
    terminated: Tensor


class _Mixture:
    """Stands in for SAC's replay buffer while it trains."""

    def __init__(
        self, task: Task, real: _Rows, imagined: _Rows, real_ratio: float, generator: torch.Generator
    ) -> None:
        self._task, self._generator = task, generator
        self._rows = _Rows(
            *(torch.cat(pair).to(torch.get_default_dtype()) for pair in zip(real, imagined, strict=True))
        )
        self._real, self._real_ratio = len(real.obs), real_ratio if len(imagined.obs) else 1.0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        real = round(batch_size * self._real_ratio)
        spans = ((0, self._real, real), (self._real, len(self._rows.obs), batch_size - real))
        device = self._generator.device
        index = torch.cat(
            [torch.randint(a, b, (n,), generator=self._generator, device=device) for a, b, n in spans if n]
        )
        rows = _Rows(*(column[index] for column in self._rows))
        goal = rows.goal if self._task.goal_space else None
        before, after = (observations.pack(self._task, state, goal) for state in (rows.obs, rows.next_obs))
        samples = ReplayBufferSamples if goal is None else DictReplayBufferSamples
        return samples(before, rows.action, after, rows.terminated[:, None], rows.reward[:, None])


class MBPO(ModelBasedAgent, SAC):
    """SAC with a dynamics model. It takes all of SAC's arguments; a few have other defaults.

    Args:
        task, data, refit_every, model_settings: As for `PETS`.
        rollouts: Model rollouts in the pool that SAC samples from.
        rollout_length: Their steps.
        rollout_every: Real steps after which the pool is drawn anew, with the current policy.
        real_ratio: The share of real transitions in SAC's batches.
        penalty: Times the model's uncertainty, is taken off imagined rewards, as in MOPO.
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        task: str | Task | None = None,
        data: Transitions | None = None,
        refit_every: int = 250,
        model_settings: Mapping[str, Any] | None = None,
        rollouts: int = 5000,
        rollout_length: int = 5,
        rollout_every: int = 50,
        real_ratio: float = 0.1,
        penalty: float = 0.0,
        **sac: Any,
    ) -> None:
        if min(rollouts, rollout_length, rollout_every) < 1 or not 0 <= real_ratio <= 1:
            raise InputError(
                "rollouts, rollout_length and rollout_every must be at least 1, and real_ratio in [0, 1]."
            )
        if sac.get("replay_buffer_class") or sac.get("n_steps", 1) != 1:
            raise InputError(
                "MBPO draws its own batches. For HER or n-step returns, train SAC in an SB3ModelEnv."
            )
        sac = {"learning_starts": 0 if data else 250, "gradient_steps": 5, "learning_rate": 1e-3, **sac}
        SAC.__init__(self, policy, checked_env(env, sac.get("seed")), **sac)
        self.rollouts, self.rollout_length, self.rollout_every = rollouts, rollout_length, rollout_every
        self.real_ratio, self.penalty, self.blown_up = real_ratio, penalty, 0
        self._mixture: _Mixture | None = None
        self._imagined_at = 0
        loading = not sac.get("_init_setup_model", True)
        self._set_up_dynamics(task, data, refit_every, model_settings, loading)
        if self.env and not loading:
            observation_space_of(self.task)  # refuses goals that it could not imagine

    def collect_rollouts(self, env: Any, callback: Any, *args: Any, **kwargs: Any) -> RolloutReturn:
        """SB3 drops the step at which a callback stops it, and gives the next one a stale observation."""
        rollout = super().collect_rollouts(env, callback, *args, **kwargs)
        if not rollout.continue_training:
            names = ("replay_buffer", "buffer_actions", "new_obs", "rewards", "dones", "infos")
            self._store_transition(*(callback.locals[name] for name in names))
        return rollout

    def _store_transition(
        self,
        replay_buffer: Any,
        buffer_action: np.ndarray,
        new_obs: Any,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list,
    ) -> None:
        self._record(self._last_obs, self.policy.unscale_action(buffer_action), new_obs, reward, dones, infos)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        refitted = self._refit_if_due()
        if self.dynamics is None:
            return
        if refitted or self._mixture is None or self.real_steps >= self._imagined_at + self.rollout_every:
            self._mixture, self._imagined_at = self._imagine(), self.real_steps
        own_buffer, self.replay_buffer = self.replay_buffer, self._mixture  # type: ignore[assignment]
        try:
            super().train(gradient_steps, batch_size)
        finally:
            self.replay_buffer = own_buffer

    @torch.no_grad()
    def _imagine(self) -> _Mixture:
        data, space = self.transitions, self.task.action_space
        assert data and self.dynamics and space
        if self.dynamics.config.get("robust"):
            data = without_glitches(data, find_glitches(data))
        if data.next_unknown is not None:  # SAC needs no next observation where an episode has ended
            data = data[data.terminals | ~data.next_unknown]
        simulator = Simulator(
            self.dynamics.to(self.device),
            complete_task(self.dynamics.task or self.task, self.task),
            quick=not self.penalty,
        )
        generator = torch.Generator(self.device).manual_seed((self.seed or 0) * 1_000_003 + len(data))
        goals = np.empty((len(data), 0)) if data.desired_goals is None else data.desired_goals
        columns = (
            data.observations,
            self.policy.scale_action(data.actions),
            data.next_observations,
            goals,
            data.rewards,
            data.terminals,
        )
        real = _Rows(*(torch.as_tensor(column, device=self.device) for column in columns))
        low, high = torch.tensor([space.low, space.high], dtype=torch.float32, device=self.device)

        starts = torch.randint(len(data), (self.rollouts,), generator=generator, device=self.device)
        state, goal, steps = real.obs[starts], real.goal[starts], list[list[Tensor]]()
        if (past := self.dynamics.features.past).steps:
            rows = (usable := past.usable(data))[starts.cpu().numpy() % len(usable)]
            state, goal = torch.as_tensor(past.states(data, rows), device=self.device), real.goal[rows]
        while len(state) and len(steps) < self.rollout_length:
            obs, given = past.present(state), goal if self.task.goal_space else None
            action = self.actor(observations.pack(self.task, obs, given))
            step = simulator.step(
                state, low.lerp(high, (action + 1) / 2), given, generator, measure=bool(self.penalty)
            )
            reward = (
                step.reward if step.uncertainty is None else step.reward - self.penalty * step.uncertainty
            )
            steps.append(
                [
                    column[~step.blown_up]
                    for column in (obs, action, past.present(step.next_obs), goal, reward, step.terminated)
                ]
            )
            self.blown_up += int(step.blown_up.sum())
            going = ~(step.blown_up | step.terminated)
            state, goal = step.next_obs[going], goal[going]
        self.logger.record("model/blown_up", self.blown_up)
        return _Mixture(
            self.task, real, _Rows(*map(torch.cat, zip(*steps, strict=True))), self.real_ratio, generator
        )

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_mixture"]
