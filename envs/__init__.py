"""Environments and their Tasks. Importing this registers `dynuq/ObjectSlide-v0` and its noisy twin."""

from importlib.util import find_spec

from dynuq.envs.task_check import check_task
from dynuq.tasks.built_in.slide_physics import EPISODE_STEPS
from dynuq.tasks.resolve import get_task

__all__ = ["check_task", "get_task", "make_env"]

# A server that only trains may have no Gymnasium, and still needs the Tasks.
if find_spec("gymnasium"):
    import gymnasium

    from dynuq.envs.making import make_env

    for _name, _noise in (("ObjectSlide", 0.0), ("NoisyObjectSlide", 0.02)):
        gymnasium.register(
            f"dynuq/{_name}-v0",
            entry_point="dynuq.envs.object_slide:ObjectSlideEnv",
            vector_entry_point="dynuq.envs.object_slide:ObjectSlideVectorEnv",
            max_episode_steps=EPISODE_STEPS,
            kwargs={"noise": _noise},
        )
