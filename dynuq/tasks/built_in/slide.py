from dataclasses import replace
from math import inf

from dynuq.physics import Physics, Scale
from dynuq.task import Space, Task
from dynuq.tasks.built_in import slide_physics as slide
from dynuq.tasks.goals import reaching
from dynuq.tasks.shaping import ShapedDistance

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
    **reaching((2,), slide.GOAL_RADIUS),
    cost=ShapedDistance((2,)),
    # Whether a step is a hit or a miss depends on the gap, which closes by up to half a metre in it.
    physics=Physics(scales=[Scale([2], 0.3, about=2 * slide.REACH, relative_to=0)]),
)

# At rest the object jitters by 0.002 a step.
NOISY_OBJECT_SLIDE = replace(OBJECT_SLIDE, name="NoisyObjectSlide", moving_above=0.01)
