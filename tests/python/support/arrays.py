"""Random arrays, and what counts as the same answer."""

import numpy as np

TOLERANCE = {"f32": 1e-4, "f16": 2e-2, "bf16": 2e-2}


def assert_same(found, expected, precision="f32", steps=0, name="the output"):
    """Compares arrays, or dicts or lists of them. Strings must be equal.

    Floats agree relative to the largest expected magnitude, and integers within `steps`.
    """
    if isinstance(expected, dict):
        assert expected, "there is nothing to compare"
        assert list(found) == list(expected)
        for key in expected:
            assert_same(found[key], expected[key], precision, steps, key)
        return
    if isinstance(expected, list) and isinstance(found, list):
        assert len(found) == len(expected), name
        if not expected or not isinstance(expected[0], dict):
            for ours, theirs in zip(found, expected, strict=True):
                assert_same(ours, theirs, precision, steps, name)
            return
        keys = sorted(expected[0])
        assert all(sorted(row) == keys for row in found), name
        found, expected = ([[row[key] for key in keys] for row in x] for x in (found, expected))
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    if expected.dtype.kind in "iubOU" and not steps:
        np.testing.assert_array_equal(found, expected, err_msg=name)
        return
    wide = expected.astype(np.float64)
    largest = np.abs(wide[np.isfinite(wide)]).max(initial=0)
    tolerance = TOLERANCE["f16" if expected.dtype.itemsize < 4 else precision] * largest
    bound = steps if expected.dtype.kind in "iu" else tolerance
    np.testing.assert_allclose(found.astype(np.float64), wide, rtol=0, atol=bound, err_msg=name)


def random_array(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers and booleans over their whole range."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return np.asarray(rng.standard_normal(shape)).astype(dtype)
