from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

from dynuq.envs import slide_physics as slide
from dynuq.envs.goals import reaching
from dynuq.task import Space, Task

if TYPE_CHECKING:
    from torch import Tensor


def _cost(obs: "Tensor", action: "Tensor", next_obs: "Tensor", goal: "Tensor") -> "Tensor":
    return (next_obs[..., 2] - goal[..., 0]).abs()


OBJECT_SLIDE = Task(
    "ObjectSlide",
    observation_names=("agent_position", "agent_velocity", "object_position", "object_velocity"),
    action_names=("push",),
    object_position=(2,),
    observation_space=Space(
        low=(-slide.EDGE, -slide.MAX_AGENT_SPEED, -inf, -inf),
        high=(slide.EDGE, slide.MAX_AGENT_SPEED, inf, inf),
    ),
    action_space=Space((-1.0,), (1.0,)),
    goal_space=Space((-inf,), (inf,)),
    time_limit=slide.EPISODE_STEPS,
    **reaching(2, 3, slide.GOAL_RADIUS),
    cost=_cost,
    # One strike decides the episode, and what counts is where the block ends up.
    planning={"horizon": slide.EPISODE_STEPS, "final_weight": 100.0, "penalty": 1.0},
    learning={"refit_every": 300, "exploration": {"bursts": 0.05, "noise": 0.1}},
)

# At rest the object jitters by 0.002 a step.
NOISY_OBJECT_SLIDE = replace(OBJECT_SLIDE, name="NoisyObjectSlide", moving_above=0.01)
