"""Writes an export, in the format that its file's name asks for."""

from pathlib import Path

import torch

from dynuq._support.files import check_output_file, replacing
from dynuq.models.export.c_file import c_prefix, to_c
from dynuq.models.export.onnx_file import to_onnx
from dynuq.models.export.step import Exportable, on_cpu


def is_c(path: Path) -> bool:
    return path.suffix.lower() == ".c"


def write_export(model: Exportable, path: Path, overwrite: bool) -> torch.dtype:
    """Returns the dtype of the file's inputs."""
    check_output_file(path, overwrite)
    with on_cpu(model) as model:
        content, dtype = (
            (to_c(model, c_prefix(path.stem)).encode(), torch.float64) if is_c(path) else to_onnx(model)
        )
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return dtype
