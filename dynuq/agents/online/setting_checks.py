"""What an agent's settings may be. SB3 would fail on most mistakes only after the random steps, or never."""

import inspect
import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

from stable_baselines3.common.noise import ActionNoise

from dynuq.errors import InputError, unknown

_Rule = tuple[Callable[[Any], bool], str]


def _is_number(value: Any, low: float = -math.inf, high: float = math.inf) -> bool:
    return (
        isinstance(value, Real)
        and not isinstance(value, bool)
        and math.isfinite(value)
        and low <= float(value) <= high
    )


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and _is_number(value, least)


def _whole(least: int) -> _Rule:
    return lambda value: _is_whole(value, least), f"a whole number, at least {least}"


def _between(low: float, high: float) -> _Rule:
    return lambda value: _is_number(value, low, high), f"a number from {low} to {high}"


def _is_entropy_weight(value: Any) -> bool:
    if not isinstance(value, str):
        return _is_number(value, 0)
    try:
        return value == "auto" or 0 < float(value.removeprefix("auto_")) < math.inf
    except ValueError:
        return False


def _is_frequency(value: Any) -> bool:
    count, unit = value if isinstance(value, tuple | list) and len(value) == 2 else (value, "step")
    return _is_whole(count, 1) and getattr(unit, "value", unit) in ("step", "episode")


_AMOUNT: _Rule = (lambda value: _is_number(value, 0), "at least 0")
_SWITCH: _Rule = (lambda value: isinstance(value, bool), "true or false")
_TABLE: _Rule = (lambda value: value is None or isinstance(value, Mapping), "settings by name")
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("batch_size", "buffer_size", "policy_delay"), _whole(1)),
    **dict.fromkeys(("target_update_interval", "stats_window_size"), _whole(1)),
    **dict.fromkeys(("gradient_steps", "sde_sample_freq"), _whole(-1)),
    **dict.fromkeys(("use_sde", "use_sde_at_warmup"), _SWITCH),
    **dict.fromkeys(("policy_kwargs", "model_settings", "planner_settings"), _TABLE),
    **dict.fromkeys(("gamma", "tau"), _between(0, 1)),
    "refit_every": (lambda value: value == math.inf or _is_number(value, 1), "at least 1"),
    "colour": _between(0, 10),
    **dict.fromkeys(("learning_starts", "refit_growth", "margin"), _AMOUNT),
    "seed": (
        lambda value: value is None or (_is_whole(value, 0) and value < 2**32),
        f"from 0 to {2**32 - 1}",
    ),
    "learning_rate": (
        lambda value: callable(value) or (_is_number(value) and value > 0),
        "a number above 0, or a schedule",
    ),
    "ent_coef": (_is_entropy_weight, 'a number from 0 up, "auto", or "auto_0.2" to start from 0.2'),
    "target_entropy": (lambda value: value == "auto" or _is_number(value), 'a number or "auto"'),
    "train_freq": (_is_frequency, 'a number of steps, or a pair such as (1, "episode")'),
    "action_noise": (lambda value: value is None or isinstance(value, ActionNoise), "an SB3 ActionNoise"),
    "optimize_memory_usage": (lambda value: not value, "off, since the agent draws its own batches"),
}


def check_values(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name in _RULES and not _RULES[name][0](value):
            raise InputError(f"an agent's {name} must be {_RULES[name][1]}; got {value!r}.")


def check_names(settings: Mapping[str, Any], kind: str, *takers: Callable[..., Any]) -> None:
    """Each setting must be a parameter of one of `takers`."""
    known = [
        name
        for taker in takers
        for name, each in inspect.signature(taker).parameters.items()
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    if strange := settings.keys() - {*known}:
        raise unknown(
            f"{kind} setting", min(strange), dict.fromkeys(name for name in known if name[0] != "_")
        )
