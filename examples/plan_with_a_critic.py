"""A planner looks three steps ahead, and MBPO's critic values the state that they lead to.

Three steps are too few to find the swing-up of a pendulum. With the critic as terminal value, they suffice.
"""

from functools import partial
from typing import Any

import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from dynuq.agents import MBPO, Planner, Trajectories

ENV, HORIZON = "Pendulum-v1", 3


def cost_with_critic(agent: MBPO, plans: Trajectories) -> torch.Tensor:
    """[B]: minus each plan's discounted rewards and last state's value, as the members' mean."""
    steps = len(plans.actions)
    discounts = agent.gamma ** torch.arange(steps).to(plans.step_costs)
    on_the_way = plans.total(discounts[:, None, None] * plans.step_costs)
    afterwards = agent.gamma**steps * plans.going_on * agent.value(plans.states[-1], plans.goals)
    return (on_the_way - afterwards).mean(0)


def mean_return(policy: Any, episodes: int) -> float:
    return evaluate_policy(policy, make_vec_env(ENV, episodes, seed=1000), episodes)[0]


def main(steps: int = 2000, episodes: int = 10, **settings: Any) -> dict[str, float]:
    agent = MBPO("MlpPolicy", ENV, seed=0, **settings).learn(steps)
    policies = {
        "MBPO's actor": agent,
        "the planner alone": Planner(agent.dynamics, horizon=HORIZON),
        "the planner with the critic": Planner(
            agent.dynamics, horizon=HORIZON, objective=partial(cost_with_critic, agent)
        ),
    }
    return {name: mean_return(policy, episodes) for name, policy in policies.items()}


if __name__ == "__main__":
    for name, earned in main().items():
        print(f"{name}: {earned:.0f}")
