"""Raising an ONNX model's opset keeps the meaning of each operator that changed on the way."""

import numpy as np
import onnx
import pytest
import rabbet
from onnx import TensorProto, helper
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run

SHAPE = (2, 4, 5, 6)
# ONNX Runtime may leave out a cast to float16.
X = random_array(SHAPE, np.float16).astype(np.float32)
# The weights that make a model need each opset: a scale for each filter, and blocks of 4 bits.
WEIGHTS = {13: "int8", 21: "int4"}
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


def floats(*values):
    return np.array(values, np.float32)


def batch_norm(g, x, **attributes):
    scale, shift, mean = (g.weight(4) for _ in range(3))
    return g.BatchNormalization(x, scale, shift, mean, floats(1, 2, 3, 4), **attributes)


def at_run_time(g, x, values):
    """The values, from something that is no constant."""
    return g.Add(g.Mul(g.ReduceMax(x, keepdims=0), 0.0), values)


def in_type(dtype, make):
    return lambda g, x: g.Cast(make(g, g.Cast(x, to=dtype)), to=TensorProto.FLOAT)


def tf_resize(g, x, **attributes):
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    return g.Resize(x, floats(), floats(1, 1, 1.5, 0.5), **mode, **attributes)


def grid_sample(mode):
    return lambda g, x: g.GridSample(x, g.weight(2, 3, 3, 2), mode=mode)


# By name: the source's opset, and what is done with x.
CASES = {
    "BatchNormalization": (7, lambda g, x: batch_norm(g, x, spatial=1)),
    "Clip": (10, lambda g, x: g.Clip(x, min=-0.5, max=0.25)),
    "Clip from above": (7, lambda g, x: g.Clip(x, max=0.25)),
    "Clip of halves": (9, in_type(TensorProto.FLOAT16, lambda g, x: g.Clip(x, min=0.5))),
    "DFT": (17, lambda g, x: g.DFT(g.Reshape(x, [2, 4, 15, 2]))),
    "DFT along an axis": (17, lambda g, x: g.DFT(g.Reshape(x, [2, 4, 15, 2]), axis=2)),
    "Dropout": (7, lambda g, x: g.Dropout(x, ratio=0.3, outputs=2)[0]),
    "GridSample bilinear": (16, grid_sample("bilinear")),
    "GridSample bicubic": (16, grid_sample("bicubic")),
    "GroupNormalization": (
        18,
        lambda g, x: g.GroupNormalization(x, g.weight(2), g.weight(2), num_groups=2),
    ),
    "Hardmax": (11, lambda g, x: g.Hardmax(x, axis=2)),
    "ImageScaler": (8, lambda g, x: g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0])),
    "LogSoftmax": (9, lambda g, x: g.LogSoftmax(x, axis=-2)),
    "Pad": (10, lambda g, x: g.Pad(x, pads=[0, 0, 1, 2, 0, 1, 0, 3], value=1.5)),
    "Pad of doubles": (
        10,
        in_type(TensorProto.DOUBLE, lambda g, x: g.Pad(x, pads=[1] * 8, value=2.0)),
    ),
    "Pad by reflection": (7, lambda g, x: g.Pad(x, pads=[0, 0, 1, 2] * 2, mode="reflect")),
    "Resize up": (10, lambda g, x: g.Resize(x, floats(1, 1, 1.75, 3))),
    "Resize down": (10, lambda g, x: g.Resize(x, floats(1, 1, 0.6, 0.7))),
    "Resize both ways": (10, lambda g, x: g.Resize(x, floats(1, 1, 0.6, 1.75))),
    "Resize by data": (10, lambda g, x: g.Resize(x, at_run_time(g, x, floats(1, 1, 1.75, 0.7)))),
    "Resize linear": (10, lambda g, x: g.Resize(x, floats(1, 1, 2, 0.5), mode="linear")),
    "Resize to sizes": (11, lambda g, x: g.Resize(x, floats(), floats(), [2, 4, 7, 9])),
    "Resize as TensorFlow": (11, lambda g, x: tf_resize(g, x, nearest_mode="floor")),
    "RoiAlign": (
        10,
        lambda g, x: g.RoiAlign(x, floats([0.5, 1, 4, 3.5]), [1], output_height=2, output_width=2),
    ),
    "Scatter": (
        9,
        lambda g, x: g.Scatter(x, np.full((2, 1, 5, 6), 2), g.weight(2, 1, 5, 6), axis=1),
    ),
    "Slice": (9, lambda g, x: g.Slice(x, starts=[1, -4], ends=[3, 99], axes=[1, 3])),
    "Slice of first axes": (9, lambda g, x: g.Slice(x, starts=[1, 0], ends=[2, -1])),
    "Softmax": (12, lambda g, x: g.Softmax(x)),
    "Softmax of last axis": (12, lambda g, x: g.Softmax(x, axis=3)),
    "Split": (11, lambda g, x: g.Split(x, axis=2, split=[2, 3], outputs=2)[1]),
    "Split evenly": (11, lambda g, x: g.Split(x, axis=3, outputs=3)[1]),
    "Squeeze": (11, lambda g, x: g.Squeeze(g.Unsqueeze(x, axes=[0, -1]), axes=[0])),
    "Squeeze all": (11, lambda g, x: g.Squeeze(g.Unsqueeze(x, axes=[2]))),
    "TopK": (9, lambda g, x: g.TopK(x, k=2, axis=2, outputs=2)[0]),
    "Upsample 7": (7, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 3.0, 1.5])),
    "Upsample 9": (9, lambda g, x: g.Upsample(x, floats(1, 1, 2, 3), mode="linear")),
    "Upsample by data": (9, lambda g, x: g.Upsample(x, at_run_time(g, x, floats(1, 1, 3, 1.5)))),
    **{
        f"Reduce{kind}": (11, lambda g, x, kind=kind: g.node(f"Reduce{kind}", g.Abs(x), axes=[1]))
        for kind in REDUCTIONS
    },
    "ReduceMean of all": (13, lambda g, x: g.ReduceMean(x)),
}

ROW = floats(0.5, -1, 2, 3)
BY_CHANNEL = ROW[:, None, None]
# ONNX Runtime does not run these as the standard had them, so they come with their answers.
OLD_CASES = {
    "Add": (6, lambda g, x: g.Add(x, ROW, broadcast=1, axis=1), X + BY_CHANNEL),
    "Mul": (6, lambda g, x: g.Mul(x, X[0, 0], broadcast=1), X * X[0, 0]),
    "PRelu": (6, lambda g, x: g.PRelu(x, ROW), np.where(X < 0, X * BY_CHANNEL, X)),
    "Dropout": (6, lambda g, x: g.Dropout(x, is_test=1), X),
    "Relu": (5, lambda g, x: g.Relu(x, consumed_inputs=[0]), np.maximum(X, 0)),
    "Reshape": (4, lambda g, x: g.Reshape(x, shape=[0, -1]), X.reshape(2, -1)),
    "Concat": (3, lambda g, x: g.Concat(x, x), np.concatenate([X, X], 1)),
    "Pad": (1, lambda g, x: g.Pad(x, paddings=[1] * 8), np.pad(X, 1)),
    "Upsample": (
        1,
        lambda g, x: g.Upsample(x, height_scale=2.0, width_scale=3.0),
        X.repeat(2, 2).repeat(3, 3),
    ),
    "GlobalLpPool": (1, lambda g, x: g.GlobalLpPool(x, p=1.0), abs(X).sum((2, 3), keepdims=True)),
    "OneHot": (
        9,
        lambda g, _: g.OneHot([1, -1, 2], np.int64(3), floats(0, 1)),
        floats([0, 1, 0], [0, 0, 0], [0, 0, 1]),
    ),
}


def with_a_layer(opset, make):
    """A model whose output 'y' does not depend on the layer that is quantized."""
    g = Graph(opset)
    y = g.Identity(make(g, g.input("x", SHAPE)), outputs=["y"])
    layer = g.Conv(g.input("picture", [1, 32, 1, 1]), g.weight(4, 32, 1, 1))
    return onnx.load_from_string(g.build(y, layer)), g.feeds() | {"x": X}


def raised(folder, model, opset):
    source, target = folder / "source.onnx", folder / "target.onnx"
    onnx.save(model, source)
    rabbet.quantize(source, target, weights=WEIGHTS[opset], threads=1)
    result = onnx.load(target)
    assert result.opset_import[0].version == opset
    return result


def assert_gives(model, feeds, expected):
    # The checker wants a shape for each output, which inference does not always give.
    del model.graph.output[0].type.tensor_type.shape.dim[:]
    model.graph.output[0].CopyFrom(
        helper.make_tensor_value_info("y", TensorProto.FLOAT, expected.shape)
    )
    onnx.checker.check_model(model, full_check=True)
    content = model.SerializeToString()
    assert_same(ort_run(content, feeds)["y"], expected)
    assert_same(rabbet.load(content, threads=1).run(feeds)["y"], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "opset"),
    [(name, opset) for name, (own, _) in CASES.items() for opset in WEIGHTS if own < opset],
)
def test_an_operator_keeps_its_meaning(tmp_path, name, opset):
    model, feeds = with_a_layer(*CASES[name])
    expected = ort_run(model.SerializeToString(), feeds)["y"]
    assert_gives(raised(tmp_path, model, opset), feeds, expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", OLD_CASES)
def test_so_does_one_of_the_first_opsets(tmp_path, name):
    opset, make, expected = OLD_CASES[name]
    model, feeds = with_a_layer(opset, make)
    assert_gives(raised(tmp_path, model, 13), feeds, expected)


def test_a_softmax_of_the_last_axis_stays_one_node(tmp_path):
    model, _ = with_a_layer(*CASES["Softmax of last axis"])
    types = {node.op_type for node in raised(tmp_path, model, 13).graph.node}
    assert types == {"Softmax", "Identity", "DequantizeLinear", "Conv"}


def branch(*nodes):
    result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    return helper.make_graph(nodes, "branch", [], [result])


@pytest.mark.parametrize("sign", [1, -1])
def test_both_branches_are_raised(tmp_path, sign):
    def make(g, x):
        halves = branch(
            helper.make_node("Cast", [x], ["a"], to=TensorProto.FLOAT16),
            helper.make_node("Clip", ["a"], ["b"], min=0.5),
            helper.make_node("Cast", ["b"], ["c"], to=TensorProto.FLOAT),
        )
        softmax = branch(helper.make_node("Softmax", [x], ["d"], axis=2))
        is_positive = g.Greater(g.ReduceSum(x, keepdims=0), 0.0)
        return g.If(is_positive, then_branch=halves, else_branch=softmax)

    model, feeds = with_a_layer(9, make)
    feeds["x"] = abs(X) * sign
    expected = ort_run(model.SerializeToString(), feeds)["y"]
    assert_gives(raised(tmp_path, model, 21), feeds, expected)


def with_a_function(*nodes, **arguments):
    model, feeds = with_a_layer(12, lambda g, x: g.F(x, domain="own", **arguments))
    imports = [helper.make_opsetid("", 12)]
    model.functions.append(
        helper.make_function("own", "F", ["a"], ["c"], nodes, imports, list(arguments))
    )
    return model, feeds


def test_a_function_is_raised(tmp_path):
    model, feeds = with_a_function(
        helper.make_node("ReduceMax", ["a"], ["b"], axes=[3]),
        helper.make_node("Softmax", ["b"], ["c"]),
    )
    expected = ort_run(model.SerializeToString(), feeds)["y"]
    assert_gives(raised(tmp_path, model, 21), feeds, expected)


def test_what_cannot_be_raised_is_named(tmp_path):
    node = helper.make_node("Unsqueeze", ["a"], ["c"], "widen")
    node.attribute.append(helper.make_attribute_ref("axes", onnx.AttributeProto.INTS))
    by_reference, _ = with_a_function(node, axes=[0])
    as_tensorflow, _ = with_a_layer(11, lambda g, x: tf_resize(g, x, mode="linear", name="grow"))
    for model, message in [
        (by_reference, r"'widen' \(Unsqueeze\) cannot be raised from opset 12 to 13.*'axes'"),
        (as_tensorflow, r"'grow' \(Resize\) cannot be raised .*tf_half_pixel_for_nn"),
    ]:
        with pytest.raises(rabbet.Error, match=message):
            raised(tmp_path, model, 13)
        assert not (tmp_path / "target.onnx").exists()
