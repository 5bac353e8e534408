"""What a damaged or unsupported TFLite file is answered with."""

import numpy as np
import pytest
import rabbet
from support.tflite_builder import Net, node
from support.tflite_cases import bias, f, q, qw, strides, w


def layer():
    x, weights = q(1, 4, 4, 2), qw(3, 1, 1, 2, axis=0)
    return Net(node("CONV_2D", x, weights, bias(3, x, weights), **strides()))


def run(net):
    return rabbet.load(net.bytes(), threads=1).run(net.feeds())


PARTS = {
    "model": lambda model: model,
    "graph": lambda model: model.subgraphs[0],
    "node": lambda model: model.subgraphs[0].operators[0],
    "options": lambda model: model.subgraphs[0].operators[0].builtinOptions,
    "code": lambda model: model.operatorCodes[0],
    "weights": lambda model: model.subgraphs[0].tensors[1],
    "buffer": lambda model: model.buffers[1],
    "input scale": lambda model: model.subgraphs[0].tensors[0].quantization,
    "weight scale": lambda model: model.subgraphs[0].tensors[1].quantization,
}


@pytest.mark.parametrize(
    ("part", "fields", "message"),
    [
        ("model", {"version": 4}, "version 4"),
        ("model", {"subgraphs": []}, "no subgraph"),
        ("graph", {"outputs": [9]}, "tensor index 9 is out of range: there are 4"),
        ("node", {"inputs": [0, 77, 2]}, "node 0 of subgraph 0: tensor index 77 is out of range"),
        ("node", {"inputs": [0, -2, 2]}, "tensor index -2"),
        ("node", {"inputs": [0]}, r"node 'g0t3' \(CONV_2D\): input 1 is missing"),
        ("node", {"inputs": [3, 1, 2]}, "'g0t3' has no data, and no earlier node writes it"),
        ("node", {"opcodeIndex": 5}, "operator code index 5"),
        ("node", {"builtinOptionsType": 2}, "CONV_2D takes options of kind 1, but has kind 2"),
        ("options", {"strideW": 0}, r"strides \[1,0\].* must be positive"),
        ("options", {"fusedActivationFunction": 5}, "activation 5 is not supported"),
        ("code", {"builtinCode": 999}, "BUILTIN_999 is not supported"),
        ("code", {"deprecatedBuiltinCode": 30}, "SKIP_GRAM is not supported"),
        ("weights", {"buffer": 40}, "tensor 'g0t1': buffer index 40"),
        ("weights", {"shape": [3, 1, -5, 2]}, "tensor 'g0t1'.*negative"),
        ("weights", {"shape": [2**31 - 1] * 4}, "tensor 'g0t1'"),
        ("weights", {"type": 14}, "tensor 'g0t1': type VARIANT is not supported"),
        ("buffer", {"data": [1] * 5}, r"int8\[3,1,1,2\] takes 6 bytes, but its buffer has 5"),
        ("buffer", {"offset": 2**64 - 2, "size": 6}, "damaged or cut off"),
        ("input scale", {"scale": [0.0]}, "tensor 'g0t0': its scale is zero"),
        ("input scale", {"scale": [np.nan]}, "its scale is nan"),
        ("input scale", {"zeroPoint": [300]}, "zero point 300 does not fit int8"),
        ("weight scale", {"scale": [0.1, 0.0, 0.1]}, "tensor 'g0t1': scale 1 is zero"),
        ("weight scale", {"quantizedDimension": 3}, "3 scales for axis 3"),
    ],
)
def test_a_fault_is_named(part, fields, message):
    net = layer()
    vars(PARTS[part](net.model)).update(fields)
    with pytest.raises(rabbet.Error, match=message):
        run(net)


@pytest.mark.parametrize(
    ("name", "advice"),
    [("FlexErf", "TFLITE_BUILTINS"), ("edgetpu-custom-op", "edgetpu_compiler"), ("Mine", "supply")],
)
def test_custom_operators_are_refused_by_name(name, advice):
    with pytest.raises(rabbet.Error, match=f"{name}.*{advice}"):
        rabbet.load(Net(node(name, f(2))).bytes())


def test_an_option_from_a_later_schema_is_refused():
    with pytest.raises(rabbet.Error, match="FULLY_CONNECTED.*option 5 is not understood"):
        run(Net(node("FULLY_CONNECTED", f(1, 2), w(3, 2), quantSpec=[1])))


def test_a_subgraph_may_not_call_itself():
    with pytest.raises(rabbet.Error, match="subgraph 0 calls itself"):
        run(Net(node("WHILE", f(1), condSubgraphIndex=0, bodySubgraphIndex=0)))


def test_a_cut_file_is_called_so():
    content = layer().bytes()
    for size in range(8, len(content) - 8, 7):
        with pytest.raises(rabbet.Error, match="damaged or cut off"):
            rabbet.load(content[:size])


def test_any_changed_byte_gives_a_result_or_an_error():
    net = layer()
    content, feeds, errors = net.bytes(), net.feeds(), 0
    for at in range(len(content)):
        changed = bytearray(content)
        changed[at] ^= 0x84
        try:
            rabbet.load(changed, "reference").run(feeds)
        except rabbet.Error:
            errors += 1
    assert len(content) / 4 < errors < len(content)
