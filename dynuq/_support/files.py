"""The rules every stored file follows: versioned, written whole, never replaced unasked."""

import glob
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dynuq.errors import InputError

PathLike = str | os.PathLike[str]

OVERWRITE = "Choose another path, or pass --overwrite (overwrite=True in Python)."


def check_output_file(path: Path, overwrite: bool) -> None:
    """Refuse a path that cannot or must not be written. Call it before the work starts."""
    if path.is_dir():
        raise InputError(f"'{path}' is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"'{path}' already exists.\n{OVERWRITE}")
    check_writable(path.parent)


def check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"'{existing}' is a file, where a folder is needed. Choose another path.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"no permission to write in '{existing}'. Choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block finishes.

    What a killed process left of an earlier attempt at the same file is removed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    for leftover in filter(is_temporary, path.parent.glob(f".{glob.escape(path.name)}.????????.tmp")):
        leftover.unlink(missing_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def is_temporary(path: Path) -> bool:
    return bool(re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", path.name))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def check_input_file(path: Path, kind: str) -> None:
    if path.is_dir():
        raise InputError(f"'{path}' is a folder, not a {kind} file.")
    if not path.exists():
        raise InputError(f"the {kind} file '{path}' does not exist. Check the path.")
    if path.stat().st_size == 0:
        raise InputError(f"the {kind} file '{path}' is empty (0 bytes). Copy or create it again.")


def check_version(found: object, newest: int) -> None:
    if not isinstance(found, int) or found > newest:
        raise InputError(
            f"format_version is {found!r}, and this dynuq reads up to version {newest}. Upgrade dynuq."
        )


@contextmanager
def reading(path: Path, kind: str, damage: tuple[type[Exception], ...]) -> Iterator[None]:
    """Name `path` in the block's `InputError`s, and report the exceptions in `damage` as a broken file."""
    check_input_file(path, kind)
    try:
        yield
    except InputError as error:
        raise InputError(f"'{path}': {error}") from None
    except damage as error:
        cause = " ".join(str(error).split())
        raise InputError(
            f"'{path}' is cut off, damaged or not a {kind} file ({cause}).\nCopy or create it again."
        ) from None


@contextmanager
def reading_json(path: Path, kind: str, newest: int | None = None) -> Iterator[dict[str, Any]]:
    """The file's object. What the block finds missing is damage. `newest` is for a format with versions."""
    with reading(path, kind, (ValueError, KeyError, TypeError, AttributeError)):
        stored = json.loads(path.read_text(encoding="utf-8-sig"))
        if newest is not None:
            check_version(stored["format_version"], newest)
        yield stored
