"""What suits an agent in each built-in environment. These are tuned values, and no facts of the system."""

from typing import Any

from dynuq.tasks.built_in.slide_physics import EPISODE_STEPS
from dynuq.tasks.shaping import LEARNING, PLANNING

_OBJECT_SLIDE = {
    # One strike decides the episode, and what counts is where the block ends up.
    "planning": {"horizon": EPISODE_STEPS, "final_weight": 100.0, "penalty": 1.0},
    "learning": {
        "refit_every": 300,
        # A model of few strikes blends hit and miss into a half hit, which is no way to strike gently.
        "planner_settings": {"noise_penalty": 50.0},
        # With either penalty, an agent that has seen few strikes may never dare another.
        "exploration": {"bursts": 0.05, "noise": 0.1, "penalty": 0.0, "noise_penalty": 0.0},
    },
}

AGENT_SETTINGS: dict[str, dict[str, Any]] = {
    "ObjectSlide": _OBJECT_SLIDE,
    "NoisyObjectSlide": _OBJECT_SLIDE,
    "FetchReach": {"planning": {"horizon": 5}},
    "FetchPickAndPlace": {
        "planning": PLANNING | {"penalty": 7.0},
        "learning": LEARNING | {"planner_settings": LEARNING["planner_settings"] | PLANNING},
    },
    "FetchPush": {"planning": PLANNING, "learning": LEARNING},
    "FetchSlide": {
        # What counts is how the puck leaves, and not how soon.
        "planning": {
            "horizon": 5,
            "final_weight": 20.0,
            "penalty": 5.0,
            "noise_penalty": 1.0,
            "optimizer": {"candidates": 64, "iterations": 5},
        },
        "learning": {"refit_every": 500, "exploration": {"bursts": 0.02, "noise": 0.05, "penalty": 2.0}},
    },
    "Pendulum": {"planning": {"horizon": 20}},
    "CartPole": {"planning": {"horizon": 30}},
    "Hopper": {
        "planning": {"horizon": 30},
        "mbpo_paper": {"rollout_length": (20_000, 150_000, 1, 15), "target_entropy": -1},
    },
    "HalfCheetah": {"planning": {"horizon": 30}, "mbpo_paper": {"gradient_steps": 40, "target_entropy": -3}},
    "Walker2d": {"planning": {"horizon": 30}, "mbpo_paper": {"target_entropy": -3}},
    "Ant": {"mbpo_paper": {"rollout_length": (20_000, 100_000, 1, 25), "target_entropy": -4}},
    "Humanoid": {
        "mbpo_paper": {
            "rollout_length": (20_000, 300_000, 1, 20),
            "target_entropy": -2,
            "refit_every": 1000,
            "rollout_every": 1000,
            "retain": 5,
            "model_settings": {"width": 400},
        }
    },
}
"""By the Task's name: its `planning`, `learning` and `mbpo_paper`."""
