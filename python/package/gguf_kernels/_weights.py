"""Quantising and decoding rows, and multiplying by them."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _formats, _native
from ._arrays import FLOAT, Floats
from ._formats import FormatLike

Precision = Literal["int8", "exact", "bf16"]


class Weights:
    """A tensor that stays in its format. It can be pickled and shared between threads.

    `rows` are as `quantize` gives them, or as a `gguf.GGUFReader` holds them. They are not copied if they lie in order.
    `scale` multiplies the stored values: one factor, or one for each matrix of `[experts, n, k]`.
    """

    __slots__ = ("_native", "_shape")

    def __init__(self, rows: ArrayLike, format: FormatLike, scale: ArrayLike | None = None) -> None:
        found, array = _formats.find(format), np.asarray(rows)
        if array.dtype.type not in (np.uint8, found.dtype.type):
            raise TypeError(f"rows in {found.name} must be {found.dtype}, not {array.dtype}; `quantize` makes them")
        if array.ndim == 0:
            raise ValueError("the rows must have an axis, but are a single number")
        array = _arrays.plain(array, np.dtype(array.dtype.type))
        factors = [] if scale is None else _arrays.vector(np.atleast_1d(scale), "scale's factors").tolist()
        self._shape = found.shape_of(array)
        self._native = _native.Weights(array, found.name, self._shape, factors)

    @classmethod
    def _wrap(cls, native: _native.Weights) -> Self:
        weights = cls.__new__(cls)
        weights._native, weights._shape = native, tuple(native.shape)
        return weights

    @property
    def format(self) -> str:
        """The format's name."""
        return self._native.format

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in values, outermost first: `(n, k)` for a matrix."""
        return self._shape

    @property
    def scale(self) -> tuple[float, ...] | None:
        """The factors that products and decoding apply to the stored values, if there are any."""
        return tuple(self._native.scale) or None

    @property
    def rows(self) -> NDArray[Any]:
        """The stored rows, without any scale: a read-only view, or a copy once the weights are prepared."""
        found, stored = _formats.find(self.format), self._native.stored()
        if stored is not None:
            return np.asarray(stored).view(found.dtype).reshape(found.stored_shape(self._shape))
        rows = np.empty(found.stored_shape(self._shape), found.dtype)
        self._native.copy_rows(rows)
        return rows

    def prepare(self) -> Self:
        """Copies the weights into the order that is multiplied fastest, lets go of the rows, and returns itself.

        No result changes. If the copy would gain nothing, or would not fit in memory, the rows stay as they are.
        """
        self._native.prepare()
        return self

    def dequantize(self) -> Floats:
        """All the values."""
        values = np.empty(self._shape, FLOAT)
        self._native.decode(None, values)
        return values

    def lookup(self, rows: ArrayLike) -> Floats:
        """The values of the rows with these numbers, such as a text's embeddings, as `[*rows.shape, k]`."""
        chosen = _arrays.indices(rows, "row")
        values = np.empty((*chosen.shape, self._shape[-1]), FLOAT)
        self._native.decode(chosen.reshape(-1), values)
        return values

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), (self.rows, self.format, self.scale)

    def __repr__(self) -> str:
        return f"<Weights {self.format} {self._shape}>"


def quantize(values: ArrayLike, format: FormatLike, importance: ArrayLike | None = None) -> NDArray[Any]:
    """Encodes each row along the last axis, as `gguf.quantize` does: into uint8, but for F32 and F16.

    `importance` weighs each column's squared error, and is usually the mean square of the activations that meet it.
    IQ1_S, IQ2_XXS and IQ2_XS need it. A value that is not finite, or is beyond the format's range, is a `ValueError`.
    """
    found, array = _formats.find(format), _arrays.floats(values, "values")
    weights = None if importance is None else _arrays.vector(importance, "importance's weights")
    rows = np.empty(found.stored_shape(array.shape), found.dtype)
    _native.quantize(array, found.name, weights, rows)
    return rows


def dequantize(rows: ArrayLike, format: FormatLike) -> Floats:
    """Decodes rows into a new array of float32, with the values of `gguf.dequantize`."""
    return Weights(rows, format).dequantize()


def matmul(
    x: ArrayLike,
    w: Weights,
    *,
    bias: ArrayLike | None = None,
    experts: ArrayLike | None = None,
    precision: Precision = "int8",
) -> Floats:
    """`x @ w.T + bias` in float32, for `x` of `[..., k]` and weights of `[n, k]`.

    With `experts` of `[tokens, used]`, the weights are `[experts, n, k]` and `x` is `[tokens, k]` or
    `[tokens, used, k]`. Each token then meets the experts that it lists, which gives `[tokens, used, n]`.

    For quantised weights, activations are rounded to 8 bits, as in llama.cpp. The precision "exact" keeps them whole,
    and "bf16" also rounds them for BF16 weights.
    """
    if not isinstance(w, Weights):
        raise TypeError(
            f"the weights must be `Weights`, not {type(w).__name__}: wrap rows with `Weights(rows, format)`"
        )
    x, columns = _arrays.floats(x, "activations"), w._shape[-2:-1]
    if experts is None:
        y = np.empty(x.shape[:-1] + columns, FLOAT)
        w._native.matmul(x, None if bias is None else _arrays.vector(bias, "bias's values"), precision, y)
        return y
    if bias is not None:
        raise ValueError("a product with experts takes no bias")
    chosen = np.atleast_1d(_arrays.indices(experts, "expert"))
    y = np.empty(chosen.shape + columns, FLOAT)
    w._native.indexed_matmul(x, chosen, precision, y)
    return y
