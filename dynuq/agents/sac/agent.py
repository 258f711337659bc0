"""SB3's SAC, trained from batches that someone else draws."""

from typing import Any, ClassVar

import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy

from dynuq.agents.coloured_noise import colouring
from dynuq.agents.pool import Pool
from dynuq.agents.sac.policies import NormalizedPolicy
from dynuq.agents.sac.update import TunedUpdate
from dynuq.errors import InputError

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

    def __init__(self, *args: Any, policy_delay: int = 1, colour: float = 0.0, **sac: Any) -> None:
        if not isinstance(policy_delay, int) or policy_delay < 1 or not 0 <= colour <= 10:
            raise InputError("policy_delay must be a whole number from 1 up, and colour from 0 to 10.")
        if sac.get("replay_buffer_class") or sac.get("n_steps", 1) != 1:
            raise InputError(
                f"{type(self).__name__} draws its own batches. For n-step returns, set return_steps.\n"
                "For HER, train SAC in an SB3ModelEnv."
            )
        SAC.__init__(self, *args, **sac)
        self.policy_delay, self.colour = policy_delay, colour
        self._noise: list[torch.Tensor] = []

    def _train_on(self, pool: Pool, gradient_steps: int, batch_size: int) -> None:
        if not TunedUpdate.can_run(self):
            own_buffer, self.replay_buffer = self.replay_buffer, pool  # type: ignore[assignment]
            try:
                return SAC.train(self, gradient_steps, batch_size)
            finally:
                self.replay_buffer = own_buffer
        optimizers = (self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer)
        self._update_learning_rate([*filter(None, optimizers)])
        for first in range(0, gradient_steps, _UPDATES_AT_ONCE):
            numbers = range(gradient_steps)[first : first + _UPDATES_AT_ONCE]
            samples = pool.sample(batch_size, batches=len(numbers))
            for name, values in TunedUpdate(self).run(samples, numbers, self._updates_actor).items():
                self.logger.record(f"train/{name}", torch.stack(values).mean().item())
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        return None

    def _updates_actor(self, number: int) -> bool:
        return (self._n_updates + number) % self.policy_delay == 0

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts or self.use_sde or not self.colour:
            return super()._sample_action(learning_starts, action_noise, n_envs)
        assert self._last_obs is not None
        with torch.no_grad():
            mean, log_std, _ = self.actor.get_action_dist_params(self.policy.obs_to_tensor(self._last_obs)[0])
        if not self._noise or len(self._noise[0]) != mean.numel():
            white = torch.randn(_NOISE_STEPS, mean.numel(), dtype=torch.float32, device="cpu")
            self._noise = [*colouring(_NOISE_STEPS, self.colour) @ white]
        scaled = (mean + log_std.exp() * self._noise.pop().view_as(mean).to(mean)).tanh().cpu().numpy()
        if action_noise is not None:
            scaled = np.clip(scaled + action_noise(), -1, 1)
        return self.policy.unscale_action(scaled), scaled

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_noise"]
