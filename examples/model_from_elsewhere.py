"""A plain PyTorch model that dynuq did not train gets dynuq's report, and its planner."""

import gymnasium as gym
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from torch import Tensor, nn

import dynuq


class MyModel(nn.Module):
    """Predicts the mean and the variance of the observation's change."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 6)
        )

    def forward(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.layers(torch.cat([obs, action], dim=-1)).chunk(2, dim=-1)
        return mean, log_variance.clamp(-12, 2).exp()


def train_elsewhere(obs: Tensor, action: Tensor, change: Tensor, steps: int) -> MyModel:
    torch.manual_seed(0)
    network = MyModel()
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for rows in torch.randint(len(obs), (steps, 256)):
        mean, variance = network(obs[rows], action[rows])
        optimizer.zero_grad()
        nn.functional.gaussian_nll_loss(mean, change[rows], variance).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return network.eval()


def main(
    transitions: int = 6000, steps: int = 3000, episodes: int = 5, out: str = "elsewhere-report"
) -> float:
    train, val, test = dynuq.collect("Pendulum-v1", transitions).split()
    arrays = (train.observations, train.actions, train.next_observations - train.observations)
    model = dynuq.from_function(train_elsewhere(*map(torch.from_numpy, arrays), steps), train)

    report = dynuq.make_report({"as it is": model, "recalibrated": dynuq.calibrate(model, val)}, test)
    print(report)
    print(f"Report: {report.save(out, overwrite=True)}")

    env = Monitor(gym.make("Pendulum-v1"))
    env.reset(seed=0)
    return evaluate_policy(dynuq.agents.Planner(model), env, episodes)[0]


if __name__ == "__main__":
    print(f"Return in the real environment: {main():.0f}. Random actions get about -1,200.")
