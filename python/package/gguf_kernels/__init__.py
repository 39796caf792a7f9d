"""Fast CPU kernels for GGUF models: quantisers, products and attention, in every format.

>>> import numpy as np, gguf_kernels as gk
>>> rows = gk.quantize(np.ones((4, 32), np.float32) * 127, "Q8_0")
>>> gk.matmul(np.full(32, 127.0), gk.Weights(rows, "Q8_0")).tolist()
[516128.0, 516128.0, 516128.0, 516128.0]

Arrays may have any float type, order, byte order and strides, and float32 in C's order is not copied. A result has the
same bits at any batch size and thread count. Calls release the GIL, so do not change an argument from another thread
meanwhile.
"""

from . import _native
from ._attention import KVCache, attention
from ._files import Model, Progress, Report, open, quantize_file
from ._formats import FORMATS
from ._plugin import enable_plugin, plugin_path
from ._threads import set_threads, threads
from ._weights import Weights, dequantize, matmul, quantize

__version__: str = _native.VERSION

__all__ = [
    "FORMATS",
    "KVCache",
    "Model",
    "Progress",
    "Report",
    "Weights",
    "attention",
    "dequantize",
    "enable_plugin",
    "matmul",
    "open",
    "plugin_path",
    "quantize",
    "quantize_file",
    "set_threads",
    "threads",
]
