"""Model files that earlier releases wrote."""

from collections.abc import Mapping
from typing import Any


def upgraded_header(header: Mapping[str, Any]) -> dict[str, Any]:
    """A dynamics model's header, with what was added to the format since it was written."""
    return {
        "noise_gains": (1.0, 1.0),
        "noise_drifts": (0.0, 0.0),
        **header,
        "data": {"cautions": [], **header["data"]},
        "features": {"physics": {}, "history": 0, "from_starts": False, "rest": None, **header["features"]},
    }
