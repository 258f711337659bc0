"""The settings for training a model further. It keeps its shape, and by default its loss."""

from dataclasses import replace

from dynuq.errors import InputError
from dynuq.models.dynamics import DynamicsModel
from dynuq.models.networks.student import Student
from dynuq.training.config.presets import Settings
from dynuq.training.config.settings import Config

_FIXED = ("target", "members", "head", "layers", "width", "activation")
_FIXED_IF_ANY = ("network", "prior", "history", "linear", "cubic")
_BY_DEFAULT = ("loss", "beta", "calibrate", "physics", "unroll")


def inherited(init: DynamicsModel) -> Settings:
    """It has fewer members than were configured, if some diverged."""
    if not isinstance(init, DynamicsModel):
        raise InputError("init must be a model that dynuq trained. One from elsewhere has no weights here.")
    if isinstance(init.ensemble.network, Student):
        raise InputError(
            "a distilled model cannot be trained further.\nTrain its teacher further, and distill that again."
        )
    names = init.config.keys() & {*_FIXED, *_FIXED_IF_ANY, *_BY_DEFAULT}
    return {name: init.config[name] for name in names} | {"members": init.members}


def with_inherited(config: Config, init: DynamicsModel) -> Config:
    """For settings that were resolved before there was an `init`."""
    kept = {"calibrate", *config.given, *(("loss", "beta") if config.given & {"loss", "beta"} else ())}
    return replace(config, **{name: value for name, value in inherited(init).items() if name not in kept})


def for_init(config: Config, init: DynamicsModel) -> Config:
    """Refuses another shape than `init`'s, which then stays however much data there is."""
    own = inherited(init)
    for name in _FIXED:
        if getattr(config, name) != own[name]:
            raise InputError(f"init has {name}={own[name]!r}, which training further cannot change.")
    for name in _FIXED_IF_ANY:
        if (getattr(config, name) or None) != (own.get(name) or None):
            raise InputError(f"training further keeps init's {name}. Leave {name} out.")
    return replace(config, search=None, given=config.given.union(_FIXED))
