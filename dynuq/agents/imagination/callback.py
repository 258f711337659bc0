"""Imagined data for an off-policy agent that dynuq does not know, as a callback."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Box
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from dynuq._support.validation import NonNegative, checked_keywords
from dynuq.agents.imagination.imaginer import Imaginer
from dynuq.agents.imagination.settings import RolloutSettings, shows_rollout_settings
from dynuq.agents.online.base import update_model
from dynuq.agents.online.forwarded import Forwarded
from dynuq.agents.online.learner import HasLearner, ModelLearner, Period
from dynuq.agents.online.real_envs import RealEnvs, record, restart
from dynuq.agents.online.refits import ANEW_UNTIL_FOR_SAC
from dynuq.envs.spaces import observation_space_of
from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.transitions import Transitions


@shows_rollout_settings
class Imagination(HasLearner, BaseCallback):
    """Makes SAC, or sb3-contrib's TQC or CrossQ, learn also from a model's rollouts, as `MBPO` does.

    Pass it to the agent's `learn` as a callback, and again to each later call. The agent's replay buffer
    keeps the real steps, and its file holds no model: the callback has `dynamics` and `transitions`.

    Args:
        task, data, refit_every, refit_growth, model_settings: As for `MBPO`.
        rollouts: The fields of `RolloutSettings`.
    """

    blown_up = Forwarded[int]("imaginer", "blown_up")

    def __init__(
        self,
        *,
        task: str | Task | None = None,
        data: Transitions | None = None,
        refit_every: Period = 250,
        refit_growth: NonNegative = 0.01,
        model_settings: Mapping[str, Any] | None = None,
        **rollouts: Any,
    ) -> None:
        super().__init__()
        self.learner = ModelLearner(
            data,
            model_settings=model_settings,
            refit_every=refit_every,
            refit_growth=refit_growth,
            anew_until=ANEW_UNTIL_FOR_SAC,
        )
        self.imaginer = Imaginer(
            RolloutSettings(**checked_keywords(rollouts, "rollout setting", RolloutSettings))
        )
        self._given_task = task
        self._envs: RealEnvs | None = None

    def _init_callback(self) -> None:
        self._agent: Any = self.model
        actor = getattr(self.model, "actor", None)
        if not (isinstance(self.model, OffPolicyAlgorithm) and hasattr(actor, "action_log_prob")):
            raise InputError(
                f"Imagination needs an off-policy agent with a stochastic actor, and "
                f"{type(self.model).__name__} is none.\n"
                "Use SAC, TQC or CrossQ, or train it in an SB3ModelEnv."
            )
        if isinstance(self.model.replay_buffer, HerReplayBuffer) or self.model.n_steps != 1:
            raise InputError("Imagination draws the batches, so leave out HER and n_steps.")
        if isinstance(space := self.model.action_space, Box) and (space.low == space.high).any():
            raise InputError(
                f"{type(self.model).__name__} cannot scale an action whose bounds are equal.\n"
                "Use MBPO, or take that column out with gymnasium.wrappers.TransformAction."
            )
        if self._envs is None or self._envs.venv is not self.training_env:
            self._envs = RealEnvs.of(self.training_env)
        self._envs.introduce_to(self.learner, self._given_task)
        self.learner.check_device(self.model.device)
        observation_space_of(self.task)  # refuses goals that it could not imagine
        self.learner.settle()
        self._on_rollout_start()  # an exception may have ended the last call in the middle of an update

    def _on_training_start(self) -> None:
        assert self._envs
        self._agent.env = self._envs
        # SB3 drops the step at which a callback stops it, and would go on from the observation before.
        if not self._envs.are_at(self._agent._last_obs):  # noqa: SLF001
            restart(self._agent)

    def _on_step(self) -> bool:
        record(self.locals["infos"], self.learner)
        return True

    def _on_rollout_end(self) -> None:
        """The agent trains from here until the next rollout starts."""
        if self.num_timesteps <= self._agent.learning_starts:
            return
        update_model(self.learner, self._agent)
        if pool := self.imaginer.pool_for(self._agent, self.learner, self.real_steps):
            # The buffer itself must stay, since SB3 takes it for the next rollout before any callback runs.
            self._agent.replay_buffer.sample = pool.sample

    def _on_rollout_start(self) -> None:
        vars(self._agent.replay_buffer).pop("sample", None)

    def _on_training_end(self) -> None:
        assert self._envs
        self._on_rollout_start()
        self._agent.env = self._envs.venv
