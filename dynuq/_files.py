"""The rules every stored file follows: versioned, written whole, never replaced unasked."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dynuq.errors import InputError

PathLike = str | os.PathLike[str]

_OVERWRITE = "Choose another path, or pass --overwrite (overwrite=True in Python)."


def check_output_file(path: Path, overwrite: bool) -> None:
    """Refuse a path that cannot or must not be written. Call it before the work starts."""
    if path.is_dir():
        raise InputError(f"'{path}' is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise InputError(f"'{path}' already exists.\n{_OVERWRITE}")
    _check_writable(path.parent)


def check_output_folder(path: Path, overwrite: bool) -> None:
    """As `check_output_file`, for a folder. An empty folder counts as new."""
    if path.is_dir() and any(path.iterdir()) and not overwrite:
        raise InputError(f"'{path}' already exists and is not empty.\n{_OVERWRITE}")
    _check_writable(path)


def _check_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"'{existing}' is a file, where a folder is needed. Choose another path.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"no permission to write in '{existing}'. Choose another path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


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
        raise InputError(
            f"'{path}' is cut off, damaged or not a {kind} file ({error}).\nCopy or create it again."
        ) from None
