"""Opening GGUF files, and quantising them whole."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from . import _formats, _native
from ._formats import FormatLike
from ._weights import Weights

Path = str | os.PathLike[str]


class Model(Mapping[str, Weights]):
    """A mapped GGUF file's tensors by name, in file order. A name gives the same `Weights` each time.

    A `.scale` beside a tensor is part of that tensor's weights, and tensors of integers are left out. The mapping
    lasts as long as anything that came from it, and the file must not be written to until then.
    """

    def __init__(self, path: Path) -> None:
        self._native = _native.Model(os.fsdecode(path))
        self._names = self._native.names()
        self._tensors: dict[str, Weights] = {}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The file's keys and values. A string that is not UTF-8 comes as bytes."""
        return dict(self._native.metadata())

    def __getitem__(self, name: str) -> Weights:
        if not isinstance(name, str):
            raise KeyError(name)
        return self._tensors.get(name) or self._tensors.setdefault(name, Weights._wrap(self._native.tensor(name)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<Model of {len(self)} tensors>"


def open(path: Path) -> Model:
    """Maps a GGUF file, or all the shards of a split model by its first. A damaged file is a `ValueError`."""
    return Model(path)


class Progress(NamedTuple):
    """How far `quantize_file` has come: the tensor that it is at, and the source's bytes."""

    tensor: str
    bytes_done: int
    bytes: int


class Report(NamedTuple):
    """What `quantize_file` has written. The error is that of the converted weights, over their size."""

    file_bytes: int
    bits_per_weight: float
    relative_error: float
    formats: dict[str, str | None]


def quantize_file(
    source: Path,
    destination: Path,
    mix: str | None = None,
    *,
    format: FormatLike | None = None,
    importance: Path | None = None,
    overrides: Mapping[str, FormatLike] | None = None,
    requantize: bool = False,
    progress: Callable[[Progress], object] | None = None,
) -> Report:
    """Writes a model in one of llama.cpp's mixes, such as "Q4_K_M", or with one `format` for every matrix.

    `importance` is a file from llama-imatrix. `overrides` gives formats to the matrices whose names contain a regular
    expression. A quantised source is refused unless `requantize` is set, since the two errors add up.

    `progress` is called before each tensor and after every few megabytes. If it raises, or on Ctrl-C or any failure,
    the destination stays as it was.
    """
    request = {
        "source": os.fsdecode(source),
        "destination": os.fsdecode(destination),
        "mix": mix,
        "format": None if format is None else _formats.find(format).name,
        "importance": None if importance is None else os.fsdecode(importance),
        "overrides": [(pattern, _formats.find(each).name) for pattern, each in (overrides or {}).items()],
        "requantize": bool(requantize),
    }
    if not isinstance(mix, str | None):
        raise TypeError(f'a mix is a name such as "Q4_K_M", not {mix!r}; for one format, pass `format=`')
    size, bits, error, formats = _native.convert(
        request,
        lambda warning: warnings.warn(warning, stacklevel=3),
        lambda tensor, done, total: progress and progress(Progress(tensor, done, total)),
    )
    return Report(size, bits, error, dict(formats))
