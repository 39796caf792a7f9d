"""Times `dequantize` beside the `gguf` package's, and `matmul` beside the same call from Rust.

Each side runs on one thread, in alternation with the other, and counts its fastest call.
"""

import json
import subprocess
import sysconfig
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import numpy as np

import gguf_kernels as gk

ROUNDS = 5
FORMATS = [
    "Q4_0",
    "Q5_0",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ2_XS",
    "IQ3_S",
    "IQ4_XS",
    "MXFP4",
    "BF16",
    "F16",
]
SHAPES = [(1, 32, 256), (1, 1024, 2048), (1, 4096, 4096), (32, 4096, 4096)]
RANDOM = np.random.default_rng(0)


def fastest(call: Callable[[], object]) -> float:
    once = min(timeit.repeat(call, number=1, repeat=2))
    number = int(20e-6 / once) + 1
    return min(once, min(timeit.repeat(call, number=number, repeat=int(0.1 / once / number) + 1)) / number)


def in_turns(*sides: Callable[[], float]) -> list[float]:
    return [min(times) for times in zip(*([side() for side in sides] for _ in range(ROUNDS)), strict=True)]


def rows_of(name: str, n: int, k: int) -> np.ndarray:
    return np.tile(gk.quantize(RANDOM.standard_normal((32, k)), name, np.ones(k)), (n // 32, 1))


def rust_seconds(shape: str) -> float:
    command = Path(sysconfig.get_path("scripts"), "gguf-kernels")
    flags = ["--format", "Q4_K", "--shape", shape, "--threads", "1", "--prepare", "--json"]
    return float(json.loads(subprocess.check_output([command, "bench", *flags]))["seconds"])


def main() -> None:
    gk.set_threads(1)
    print("dequantize, 4096 x 4096")
    for name in FORMATS:
        rows, kind = rows_of(name, 4096, 4096), gguf.GGMLQuantizationType[name]
        ours, theirs = in_turns(
            *(partial(fastest, partial(each, rows, kind)) for each in (gk.dequantize, gguf.dequantize))
        )
        print(f"  {name:8} {1e3 * ours:6.1f} ms, and gguf {1e3 * theirs:6.1f} ms: {theirs / ours:.1f} times as fast")
    print("matmul, prepared Q4_K")
    for m, n, k in SHAPES:
        shape, w = f"{m}x{n}x{k}", gk.Weights(rows_of("Q4_K", n, k), "Q4_K").prepare()
        call = partial(gk.matmul, RANDOM.standard_normal((m, k), np.float32), w)
        ours, rust = in_turns(partial(fastest, call), partial(rust_seconds, shape))
        added = f"{1e6 * (ours - rust):+.1f} µs, {ours / rust - 1:+.0%}"
        print(f"  {shape:14} {1e6 * ours:8.1f} µs, and Rust {1e6 * rust:8.1f} µs: {added}")


if __name__ == "__main__":
    main()
