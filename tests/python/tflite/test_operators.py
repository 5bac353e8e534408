"""Each TFLite operator against LiteRT."""

import pytest
from support.backends import DEVICES, on_the_host
from support.tflite_builder import Net, assert_as_litert
from support.tflite_cases import CASES


@on_the_host
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.node[0])
def test_operator(case, backend):
    assert_as_litert(Net(case.node), backend, case.kernels, steps=case.steps)


@pytest.mark.slow(share=0.02)  # PoCL takes about a second to compile a case.
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.node[0])
def test_operator_on_a_gpu(case, device):
    assert_as_litert(Net(case.node), device, case.kernels, steps=case.steps)
