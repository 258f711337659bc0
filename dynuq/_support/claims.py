"""Lets one run at a time write a folder, and says when to save its work."""

import errno
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from dynuq._support.files import OVERWRITE, check_output_file, check_writable, is_temporary
from dynuq._support.ownership import check_replaceable
from dynuq.errors import InputError, warn_caller

_LOCK = ".dynuq.lock"
_SAVE_EVERY = 5.0  # seconds
_RESUME = "Pass --resume to go on with it, or --overwrite to start again."


@contextmanager
def claim_folder(
    folder: Path, overwrite: bool, checkpoint: str | None = None, writes: Iterable[str] = ()
) -> Iterator[Path]:
    """Lock a folder that is new or empty, or may be overwritten. A new folder that stays empty is removed.

    The system frees the lock of a process that dies, so none is ever stale.

    Args:
        checkpoint: The name of the file that shows that the work in it can be resumed.
        writes: The names of the files that the work will write, which must not be someone else's.
    """
    check_writable(folder)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = _locked(folder)
    try:
        if not overwrite and checkpoint and (folder / checkpoint).exists():
            raise InputError(f"'{folder}' holds the work of an earlier run.\n{_RESUME}")
        if not overwrite and any(path.name != _LOCK and not is_temporary(path) for path in folder.iterdir()):
            raise InputError(f"'{folder}' already exists and is not empty.\n{OVERWRITE}")
        check_replaceable(folder, writes)
        yield folder
    finally:
        with lock, suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            for path in made:
                path.rmdir()


def _locked(folder: Path) -> AbstractContextManager[object]:
    from filelock import FileLock, Timeout  # here, so that training in memory does without it

    try:
        return FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"another run is writing '{folder}'.\nWait for it, or choose another --out."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    warn_caller(
        UserWarning(f"the file system of '{folder}' has no locks. Let only one run at a time write there.")
    )
    return nullcontext()


@contextmanager
def claim_file(path: Path, overwrite: bool, checkpoint: str, writes: Iterable[str] = ()) -> Iterator[Path]:
    """As `claim_folder`, for work that ends in one file. It yields a folder for the unfinished work."""
    check_output_file(path, overwrite)
    with claim_folder(path.with_name(f"{path.name}.partial"), overwrite, checkpoint, writes) as folder:
        yield folder
    with suppress(OSError):  # made by an earlier run
        folder.rmdir()


class SaveTimer:
    """Says when to save: every few seconds, and so seldom that saving takes a fiftieth of the time."""

    def __init__(self) -> None:
        self._next = time.monotonic() + _SAVE_EVERY

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._next = start + _SAVE_EVERY * max(1, 10 * (time.monotonic() - start))
