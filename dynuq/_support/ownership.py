"""Which files in an output folder are dynuq's. Even `--overwrite` replaces no others."""

from collections.abc import Iterable
from pathlib import Path

from dynuq.errors import InputError

_LOOKED_AT = 2**14  # bytes at each end of a file

# Files whose content shows who wrote them. Every output starts with one of these.
_SIGNATURES = {
    "*.safetensors": b'"dynuq":',
    "split.json": b'"parts":',
    "sweep.json": b'"Task fields":',
    "recipe.json": b'"environments or Tasks":',
    "report.html": b"<title>dynuq:",
    "summary.json": b'"each_seed":',
    "agent.zip": b"transitions.npz",
    "*.npz": b"meta.npy",
}

RUN = ("model.safetensors", "split.json", "checkpoint.safetensors", "config.toml", "history.csv")
REPORT = ("report.html", "table.md", "table.tex", "table.csv", "table.json", "details.md", "details.tex")


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse if a file of one of these names is there, and none of them is signed as dynuq's."""
    present = [folder / name for name in names if (folder / name).exists()]
    if present and not any(map(is_signed, present)):
        raise not_ours(present[0])


def is_signed(path: Path) -> bool:
    signature = next((mark for pattern, mark in _SIGNATURES.items() if path.match(pattern)), None)
    if signature is None or not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_LOOKED_AT)
        file.seek(max(path.stat().st_size - _LOOKED_AT, 0))
        return signature in start or signature in file.read()


def not_ours(path: Path) -> InputError:
    return InputError(
        f"'{path}' would be replaced, and dynuq did not write it.\nMove it, or choose another --out."
    )
