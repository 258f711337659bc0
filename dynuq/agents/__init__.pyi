from .imagination.callback import Imagination as Imagination
from .imagination.settings import RolloutSettings as RolloutSettings
from .mbpo import MBPO as MBPO
from .model_env.gym_envs import ModelEnv as ModelEnv, ModelVectorEnv as ModelVectorEnv
from .model_env.returns import ReturnEstimate as ReturnEstimate, estimate_return as estimate_return
from .model_env.sb3_env import SB3ModelEnv as SB3ModelEnv
from .mopo import MOPO as MOPO
from .online.exploration import Exploration as Exploration
from .online.learner import ModelLearner as ModelLearner
from .pets import PETS as PETS
from .planning.objectives import Trajectories as Trajectories, mean_cost as mean_cost
from .planning.optimizers import CEM as CEM, ICEM as ICEM, MPPI as MPPI
from .planning.planner import Plan as Plan, Planner as Planner
from .planning.tracking import Tracking as Tracking
