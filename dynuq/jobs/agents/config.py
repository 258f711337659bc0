"""From the TOML file and the options of `learn` or `offline` to an agent's keywords."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dynuq.agents.mbpo_presets import preset_for
from dynuq.agents.online.refits import config_of
from dynuq.errors import InputError, unknown
from dynuq.models.components.features import NO_TASK
from dynuq.training.config.resolve import normalised, read_toml, takes_beta, with_losses

_TABLES = ("agent", "planner", "model")
# These have options or tables of their own, or are objects that TOML cannot spell.
_NOT_FROM_A_FILE = {"env", "policy", "task", "data", "seed", "device", "split", "model", "objective"}
_NOT_FROM_A_FILE |= {"model_settings", "planner_settings", "tensorboard_log", "_init_setup_model"}


def agent_settings(kind: str, file: Path | None, options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The agent's keywords for each loss that `options` list, by the loss's full spelling.

    `options` are the model's, and outrank the file. One that is None is not given. The agent checks them all.
    """
    agent, planner, model = read_tables(file) if file else ({}, {}, {})
    for name, table in zip(_TABLES, (agent, planner, model), strict=True):
        if taken := table.keys() & _NOT_FROM_A_FILE:
            raise InputError(
                f"'{file}' sets the {name}'s {min(taken)}, which the command decides.\nRemove it."
            )
    if planner:
        if kind != "pets":
            raise InputError(f"'{file}' has a [planner] table, and only PETS plans.\nRemove it.")
        agent["planner_settings"] = planner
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


def read_tables(file: Path) -> list[dict[str, Any]]:
    """The agent's, the planner's and the model's."""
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


def _for_each_loss(stored: dict[str, Any], given: dict[str, Any]) -> list[dict[str, Any]]:
    settings = stored | given
    if "loss" not in settings:
        return [settings]
    listed = settings["loss"] if isinstance(settings["loss"], list) else str(settings["loss"]).split(",")
    losses = [str(loss).strip() for loss in listed]
    if "loss" in given and "beta" not in given and not any(map(takes_beta, losses)):
        settings.pop("beta", None)  # it is of the file's loss, which is outranked
    return [
        {name: value for name, value in each.items() if value is not None}
        for each in with_losses(settings, losses)
    ]
