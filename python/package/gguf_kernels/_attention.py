"""Fused attention, and its cache."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays, _formats, _native
from ._arrays import FLOAT, Floats
from ._formats import FormatLike


class KVCache:
    """One layer's keys and values for one sequence. It grows as needed, and `copy.copy` gives an independent one.

    The format is F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1 or IQ4_NL. The values have the keys' length and format,
    unless they are given their own. Changing a cache while another thread uses it is a `RuntimeError`.
    """

    __slots__ = ("_native", "_value_length")

    def __init__(
        self,
        key_heads: int,
        length: int,
        format: FormatLike = "F16",
        *,
        value_length: int | None = None,
        value_format: FormatLike | None = None,
    ) -> None:
        keys, values = _formats.find(format), _formats.find(format if value_format is None else value_format)
        heads, length = _arrays.count(key_heads, "number of key heads"), _arrays.count(length, "length")
        self._value_length = length if value_length is None else _arrays.count(value_length, "value length")
        self._native = _native.Cache(keys.name, values.name, heads, length, self._value_length)

    def append(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Adds positions: keys of `[tokens, key heads, length]` and values of `[tokens, key heads, value length]`."""
        self._native.append(_arrays.floats(keys, "keys"), _arrays.floats(values, "values"))

    def truncate(self, positions: int) -> None:
        """Keeps the first positions, or all if there are fewer."""
        self._native.truncate(_arrays.count(positions, "number of positions"))

    def __len__(self) -> int:
        return len(self._native)

    def __copy__(self) -> Self:
        copy = type(self).__new__(type(self))
        copy._native, copy._value_length = self._native.copy(), self._value_length
        return copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()


def attention(
    queries: ArrayLike,
    keys: ArrayLike | KVCache,
    values: ArrayLike | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    mask: ArrayLike | None = None,
    sinks: ArrayLike | None = None,
) -> Floats:
    """`softmax(scale * q @ k.T + mask) @ v` for queries of `[tokens, heads, length]`, over a cache or over arrays.

    Keys are `[positions, key heads, length]` and values `[positions, key heads, value length]`, in float32 or float16
    without a copy. Each key head serves some neighbouring heads. The result is `[tokens, heads, value length]`.

    The tokens are the last of the positions. `causal` hides from each those after its own, and `window` those that are
    this many or more away. The scale is `1 / sqrt(length)` unless given. `soft_cap` turns a score `s` into
    `cap * tanh(s / cap)`. `mask` is `[tokens, positions]`, where minus infinity hides. `sinks` has one more score for
    each head, which has no value.
    """
    source: _native.Cache | tuple[Floats, Floats]
    if isinstance(keys, KVCache) and values is None:
        source, length = keys._native, keys._value_length
    elif not isinstance(keys, KVCache) and values is not None:
        source = _arrays.floats(keys, "keys", keep_halves=True), _arrays.floats(values, "values", keep_halves=True)
        length = source[1].shape[-1]
    else:
        raise TypeError("attention takes either a cache, or keys and values")
    queries = _arrays.floats(queries, "queries")
    options = (
        bool(causal),
        None if window is None else _arrays.count(window, "window"),
        None if scale is None else float(scale),
        None if soft_cap is None else float(soft_cap),
        None if mask is None else _arrays.floats(mask, "mask's values", keep_halves=True),
        None if sinks is None else _arrays.vector(sinks, "sinks"),
    )
    result = np.empty((*queries.shape[:-1], length), FLOAT)
    _native.attend(queries, source, options, result)
    return result
