"""A training's whole state between two epochs, as one safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dynuq._claims import SaveTimer, check_same
from dynuq._files import check_version, reading, replacing

FORMAT_VERSION = 1

CHECKPOINT = "checkpoint.safetensors"

_KEY = "dynuq"
_DAMAGE = (SafetensorError, OSError, ValueError, KeyError, TypeError)


class Checkpoint:
    """`recipe` holds, as JSON values, all that must be the same for the training to go on."""

    def __init__(self, folder: Path, recipe: Mapping[str, Any]) -> None:
        self.path, self._recipe, self.timer = folder / CHECKPOINT, recipe, SaveTimer()

    def read(self) -> tuple[int, dict[str, Tensor]] | None:
        """The epochs done and the state after them, if there is a file."""
        if not self.path.exists():
            return None
        with reading(self.path, "checkpoint", _DAMAGE), safe_open(self.path, framework="pt") as file:
            header = json.loads(file.metadata()[_KEY])
            check_version(header["format_version"], FORMAT_VERSION)
            check_same(header["recipe"], self._recipe)
            return header["epoch"], {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118

    def write(self, epoch: int, state: Mapping[str, Tensor]) -> None:
        header = {"format_version": FORMAT_VERSION, "recipe": self._recipe, "epoch": epoch}
        with self.timer.saving(), replacing(self.path) as temporary:
            temporary.write_bytes(
                save({name: x.cpu() for name, x in state.items()}, {_KEY: json.dumps(header)})
            )
