"""A report's files. The page is one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dynuq._support.files import write_text
from dynuq._support.ownership import clear_report, is_signed, not_ours
from dynuq._version import __version__
from dynuq.report.figures.sheet import Rendering
from dynuq.report.table import Best

_PAGE = "report.html"


def to_html(**content: Any) -> str:
    """`content` is what page.html shows."""
    loader = PackageLoader(__package__, ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda png: b64encode(png).decode()
    templates.tests["best"] = lambda cell: isinstance(cell, Best)
    return templates.get_template("page.html").render(**content, version=__version__)


def write_files(folder: Path, page: str, texts: Mapping[str, str], figures: Mapping[str, Rendering]) -> Path:
    """Replace the report in `folder`, and no file of the user's. Returns the page's path."""
    old_page = (folder / _PAGE).read_bytes() if is_signed(folder / _PAGE) else b""
    for name in sorted(figures):
        for path in (folder / f"{name}.png", folder / f"{name}.pdf"):
            if path.exists() and f'<section id="{name}"'.encode() not in old_page:
                raise not_ours(path)
    clear_report(folder)
    # The page comes first, since it is the record of which figures are dynuq's.
    write_text(folder / _PAGE, page)
    for name, text in texts.items():
        write_text(folder / name, text)
    for name, rendering in figures.items():
        rendering.save(folder / name)
    return folder.resolve() / _PAGE
