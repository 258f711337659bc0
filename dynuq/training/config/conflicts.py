"""All the settings that cannot be combined. `resolve` refuses them, before any work."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from dynuq.losses import Objective
from dynuq.training.config.settings import OF_SEQUENCES, Config


def conflicts(
    config: Config, objective: Objective, asked: Mapping[str, Any], beside: Collection[str]
) -> Iterator[str]:
    """Each setting that cannot work with another, or that another would leave without effect.

    Args:
        asked: The call's own options. Presets and a run's config.toml name settings that nobody asked for.
        beside: What else the call has, of "val", "no val", "watch", "init", "agent" and "regression".
    """
    if "regression" in beside:
        of_transitions = {"the preset logs": config.preset == "logs", "physics": asked.get("physics")}
        for name in _on(of_transitions) + [own for own in ("target", "split", *OF_SEQUENCES) if own in asked]:
            yield f"{name} is a setting for transitions. Leave it out."
    if config.head != "gaussian" and not objective.any_head:
        yield (
            f"the loss {config.loss} fits a mean and a variance, which do not determine a {config.head} "
            "head.\nUse nll or beta-nll, or --head gaussian."
        )
    of_tuned_step = _of_tuned_step(config)
    if of_tuned_step and not config.fast:
        yield f"{of_tuned_step[0]} belongs to the tuned step, which fast=False turns off. Leave one out."
    for name in beyond_soap(config) if asked.get("optimizer") == "soap" else ():
        yield f"soap does not work with {name}.\nLeave that out, or pass --optimizer adam."
    if asked.get("linear") is False and config.cubic:
        yield "cubic is a linear path with more terms, and linear is off. Leave one of them out."
    effort_counts_elsewhere = config.unroll or config.search or (config.calibrate and config.effort < 0.5)
    if asked.get("effort", 1) != 1 and config.epochs and not effort_counts_elsewhere:
        yield (
            f"effort multiplies the epochs that follow from the data, and epochs is set to {config.epochs}.\n"
            "Leave effort out, and give the epochs that you want."
        )
    if config.network:
        shape = [name for name in ("layers", "width", "activation", "initialization") if name in asked]
        for name in shape + _on({"dropout": config.dropout}) + of_tuned_step:
            yield f"{name} applies to the built-in network alone.\nLeave it out, or build it into yours."
    if config.network and objective.shields_mean:
        yield (
            "the faithful loss must reach into the network, which it cannot do with yours.\n"
            "Detach the input of your variance layer, and pass a function that calls dynuq.losses.faithful."
        )
    if "val" in beside and "split" in asked:
        yield "with val, all of the data trains, so split has no effect. Leave one of them out."
    if "no val" in beside:
        for name in _on({"calibrate": config.calibrate, "patience": config.patience}):
            yield f"{name} needs validation data. Give some, or turn {name} off."
    if "init" in beside and "initialization" in asked:
        yield "training further starts from init's weights. Leave initialization out."
    if "init" in beside and asked.get("search"):
        yield "training further keeps init's shape, so there is nothing to search for. Leave search out."
    if "watch" in beside and "init" not in beside and config.search:
        yield "a search trains many models, so there is none to watch. Give the settings it chose."
    if "agent" in beside and config.search:
        yield "an agent refits too often to search. Give history and unroll, and no preset logs."


def beyond_soap(config: Config) -> list[str]:
    """Those of its settings that only Adam can serve."""
    return _on({"a network of your own": config.network}) + _of_tuned_step(config)


def _of_tuned_step(config: Config) -> list[str]:
    return _on({"cuda_graph": config.cuda_graph, "precision bf16": config.precision == "bf16"})


def _on(settings: Mapping[str, Any]) -> list[str]:
    return [name for name, value in settings.items() if value]
