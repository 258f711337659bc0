"""From the TOML file and the options of `learn` or `offline` to an agent's keywords."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

from stable_baselines3 import SAC

from dynuq.agents import MBPO, PETS, Imagination, Planner, RolloutSettings
from dynuq.agents.mbpo_presets import preset_for
from dynuq.agents.online.refits import config_of
from dynuq.agents.online.setting_checks import check_values
from dynuq.agents.planning.optimizers import OPTIMIZERS, name_and_keywords
from dynuq.agents.sac.agent import TunedSAC
from dynuq.errors import InputError, unknown
from dynuq.models.components.features import NO_TASK
from dynuq.training.config.resolve import normalised, read_toml

AGENTS: dict[str, Any] = {"pets": PETS, "mbpo": MBPO}

_OF_SAC = (RolloutSettings, TunedSAC, SAC)
_TAKERS: dict[str, tuple[Any, ...]] = {
    "pets": (PETS,),
    "mbpo": (MBPO, Imagination, *_OF_SAC),
    "mopo": _OF_SAC,
}
_TABLES = ("agent", "planner", "model")
# These have options or tables of their own, or are objects that TOML cannot spell.
_NOT_FROM_A_FILE = {"env", "policy", "task", "data", "seed", "device", "split", "model", "objective"}
_NOT_FROM_A_FILE |= {"model_settings", "planner_settings", "tensorboard_log"}


def agent_settings(kind: str, file: Path | None, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The agent's keywords for each loss that `options` list, by the loss's full spelling.

    `options` are the model's, and outrank the file. One that is None is not given.
    """
    if kind not in AGENTS:
        raise unknown("agent", kind, AGENTS)
    return _by_loss(kind, file, options)


def offline_settings(file: Path | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """MOPO's keywords. `options` are the model's."""
    first, *others = _by_loss("mopo", file, options).values()
    if others:
        raise InputError("offline learns with one loss. Name only one.")
    return first


def _by_loss(kind: str, file: Path | None, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    agent, planner, model = _read_tables(file) if file else ({}, {}, {})
    _check_keywords(agent, "agent", *_TAKERS[kind])
    check_values(agent)
    if planner:
        if kind != "pets":
            raise InputError(f"'{file}' has a [planner] table, and only PETS plans.\nRemove it.")
        agent["planner_settings"] = _checked_planner(planner)
    if taken := model.keys() & _NOT_FROM_A_FILE:
        raise InputError(f"'{file}' sets the model's {min(taken)}, which the agent decides.\nRemove it.")
    given = {name: value for name, value in options.items() if value is not None}
    if kind == "mbpo" and given.get("preset") == "paper" and "target" not in model:
        agent["preset"] = given.pop("preset")  # the β-NLL paper's model cannot simulate
    models = _for_each_loss(model, given)
    usual = preset_for(agent.get("preset", "default"), NO_TASK).get("model_settings", {})
    spellings = [config_of(usual | each).loss_spelling for each in models]
    if len({*spellings}) < len(models) or not models:
        raise InputError(f"name each loss once; got {','.join(spellings) or 'none'}.")
    return {
        loss: agent | ({"model_settings": each} if each else {})
        for loss, each in zip(spellings, models, strict=True)
    }


def _read_tables(file: Path) -> list[dict[str, Any]]:
    stored = read_toml(file)
    for name, table in stored.items():
        if not isinstance(table, dict):
            raise InputError(
                f"'{file}' has the setting {name} outside a table.\n"
                "Put it under [agent], [planner] or [model]."
            )
        if name not in _TABLES:
            raise unknown("table", name, _TABLES)
    return [_normalised(stored.get(name, {}), file) for name in _TABLES]


def _normalised(table: Mapping[str, Any], file: Path) -> dict[str, Any]:
    return {
        name: _normalised(value, file) if isinstance(value, dict) else value
        for name, value in normalised(table, f"'{file}'").items()
    }


def _checked_planner(settings: dict[str, Any]) -> dict[str, Any]:
    _check_keywords(settings, "planner", Planner)
    optimizer = settings.get("optimizer", {})
    if not isinstance(optimizer, str | dict):
        raise InputError(f"the planner's optimizer must be a name or a table; got {optimizer!r}.")
    # Without a name it is the Task's optimizer, which PETS holds the settings against.
    sizes = name_and_keywords(optimizer)[1]
    _check_keywords(sizes, "optimizer", *OPTIMIZERS.values())
    return settings


def _check_keywords(given: Mapping[str, Any], table: str, *takers: Callable[..., Any]) -> None:
    """Each must be a parameter of one of `takers`, and a number where that is one."""
    kinds = {
        name: {*(get_args(each.annotation) or [each.annotation])} - {type(None)}
        for taker in takers
        for name, each in inspect.signature(taker).parameters.items()
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        and name not in _NOT_FROM_A_FILE
        and not name.startswith("_")
    }
    for name, value in given.items():
        if name not in kinds:
            raise unknown(f"{table} setting", name, kinds)
        for kind, accepted, in_words in ((int, {int}, "a whole number"), (float, {int, float}, "a number")):
            if kinds[name] == {kind} and type(value) not in accepted:
                raise InputError(f"the {table}'s {name} must be {in_words}; got {value!r}.")


def _for_each_loss(stored: dict[str, Any], given: dict[str, Any]) -> list[dict[str, Any]]:
    """β is that of a bare beta-nll among the losses, as in `compare`."""
    settings = stored | given
    if "loss" not in settings:
        return [settings]
    losses = settings["loss"] if isinstance(settings["loss"], list) else str(settings["loss"]).split(",")
    bare = [str(loss).strip().lower() == "beta-nll" for loss in losses]
    outranked = "loss" in given and "beta" not in given
    without_beta = {name: value for name, value in settings.items() if name != "beta"}
    return [
        (without_beta if not is_bare and (any(bare) or outranked) else settings) | {"loss": str(loss).strip()}
        for loss, is_bare in zip(losses, bare, strict=True)
    ]
