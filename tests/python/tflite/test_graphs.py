"""TFLite models of several nodes or subgraphs, and the ways to store weights."""

import flatbuffers
import numpy as np
import pytest
import rabbet
from ai_edge_litert import schema_py_generated as tflite
from flatbuffers import flexbuffers
from support.arrays import assert_same
from support.backends import everywhere, on_the_host
from support.tflite_builder import LiteRT, Net, T, assert_as_litert, constant, node, pack
from support.tflite_cases import b, f, i, q, qw, strides, typed, w
from support.tflite_graphs import accumulate, accumulator, handle, initialised, loop, result
from support.tflite_layers import sparse


def two_branches(net):
    x, y = f(2, 3), f(2, 3)
    return net.subgraph(node("ADD", x, y, out=f(2, 3))).subgraph(node("MUL", x, y, out=f(2, 3)))


@everywhere
def test_if(backend):
    choice = node(
        "IF", b(), f(2, 3), f(2, 3), out=f(2, 3), thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    assert_as_litert(two_branches(Net(choice)), backend, runs=6)


def test_case():
    which = i(low=-1, high=4)
    choice = node(
        "STABLEHLO_CASE", which, f(2, 3), f(2, 3), out=f(2, 3), branchSubgraphIndices=[1, 2]
    )
    assert_as_litert(two_branches(Net(choice)), kernels="optimized", runs=8)


def test_composite():
    call = node(
        "STABLEHLO_COMPOSITE",
        f(2, 3),
        f(2, 3),
        out=f(2, 3),
        name="a.b",
        compositeAttributes=list(flexbuffers.Dumps({})),
        decompositionSubgraphIndex=2,
    )
    assert_as_litert(two_branches(Net(call)), kernels="optimized")


def add_row(counter, x):
    row = node("GATHER", w(5, 3), counter)
    return [row, node("ADD", x, result(row), out=f(3))]


def grow(_, x):
    return [node("CONCATENATION", x, w(2))]


@pytest.mark.parametrize("start", [0, 7, i(low=0, high=7)], ids=["unrolled", "never", "from data"])
@pytest.mark.parametrize("body", [add_row, grow])
@on_the_host
def test_while(backend, start, body):
    assert_as_litert(loop(start, body), backend, runs=4)


def test_stablehlo_while_is_while():
    twin, net = (
        loop(0, lambda _, x: [node("TANH", x, out=f(3))], op=op)
        for op in ("WHILE", "STABLEHLO_WHILE")
    )
    assert_same(rabbet.load(net.bytes()).run(net.feeds()), LiteRT(twin.bytes()).run(twin.feeds()))


def test_long_while():
    assert_as_litert(loop(0, lambda _, x: [node("ADD", x, 0.5, out=f(3))], stop=4000), runs=1)


@everywhere
def test_resource_variables(backend):
    assert_as_litert(accumulator(), backend, runs=4)


def test_state_belongs_to_the_context():
    net = accumulator()
    model, feeds = rabbet.load(net.bytes()), net.feeds()
    one, other = model.context(), model.context()
    first = one.run(feeds)
    assert not np.array_equal(one.run(feeds)["g0t3"], first["g0t3"])
    assert_same(other.run(feeds), first)
    one.reset()
    assert_same(one.run(feeds), first)


def test_variables_change_inside_a_loop():
    def body(_, x):
        nodes = accumulate(x)
        return [*nodes, node("TANH", result(nodes[2]), out=f(3))]

    net = initialised(loop(i(low=0, high=5), body))
    once = net._operator(None, *node("CALL_ONCE", out=[], initSubgraphIndex=3))
    net.model.subgraphs[0].operators.insert(0, once)
    assert_as_litert(net, runs=4)


def test_signatures_share_state():
    total = handle("total")
    net = accumulator().subgraph(total, node("READ_VARIABLE", result(total), out=f(3)))
    net.signature("add", 0, ["amount"], ["sum"]).signature("peek", 2, [], ["sum"])
    model = rabbet.load(net.bytes())
    assert model.signatures == ["add", "peek"]
    (added,) = model.run({"amount": np.ones(3, np.float32)}).values()
    (seen,) = model.signature("peek").run({}).values()
    assert_same(seen, added)
    assert rabbet.load(net.bytes(), signature="peek").inputs == []
    with pytest.raises(rabbet.Error, match="no signature 'other'"):
        model.signature("other")


@pytest.mark.parametrize("op", ["COMPLEX_ABS", "REAL", "IMAG", "CAST"])
@pytest.mark.parametrize("length", [[1, 64], [4, 16], [2, 512]])
@on_the_host
def test_fourier_transform(backend, op, length):
    spectrum = node("RFFT2D", f(2, 3, 50), length, out=typed(np.complex64))
    turned = node("TRANSPOSE", result(spectrum), [2, 0, 1])
    assert_as_litert(Net(spectrum, turned, node(op, result(turned), out=f())), backend, "optimized")


@on_the_host
def test_half_precision_weights(backend):
    weights = node("DEQUANTIZE", T((5, 3, 3, 4), np.float16).constant(), out=f(5, 3, 3, 4))
    convolution = node("CONV_2D", f(1, 6, 6, 4), result(weights), w(5), **strides())
    assert_as_litert(Net(weights, convolution), backend)


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)])
def test_sparse_weights(block):
    dense = w(6, 8).data * (i(6, 8).random(0) > 6)
    weights = node("DENSIFY", sparse(dense, block), out=f(6, 8))
    assert_as_litert(Net(weights, node("FULLY_CONNECTED", f(2, 8), result(weights), None)))


def test_sparse_index_out_of_range_is_named():
    weights = sparse(w(2, 4).data, (1, 1))
    weights.fields["sparsity"].dimMetadata[1].arrayIndices.values[-1] = 4
    net = Net(node("ADD", f(2, 4), weights))
    with pytest.raises(rabbet.Error, match="sparse index.* 4 is out of range"):
        rabbet.load(net.bytes()).run(net.feeds())


def test_weights_after_the_flatbuffer():
    net = Net(node("ADD", f(5), weights := w(5)))
    expected = LiteRT(net.bytes()).run(net.feeds())
    vars(net.model.buffers[1]).update(data=None, offset=1001, size=20)
    content = pack(net.model).ljust(1001, b"\0") + weights.data.tobytes()
    assert_same(rabbet.load(content).run(net.feeds()), expected)
    with pytest.raises(rabbet.Error, match="cut off: a buffer of 20 bytes at byte 1001"):
        rabbet.load(content[:-1])


@pytest.mark.parametrize("asymmetric", [False, True])
def test_quantizing_on_the_fly_keeps_a_nan_in_its_row(asymmetric):
    net = Net(
        node("FULLY_CONNECTED", f(3, 20), qw(7, 20), w(7), asymmetricQuantizeInputs=asymmetric)
    )
    feeds = net.feeds()
    (expected,) = LiteRT(net.bytes()).run(feeds).values()
    (x,) = feeds.values()
    x[1, 4] = expected[1] = np.nan
    (found,) = rabbet.load(net.bytes()).run(feeds).values()
    assert_same(found, expected)


def test_bilinear_resize_on_a_pixel_reads_no_neighbour():
    net = Net(node("RESIZE_BILINEAR", f(1, 4, 5, 3), constant([8, 10], np.int32)))
    feeds = net.feeds()
    (x,) = feeds.values()
    x[0, 2, 2] = np.nan
    assert_same(rabbet.load(net.bytes()).run(feeds), LiteRT(net.bytes()).run(feeds))


def test_a_dead_channel_may_have_a_scale_of_zero():
    weights = qw(3, 8, axis=0)
    weights.data[1], weights.scale[1] = 0, 0
    assert_as_litert(Net(node("FULLY_CONNECTED", q(2, 8), weights, None)), steps=1)


def test_an_unused_intermediate_may_have_a_scale_of_zero():
    assert_as_litert(Net(node("ABS", f(3), intermediates=[q(scale=0.0)])))


def test_tensors_without_names_get_them():
    net = Net(
        node(
            "SPLIT",
            0,
            f(4).with_fields(name=None),
            numSplits=2,
            out=[f().with_fields(name="y") for _ in "ab"],
        )
    )
    model = rabbet.load(net.bytes())
    assert [port.name for port in model.inputs + model.outputs] == ["tensor_1", "y", "y_3"]


@pytest.mark.parametrize("combine", [None, "ADD", "MAXIMUM"])
def test_stablehlo_scatter(combine):
    axes = {
        "updateWindowDims": [2, 3],
        "insertedWindowDims": [0],
        "scatterDimsToOperandDims": [1, 0],
    }
    operands = f(3, 4, 2), i(2, 3, 2, low=0, high=4), f(2, 3, 2, 2)
    net = Net(
        node(
            "STABLEHLO_SCATTER",
            *operands,
            **axes,
            indexVectorDim=2,
            updateComputationSubgraphIndex=1,
        )
    )
    old, new = f(), f()
    if combine:
        net.subgraph(node(f"STABLEHLO_{combine}", old, new))
    else:
        net.subgraph(inputs=[old, new], outputs=[new])
    assert_as_litert(net, kernels="optimized")


@pytest.mark.parametrize(
    "draw",
    [
        node("RANDOM_UNIFORM", [2, 20000], out=f(), seed=1),
        node("RANDOM_STANDARD_NORMAL", [2, 20000], out=f(), seed=1),
        node("MULTINOMIAL", w(2, 4), 20000, out=i(), seed=1),
    ],
    ids=lambda draw: draw[0],
)
def test_random_operators_have_the_same_moments(draw):
    content = Net(draw).bytes()
    model = rabbet.load(content, seed=0)
    (found,), (expected,) = model.run({}).values(), LiteRT(content, "optimized").run({}).values()
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    for moment in (np.mean, np.std):
        np.testing.assert_allclose(
            moment(found, 1), moment(expected, 1), atol=0.05 * expected.std()
        )
    assert not np.array_equal(found, *model.run({}).values())


def test_metadata_gives_the_normalization():
    builder = flatbuffers.Builder()

    def table(offsets, tag=0):
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        builder.PrependUint8Slot(0, tag, 0)
        return builder.EndObject()

    def listed(offset):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    numbers = map(builder.CreateNumpyVector, (np.float32([1, 2.5, 3]), np.float32([127.5])))
    unit = table({1: table(dict(enumerate(numbers)))}, tag=1)
    graph = table({2: listed(table({4: listed(unit)}))})
    builder.Finish(table({0: builder.CreateString("pets"), 3: listed(graph)}))
    net = Net(node("ADD", f(1), f(1)))
    net.model.buffers.append(tflite.BufferT(list(builder.Output())))
    net.model.metadata = [tflite.MetadataT("TFLITE_METADATA", 1)]
    assert rabbet.load(net.bytes()).metadata == {"name": "pets", "mean": "1,2.5,3", "std": "127.5"}

    net.model.buffers[1].data = [255] * 9
    assert rabbet.load(net.bytes()).metadata == {}


@pytest.mark.parametrize("slopes", [(), (19,), (5, 1, 1)], ids=str)
@pytest.mark.parametrize("sum_is_output", [False, True])
def test_convolution_with_residual_and_prelu(slopes, sum_is_output):
    convolution = node("CONV_2D", f(1, 5, 7, 3), w(19, 1, 1, 3), w(19), **strides())
    total = node("ADD", result(convolution), f(1, 5, 7, 19))
    prelu = node("PRELU", result(total), w(*slopes))
    outputs = [result(prelu), result(total)][: 1 + sum_is_output]
    assert_as_litert(Net(convolution, total, prelu, outputs=outputs))
