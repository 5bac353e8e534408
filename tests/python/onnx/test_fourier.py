"""Fourier transforms of every kind of length, against NumPy."""

import numpy as np
import pytest
import rabbet
from support.backends import everywhere
from support.onnx_builder import Graph

# One matrix, two and three factors, primes beside a matrix and beyond, and a large prime factor.
LENGTHS = [1, 2, 127, 129, 400, 1024, 2 * 127, 6000, 257, 521, 2003, 2 * 3 * 131, 44101]


def assert_close(found, expected):
    """To a few roundings of the largest bin."""
    parts = [expected.real, expected.imag][: found.shape[-1]]
    tolerance = 16 * np.finfo(found.dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(found, np.stack(parts, -1), rtol=0, atol=tolerance)


def transformed(shape, length, dtype=np.float32, backend="cpu", **attributes):
    """The input as complex numbers, and the result."""
    g = Graph()
    source = g.build(g.DFT(g.input("x", shape, dtype), np.int64(length), np.int64(1), **attributes))
    x = g.feeds()["x"]
    (y,) = rabbet.load(source, backend).run({"x": x}).values()
    return x.astype(np.float64) @ np.array([1, 1j])[: shape[-1]], y


@pytest.mark.parametrize("n", LENGTHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_complex_signals(n, dtype):
    for given, inverse in (n, 0), (n // 3 + 1, 1), (n + 5, 1):
        x, y = transformed([2, given, 2, 2], n, dtype, inverse=inverse)
        assert_close(y, (np.fft.ifft if inverse else np.fft.fft)(x, n, 1))


@pytest.mark.parametrize("n", LENGTHS)
def test_real_signals(n):
    x, y = transformed([3, n, 1], n, onesided=1)
    assert_close(y, np.fft.rfft(x.real))
    assert not y[:, [0, 0 if n % 2 else -1], 1].any()
    x, y = transformed([3, n // 2 + 1, 2], n, onesided=1, inverse=1)
    assert_close(y, np.fft.irfft(x, n))


@everywhere
def test_a_prime_length_on_each_backend(backend):
    x, y = transformed([1, 1009, 1], 1009, backend=backend)
    assert_close(y, np.fft.fft(x))


def test_memory_is_in_proportion_to_the_length():
    n, g = 100003, Graph()
    model = rabbet.load(g.build(g.DFT(g.input("x", [1, n, 1]))), memory_limit=250 * n)
    (y,) = model.run(g.feeds()).values()
    assert_close(y, np.fft.fft(g.feeds()["x"][..., 0].astype(np.float64)))


@pytest.mark.parametrize(("n", "hop"), [(400, 160), (64, 64), (30, 45), (523, 100)])
def test_frames_of_signals_of_several_lengths(n, hop):
    g, window = Graph(), np.hanning(n).astype(np.float32)
    model = rabbet.load(g.build(g.STFT(g.input("x", [2, "length", 1]), np.int64(hop), window)))
    for length in n, 1601, 1777:
        x = g.feeds(length=length)["x"]
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], n, 1)[:, ::hop]
        (y,) = model.run({"x": x}).values()
        assert_close(y, np.fft.rfft(frames.astype(np.float64) * window))
