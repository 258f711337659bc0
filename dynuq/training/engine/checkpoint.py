"""A training's whole state between two epochs, as one safetensors file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from dynuq._support.claims import SaveTimer
from dynuq._support.files import replacing
from dynuq._support.recipes import check_same
from dynuq._support.tensor_files import opened, to_bytes

FORMAT_VERSION = 3

CHECKPOINT = "checkpoint.safetensors"


def started_recipe(folder: Path) -> dict[str, Any]:
    """That of the checkpoint in the folder, if there is one."""
    if not (path := folder / CHECKPOINT).exists():
        return {}
    with opened(path, "checkpoint", FORMAT_VERSION) as (header, _):
        return dict(header["recipe"])


class Checkpoint:
    """`recipe` holds, as JSON values, all that must be the same for the training to go on."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any]) -> None:
        self.path, self._recipe, self.timer = folder / CHECKPOINT, recipe, SaveTimer()
        self._version = FORMAT_VERSION

    def check(self) -> None:
        """Refuse a file that is of another training."""
        self.read()

    def version(self) -> int:
        """Of the release that began the training, which must go on as it began."""
        self.check()
        return self._version

    def read(self) -> tuple[int, dict[str, Tensor]] | None:
        """The epochs done and the state after them, if there is a file."""
        if not self.path.exists():
            return None
        with opened(self.path, "checkpoint", FORMAT_VERSION) as (header, state):
            self._version, started = header["format_version"], dict(header["recipe"])
            if self._version == 1:  # recalibration was off by default then, and it only follows the training
                started.pop("values of calibrate", None)
            check_same(started, self._recipe)
            return header["epoch"], state

    def write(self, epoch: int, state: Mapping[str, Tensor]) -> None:
        header = {"format_version": self._version, "recipe": self._recipe, "epoch": epoch}
        with self.timer.saving(), replacing(self.path) as temporary:
            temporary.write_bytes(to_bytes(header, state))
