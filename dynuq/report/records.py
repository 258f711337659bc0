"""Records of plain values as CSV and JSON. Needs no torch."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    """The records' scalar fields at full precision. What is undefined is an empty cell."""

    def cell(value: Any) -> Any:
        # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-=+@]", value) else _finite(value)

    columns = [name for name, value in records[0].items() if not isinstance(value, list | dict)]
    text = io.StringIO()
    csv.writer(text).writerows([columns, *([cell(record[name]) for name in columns] for record in records)])
    return text.getvalue()


def to_json(value: Any) -> str:
    return json.dumps(_finite(value), indent=2, allow_nan=False) + "\n"


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
