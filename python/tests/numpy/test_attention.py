"""Attention, against float64."""

import copy

import numpy as np
import pytest

import gguf_kernels as gk


def truth(q, k, v, causal=False, window=None, scale=None, soft_cap=None, mask=0.0, sinks=None):
    k, v = (np.repeat(each.astype(np.float64), q.shape[1] // k.shape[1], axis=1) for each in (k, v))
    scores = np.einsum("thd,phd->htp", q, k) * (scale or q.shape[2] ** -0.5)
    scores = (soft_cap * np.tanh(scores / soft_cap) if soft_cap else scores) + mask
    age = np.arange(len(k) - len(q), len(k))[:, None] - np.arange(len(k))
    weights = np.exp(scores) * ((age >= 0) | (not causal)) * (abs(age) < (window or np.inf))
    totals = weights.sum(axis=2) + (0 if sinks is None else np.exp(sinks)[:, None])
    return np.einsum("htp,phd->thd", weights / totals[..., None], v)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "window": 40},
        {"window": 3, "scale": 0.3},
        {"causal": True, "soft_cap": 2.0, "sinks": np.arange(4.0)},
        {"mask": np.where(np.arange(5 * 150).reshape(5, 150) % 3, -1.0, -np.inf)},
    ],
)
def test_each_option_is_near_float64_over_arrays_and_a_cache(options, rng):
    q, k, v = (rng.standard_normal(shape).astype(np.float16) for shape in [(5, 4, 32), (150, 2, 32), (150, 2, 16)])
    cache = gk.KVCache(2, 32, value_length=16)
    cache.append(k[:100], v[:100])
    cache.append(k[100:], v[100:])
    result = gk.attention(q, k, v, **options)
    assert np.allclose(result, truth(q, k, v, **options), atol=1e-5)
    assert np.array_equal(gk.attention(q, cache, **options), result)
    assert np.array_equal(gk.attention(q, np.asfortranarray(k, ">f8"), v.astype(">f2"), **options), result)


def test_a_copy_of_a_cache_goes_its_own_way():
    cache = gk.KVCache(1, 32, "Q8_0", value_format="F32")
    cache.append(np.zeros((2, 1, 32)), np.array([1.0, 3.0]).repeat(32).reshape(2, 1, 32))
    shorter = copy.deepcopy(cache)
    shorter.truncate(1)
    assert [(len(each), gk.attention(np.ones((1, 1, 32)), each)[0, 0, 0]) for each in (cache, shorter)] == [
        (2, 2),
        (1, 1),
    ]


def test_a_prompt_in_several_steps_gives_each_token_its_own_bits(rng):
    q, kv = rng.standard_normal((300, 64, 64), np.float32), rng.standard_normal((8192, 1, 64), np.float32)
    mask, cache = rng.standard_normal((300, 8192), np.float32), gk.KVCache(1, 64, "F32")
    cache.append(kv, kv)
    gk.set_threads(1)
    result = gk.attention(q, cache, causal=True, window=200, mask=mask)
    gk.set_threads(0)
    for token in (0, 255, 256, 299):
        end, own = 8192 - 299 + token, slice(token, token + 1)
        assert np.array_equal(gk.attention(q[own], kv[:end], kv[:end], window=200, mask=mask[own, :end]), result[own])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda rows: gk.attention(rows, rows), TypeError, "either a cache"),
        (lambda rows: gk.attention(rows, gk.KVCache(2, 32), rows), TypeError, "either a cache"),
        (lambda rows: gk.attention(rows[0], rows, rows), ValueError, "shape of the queries"),
        (lambda rows: gk.attention(rows, rows, rows[:1]), ValueError, "shape of the values"),
        (lambda rows: gk.attention(rows, gk.KVCache(2, 32), causal=True), ValueError, "own keys and values first"),
        (lambda rows: gk.attention(rows, rows, rows, window=0), ValueError, "at least 1"),
        (lambda rows: gk.attention(rows, rows, rows, mask=np.ones((3, 3), bool)), TypeError, "not bool"),
        (lambda rows: gk.attention(rows, rows, rows, mask=np.ones((3, 4))), ValueError, "shape of the mask"),
        (lambda rows: gk.KVCache(1, 32).append(rows, rows), ValueError, "shape of the new keys"),
        (lambda _: gk.KVCache(1, 256, "Q4_K"), ValueError, "a cache holds one of"),
        (lambda _: gk.KVCache(1, 20, "Q8_0"), ValueError, "no multiple"),
    ],
)
def test_bad_input_is_an_ordinary_exception(call, error, words):
    with pytest.raises(error, match=words):
        call(np.zeros((3, 2, 32)))
