"""Tensors under a JSON header, with a checksum: what model files and checkpoints share."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dynuq._support.files import check_version, reading
from dynuq._support.memory import check_data_fits
from dynuq.errors import InputError

_KEY = "dynuq"
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


def to_bytes(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> bytes:
    """Returns bytes, because a file that safetensors writes itself can be read only by its owner."""
    from safetensors.torch import save  # here, so that training in memory does without it

    on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    return save(on_cpu, {_KEY: json.dumps({**header, "checksum": _checksum(on_cpu)})})


def with_entries(content: bytes, entries: Mapping[str, Any]) -> bytes:
    """A file's content, with more entries in its header."""
    end = 8 + int.from_bytes(content[:8], "little")  # the file starts with its table's length, then the table
    table = json.loads(content[8:end])
    table["__metadata__"][_KEY] = json.dumps(json.loads(table["__metadata__"][_KEY]) | dict(entries))
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + content[end:]


@contextmanager
def opened(path: Path, kind: str, newest: int) -> Iterator[tuple[dict[str, Any], dict[str, Tensor]]]:
    """The header and the tensors. Whatever the block finds missing or misshapen is reported as damage."""
    from safetensors import SafetensorError, safe_open

    with reading(path, kind, (SafetensorError, *_DAMAGE)), safe_open(path, framework="pt") as file:
        if _KEY not in (file.metadata() or {}):
            raise InputError(
                f"this safetensors file is not a dynuq {kind}. Name one that `dynuq train` wrote."
            )
        header = json.loads(file.metadata()[_KEY])
        check_version(header["format_version"], newest)
        check_data_fits(path.stat().st_size)
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["checksum"] != _checksum(tensors):
            raise ValueError("its checksum is wrong")
        yield header, tensors


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().tobytes(), value)
    return value
