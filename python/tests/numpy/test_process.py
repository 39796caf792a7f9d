"""Threads, forks, signals, and the programs that the wheel installs."""

import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import gguf_kernels as gk


def product():
    w = gk.Weights(np.ones((2048, 1024), np.float32), "F32")
    return gk.matmul(np.ones((16, 1024)), w).sum()


def test_threads_call_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: product(), range(16))) == {2048 * 1024 * 16}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_child_of_a_fork_computes_after_its_parent_has_started_threads():
    expected = product()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.apply_async(product).get(timeout=60) == expected


def zeros(*shape):
    """Untouched pages, so that a call can be far too long to end without taking memory."""
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda: partial(gk.quantize, np.tile(np.sin(np.arange(4096, dtype=np.float32)), (1 << 16, 1)), "IQ2_S"),
        lambda: partial(gk.matmul, zeros(1 << 16, 1 << 14), gk.Weights(zeros(1 << 14, 1 << 14), "F32")),
        lambda: partial(gk.attention, zeros(1 << 16, 32, 128), zeros(1 << 16, 1, 128), zeros(1 << 16, 1, 128)),
    ],
    ids=["quantize", "matmul", "attention"],
)
def test_another_thread_runs_during_a_long_call_and_ctrl_c_stops_it(prepare):
    """Each call would take minutes. The signal can be sent only while the GIL is free."""
    call = prepare()
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.monotonic()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call()
    signal.signal(signal.SIGINT, old)
    assert time.monotonic() - start < 20


@pytest.mark.parametrize("name", ["kernels", "gguf-kernels"])
def test_the_command_finds_the_plugin_that_the_package_names(name):
    shown = subprocess.run(
        [Path(sysconfig.get_path("scripts"), name), "run", "--", "printenv", "GGML_BACKEND_PATH"],
        capture_output=True,
        text=True,
    )
    assert Path(shown.stdout.strip()).resolve() == gk.plugin_path()


def test_the_plugin_becomes_active_in_llama_cpp_or_says_that_it_did_not(tmp_path):
    """A module that loads llama.cpp's library stands in for llama-cpp-python. `.ci/python` names the library."""
    library = Path(os.environ["KERNELS_LLAMA"], "libllama.so")

    def enable(module):
        (tmp_path / "llama_cpp.py").write_text(module)
        command = [sys.executable, "-B", "-c", "import gguf_kernels; gguf_kernels.enable_plugin()"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    active = enable(f"import ctypes; ctypes.CDLL({str(library)!r})")
    assert (active.returncode, "kernel-ggml: active" in active.stderr) == (0, True), active.stderr
    assert "RuntimeError: the plug-in is not active" in enable("").stderr
