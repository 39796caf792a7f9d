"""Quantising and decoding, against the `gguf` package."""

import doctest

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

import gguf_kernels as gk

DECODED_BY_GGUF = [Type.F32, Type.F16, *(kind for kind in gguf.quants._type_traits if kind.name in gk.FORMATS)]


def test_the_packages_example_runs():
    assert doctest.testmod(gk) == (0, 3)


@pytest.mark.parametrize("kind", DECODED_BY_GGUF, ids=lambda kind: kind.name)
def test_rows_have_ggufs_shape_and_decode_to_its_values(kind, rng):
    values = rng.standard_normal((2, 3, 512), np.float32)
    rows = gk.quantize(values, kind, importance=np.ones(512))
    assert rows.view(np.uint8).shape == gguf.quant_shape_to_byte_shape(values.shape, kind)
    assert rows.dtype == {Type.F32: np.float32, Type.F16: np.float16}.get(kind, np.uint8)
    assert np.array_equal(gk.dequantize(rows, kind.name.lower()), gguf.dequantize(rows, kind))


@pytest.mark.parametrize("name", gk.FORMATS)
def test_every_format_keeps_as_much_as_its_bits_allow(name, rng):
    values = rng.standard_normal((4, 512), np.float32)
    rows = gk.quantize(values, name, importance=np.ones(512))
    bits = 8 * rows.nbytes / values.size
    error = np.linalg.norm(gk.dequantize(rows, name) - values) / np.linalg.norm(values)
    # No code does better on normal values than 2^-bits.
    assert error < max(min(3 * 2**-bits, 0.7), 0.03)


def spellings(values):
    """The same values as users may hold them."""
    unaligned = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    unaligned[:] = values
    read_only = values.copy()
    read_only.flags.writeable = False
    yield from (unaligned, read_only, np.asfortranarray(values), values[::-1, ::-1].copy()[::-1, ::-1])
    yield np.repeat(values, 2, axis=1)[:, ::2]
    if values.dtype.kind == "f":
        yield values.astype(values.dtype.newbyteorder())


def test_any_float_type_order_and_strides_give_the_clean_arrays_result(rng):
    clean = rng.standard_normal((5, 64)).astype(np.float16).astype(np.float32)
    rows = gk.quantize(clean, "Q4_0")
    w = gk.Weights(rows, "Q4_0")
    others = [
        each for kind in (np.float16, np.float32, np.float64, np.longdouble) for each in spellings(clean.astype(kind))
    ]
    for values in [*others, clean.tolist(), memoryview(clean)]:
        assert np.array_equal(gk.quantize(values, "Q4_0"), rows)
        assert np.array_equal(gk.matmul(values, w), gk.matmul(clean, w))
    for other in spellings(rows):
        assert np.array_equal(gk.dequantize(other, "Q4_0"), gguf.dequantize(rows, Type.Q4_0))
    for halves in spellings(clean.astype(np.float16)):
        assert np.array_equal(gk.dequantize(halves, "F16"), clean)


def test_empty_arrays_keep_their_shape():
    for shape, stored in [((0, 32), (0, 34)), ((3, 0), (3, 0))]:
        rows = gk.quantize(np.zeros(shape), "Q8_0")
        assert (rows.shape, gk.dequantize(rows, "Q8_0").shape) == (stored, shape)


def test_a_bad_value_is_named_by_its_row_in_the_whole_array():
    values = np.zeros((70_000, 32), np.float32)
    values[69_999, 5] = np.nan
    with pytest.raises(ValueError, match="row 69999, column 5 is NaN"):
        gk.quantize(values, "Q8_0")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gk.quantize(np.zeros((2, 32)), "Q4_K_M"), ValueError, "none of the formats"),
        (lambda: gk.quantize(np.zeros((2, 32)), Type.I32), ValueError, "none of the formats"),
        (lambda: gk.quantize(np.zeros((2, 32)), None), TypeError, "a format is a name"),
        (lambda: gk.quantize(np.zeros((2, 32)), "Q4_K"), ValueError, "32 values are not a whole number of Q4_K"),
        (lambda: gk.quantize(np.zeros((2, 32), np.uint8), "Q4_0"), TypeError, "must be floats, not uint8"),
        (lambda: gk.quantize(np.zeros((2, 32), complex), "Q4_0"), TypeError, "must be floats, not complex"),
        (lambda: gk.quantize("text", "Q4_0"), TypeError, "must be floats"),
        (lambda: gk.quantize(1.0, "F16"), ValueError, "single number"),
        (lambda: gk.quantize(np.ma.masked_all(32), "Q4_0"), ValueError, "are masked"),
        (lambda: gk.quantize(np.zeros(256), "IQ2_XS"), ValueError, "needs importance"),
        (lambda: gk.quantize(np.zeros(256), "Q4_K", np.ones(255)), ValueError, "has 255 weights"),
        (lambda: gk.quantize(np.zeros(256), "Q4_K", np.ones((2, 128))), ValueError, "one axis"),
        (lambda: gk.dequantize(np.zeros(35, np.uint8), "Q8_0"), ValueError, "35 bytes are no multiple of the 34"),
        (lambda: gk.dequantize(np.zeros(34, np.float32), "Q8_0"), TypeError, "must be uint8, not float32"),
        (lambda: gk.dequantize(np.zeros(4, np.float32), "F16"), TypeError, "must be float16, not float32"),
    ],
)
def test_bad_input_is_an_ordinary_exception(call, error, words):
    with pytest.raises(error, match=words):
        call()
