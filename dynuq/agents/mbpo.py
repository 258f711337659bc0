"""MBPO (Janner et al., 2019): SB3's SAC, trained on real steps and on model rollouts from real states."""

from typing import Any

import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import RolloutReturn

from dynuq.agents.imagination.callback import Imagination
from dynuq.agents.imagination.settings import RolloutSettings
from dynuq.agents.imagination.supply import PoolSupplier
from dynuq.agents.mbpo_presets import VERSION_1, preset_for, with_changes
from dynuq.agents.online.base import ModelBasedAgent
from dynuq.agents.online.learner import sound_part
from dynuq.agents.online.real_envs import RealEnvs
from dynuq.agents.online.setting_checks import check_names, check_values
from dynuq.agents.sac.agent import TunedSAC
from dynuq.envs.spaces import observation_space_of
from dynuq.errors import InputError
from dynuq.models.components.features import NO_TASK
from dynuq.task import Task
from dynuq.tasks.resolve import complete_task
from dynuq.transitions import Transitions


class MBPO(PoolSupplier, ModelBasedAgent, TunedSAC):
    """SAC with a dynamics model. docs/mbpo.md has the values of both presets.

    Args:
        policy: "MlpPolicy" and "MultiInputPolicy" whiten the observations, and have layer-normalised critics.
            Under the preset "paper" they are SB3's own.
        task, data: As for `PETS`.
        preset: "default", or "paper" for the published protocol. Keywords outrank it.
        settings: Any of SAC's arguments, the fields of `RolloutSettings`, and these:
            `model_settings` are keywords for `dynuq.fit`. The model is refitted after `refit_every` new
            steps, or the share `refit_growth` of all steps if that is more. The actor takes part in one of
            `policy_delay` updates. Exploration noise has the `colour` 0 for white, or 1 for pink.
    """

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        task: str | Task | None = None,
        data: Transitions | None = None,
        preset: str = "default",
        **settings: Any,
    ) -> None:
        check_names(settings, "agent", RolloutSettings, TunedSAC, SAC, Imagination)
        check_values(settings)
        data = None if data is None else sound_part(data, settings.get("model_settings"))
        loading, known = not settings.get("_init_setup_model", True), NO_TASK
        if env is not None and not loading:
            env = RealEnvs.of(self._wrap_env(env, settings.get("verbose", 0)))
            known = complete_task(env.task(task, data), task)
            if known.action_space and known.action_space.discrete:
                raise InputError(
                    "MBPO needs continuous actions, and these are discrete. Use PETS (--agent pets)."
                )
        usual = preset_for(preset, known) | ({"learning_starts": 0} if data else {})
        chosen = with_changes(usual, settings | (VERSION_1 if loading else {}))
        self._start_supplying(RolloutSettings.taken_from(chosen), chosen.pop("refit_growth"))
        refit_every, model_settings = chosen.pop("refit_every"), chosen.pop("model_settings")
        if preset == "paper" and isinstance(policy, str):
            policy = SAC.policy_aliases.get(policy, policy)
        TunedSAC.__init__(self, policy, env, **chosen)
        self._check_delay(settings)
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
        self._record(infos)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        if pool := self._pool_for(self):
            self._train_on(pool, gradient_steps, batch_size)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_imaginer"]
