"""A user's values as checked NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dynuq.errors import InputError


def as_array(values: Any) -> np.ndarray:
    """A tensor may be on any device and carry gradients. It is recognised without importing torch."""
    return values.numpy(force=True) if hasattr(values, "requires_grad") else np.asarray(values)


def as_matrix(name: str, values: ArrayLike, least_columns: int = 1) -> np.ndarray:
    """[B, columns] of finite numbers. A flat array is one column."""
    try:
        array = as_array(values)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length. Give one rectangular array.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values, and must hold numbers.")
    if array.ndim not in (1, 2):
        raise InputError(f"{name} has shape {array.shape}. Reshape it to [transitions, columns].")
    if len(array) == 0 or (array.ndim == 2 and array.shape[1] < least_columns):
        raise InputError(f"{name} is empty (shape {array.shape}). A dataset needs at least one transition.")
    array = (array if array.ndim == 2 else array[:, None]).astype(array.dtype.newbyteorder("="), copy=False)
    if not np.isfinite(array).all():
        broken = ~np.isfinite(array)
        row, column = np.argwhere(broken)[0]
        value = "NaN" if np.isnan(array[row, column]) else array[row, column]
        raise InputError(
            f"{name} has {value} in row {row}, column {column} (counting from 0).\n"
            f"Remove or repair the rows that are not finite: {broken.any(axis=1).sum()} of {len(array)}."
        )
    return array


def as_vector(name: str, values: ArrayLike) -> np.ndarray:
    array = as_matrix(name, values)
    if array.shape[1] != 1:
        raise InputError(f"{name} has {array.shape[1]} columns, and must have one value a transition.")
    return array[:, 0]


def as_weights(values: ArrayLike) -> np.ndarray:
    weights = as_vector("sample_weights", values)
    if len(negative := np.flatnonzero(weights < 0)):
        raise InputError(
            f"sample_weights has {weights[negative[0]]} in row {negative[0]}. None may be negative."
        )
    return weights


def as_flags(name: str, values: ArrayLike) -> np.ndarray:
    array = as_vector(name, values)
    flags = array.astype(bool, copy=False)
    if len(other := np.flatnonzero(flags != array)):
        raise InputError(
            f"{name} has {array[other[0]]} in row {other[0]}, and must be true or false (1 or 0)."
        )
    return flags
