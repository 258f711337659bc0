"""mbrl-lib's `ModelEnv` scores action sequences through a dynuq model."""

import gymnasium as gym
import torch
from mbrl.models import ModelEnv

import dynuq


class ForMbrl:
    """All that mbrl-lib's `ModelEnv` asks of a model."""

    def __init__(self, model: dynuq.DynamicsModel) -> None:
        self.model, self.device = model, model.device

    def reset(self, obs: torch.Tensor, rng: torch.Generator | None = None) -> dict:
        return {"obs": torch.as_tensor(obs, device=self.device)}

    def sample(
        self,
        action: torch.Tensor,
        state: dict,
        deterministic: bool = False,
        rng: torch.Generator | None = None,
    ) -> tuple:
        next_obs = self.model.step(state["obs"], action, generator=rng, noise=not deterministic)
        return next_obs, None, None, {"obs": next_obs}


def main(transitions: int = 4000) -> list[float]:
    """The predicted returns of pushing left, not at all, and right, for a pole that leans right."""
    model = dynuq.fit(dynuq.collect("InvertedPendulum-v5", transitions), device="cpu")
    fell = lambda action, next_obs: next_obs[:, 1:2].abs() > 0.2  # noqa: E731
    env = ModelEnv(
        gym.make("InvertedPendulum-v5"),
        ForMbrl(model),
        termination_fn=fell,
        reward_fn=lambda action, next_obs: 1.0 * ~fell(action, next_obs),
        generator=torch.Generator().manual_seed(0),
    )
    sequences = torch.tensor([-0.3, 0.0, 0.3]).view(3, 1, 1).expand(3, 12, 1)
    leaning = torch.tensor([0.0, 0.1, 0.0, 0.0]).numpy()
    return env.evaluate_action_sequences(sequences, leaning, num_particles=20).tolist()


if __name__ == "__main__":
    print("steps until the pole falls, pushing left, not at all, and right:", main())
