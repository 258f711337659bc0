"""What dynamics and regression models share: a trained ensemble, and one file that holds it."""

from abc import ABC, abstractmethod
from pathlib import Path

from dynuq._support.files import PathLike, check_output_file, replacing
from dynuq.models.networks.ensemble import Ensemble


class TrainedModel(ABC):
    ensemble: Ensemble

    @property
    def members(self) -> int:
        """E, the size of the ensemble."""
        return len(self.ensemble.parameters)

    @abstractmethod
    def to_bytes(self) -> bytes:
        """The content of its file."""

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write one safetensors file. Given a folder, write `model.safetensors` in it."""
        path = model_path(path)
        check_output_file(path, overwrite)
        with replacing(path) as temporary:
            temporary.write_bytes(self.to_bytes())


def model_path(path: PathLike) -> Path:
    """The model file that a run's folder or a file's own path stands for."""
    return Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
