"""From a preset, a TOML file and the caller's options to one `Config`, and back to TOML."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dynuq._support.files import PathLike, check_input_file, check_version
from dynuq._support.references import Reference, referent
from dynuq.distributions import HEADS
from dynuq.errors import InputError, unknown
from dynuq.losses import NAMES, OBJECTIVES, Objective, objective_from
from dynuq.models.networks.mlp import ACTIVATIONS
from dynuq.training.config.presets import PRESETS, Settings
from dynuq.training.config.settings import CUSTOM, SETTINGS, Config
from dynuq.transitions import Transitions

FORMAT_VERSION = 1

_OF_THE_BUILT_IN_NETWORK = ("layers", "width", "activation", "initialization", "dropout", "cuda_graph")


def resolve(
    options: Mapping[str, Any],
    file: PathLike | None = None,
    base: Mapping[str, Any] | None = None,
    size: int = 0,
) -> Config:
    """Options outrank the file, that the preset, and that `base`. An option that is None is not given.

    `size` is as `PRESETS` take it. It changes neither the split nor what is predicted.
    """
    layers = [read_toml(Path(file)) if file else {}, {k: v for k, v in options.items() if v is not None}]
    chosen: Settings = {}
    loss, beta = (base or {}).get("loss", Config.loss), (base or {}).get("beta")
    for layer in layers:
        for name in layer.keys() - {*SETTINGS, "preset"}:
            raise unknown("setting", name, [*SETTINGS, "preset"])
        loss, beta = _loss_and_beta(layer, loss, beta)
        chosen |= layer
    if loss not in OBJECTIVES and not isinstance(loss, Reference):  # a model's, which is never imported
        raise InputError("that model was trained with a loss function. Pass it again, or name another loss.")

    if (preset := str(chosen.pop("preset", "default"))) not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if isinstance(target := chosen.get("target"), int | list | tuple):
        chosen["target"] = str(target) if isinstance(target, int) else ",".join(map(str, target))
    chosen |= {name: Reference.of(chosen[name]) for name in chosen.keys() & {"network", "prior"}}
    config = Config(**{**(base or {}), **PRESETS[preset](beta, size), **chosen, "loss": loss, "beta": beta})
    for name, known in (("head", HEADS), ("activation", ACTIVATIONS)):
        if getattr(config, name) not in known:
            raise unknown(name, getattr(config, name), known)
    if config.head != "gaussian" and not _any_head(loss):
        raise InputError(
            f"the loss {loss} fits a mean and a variance, which do not determine a {config.head} head.\n"
            "Use nll or beta-nll, or --head gaussian."
        )
    _check_all_apply(config, layers[-1])
    if config.network:
        _check_for_own_network(config, layers[-1])
    return config


def objective_of(config: Config) -> Objective:
    return OBJECTIVES[config.loss] if config.loss in OBJECTIVES else objective_from(referent(config.loss))


def _check_all_apply(config: Config, options: Mapping[str, Any]) -> None:
    """Refuse a setting that another would leave without effect. `options` are those that were asked for."""
    if not config.fast and (config.precision == "bf16" or config.cuda_graph):
        name = "cuda_graph" if config.cuda_graph else "precision bf16"
        raise InputError(
            f"{name} belongs to the tuned step, which fast=False turns off. Leave one of them out."
        )
    if options.get("linear") is False and config.cubic:
        raise InputError("cubic is a linear path with more terms, and linear is off. Leave one of them out.")
    if options.get("effort", 1) != 1 and config.epochs and not (config.unroll or config.search):
        raise InputError(
            f"effort multiplies the epochs that follow from the data, and epochs is set to {config.epochs}.\n"
            "Leave effort out, and give the epochs that you want."
        )


def _check_for_own_network(config: Config, options: Mapping[str, Any]) -> None:
    """Presets and a run's config.toml name every setting, so the shape counts only if it was asked for."""
    idle = [name for name in _OF_THE_BUILT_IN_NETWORK if options.get(name)]
    idle += ["dropout"] if config.dropout else []
    idle += ["cuda_graph"] if config.cuda_graph else []
    idle += ["precision bf16"] if config.precision == "bf16" else []
    if idle:
        raise InputError(
            f"{idle[0]} applies to the built-in network alone.\nLeave it out, or build it into yours."
        )
    if config.loss == "faithful":
        raise InputError(
            "the faithful loss must reach into the network, which it cannot do with yours.\n"
            "Detach the input of your variance layer, and pass a function that calls dynuq.losses.faithful."
        )


def size_of(train: Transitions) -> int:
    return train.observations.size + train.actions.size


def _any_head(loss: str) -> bool:
    return loss in OBJECTIVES and OBJECTIVES[loss].any_head


def _loss_and_beta(layer: Mapping[str, Any], loss: str, beta: float | None) -> tuple[str, float | None]:
    """The loss and β once `layer` has had its say. β is 0 for nll, and None for losses that have none."""
    given = layer.get("beta")
    if loss != "beta-nll":
        beta = None
    named = next(
        (name for function, name in NAMES.items() if layer.get("loss") is function), layer.get("loss")
    )
    if callable(named) or _is_reference(str(named)):
        loss = Reference.of(named)
        loss = next((name for function, name in NAMES.items() if referent(loss) is function), loss)
    elif named == CUSTOM:
        loss = CUSTOM
    elif "loss" in layer:
        loss, colon, suffix = str(named).strip().lower().partition(":")
        if loss not in OBJECTIVES:
            raise unknown("loss", layer["loss"], [*OBJECTIVES, "module:function"])
        if colon:
            try:
                inline = float(suffix)
            except ValueError:
                raise InputError(
                    f"the β in {layer['loss']!r} is not a number. Write beta-nll:0.25."
                ) from None
            if given not in (None, inline):
                raise InputError(f"loss {layer['loss']} and beta {given} disagree. Give β once.")
            given = inline
    if loss == "beta-nll":
        return loss, Config(beta=next(b for b in (given, beta, Config.beta) if b is not None)).beta
    fixed = 0.0 if loss == "nll" else None
    if given not in (None, fixed):
        raise InputError(f"beta {given} has no meaning for loss {loss}. Use beta-nll, or leave beta out.")
    return loss, fixed


def _is_reference(loss: str) -> bool:
    """`module:function`, and not a loss with its β."""
    module, colon, name = loss.strip().rpartition(":")
    return bool(colon) and module.lower() != "beta-nll" and not re.fullmatch(r"[-+.\de]*", name)


def read_toml(path: Path) -> Settings:
    """Keys may be written as on the command line, with hyphens."""
    check_input_file(path, "configuration")
    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"'{path}' is not TOML in UTF-8: {error}.\nWrite lines like loss = \"mm\"."
        ) from None
    check_version(stored.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    return normalised(stored, f"'{path}'")


def normalised(stored: Mapping[str, Any], owner: str = "the grid") -> Settings:
    settings = {key.lower().replace("-", "_"): value for key, value in stored.items()}
    if len(settings) < len(stored):
        raise InputError(f"{owner} gives one setting twice, in different spellings. Keep one.")
    return settings


def to_toml(config: Mapping[str, Any]) -> str:
    # Strings, numbers, booleans and lists are spelled alike in JSON and TOML.
    settings = {"format_version": FORMAT_VERSION} | dict(config)
    settings["loss"] = settings.pop("loss_function", None) or settings["loss"]
    return "".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in settings.items()
        if value is not None
    )
