"""A model as an environment, planners that search through it, and agents that learn it as they go."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dynuq.agents.imagination.settings import RolloutSettings
from dynuq.agents.online.exploration import Exploration
from dynuq.agents.planning.objectives import Trajectories, mean_cost
from dynuq.agents.planning.optimizers import CEM, ICEM, MPPI
from dynuq.agents.planning.planner import Plan, Planner
from dynuq.agents.planning.tracking import Tracking

if TYPE_CHECKING:
    from dynuq.agents.imagination.callback import Imagination
    from dynuq.agents.mbpo import MBPO
    from dynuq.agents.model_env.gym_envs import ModelEnv, ModelVectorEnv
    from dynuq.agents.model_env.returns import ReturnEstimate, estimate_return
    from dynuq.agents.model_env.sb3_env import SB3ModelEnv
    from dynuq.agents.mopo import MOPO
    from dynuq.agents.pets import PETS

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
    "Imagination": "imagination.callback",
    "MBPO": "mbpo",
    "MOPO": "mopo",
    "PETS": "pets",
    "ReturnEstimate": "model_env.returns",
    "estimate_return": "model_env.returns",
    "ModelEnv": "model_env.gym_envs",
    "ModelVectorEnv": "model_env.gym_envs",
    "SB3ModelEnv": "model_env.sb3_env",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"dynuq.agents.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'dynuq.agents' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
