from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from dynuq.cli.options import Json
from dynuq.report.records import to_json


def inspect(
    path: Annotated[Path, Argument(metavar="PATH", help="A dataset, a training folder or a model file.")],
    json: Json = False,
) -> None:
    """Show what a dataset or a model holds."""
    from dynuq import formats
    from dynuq.experiments.inspection import describe_dataset, describe_run

    is_model = any(path.glob("*.safetensors")) or path.suffix == ".safetensors"
    facts = describe_run(path) if is_model else describe_dataset(formats.read(path))
    if json:
        print(to_json(facts), end="")
        return
    columns = facts.pop("columns", [])
    print("\n".join(_lines(facts)))
    if columns:
        width = max(len(column["name"]) for column in columns)
        for name, *values in [["", "min", "max", "mean", "std"], *(column.values() for column in columns)]:
            print(name.ljust(width), *(_text(value).rjust(11) for value in values))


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
        return ", ".join(map(_text, value[:40])) + ", …" * (len(value) > 40) or "–"
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
