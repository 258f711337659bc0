"""Which files in an output folder are dynuq's. Even `--overwrite` replaces or removes no others."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from dynuq.errors import InputError

_LOOKED_AT = 2**14  # bytes at each end of a file

# What shows that a file is as dynuq writes it. The first pattern that matches its name counts.
_SIGNATURES = {
    "*.safetensors": rb'"dynuq":',
    "*.npz": rb"meta\.npy",
    "agent.zip": rb"transitions\.npz",
    "split.json": rb'\A\W*format_version": \d+,\s*"parts":',
    "sweep.json": rb'"Task fields":',
    "recipe.json": rb'"environments or Tasks":',
    "report.html": rb"<title>dynuq:",
    "summary.json": rb'"each_seed":',
    "config.toml": rb"\Aformat_version = \d+\r?\n(\w+ = [^#\n]*\n|    [^#\n]*,\r?\n|\]\r?\n)+\Z",
    "history.csv": rb"\A(epoch,member,|\s*\Z)",
    "validation.json": rb'"rmse":',
    "result.json": rb'"real_steps":',
    "learning_curve.csv": rb"\Areal_steps,",
    "evaluations.csv": rb"\Areal_steps,",
    "table.json": rb'"rmse":',
    "table.csv": rb"\A[^\n]*\brmse,",
    "table.md": rb"\A\| [^\n]*\n\| --- \|",
    "details.md": rb"\A## [^\n]*\n\n\| ",
    "*.tex": rb"\A% Needs \\usepackage",
    "*.png": rb"Matplotlib",
    "*.pdf": rb"Matplotlib",
}


class _Output(NamedTuple):
    """The files of one command. They are dynuq's only beside the `witness`, which is written first."""

    witness: str
    files: tuple[str, ...]


_MODEL, _CHECKPOINT, _PAGE = "model.safetensors", "checkpoint.safetensors", "report.html"
_TABLES = ("table.md", "table.csv", "table.json")
_CURVES = ("learning_curve.csv", "evaluations.csv", "learning_curve.png")
_REPORT = _Output(_PAGE, (*_TABLES, "table.tex", "details.md", "details.tex"))
_SWEEP = _Output("sweep.json", (*_TABLES, "sensitivity.png", "sensitivity.pdf"))
_OUTPUTS = (
    _REPORT,
    _SWEEP,
    _Output("summary.json", ("learning_curve.png",)),
    _Output("agent.zip", ("result.json", _MODEL, *_CURVES)),
    _Output("split.json", (_MODEL, "validation.json", "config.toml", "history.csv")),
)

RUN = (_MODEL, "split.json", _CHECKPOINT, "config.toml", "history.csv")
REPORT = (_PAGE, *_REPORT.files)
SWEEP = (_SWEEP.witness, *_SWEEP.files)


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse if a file of one of these names is there, and is not dynuq's."""
    for path in (folder / name for name in names):
        if path.exists() and not _is_own(path):
            raise not_ours(path)


def clear_outputs(folder: Path, keep: Collection[str] = ()) -> None:
    """Remove what any earlier command left in a folder that the caller has claimed, and nothing else.

    Call it before the first file of a new result is written, so that two results are never side by side.
    """
    for run in _runs_within(folder):
        clear_outputs(run)
        remove_if_empty(run)
        if run.parent != folder:
            remove_if_empty(run.parent)
    clear_report(folder)
    for output in _OUTPUTS:
        _clear(folder, output, keep)
    if _CHECKPOINT not in keep:
        remove_signed(folder, [_CHECKPOINT])


def clear_report(folder: Path) -> None:
    """Remove an earlier report. Its page is the record of which figures are dynuq's."""
    figures = [
        f"{name}.{suffix}"
        for name in _found(folder / _PAGE, r'<section id="(\w+)"')
        for suffix in ("png", "pdf")
    ]
    _clear(folder, _Output(_PAGE, (*_REPORT.files, *figures)))


def remove_signed(folder: Path, names: Iterable[str]) -> None:
    for path in filter(is_signed, (folder / name for name in names)):
        path.unlink()


def remove_if_empty(folder: Path) -> None:
    if folder.is_dir() and not folder.is_symlink() and not any(folder.iterdir()):
        folder.rmdir()


def is_signed(path: Path) -> bool:
    signature = next((mark for pattern, mark in _SIGNATURES.items() if path.match(pattern)), None)
    if signature is None or not path.is_file():
        return False
    with path.open("rb") as file:
        ends = file.read(_LOOKED_AT)
        file.seek(max(path.stat().st_size - _LOOKED_AT, len(ends)))
        return bool(re.search(signature, ends + file.read()))


def not_ours(path: Path) -> InputError:
    return InputError(
        f"'{path}' would be replaced, and dynuq did not write it.\nMove it, or choose another --out."
    )


def _is_own(path: Path) -> bool:
    """A model says itself who wrote it. A table or a figure could be anybody's."""
    witnesses = [path.with_name(each.witness) for each in _OUTPUTS if path.name in each.files]
    return is_signed(path) and (path.name == _MODEL or not witnesses or any(map(is_signed, witnesses)))


def _clear(folder: Path, output: _Output, keep: Collection[str] = ()) -> None:
    if is_signed(folder / output.witness):
        remove_signed(folder, [name for name in (*output.files, output.witness) if name not in keep])


def _runs_within(folder: Path) -> list[Path]:
    """Those of a comparison, a sweep or several seeds of `learn`. A user's own may lie among them."""
    # Earlier releases marked no runs. Theirs are known by a sweep's hash, or from a comparison's table.
    of_sweep, table = is_signed(folder / "sweep.json"), folder / "table.json"
    listed = _found(table, r'"run": "[^"]*runs[/\\]+([^"/\\]+)"') if _found(table, '"runs":') else []
    trained = [
        run
        for run in folder.glob("runs/*-seed*")
        if _found(run / "split.json", '"of_study": true')
        or run.name in listed
        or (of_sweep and re.search(r"-[0-9a-f]{10}$", run.name))
    ]
    learned = [folder / name for name in _found(folder / "summary.json", r'"folder": "(\w[-\w.]*)"')]
    return [run for run in (*trained, *learned) if not run.is_symlink()]


def _found(path: Path, pattern: str) -> list[str]:
    """The matches in a file, if it is dynuq's."""
    return re.findall(pattern, path.read_text("utf-8", errors="replace")) if is_signed(path) else []
