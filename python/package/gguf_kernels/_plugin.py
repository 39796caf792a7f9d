"""The llama.cpp plug-in, which the wheel installs beside the `kernels` command."""

import ctypes
import importlib
import importlib.metadata
from pathlib import Path

NAMES = ("libkernel_ggml.so", "libkernel_ggml.dylib", "kernel_ggml.dll")


def plugin_path() -> Path:
    """The plug-in's file, for `GGML_BACKEND_PATH` or to copy into a build of llama.cpp."""
    for file in importlib.metadata.files("gguf-kernels") or ():
        if file.name in NAMES and (path := Path(str(file.locate())).resolve()).is_file():
            return path
    raise FileNotFoundError("the plug-in is not where gguf-kernels installed it: install the package again")


def enable_plugin() -> None:
    """Makes llama-cpp-python run its models on these kernels. Call it before you load a model, on one thread.

    It imports `llama_cpp`. If the plug-in cannot work with that build, it raises `RuntimeError` and changes nothing.
    """
    importlib.import_module("llama_cpp")
    start = ctypes.CDLL(str(plugin_path())).ggml_backend_init
    start.restype = ctypes.c_void_p
    if not start():
        raise RuntimeError("the plug-in is not active; with KERNELS_PLUGIN_REPORT=1 it says why on standard error")
