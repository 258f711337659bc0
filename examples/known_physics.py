"""A prior whose constants are 10% off carries a model beyond the swings that it was trained on."""

import numpy as np
import torch

import dynuq

STEP = 0.05


def physics(obs: torch.Tensor, action: torch.Tensor, scale: float = 1.0) -> torch.Tensor:
    """The change of a pendulum's angle and speed."""
    angle, speed = obs.unbind(-1)
    gained = STEP * scale * (2 * action[:, 0] - 10 * angle.sin() - 0.5 * speed)
    return torch.stack([STEP * (speed + gained), gained], dim=-1)


def prior(obs: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
    return physics(obs, action, scale=1.1)


def swings(count: int, least: float, most: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Observations [count, 21, 2] and actions [count, 20, 1], from rest at an angle in this range."""
    angles = rng.uniform(least, most, count) * rng.choice([-1, 1], count)
    states, actions = [torch.tensor(np.c_[angles, np.zeros(count)])], rng.uniform(-1, 1, (count, 20, 1))
    for action in torch.tensor(actions).unbind(1):
        states.append(states[-1] + physics(states[-1], action))
    return torch.stack(states, 1).numpy(), actions


def main(episodes: int = 200, seed: int = 0) -> tuple[float, float]:
    """The RMSE after 20 steps of wide swings, without the prior and with it."""
    rng = np.random.default_rng(seed)
    states, actions = swings(episodes, 0, 0.8, rng)
    rows = (part.reshape(20 * episodes, -1) for part in (states[:, :-1], actions, states[:, 1:]))
    data = dynuq.Transitions(*rows, timeouts=np.arange(20 * episodes) % 20 == 19)
    states, actions = swings(100, 1.5, 2.5, rng)

    def error(model: dynuq.Model) -> float:
        ends = model.simulate(states[:, :1], actions).mean[:, -1].cpu().numpy()
        return float(np.sqrt(np.mean((ends - states[:, -1]) ** 2)))

    return error(dynuq.fit(data, seed=seed)), error(dynuq.fit(data, prior=prior, seed=seed))


if __name__ == "__main__":
    print("RMSE {:.3f} without the prior, and {:.3f} with it".format(*main()))
