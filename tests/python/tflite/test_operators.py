"""Each TFLite operator against LiteRT."""

import pytest
from support.backends import on_the_host
from support.tflite_builder import Net, assert_as_litert
from support.tflite_cases import CASES


@on_the_host
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.node[0])
def test_operator(case, backend):
    assert_as_litert(Net(case.node), backend, case.kernels, steps=case.steps)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES[::12], ids=lambda case: case.node[0])
def test_operator_on_a_gpu(case):
    assert_as_litert(Net(case.node), "opencl", case.kernels, steps=case.steps)
