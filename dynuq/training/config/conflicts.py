"""Every refusal of settings that cannot be combined. It runs before any work."""

from collections.abc import Collection, Mapping
from typing import Any

from dynuq.errors import InputError
from dynuq.losses import OBJECTIVES
from dynuq.training.config.settings import OF_SEQUENCES, Config

_SHAPE = ("layers", "width", "activation", "initialization")


def check_combination(config: Config, asked: Mapping[str, Any], beside: Collection[str]) -> None:
    """Refuse a setting that cannot work with another, or that another would leave without effect.

    Args:
        asked: The call's own options. Presets and a run's config.toml name settings that nobody asked for.
        beside: What else the call has, of "val", "no val", "watch", "init", "agent" and "regression".
    """
    any_head = config.loss in OBJECTIVES and OBJECTIVES[config.loss].any_head
    of_tuned_step = _first({"cuda_graph": config.cuda_graph, "precision bf16": config.precision == "bf16"})
    of_built_in = (
        _first({name: name in asked for name in _SHAPE} | {"dropout": config.dropout}) or of_tuned_step
    )
    of_validation = _first({"calibrate": config.calibrate, "patience": config.patience})
    of_transitions = _first(
        {"the preset logs": config.preset == "logs", "physics": asked.get("physics")}
        | {name: name in asked for name in ("target", "split", *OF_SEQUENCES)}
    )
    effort_counts_elsewhere = config.unroll or config.search or (config.calibrate and config.effort < 0.5)
    conflicts = [
        (
            "regression" in beside and of_transitions,
            f"{of_transitions} is a setting for transitions. Leave it out.",
        ),
        (
            config.head != "gaussian" and not any_head,
            f"the loss {config.loss} fits a mean and a variance, which do not determine a {config.head} "
            "head.\nUse nll or beta-nll, or --head gaussian.",
        ),
        (
            not config.fast and of_tuned_step,
            f"{of_tuned_step} belongs to the tuned step, which fast=False turns off. Leave one of them out.",
        ),
        (
            asked.get("linear") is False and config.cubic,
            "cubic is a linear path with more terms, and linear is off. Leave one of them out.",
        ),
        (
            asked.get("effort", 1) != 1 and config.epochs and not effort_counts_elsewhere,
            f"effort multiplies the epochs that follow from the data, and epochs is set to {config.epochs}.\n"
            "Leave effort out, and give the epochs that you want.",
        ),
        (
            config.network and of_built_in,
            f"{of_built_in} applies to the built-in network alone.\nLeave it out, or build it into yours.",
        ),
        (
            config.network and config.loss == "faithful",
            "the faithful loss must reach into the network, which it cannot do with yours.\n"
            "Detach the input of your variance layer, and pass a function that calls dynuq.losses.faithful.",
        ),
        (
            "val" in beside and "split" in asked,
            "with val, all of the data trains, so split has no effect. Leave one of them out.",
        ),
        (
            "no val" in beside and of_validation,
            f"{of_validation} needs validation data. Give some, or leave it out.",
        ),
        (
            "init" in beside and "initialization" in asked,
            "training further starts from init's weights. Leave initialization out.",
        ),
        (
            "init" in beside and asked.get("search"),
            "training further keeps init's history and linear path, so there is nothing to search. "
            "Leave search out.",
        ),
        (
            "watch" in beside and "init" not in beside and config.search,
            "a search trains many models, so there is none to watch. Give the settings it chose.",
        ),
        (
            "agent" in beside and config.search,
            "an agent refits too often to search. Give history and unroll, and no preset logs.",
        ),
    ]
    if found := [message for applies, message in conflicts if applies]:
        raise InputError(found[0])


def _first(settings: Mapping[str, Any]) -> str | None:
    """The name of the first that is on."""
    return next((name for name, is_on in settings.items() if is_on), None)
