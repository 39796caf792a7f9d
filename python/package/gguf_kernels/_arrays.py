"""Turning arguments into the plain arrays that the native module reads."""

import operator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]

FLOAT = np.dtype(np.float32)
HALF = np.dtype(np.float16)
LARGEST_INDEX = 2**32 - 1


def plain(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array itself if it has this type, in C's order and aligned, and otherwise a copy."""
    flags = array.flags
    return array if array.dtype == dtype and flags.c_contiguous and flags.aligned else array.astype(dtype, order="C")


def _array(values: ArrayLike, name: str) -> NDArray[Any]:
    if type(values) is np.ndarray:
        return values
    if np.ma.is_masked(values):
        raise ValueError(f"some of the {name} are masked: fill them in first")
    return np.asarray(values)


def floats(values: ArrayLike, name: str, keep_halves: bool = False) -> Floats:
    """With at least one axis. Integers are refused, since they may be quantised rows."""
    array = _array(values, name)
    dtype = array.dtype
    if dtype is not FLOAT and (dtype.kind in "biu" or not np.can_cast(dtype, FLOAT, "same_kind")):
        raise TypeError(f"the {name} must be floats, not {dtype}")
    if array.ndim == 0:
        raise ValueError(f"the {name} must have an axis, but are a single number")
    return plain(array, HALF if keep_halves and dtype.type is np.float16 else FLOAT)


def vector(values: ArrayLike, name: str) -> Floats:
    array = floats(values, name)
    if array.ndim != 1:
        raise ValueError(f"the {name} must have one axis, not the shape {array.shape}")
    return array


def indices(values: ArrayLike, name: str) -> NDArray[np.uint32]:
    array = _array(values, f"{name}s")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"each {name} must be an integer, not {array.dtype}")
    for index in (int(array.min()), int(array.max())) if array.size else ():
        if not 0 <= index <= LARGEST_INDEX:
            raise IndexError(f"{name} {index} is out of range")
    return plain(array, np.dtype(np.uint32))


def count(value: int, name: str) -> int:
    if operator.index(value) < 0:
        raise ValueError(f"the {name} must not be negative, but is {value}")
    return value
