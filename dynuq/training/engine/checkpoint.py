"""A training's whole state between two epochs, as one safetensors file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from dynuq._support.claims import SaveTimer
from dynuq._support.files import replacing
from dynuq._support.recipes import check_same
from dynuq._support.tensor_files import opened, to_bytes
from dynuq.migrations.checkpoints import upgraded
from dynuq.training.config.settings import Config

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
        self.header = upgraded({"format_version": FORMAT_VERSION, "recipe": recipe, "epoch": 0})

    def check(self) -> None:
        """Refuse a file that is of another training."""
        self.read()

    def as_begun(self, configs: Sequence[Config]) -> list[Config]:
        """With the settings that the release which began the training had."""
        self.check()
        return [replace(config, **self.header["settings"]) for config in configs]

    def read(self) -> tuple[int, dict[str, Tensor]]:
        """The epochs done and the state after them, which is empty without a file."""
        if not self.path.exists():
            return 0, {}
        with opened(self.path, "checkpoint", FORMAT_VERSION) as (header, state):
            self.header = upgraded(header)
            check_same(self.header["recipe"], self._recipe)
            return header["epoch"], state

    def write(self, epoch: int, state: Mapping[str, Tensor]) -> None:
        header = {"format_version": self.header["format_version"], "recipe": self._recipe, "epoch": epoch}
        with self.timer.saving(), replacing(self.path) as temporary:
            temporary.write_bytes(to_bytes(header, state))
