"""Turn callers' arguments into arrays, or say what is wrong with them."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def as_floats(values: object, name: str) -> Floats:
    """An array of any shape, in which None has become NaN and nothing is infinite."""
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biufO":  # numpy would parse text and drop imaginary parts.
            raise TypeError(array.dtype)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be numeric") from error
    if np.isinf(array).any():
        raise ValueError(f"{name} must be finite")
    return array


def as_series(values: object, name: str) -> Floats:
    array = as_floats(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has the shape {array.shape}")
    return array
