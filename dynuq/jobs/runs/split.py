"""The training, validation and test parts of a run, and the record of which rows of which files they are."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynuq import formats
from dynuq._support.files import reading_json
from dynuq.errors import InputError
from dynuq.formats.earlier import as_trained_on, without_goal_apart
from dynuq.formats.sources import locate
from dynuq.transitions import Transitions

FORMAT_VERSION = 1

PARTS = ("train", "val", "test")

Load = Callable[[Path], Transitions]


@dataclass(frozen=True)
class Origin:
    """Where a part came from. The rows are stored, so no later change in how data is split can move them.

    Attributes:
        fingerprint: Of the whole file's transitions.
        rows: [start, stop) ranges.
        elsewhere: The file's place at training, if the run has moved and `path` is beside it now.
        stored: Whether the file was written as a part of the run. None if an older run does not say.
    """

    path: str
    fingerprint: str
    rows: list[list[int]]
    elsewhere: str | None = None
    stored: bool | None = False

    @property
    def row_numbers(self) -> np.ndarray:
        return np.concatenate([np.arange(*span) for span in self.rows])

    def find(self, load: Load) -> Path:
        """The one of its two places that holds its transitions, or else the first."""
        for place in filter(None, (self.path, self.elsewhere) if self.elsewhere else ()):
            with suppress(InputError):
                self.take(Path(place), load)
                return Path(place)
        return Path(self.path)

    def take(self, path: Path, load: Load) -> Transitions:
        data = read_as_recorded(path, [self.fingerprint], load)
        if data.fingerprint() != self.fingerprint:
            raise InputError(
                f"'{path}' does not hold the transitions that it, or '{self.path}', held at training.\n"
                "Name the original with --data FILE --part test, or score other data with --data FILE."
            )
        return data.part(self.row_numbers)


class Part(NamedTuple):
    data: Transitions
    origin: Origin


def read_as_recorded(path: Path, fingerprints: Collection[str], load: Load = formats.read) -> Transitions:
    """As an earlier release read the file, if only that gives one of a stored run's `fingerprints`."""
    earlier = filter(None, (as_trained_on(path, each) for each in fingerprints))
    try:
        data = load(path)
    except InputError:
        if found := next(earlier, None):
            return found
        raise
    readings = chain([data], filter(None, [without_goal_apart(data)]), earlier)
    return next((each for each in readings if each.fingerprint() in fingerprints), data)


def load_parts(
    data: Path,
    val: Path | None,
    test: Path | None,
    split: tuple[float, ...],
    seed: int,
    recorded: Collection[str] = (),
) -> dict[str, Part]:
    """Parts without a file of their own are split off `data`. With a `val`, all of `data` trains.

    `recorded` are the files' fingerprints in work that is resumed.
    """
    parts = {
        name: whole_file(path, recorded) for name, path in zip(PARTS, (data, val, test), strict=True) if path
    }
    if val:
        return parts
    training, validation, testing = split
    shares = split if testing and not test else (training + testing, validation)
    whole, origin = parts["train"]
    for name, rows in zip(PARTS, whole.split_rows(shares, seed), strict=False):
        spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        ranges = [[int(span[0]), int(span[-1]) + 1] for span in spans]
        parts[name] = Part(whole[rows], Origin(origin.path, origin.fingerprint, ranges))
    return parts


def whole_file(path: Path, recorded: Collection[str] = ()) -> Part:
    path = locate(path)
    data = read_as_recorded(path, recorded)
    return Part(data, Origin(str(path.resolve()), data.fingerprint(), [[0, len(data)]]))


def origins_text(folder: Path, origins: Mapping[str, Origin], of_study: bool) -> str:
    """`of_study` marks a run of a comparison or a sweep, which goes when that is overwritten."""
    stored = {
        name: {"path": origin.path, "fingerprint": origin.fingerprint, "rows": origin.rows}
        | {"relative_path": os.path.relpath(origin.path, folder.resolve()), "stored": origin.stored}
        for name, origin in origins.items()
    }
    return json.dumps({"format_version": FORMAT_VERSION, "parts": stored, "of_study": of_study}) + "\n"


def read_origins(path: Path) -> dict[str, Origin]:
    """A dataset that moved together with its run is found by its relative path."""
    with reading_json(path, "split", FORMAT_VERSION) as stored:
        origins = {}
        for name, part in stored["parts"].items():
            nearby = path.parent / part["relative_path"]
            found = str(nearby.resolve()) if nearby.exists() else part["path"]
            elsewhere = None if found == part["path"] else part["path"]
            origins[name] = Origin(found, part["fingerprint"], part["rows"], elsewhere, part.get("stored"))
        return origins
