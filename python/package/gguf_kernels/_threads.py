"""The threads that calls run on."""

from . import _native
from ._arrays import count as checked_count


def threads() -> int:
    """The number of threads that a call may use. At first that is one for each physical performance core."""
    return _native.threads()


def set_threads(count: int) -> None:
    """Sets the number of threads for later calls, up to that of the process's CPUs. 0 restores the default."""
    _native.set_threads(checked_count(count, "number of threads"))
