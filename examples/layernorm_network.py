"""A residual network with LayerNorm as dynuq's ensemble: it is trained, reported on and planned through."""

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch import Tensor, nn

import dynuq


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.inner(x)


def residual_network(inputs: int, outputs: int) -> nn.Module:
    """dynuq calls this once for each member."""
    return nn.Sequential(nn.Linear(inputs, 64), Residual(64), Residual(64), nn.Linear(64, outputs))


def main(transitions: int = 6000, episodes: int = 5, out: str = "layernorm-report") -> float:
    train, val, test = dynuq.collect("Pendulum-v1", transitions).split()
    model = dynuq.fit(train, val, network=residual_network, epochs=60)

    report = dynuq.make_report({"residual network": model}, test)
    print(report)
    print(f"Report: {report.save(out, overwrite=True)}")

    env = Monitor(gym.make("Pendulum-v1"))
    env.reset(seed=0)
    return evaluate_policy(dynuq.agents.Planner(model), env, episodes)[0]


if __name__ == "__main__":
    print(f"Return in the real environment: {main():.0f}. Random actions get about -1,200.")
