"""Each TFLite operator against LiteRT."""

import pytest
from tflite_builder import Net, assert_as_litert
from tflite_cases import CASES


@pytest.mark.parametrize(
    "backend", ["reference", "cpu", pytest.param("opencl", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.node[0])
def test_operator(case, backend):
    assert_as_litert(Net(case.node), backend, case.kernels, steps=case.steps)
