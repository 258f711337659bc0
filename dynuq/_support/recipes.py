"""A recipe is all that decides a result, as JSON values by name. Work is resumed only with the same one."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dynuq.errors import InputError

_TOLERANCE = 2e-5  # of a probe, since another machine rounds differently


def check_same(started: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse to resume if a value of `started` has changed. Older recipes have fewer values."""
    for name, value in json.loads(json.dumps(started)).items():
        if not _agree(value, json.loads(json.dumps(now.get(name)))):
            hidden = name.endswith("data") or isinstance(value, dict) or len(str(value)) >= 60
            raise InputError(
                f"the run to resume was started with other {name}{'' if hidden else f' ({value})'}.\n"
                "Repeat its data and options, or choose another --out."
            )


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    """A hash of the arrays' names, shapes and values."""
    result = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        result.update(f"{name}{array.dtype.str}{array.shape}".encode())
        result.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return result.hexdigest()[:16]


def probe(call: Callable[[], Any]) -> dict[str, Any]:
    """A recipe's value for a user's function: a summary of the array that `call` gets from it.

    A function that fails, or that does not give the same twice, agrees with any other.
    """
    try:
        first, second = _summary(call()), _summary(call())
    except Exception:  # the work itself will show the user's error, if there is one
        return {"probe": None}
    return {"probe": first if first == second else None}


def _summary(result: Any) -> list[list[float]]:
    """For each column, its mean size and two weighted means."""
    values = np.nan_to_num(np.asarray(result, dtype=np.float64), posinf=1.0, neginf=-1.0)
    values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
    phases = np.arange(1, len(values) + 1.0) ** 2
    sums = [abs(values).sum(0), np.sin(phases) @ values, np.cos(phases) @ values]
    return (np.stack(sums, axis=1) / len(values)).tolist()


def _agree(started: Any, now: Any) -> bool:
    if not all(isinstance(each, dict) and "probe" in each for each in (started, now)):
        return started == now
    if started["probe"] is None or now["probe"] is None:
        return True
    before, after = np.array(started["probe"]), np.array(now["probe"])
    return before.shape == after.shape and bool((abs(after - before) <= _TOLERANCE * before[:, :1]).all())
