"""A model as an environment, planners that search through it, and agents that learn it as they go."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dynuq.agents.exploration import Exploration
from dynuq.agents.objectives import Trajectories, mean_cost
from dynuq.agents.optimizers import CEM, ICEM, MPPI
from dynuq.agents.planner import Plan, Planner
from dynuq.agents.rollout_settings import RolloutSettings
from dynuq.agents.tracking import Tracking

if TYPE_CHECKING:
    from dynuq.agents.gym_envs import ModelEnv, ModelVectorEnv
    from dynuq.agents.imagination import Imagination
    from dynuq.agents.mbpo import MBPO
    from dynuq.agents.mopo import MOPO
    from dynuq.agents.pets import PETS
    from dynuq.agents.returns import ReturnEstimate, estimate_return
    from dynuq.agents.sb3_env import SB3ModelEnv

__all__ = [
    "CEM",
    "ICEM",
    "MBPO",
    "MOPO",
    "MPPI",
    "PETS",
    "Exploration",
    "Imagination",
    "ModelEnv",
    "ModelVectorEnv",
    "Plan",
    "Planner",
    "ReturnEstimate",
    "RolloutSettings",
    "SB3ModelEnv",
    "Tracking",
    "Trajectories",
    "estimate_return",
    "mean_cost",
]

# Loaded on first use: planning needs neither Gymnasium nor Stable-Baselines3.
_HOMES = {
    "Imagination": "imagination",
    "MBPO": "mbpo",
    "MOPO": "mopo",
    "PETS": "pets",
    "ReturnEstimate": "returns",
    "estimate_return": "returns",
    "ModelEnv": "gym_envs",
    "ModelVectorEnv": "gym_envs",
    "SB3ModelEnv": "sb3_env",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"dynuq.agents.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dynuq.agents' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
