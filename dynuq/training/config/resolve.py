"""From a preset, a TOML file and the caller's options to one `Config`, and back to TOML."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from dynuq._support.files import PathLike, check_input_file, check_version
from dynuq._support.references import Reference
from dynuq._support.validation import Share, checked
from dynuq.distributions import HEADS
from dynuq.errors import InputError, unknown
from dynuq.losses import NAMES, OBJECTIVES, Objective, beta_nll, objective_from
from dynuq.models.networks.mlp import ACTIVATIONS
from dynuq.training.config.conflicts import beyond_soap, conflicts
from dynuq.training.config.presets import PRESETS, Settings, preset_settings, settings_for_size
from dynuq.training.config.schedule import with_lengths
from dynuq.training.config.settings import CUSTOM, SETTINGS, Config
from dynuq.transitions import Transitions

FORMAT_VERSION = 1


def resolve(
    options: Mapping[str, Any],
    file: PathLike | None = None,
    base: Mapping[str, Any] | None = None,
    *,
    beside: Collection[str] = (),
) -> Config:
    """Options outrank the file, that the preset, and that `base`. An option that is None is not given.

    `beside` is as `conflicts` takes it. `for_data` adds what follows from the data's size.
    """
    stored, base = read_toml(Path(file)) if file else {}, base or {}
    asked = {name: value for name, value in options.items() if value is not None}
    given = stored | asked
    if strange := given.keys() - {*SETTINGS, "preset"}:
        raise unknown("setting", min(strange), [*SETTINGS, "preset"])

    loss, beta = base.get("loss", Config.loss), base.get("beta")
    for layer in (stored, asked):
        loss, beta = _loss_and_beta(layer, loss, beta)
    if isinstance(target := given.get("target"), int | list | tuple):
        given["target"] = str(target) if isinstance(target, int) else ",".join(map(str, target))
    given |= {name: Reference.of(given[name]) for name in given.keys() & {"network", "prior"}}

    preset = _one_of(PRESETS, "preset", str(given.get("preset", "default")))
    settings = {**base, **preset_settings(preset, beta), **given, "loss": loss, "beta": beta}
    config = Config(**settings, given=frozenset(given))
    if beyond_soap(config):  # a preset's gives way, and one that was asked for is a conflict
        config = replace(config, optimizer="adam")
    _one_of(HEADS, "head", config.head)
    _one_of(ACTIVATIONS, "activation", config.activation)
    if conflict := next(conflicts(config, objective_of(config), asked, beside), None):
        raise InputError(conflict)
    return config


def resolve_uncalibrated(
    options: Mapping[str, Any], file: PathLike | None = None, *, beside: Collection[str] = ()
) -> Config:
    """Wherever trainings are compared or repeated, so that each shows what it does by itself."""
    return resolve(options, file, {"calibrate": False}, beside=beside)


def for_data(config: Config, train: Transitions, val: Transitions) -> Config:
    """With all that was left to the size of the data."""
    return with_lengths(for_size(config, train.observations.size + train.actions.size), len(train), len(val))


def for_size(config: Config, size: int) -> Config:
    """With the preset's settings for training data of so many numbers."""
    settings = settings_for_size(config.preset, size)
    return replace(config, **{name: settings[name] for name in settings.keys() - config.given})


def takes_beta(loss: Any) -> bool:
    """Among several losses, the setting `beta` is that of a bare beta-nll."""
    return loss is beta_nll or str(loss).strip().lower() == "beta-nll"


def with_losses(options: Mapping[str, Any], losses: Sequence[Any]) -> list[Settings]:
    """The options for each of several losses."""
    beta = options.get("beta")
    if beta is not None and not any(map(takes_beta, losses)):
        raise InputError(
            "--beta applies to a bare beta-nll in --losses, and there is none. Write beta-nll:0.25."
        )
    return [{**options, "loss": loss, "beta": beta if takes_beta(loss) else None} for loss in losses]


def objective_of(config: Config) -> Objective:
    if config.loss in OBJECTIVES:
        return OBJECTIVES[config.loss]
    if not isinstance(config.loss, Reference):  # a model's, which is never imported
        raise InputError("that model was trained with a loss function. Pass it again, or name another loss.")
    return objective_from(config.loss.target)


def _one_of(known: Collection[str], kind: str, name: str) -> str:
    if name not in known:
        raise unknown(kind, name, known)
    return name


def _loss_and_beta(layer: Mapping[str, Any], loss: str, beta: float | None) -> tuple[str, float | None]:
    """The loss and β once `layer` has had its say. β is 0 for nll, and None for losses that have none."""
    earlier = beta if loss == "beta-nll" and beta is not None else Config.beta
    loss, inline = _parsed_loss(layer["loss"]) if "loss" in layer else (loss, None)
    given = layer.get("beta", inline)
    if inline not in (None, given):
        raise InputError(f"loss {layer['loss']} and beta {given} disagree. Give β once.")
    if loss == "beta-nll":
        return loss, earlier if given is None else checked("beta", given, Share)
    fixed = 0.0 if loss == "nll" else None
    if given not in (None, fixed):
        raise InputError(f"beta {given} has no meaning for loss {loss}. Use beta-nll, or leave beta out.")
    return loss, fixed


def _parsed_loss(given: Any) -> tuple[str, float | None]:
    """Its name, and the β that is written after it, if any."""
    if callable(given) or _is_reference(str(given)):
        reference = Reference.of(given)
        return next((name for own, name in NAMES.items() if own is reference.target), reference), None
    name, colon, beta = str(given).strip().lower().partition(":")
    if name not in (*OBJECTIVES, CUSTOM):
        raise unknown("loss", given, [*OBJECTIVES, "module:function"])
    try:
        return name, float(beta) if colon else None
    except ValueError:
        raise InputError(f"the β in {given!r} is not a number. Write beta-nll:0.25.") from None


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
    settings = {"format_version": FORMAT_VERSION} | dict(config)
    settings["loss"] = settings.pop("loss_function", None) or settings["loss"]
    return tomli_w.dumps({name: value for name, value in settings.items() if value is not None})
