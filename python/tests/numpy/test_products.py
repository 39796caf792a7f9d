"""Products, against float64."""

import pickle
import tracemalloc

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import gguf_kernels as gk


def weights(rng, shape, kind=Type.Q4_K):
    rows = gk.quantize(rng.standard_normal(shape), kind)
    return gk.Weights(rows, kind), gguf.dequantize(rows, kind).astype(np.float64)


def distance(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("kind", [Type.Q4_K, Type.Q8_0, Type.IQ4_XS, Type.F16, Type.F32])
def test_a_product_is_near_float64_with_the_same_bits_however_it_is_run(kind, rng):
    (w, truth), x, bias = weights(rng, (96, 512), kind), rng.standard_normal((2, 9, 512), np.float32), rng.random(96)
    y, rows = gk.matmul(x, w), w.rows.copy()
    assert distance(y, x @ truth.T) < 0.01
    assert distance(gk.matmul(x, w, bias=bias, precision="exact"), x @ truth.T + bias) < 1e-6
    assert w.prepare() is w
    assert np.array_equal(gk.matmul(x, w), y)
    assert np.array_equal(gk.matmul(x[1, 4], w), y[1, 4])
    assert np.array_equal(w.rows, rows)
    assert np.array_equal(w.lookup([[5], [0]]), truth[[[5], [0]]])
    assert np.array_equal(w.lookup(7), truth[7])
    assert gk.matmul(x[:, :0], w).shape == (2, 0, 96)


def test_each_token_meets_its_experts_with_their_scales(rng):
    (w, truth), x, chosen = weights(rng, (3, 8, 256)), rng.standard_normal((2, 256)), np.array([[2, 0], [1, 2]])
    scaled = pickle.loads(pickle.dumps(gk.Weights(w.rows, w.format, scale=[1.0, 2.0, 4.0])))
    expected = np.einsum("tk,tunk->tun", x, truth[chosen]) * 2.0 ** chosen[..., None]
    assert distance(gk.matmul(x, scaled, experts=chosen, precision="exact"), expected) < 1e-6
    assert np.array_equal(scaled.dequantize(), truth * np.array([1, 2, 4])[:, None, None])


def test_a_product_in_several_steps_gives_each_row_its_own_bits(rng):
    rows = np.tile(gk.quantize(rng.standard_normal((64, 2048)), "Q4_0"), (64, 1))
    w, x = gk.Weights(rows, "Q4_0").prepare(), rng.standard_normal((2100, 2048), np.float32)
    gk.set_threads(1)
    y = gk.matmul(x, w)
    gk.set_threads(0)
    assert np.array_equal(y[[0, 2047, 2048, -1]], gk.matmul(x[[0, 2047, 2048, -1]], w))


def test_float32_in_order_is_not_copied():
    x = np.ones((256, 4096), np.float32)
    tracemalloc.start()
    y = gk.matmul(x, gk.Weights(x[:64], "F32"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * y.nbytes
    assert (y == 4096).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda w, _: gk.matmul(np.zeros(64), w), ValueError, "rows of 32 values, but the activations have 64$"),
        (lambda w, _: gk.matmul(np.zeros((0, 5)), w), ValueError, "the activations have 5"),
        (lambda w, _: gk.matmul(np.zeros(32), w.rows), TypeError, "wrap rows"),
        (lambda w, _: gk.matmul(np.zeros(32), w, bias=np.zeros(3)), ValueError, "bias has 3 values"),
        (lambda w, _: gk.matmul(np.zeros(32), w, precision="fast"), ValueError, "precision is"),
        (lambda w, _: gk.matmul(np.zeros((1, 32)), w, experts=[[0]]), ValueError, r"must be \[experts, n, k\]"),
        (lambda _, many: gk.matmul(np.zeros(32), many), ValueError, "one matrix"),
        (lambda _, many: gk.matmul(np.zeros((2, 32)), many, experts=[[0]]), ValueError, "for each token"),
        (lambda _, many: gk.matmul(np.zeros((1, 32)), many, experts=[[3]]), IndexError, "expert 3 is out of range"),
        (lambda _, many: gk.matmul(np.zeros((1, 32)), many, experts=[[-1]]), IndexError, "expert -1 is out of range"),
        (lambda w, _: w.lookup([4]), IndexError, "row 4 is out of range"),
        (lambda w, _: w.lookup([2**32]), IndexError, "out of range"),
        (lambda w, _: w.lookup([0.5]), TypeError, "must be an integer"),
        (lambda w, _: gk.Weights(w.rows, "Q8_0", scale=[1.0, 2.0]), ValueError, "one factor"),
        (lambda *_: gk.set_threads(-1), ValueError, "must not be negative"),
    ],
)
def test_bad_input_is_an_ordinary_exception(call, error, words):
    with pytest.raises(error, match=words):
        call(*(gk.Weights(np.zeros(shape, np.uint8), "Q8_0") for shape in [(4, 34), (3, 4, 34)]))
