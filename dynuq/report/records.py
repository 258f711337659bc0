"""Records of plain values as CSV and JSON. Needs no torch."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """The records' scalars at full precision, nested ones as `a.b`. What is undefined is an empty cell."""

    def cell(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-=+@]", value) else _finite(value)

    rows = [dict(_scalars(record)) for record in records]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([cell(row.get(name)) for name in columns] for row in rows)])
    return text.getvalue()


def _scalars(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _scalars(value, f"{prefix}{name}.")
        elif not isinstance(value, list | tuple):
            yield prefix + name, value


def to_json(value: Any) -> str:
    return json.dumps(_finite(value), indent=2, allow_nan=False) + "\n"


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
