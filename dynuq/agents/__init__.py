"""A model as an environment, planners that search through it, and agents that learn it as they go."""

from dynuq.agents.gym_envs import ModelEnv, ModelVectorEnv
from dynuq.agents.mbpo import MBPO
from dynuq.agents.optimizers import CEM, ICEM, MPPI
from dynuq.agents.pets import PETS
from dynuq.agents.planner import Planner
from dynuq.agents.sb3_env import SB3ModelEnv

__all__ = ["CEM", "ICEM", "MBPO", "MPPI", "PETS", "ModelEnv", "ModelVectorEnv", "Planner", "SB3ModelEnv"]
