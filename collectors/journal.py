"""The blocks that a long collection has finished, kept on disk so that it can go on."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dynuq._support.claims import SaveTimer
from dynuq._support.files import reading_json, replacing, write_text
from dynuq._support.npz import open_npz, read_arrays
from dynuq._support.recipes import check_same
from dynuq.collectors.rollouts import Rows, joined

FORMAT_VERSION = 1

RECIPE = "recipe.json"
FILES = (RECIPE, "blocks-from-*.npz")
_OWN_FILES = re.compile(r"\.?(recipe\.json|blocks-from-\d+\.npz)(\.[0-9a-f]{8}\.tmp)?")


class Journal:
    """A folder of npz files that each hold the rows of some consecutive blocks, and their sizes."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._saved, self._timer = folder, 0, SaveTimer()

    def open(self, recipe: Mapping[str, Any]) -> list[Rows]:
        """The blocks so far. `recipe` is all that decides them, as JSON values."""
        self._recipe = recipe
        if not (path := self._folder / RECIPE).exists():
            self.clear()
            return []
        with reading_json(path, "collection's recipe", FORMAT_VERSION) as stored:
            check_same(stored["recipe"], recipe)
        blocks: list[Rows] = []
        while self._file(len(blocks)).exists():
            blocks += _read(self._file(len(blocks)))
        self._saved = len(blocks)
        return blocks

    def keep_up(self, blocks: list[Rows]) -> None:
        """Now and then, write those that are new."""
        if not self._timer.due:
            return
        new = blocks[self._saved :]
        header = {"format_version": FORMAT_VERSION, "recipe": self._recipe}
        with self._timer.saving():
            write_text(self._folder / RECIPE, json.dumps(header))
            with replacing(self._file(self._saved)) as temporary, temporary.open("wb") as file:
                np.savez(file, **joined(new), sizes=[len(rows["actions"]) for rows in new])
        self._saved = len(blocks)

    def clear(self) -> None:
        for path in self._folder.iterdir():
            if _OWN_FILES.fullmatch(path.name):
                path.unlink(missing_ok=True)

    def _file(self, first_block: int) -> Path:
        return self._folder / f"blocks-from-{first_block}.npz"


def _read(path: Path) -> list[Rows]:
    with open_npz(path) as archive:
        arrays = read_arrays(archive, archive.files)
        cuts = arrays.pop("sizes").cumsum()[:-1]
    pieces = {name: np.split(array, cuts) for name, array in arrays.items()}
    return [{name: own[block] for name, own in pieces.items()} for block in range(len(cuts) + 1)]
