"""A sweep's GRID.toml: data, shared settings, and the values to cross."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Self

from dynuq._support.files import PathLike
from dynuq._support.references import Reference
from dynuq.errors import InputError
from dynuq.training.config.resolve import normalised, read_toml, resolve_uncalibrated, takes_beta
from dynuq.training.config.settings import Config

MOST_POINTS = 10_000

_FILES = ("data", "val", "test")


class GridPoint(NamedTuple):
    """One combination of the grid's values, and its configuration or why it has none."""

    settings: dict[str, Any]
    config: Config | InputError


@dataclass(frozen=True)
class Grid:
    """`files` are the data, val and test. `shared` has the split and the seed that divide the data."""

    files: tuple[Path, Path | None, Path | None]
    shared: Config
    points: list[GridPoint]

    @classmethod
    def read(cls, source: PathLike | Mapping[str, Any]) -> Self:
        """Paths in a file are relative to it."""
        if isinstance(source, Mapping):
            return cls._parse(normalised(source), Path())
        stored = read_toml(path := Path(source))
        try:
            return cls._parse(stored, path.parent)
        except InputError as error:
            raise InputError(f"'{path}': {error}") from None

    @classmethod
    def _parse(cls, shared: dict[str, Any], folder: Path) -> Self:
        if "data" not in shared:
            raise InputError('the grid names no data.\nAdd a line like data = "slide.npz", above [grid].')
        data = _path("data", shared.pop("data"), folder)
        val, test = (_path(name, shared.pop(name), folder) if name in shared else None for name in _FILES[1:])
        axes = _axes(shared.pop("grid", None), shared)
        points = _points(shared, axes, beside=["val"] if val else [])
        first = next(point.config for point in points if isinstance(point.config, Config))
        splitting = Config(**{name: shared[name] for name in ("split", "seed") if name in shared})
        return cls((data, val, test), replace(first, split=splitting.split, seed=splitting.seed), points)


def _path(name: str, value: Any, folder: Path) -> Path:
    if not isinstance(value, str | Path):
        raise InputError(f"{name} must be one path, in quotes; got {value!r}.")
    path = folder / Path(value).expanduser()
    return path if path.exists() or path.suffix else Path(value)  # the latter is a Minari id


def _axes(table: Any, shared: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(table, Mapping) or not table:
        raise InputError("there is nothing to sweep.\nAdd [grid], and under it lines like width = [64, 128].")
    for name, value in shared.items():
        if isinstance(value, list | Mapping) and name not in ("split", "target"):
            raise InputError(f"{name} has several values. Those belong under [grid].")
    axes = {
        name: list(values) if isinstance(values, list | tuple | range) else [values]
        for name, values in normalised(table).items()
    }
    for name, values in axes.items():
        if name in (*_FILES, "split", "device"):
            raise InputError(f"{name} is the same for a whole sweep. Move it above [grid].")
        if name in shared and name != "seed":
            raise InputError(f"{name} is both above [grid] and under it. Keep one.")
        if not values:
            raise InputError(f"{name} has no values. Give some, or leave it out.")
    if (count := math.prod(map(len, axes.values()))) > MOST_POINTS:
        raise InputError(f"the grid has {count:,} configurations, and may have {MOST_POINTS:,}. Divide it.")
    return axes


def _points(shared: Mapping[str, Any], axes: Mapping[str, list[Any]], beside: list[str]) -> list[GridPoint]:
    """A value that fails in every combination is a mistake. Other failures are part of the result."""
    places = list(product(*(range(len(values)) for values in axes.values())))
    points = [
        _point(shared, {name: axes[name][index] for name, index in zip(axes, place, strict=True)}, beside)
        for place in places
    ]
    valid = (place for place, point in zip(places, points, strict=True) if isinstance(point.config, Config))
    usable = {value for place in valid for value in enumerate(place)}
    for place, point in zip(places, points, strict=True):
        if isinstance(point.config, InputError) and not usable.issuperset(enumerate(place)):
            raise point.config
    return list({repr(point.settings): point for point in points}.values())


def _point(shared: Mapping[str, Any], own: dict[str, Any], beside: list[str]) -> GridPoint:
    options = {**shared, **own}
    for name in ("loss", "network", "prior"):
        if callable(options.get(name)):
            options[name] = _importable(options[name])
    own = {name: options[name] for name in own}
    if "loss" in own and not takes_beta(own["loss"]):
        options.pop("beta", None)
    if "beta" in own:
        own = {"loss": options.get("loss", Config.loss)} | own
    try:
        config = resolve_uncalibrated(options, beside=beside)
    except InputError as error:
        return GridPoint(
            {name: str(value) if isinstance(value, str) else value for name, value in own.items()}, error
        )
    shown = {name: config.stored().get(name, value) for name, value in own.items() if name != "beta"}
    return GridPoint(shown | ({"loss": str(config.loss_spelling)} if "loss" in own else {}), config)


def _importable(function: Any) -> str:
    """A finished run is recognised by the names in its settings, and a lambda has none."""
    if "<" in (reference := Reference.of(function)):
        raise InputError(
            f"a sweep needs functions that have names, and {reference} is a lambda or is local.\n"
            "Define it at the top level of a module."
        )
    reference.by_name = True
    return reference
