import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from dynuq.cli.options import Json
from dynuq.report.records import to_json


def inspect(
    path: Annotated[Path, Argument(metavar="PATH", help="A dataset, a training folder or a model file.")],
    json: Json = False,
) -> str:
    """Show what a dataset or a model holds."""
    from dynuq import formats
    from dynuq.jobs.inspect import describe_dataset, describe_run
    from dynuq.report.markup import to_text
    from dynuq.report.table import Table

    is_model = any(path.glob("*.safetensors")) or path.suffix == ".safetensors"
    facts = describe_run(path) if is_model else describe_dataset(formats.read(path))
    if json:
        return to_json(facts)
    columns, found = facts.pop("columns", []), facts.pop("discovered", [])
    text = "\n".join(_lines(facts))
    if not columns:
        return text
    text += "\ndiscovered" + ("".join(f"\n  {sentence}" for sentence in found) or f"{'–':>16}")
    header = [("", title) for title in ("", "min", "max", "mean", "std")]
    return f"{text}\n{to_text(Table('', header, [*map(_cells, columns)], []))}"


def _cells(column: Mapping[str, Any]) -> list[str]:
    # A position far from its origin needs more digits to show how it varies.
    offset = abs(column["mean"]) / column["std"] if column["min"] < column["max"] and column["std"] else 0
    digits = 4 + int(math.log10(max(offset, 1)))
    places = (f"{column[name]:.{digits}g}" for name in ("min", "max", "mean"))
    return [column["name"], *places, _text(column["std"])]


def _lines(facts: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in facts.items():
        label = indent + name.replace("_", " ")
        if not isinstance(value, Mapping):
            yield f"{label:<24} {_text(value)}"
        elif value:
            yield label
            yield from _lines(value, indent + "  ")


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value if len(value) <= 40 else [*value[:40], "…"])) or "–"
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
