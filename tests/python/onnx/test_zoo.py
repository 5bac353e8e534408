"""Each model of the zoo gives ONNX Runtime's answer, also on a second run with other data."""

import pytest
import rabbet
from support.arrays import assert_same
from support.onnx_builder import ort_run
from support.paths import benchmark_model

from bench import models


@pytest.mark.slow
@pytest.mark.parametrize("name", models.ZOO)
def test_agrees_with_onnx_runtime(name, backend):
    path = benchmark_model(name)
    model = rabbet.load(path, backend=backend)
    feeds = [models.inputs(name, seed) for seed in range(2)]
    results = [model.run(feed) for feed in feeds]
    for result, feed in zip(results, feeds, strict=True):
        assert_same(result, ort_run(path, feed))
    # Else the second run would prove nothing.
    with pytest.raises(AssertionError):
        assert_same(*results, precision="f16")
