"""The formats, and the shapes of their rows."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from . import _native

FormatLike = str | int
"""A name such as "Q4_K", in either case, or a member of `gguf.GGMLQuantizationType`."""


class Format(NamedTuple):
    name: str
    number: int | None
    block_len: int
    block_bytes: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of its rows, as in the `gguf` package."""
        return np.dtype({"F32": np.float32, "F16": np.float16}.get(self.name, np.uint8))

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], shape[-1] // self.block_len * self.block_bytes // self.dtype.itemsize)

    def shape_of(self, rows: np.ndarray[Any, Any]) -> tuple[int, ...]:
        size = rows.shape[-1] * rows.itemsize
        blocks, rest = divmod(size, self.block_bytes)
        if rest:
            raise ValueError(f"rows of {size} bytes are no multiple of the {self.block_bytes} in a {self.name} block")
        return (*rows.shape[:-1], blocks * self.block_len)


_ALL = [Format(*each) for each in _native.formats()]
_BY_KEY: dict[object, Format] = {key: each for each in _ALL for key in (each.name, each.number)}

FORMATS: tuple[str, ...] = tuple(each.name for each in _ALL)
"""The name of every format."""


def find(format: FormatLike) -> Format:
    if isinstance(format, bool) or not isinstance(format, str | numbers.Integral):
        raise TypeError(f'a format is a name such as "Q4_K", or a member of gguf\'s enum, not {type(format).__name__}')
    found = _BY_KEY.get(format.upper() if isinstance(format, str) else int(format))
    if found is None:
        raise ValueError(f"{format!r} is none of the formats {', '.join(FORMATS)}")
    return found
