"""Lets one run at a time write a folder, go on with the work in it, and says when to save that work.

Every command that can resume takes the same steps: `claim_work`, `recipes.check_same`, `Work.make_room`, and
only then the writing. So a command that is refused changes nothing, and two results are never side by side.
"""

import errno
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from dynuq._support.files import OVERWRITE, check_output_file, check_writable, is_temporary
from dynuq._support.ownership import check_replaceable, clear_outputs, remove_signed
from dynuq._support.validation import NonNegative, checked
from dynuq.errors import InputError, warn_caller

_LOCK = ".dynuq.lock"
_SAVE_EVERY = 5.0  # seconds, unless this environment variable gives others
_SAVE_VARIABLE = "DYNUQ_SAVE_SECONDS"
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


class Work(NamedTuple):
    """A claimed folder, and whether the command goes on with what is in it."""

    folder: Path
    resumes: bool

    def make_room(self, results: Iterable[str] = ()) -> None:
        """Remove all earlier output. Resumed work loses only its `results`, which will be outdated."""
        if not self.resumes:
            clear_outputs(self.folder)
        remove_signed(self.folder, results)


@contextmanager
def claim_work(
    out: Path,
    writes: Iterable[str],
    marks: Sequence[str],
    overwrite: bool,
    resume: bool,
    *,
    is_file: bool = False,
) -> Iterator[Work]:
    """As `claim_folder`, for a command that can resume.

    Args:
        marks: Patterns of the files that show that there is work to go on with. The first is the checkpoint.
        is_file: The work ends in the one file `out`, and is kept in a folder beside it until then.
    """
    if is_file:
        check_output_file(out, overwrite or resume)
    folder = out.with_name(f"{out.name}.partial") if is_file else out
    with claim_folder(folder, overwrite or resume, marks[0], writes):
        resumes = resume and any(any(folder.glob(mark)) for mark in marks)
        if resume and not (resumes or overwrite) and any(folder.glob("[!.]*")):
            raise nothing_to_resume(folder)
        yield Work(folder, resumes)
    if is_file:
        with suppress(OSError):  # made by an earlier run
            folder.rmdir()


def nothing_to_resume(folder: Path) -> InputError:
    return InputError(
        f"'{folder}' is not empty, and holds nothing to resume with these options.\n"
        "Repeat its data and options, choose another --out, or pass --overwrite."
    )


class SaveTimer:
    """Says when to save: every few seconds, and so seldom that saving takes a fiftieth of the time."""

    def __init__(self) -> None:
        self._seconds = checked(_SAVE_VARIABLE, os.environ.get(_SAVE_VARIABLE, _SAVE_EVERY), NonNegative)
        self._next = time.monotonic() + self._seconds

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._next = start + self._seconds * max(1, 10 * (time.monotonic() - start))
