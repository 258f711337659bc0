"""SB3's SAC, trained from batches that someone else draws."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field
from stable_baselines3 import SAC
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy

from dynuq._support.validation import Count
from dynuq.agents.planning.coloured_noise import colouring
from dynuq.agents.sac.policies import AveragedPolicy, NormalizedPolicy
from dynuq.agents.sac.update import TunedUpdate
from dynuq.envs.guard import check_actable
from dynuq.errors import InputError
from dynuq.tasks.observations import flattened

Colour = Annotated[float, Field(ge=0, le=10)]

_NOISE_STEPS = 1000
_UPDATES_AT_ONCE = 50  # whose batches are drawn together


class TunedSAC(SAC):
    """`"MlpPolicy"` and `"MultiInputPolicy"` stand for `NormalizedPolicy`.

    Attributes:
        policy_delay: The actor and the temperature take part in one of so many updates. Where the networks
            need SB3's own update, they take part in all.
        colour: Of the noise in the actions with which it explores: 0 is white, as in SAC, and 1 is pink.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = SAC.policy_aliases | dict.fromkeys(
        ("MlpPolicy", "MultiInputPolicy"), NormalizedPolicy
    )

    def __init__(self, *args: Any, policy_delay: Count = 1, colour: Colour = 0.0, **sac: Any) -> None:
        of_buffer = ("replay_buffer_class", "replay_buffer_kwargs", "optimize_memory_usage")
        if any(map(sac.get, of_buffer)) or sac.get("n_steps", 1) != 1:
            raise InputError(
                f"{type(self).__name__} draws its own batches, so leave the replay buffer's settings out.\n"
                "For n-step returns, set return_steps. For HER, train SAC in an SB3ModelEnv."
            )
        try:
            super().__init__(*args, **sac)
        except (TypeError, KeyError, AssertionError, RuntimeError) as error:
            if not sac.get("policy_kwargs"):
                raise
            raise InputError(
                f"SAC cannot be built with policy_kwargs={sac['policy_kwargs']}.\n{error}"
            ) from error
        self.policy_delay, self.colour = policy_delay, colour
        self._noise: list[torch.Tensor] = []

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        check_actable(observation := flattened(observation))
        return super().predict(observation, *args, **kwargs)

    def policy_state(self) -> Any:
        """What decides its actions, as plain data for `set_policy_state`: the networks' weights."""
        return {name: values.cpu().numpy().copy() for name, values in self.policy.state_dict().items()}

    def set_policy_state(self, state: Any) -> None:
        self.policy.load_state_dict({name: torch.tensor(values) for name, values in state.items()})

    def _check_delay(self, given: Mapping[str, Any]) -> None:
        if given.get("policy_delay", 1) > 1 and not TunedUpdate.can_run(self):
            raise InputError("these networks need SB3's own update, which has no policy_delay. Leave it out.")

    def train_on(self, pool: Any, gradient_steps: int, batch_size: int) -> None:
        """`pool` has a replay buffer's `sample`, which also takes a number of `batches`."""
        if TunedUpdate.can_run(self):
            self._train_tuned(pool, gradient_steps, batch_size)
        else:
            own_buffer, self.replay_buffer = self.replay_buffer, pool
            try:
                SAC.train(self, gradient_steps, batch_size)
            finally:
                self.replay_buffer = own_buffer
        if isinstance(self.policy, AveragedPolicy):
            self.policy.follow_actor(gradient_steps, self._n_updates)

    def _train_tuned(self, pool: Any, gradient_steps: int, batch_size: int) -> None:
        optimizers = (self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer)
        self._update_learning_rate([*filter(None, optimizers)])
        for first in range(0, gradient_steps, _UPDATES_AT_ONCE):
            numbers = range(gradient_steps)[first : first + _UPDATES_AT_ONCE]
            samples = pool.sample(batch_size, batches=len(numbers))
            for name, values in TunedUpdate(self).run(samples, numbers, self._updates_actor).items():
                self.logger.record(f"train/{name}", torch.stack(values).mean().item())
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _updates_actor(self, number: int) -> bool:
        return (self._n_updates + number) % self.policy_delay == 0

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """As SB3's, which divides by zero where an action's bounds are equal."""
        assert self._last_obs is not None
        if self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup):
            scaled = scaled_actions(
                np.array([self.action_space.sample() for _ in range(n_envs)]), self.action_space
            )
        elif self.use_sde or not self.colour:
            scaled = scaled_actions(self.actor.predict(self._last_obs)[0], self.action_space)
        else:
            scaled = self._coloured_action(self._last_obs)
        if action_noise is not None:
            scaled = np.clip(scaled + action_noise(), -1, 1)
        return self.policy.unscale_action(scaled), scaled

    def _coloured_action(self, observation: Any) -> np.ndarray:
        with torch.no_grad():
            mean, log_std, _ = self.actor.get_action_dist_params(self.policy.obs_to_tensor(observation)[0])
        if not self._noise or len(self._noise[0]) != mean.numel():
            white = torch.randn(_NOISE_STEPS, mean.numel(), dtype=torch.float32, device="cpu")
            self._noise = [*colouring(_NOISE_STEPS, self.colour) @ white]
        return (mean + log_std.exp() * self._noise.pop().view_as(mean).to(mean)).tanh().cpu().numpy()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_noise"]


def scaled_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    """From the space's bounds to [-1, 1]. A column whose bounds are equal becomes 0."""
    assert isinstance(space, spaces.Box)
    free = space.high > space.low
    return np.where(free, 2.0 * ((actions - space.low) / np.where(free, space.high - space.low, 1)) - 1.0, 0)
