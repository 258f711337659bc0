"""MBPO's settings where the caller gives none."""

from collections.abc import Callable, Mapping
from typing import Any

from dynuq.errors import unknown
from dynuq.task import Task

Settings = dict[str, Any]


def episode_steps(task: Task) -> int:
    """The time limit, or a usual one if the environment ends its episodes by itself."""
    return task.time_limit or 500


def for_sac(task: Task) -> Settings:
    """The horizon 1 / (1 - γ) is a fifth of an episode, as in TD-MPC2 (Hansen et al., 2024)."""
    actions = task.action_space.size if task.action_space else 0
    return {
        "gamma": min(max(1 - 5 / episode_steps(task), 0.95), 0.995),
        "learning_rate": 1e-3,
        "tau": 0.02,
        "ent_coef": "auto_0.2",
        "target_entropy": -actions / 2,
        "policy_delay": 2,
    }


def _default(task: Task) -> Settings:
    own = {"refit_every": 250, "refit_growth": 0.01, "curiosity": 1.0}
    own |= {"gradient_steps": 6, "batch_size": 128, "colour": 0.5}
    return for_sac(task) | own | {"learning_starts": min(max(episode_steps(task), 250), 1000)}


def _paper(task: Task) -> Settings:
    """Janner et al. (2019), as in their code's configurations. SAC's own settings are SB3's defaults."""
    model = {
        **{"members": 7, "layers": 4, "width": 200, "activation": "silu", "loss": "nll", "bootstrap": True},
        **{"learning_rate": 1e-3, "schedule": "constant", "epochs": 1000, "patience": 5, "validate_every": 1},
        **{"physics": False, "robust": False},
    }
    usual = {
        **{"rollouts": 100_000, "rollout_length": 1, "rollout_every": 250, "retain": 4, "elites": 5},
        **{"return_steps": 1, "real_ratio": 0.05, "refit_every": 250, "refit_growth": 0.0},
        **{"learning_starts": 5000, "gradient_steps": 20, "model_settings": model},
    }
    return with_changes(usual, task.mbpo_paper)


_PRESETS: dict[str, Callable[[Task], Settings]] = {"default": _default, "paper": _paper}


def preset_for(name: str, task: Task) -> Settings:
    if name not in _PRESETS:
        raise unknown("preset of MBPO", name, _PRESETS)
    return _PRESETS[name](task)


def with_changes(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """The model's settings change one by one."""
    model = {**settings.get("model_settings", {}), **(changes.get("model_settings") or {})}
    return {**settings, **changes, "model_settings": model}
