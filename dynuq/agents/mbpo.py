"""MBPO (Janner et al., 2019): SB3's SAC, trained on real steps and on model rollouts from real states."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor

from dynuq._support.validation import Count, NonNegative, checked_keywords
from dynuq.agents.imagination.imaginer import Imaginer
from dynuq.agents.imagination.settings import RolloutSettings, shows_rollout_settings
from dynuq.agents.mbpo_presets import preset_for, with_changes
from dynuq.agents.online.base import ModelBasedAgent, update_model
from dynuq.agents.online.forwarded import Forwarded
from dynuq.agents.online.keywords import SACKeywords
from dynuq.agents.online.learner import ModelLearner, Period
from dynuq.agents.online.refits import ANEW_UNTIL_FOR_SAC
from dynuq.agents.sac.agent import Colour, TunedSAC
from dynuq.agents.sac.policies import AveragedPolicy
from dynuq.envs.spaces import observation_space_of
from dynuq.errors import InputError
from dynuq.task import Task
from dynuq.tasks.observations import pack
from dynuq.transitions import Transitions


@shows_rollout_settings
class MBPO(ModelBasedAgent, TunedSAC):
    """SAC with a `learner` of the dynamics and an `imaginer`. docs/mbpo.md has the values of both presets.

    Args:
        policy: "MlpPolicy" and "MultiInputPolicy" stand for `AveragedPolicy`, and under the preset "paper"
            for SB3's own.
        task, data: As for `PETS`.
        preset: "default", or "paper" for the published protocol. It gives the settings that are left out.
        model_settings: Keywords for `dynuq.fit`.
        refit_every: New steps between fits, or the share `refit_growth` of all steps if that is more.
        policy_delay: Critic updates for each actor update.
        colour: Of the exploration noise: 0 is white, and 1 is pink.
        settings: Any of SAC's arguments, and the fields of `RolloutSettings`.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = SAC.policy_aliases | dict.fromkeys(
        ("MlpPolicy", "MultiInputPolicy"), AveragedPolicy
    )
    blown_up = Forwarded[int]("imaginer", "blown_up")
    _mean_length = Forwarded[float]("imaginer", "mean_length")  # stored, since curiosity depends on it

    def __init__(
        self,
        policy: Any,
        env: Any,
        *,
        task: str | Task | None = None,
        data: Transitions | None = None,
        preset: str = "default",
        model_settings: Mapping[str, Any] | None = None,
        refit_every: Period | None = None,
        refit_growth: NonNegative | None = None,
        policy_delay: Count | None = None,
        colour: Colour | None = None,
        **settings: Any,
    ) -> None:
        self.learner = ModelLearner(data, model_settings=model_settings, anew_until=ANEW_UNTIL_FOR_SAC)
        self.imaginer = Imaginer(RolloutSettings())
        if not settings.get("_init_setup_model", True):  # `load` fills in the rest
            super().__init__(policy, env, **settings)
            return
        named = {"model_settings": model_settings, "refit_every": refit_every, "refit_growth": refit_growth}
        named |= {"policy_delay": policy_delay, "colour": colour}
        settings |= {name: value for name, value in named.items() if value is not None}
        given = checked_keywords(settings, "agent setting", MBPO, RolloutSettings, SACKeywords, SAC)

        env = self._wrap_env(env, given.get("verbose", 0))
        env.introduce_to(self.learner, task)
        observation_space_of(self.task)  # refuses goals that it could not imagine
        if self.task.action_space and self.task.action_space.discrete:
            raise InputError(
                "MBPO needs continuous actions, and these are discrete. Use PETS (--agent pets)."
            )

        usual = preset_for(preset, self.task) | ({"learning_starts": 0} if data else {})
        chosen = with_changes(usual, given)
        self.model_settings = chosen.pop("model_settings")
        self.refit_every = chosen.pop("refit_every")
        self.refit_growth = chosen.pop("refit_growth")
        self.imaginer.settings = RolloutSettings.taken_from(chosen)
        if preset == "paper" and isinstance(policy, str):
            policy = SAC.policy_aliases.get(policy, policy)
        super().__init__(policy, env, **chosen)
        self._check_delay(given)
        self.learner.check_device(self.device)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        update_model(self.learner, self)
        if pool := self.imaginer.pool_for(self, self.learner, self.real_steps):
            self.train_on(pool, gradient_steps, batch_size)

    @torch.no_grad()
    def value(self, states: Any, goals: Any = None) -> Tensor:
        """[..., O] -> [...]: the discounted return that the critics expect from each state.

        It is the least of their values for the policy's deterministic action, and includes SAC's entropy
        bonus. `goals` are [..., G], if the Task has them.
        """
        states = torch.as_tensor(states)
        if self.task.goal_space:
            if goals is None:
                raise InputError(f"{self.task.name} has goals, so a value needs them too.")
            goals = torch.as_tensor(goals).expand(*states.shape[:-1], -1)
            goals = goals.reshape(-1, goals.shape[-1]).to(self.device)
        observations = pack(self.task, states.reshape(-1, states.shape[-1]).to(self.device), goals)
        values = self.critic(observations, self.actor(observations, deterministic=True))
        return torch.cat(values, dim=1).amin(1).view(states.shape[:-1]).to(states.device)
