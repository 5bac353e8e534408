"""Which constants of a TFLite or circle model are trained, and the file that comes of it."""

import io
import zipfile

import flatbuffers
import numpy as np
import pytest
import rabbet
from support.arrays import assert_same
from support.tflite_builder import LiteRT, Net, T, circle, constant, node, pack, tflite
from support.tflite_cases import b, f, i, qw, strides, w
from support.tflite_graphs import loop, result
from support.tflite_layers import lstm, over_time, sparse
from support.training import assert_slopes, trained_and_saved, trainer_of, weight_names

RELU = tflite.ActivationFunctionType.RELU


def litert_run(content, feeds):
    found = LiteRT(content).run(feeds)
    assert_same(LiteRT(content, "xnnpack").run(feeds), found, "f16")
    return found


def saved(trainer, net, folder, precision="f32"):
    return trained_and_saved(trainer, net.feeds(), folder, litert_run, precision)


def check_gradients(trainer, net):
    def run_with(name, change):
        (tensor,) = (t for g in net.model.subgraphs for t in g.tensors if t.name == name)
        buffer = net.model.buffers[tensor.buffer]
        old = buffer.data
        buffer.data = (old.view(np.float32) + change.ravel()).view(np.uint8)
        content, buffer.data = net.bytes(), old
        return LiteRT(content).run(net.feeds())

    assert_slopes(trainer, net.feeds(), run_with)


def chain(first, *steps):
    """Each step takes the last result to a node."""
    nodes = [first]
    for step in steps:
        nodes.append(step(result(nodes[-1])))
    return nodes


def layer(x, weights, bias=None, **options):
    out = f(*x.shape[:-1], weights.shape[0])
    return node("FULLY_CONNECTED", x, weights, bias, out=out, **options)


def test_only_the_bytes_of_trained_weights_change(tmp_path):
    frozen, trained = w(6, 4), w(3, 6)
    net = Net(*chain(layer(f(2, 4), frozen), lambda x: layer(x, trained)))
    content = net.signature("serve", 0, ["x"], ["y"]).bytes()
    after = saved(trainer_of(tmp_path, content, train="g0t3"), net, tmp_path)
    start, size = content.index(trained.data.tobytes()), trained.data.nbytes
    assert after[:start] + after[start + size :] == content[:start] + content[start + size :]


def biases_in_one_buffer(schema=tflite):
    zeros = [constant(np.zeros(4, np.float32)) for _ in range(3)]
    nodes = chain(
        layer(f(2, 4), w(4, 4), zeros[0]), *(lambda x, z=z: layer(x, w(4, 4), z) for z in zeros[1:])
    )
    net = Net(*nodes, schema=schema)
    tensors = net.model.subgraphs[0].tensors
    for tensor, name in zip(tensors[2::3], ["bias", "bias", ""], strict=True):
        tensor.buffer, tensor.name = tensors[2].buffer, name
    return net


def test_tensors_that_share_a_buffer_part(tmp_path):
    net = biases_in_one_buffer()
    assert weight_names(trainer_of(tmp_path, net.bytes()))[1::2] == ["bias", "bias#2", "tensor_8"]
    after = saved(trainer_of(tmp_path, net.bytes(), train="bias*", optimizer="sgd"), net, tmp_path)
    a, b, c = map(LiteRT(after).interpreter.get_tensor, (2, 5, 8))
    assert (a != b).all() and not c.any()


@pytest.mark.parametrize("options", [{}, {"classes": 3, "lora": 2}], ids=str)
def test_circle_stays_circle(options, tmp_path):
    net = biases_in_one_buffer(circle)
    trainer = trainer_of(tmp_path, net.bytes(), **options)

    def as_tflite(content, feeds):
        assert content[4:8] == b"CIR0"
        model = circle.ModelT.InitFromObj(circle.Model.GetRootAs(content))
        model.version = 3
        return LiteRT(pack(model)).run(feeds)

    trained_and_saved(trainer, net.feeds(), tmp_path, as_tflite)


def test_signatures_go_on_sharing_a_weight(tmp_path):
    weights = w(3, 4)
    net = Net(layer(f(2, 4), weights)).subgraph(layer(f(2, 4), weights))
    net.signature("a", 0, ["x"], ["y"]).signature("b", 1, ["x"], ["y"])
    net.model.subgraphs[1].tensors[1].buffer = 1
    trainer, x = trainer_of(tmp_path, net.bytes(), signature="b"), net.feeds()["g0t0"]
    assert weight_names(trainer) == ["g1t1"]
    trainer.step({"g1t0": x}, np.zeros((2, 3), np.float32))
    trainer.save(tmp_path / "saved")
    interpreter = LiteRT((tmp_path / "saved").read_bytes()).interpreter
    for key in "ab":
        (found,) = interpreter.get_signature_runner(key)(x=x).values()
        assert_same([found], list(trainer.run({"g1t0": x}).values()))


def test_buffers_after_the_flatbuffer_move_with_it(tmp_path):
    net = biases_in_one_buffer()
    data = net.model.buffers[1].data.tobytes()
    vars(net.model.buffers[1]).update(data=None, offset=4096, size=len(data))
    saved(trainer_of(tmp_path, net.bytes().ljust(4096, b"\0") + data), net, tmp_path)


def test_shapes_masks_and_numbers_are_not_trained(tmp_path):
    def named(value, name):
        return constant(value).with_fields(name=name)

    shape = node("CAST", named([2.0, 2.0], "shape"), out=i(2))
    nodes = chain(
        node("ADD", f(4), named([0.0, -np.inf, 0, 0], "mask")),
        lambda x: node("LOGISTIC", x),
        lambda x: node("POW", x, named(2.0, "exponent")),
        lambda x: node("MUL", x, named(0.5, "model/mul/y")),
        lambda x: node("MUL", x, named(0.5, "gain")),
        lambda x: node("PRELU", x, named([0.5], "model/prelu/alpha")),
        lambda x: node("RESHAPE", x, result(shape)),
    )
    trainer = trainer_of(tmp_path, Net(shape, *nodes).bytes())
    assert weight_names(trainer) == ["gain", "model/prelu/alpha"]


def until_the_data_say_so():
    total, x, step = f(), f(3), f()
    start = node("SUM", node_input := f(3), 0, out=f())
    size = node("ABS", result(start), out=f())
    zero = constant(0.0).with_fields(name="loop/zero")
    operands = node_input, zero, result(size)
    repeat = node(
        "WHILE", *operands, out=[f(3), f(), f()], condSubgraphIndex=1, bodySubgraphIndex=2
    )
    net = Net(start, size, repeat, outputs=[result(repeat)])
    limit = constant(2.0).with_fields(name="loop/limit")
    net.subgraph(node("LESS", total, limit, out=b()), inputs=[x, total, step])
    body, higher = turn(None, x), node("ADD", total, step, out=f())
    outputs = [result(body[-1]), result(higher), step]
    return net.subgraph(*body, higher, inputs=[x, total, step], outputs=outputs)


def turn(_, x):
    return chain(
        node("MUL", x, constant([0.9, -1.1, 0.8]), out=f(3)),
        lambda y: node("ADD", y, w(3), out=f(3)),
        lambda y: node("TANH", y, out=f(3)),
    )


def counted():
    net = loop(0, turn, stop=11)
    net.model.subgraphs[0].outputs.pop(0)
    return net


PICTURE = 2, 5, 5, 4
LAYERS = {
    "counted": counted,
    "until the data say so": until_the_data_say_so,
    "depthwise": lambda: Net(
        node("DEPTHWISE_CONV_2D", f(*PICTURE), w(1, 3, 2, 8), w(8), depthMultiplier=2, **strides())
    ),
    "transposed": lambda: Net(
        node("TRANSPOSE_CONV", [2, 10, 10, 3], w(3, 2, 3, 4), f(*PICTURE), out=f(), **strides(2, 2))
    ),
    "volume": lambda: Net(
        node("CONV_3D", f(1, 3, *PICTURE[1:]), w(2, 3, 1, 4, 5), w(5), strideD=1, **strides())
    ),
    "lstm": lambda: Net(over_time("LSTM", lstm(peephole=True))(3)),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_layers_and_loops_take_their_weights_from_the_trainer(kind, tmp_path):
    net = LAYERS[kind]()
    trainer = trainer_of(tmp_path, net.bytes())
    check_gradients(trainer, net)
    saved(trainer, net, tmp_path)


def converted(op, stored):
    weights = node(op, stored, out=f(*stored.shape))
    return [weights, layer(f(2, 8), result(weights), w(6))]


def halves():
    return converted("DEQUANTIZE", T((6, 8), np.float16).constant())


def thinned():
    return converted("DENSIFY", sparse(w(6, 8).data * (i(6, 8).random(0) > 3), (1, 4)))


@pytest.mark.parametrize("options", [{}, {"classes": 3}, {"lora": 2}], ids=str)
@pytest.mark.parametrize("nodes", [halves, thinned])
def test_halves_and_sparse_weights(nodes, options, tmp_path):
    net = Net(*nodes())
    saved(trainer_of(tmp_path, net.bytes(), **options), net, tmp_path)


def label_metadata():
    """A ModelMetadata whose first output has one associated file."""
    builder = flatbuffers.Builder()

    def table(slot, value):
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, value, 0)
        return builder.EndObject()

    value = builder.CreateString("labels.txt")
    for slot in 0, 6, 3:  # The file's name, the tensor's files and the subgraph's outputs.
        element = table(slot, value)
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(element)
        value = builder.EndVector()
    builder.Finish(table(3, value), b"M001")
    return np.frombuffer(builder.Output(), np.uint8)


def label_files(content):
    model = tflite.Model.GetRootAs(content)
    data = model.Buffers(model.Metadata(0).Buffer()).DataAsNumpy().tobytes()
    table = flatbuffers.Table(data, int.from_bytes(data[:4], "little"))
    for slot in 3, 3:
        table = flatbuffers.Table(data, table.Indirect(table.Vector(table.Offset(4 + 2 * slot))))
    return table.VectorLen(table.Offset(4 + 2 * 6))


def test_a_new_last_layer(tmp_path):
    nodes = chain(
        node("CONV_2D", f(*PICTURE), w(7, 1, 1, 4), w(7), out=f(2, 5, 5, 7), **strides()),
        lambda x: node("MEAN", x, [1, 2], out=f(2, 1, 1, 7), keepDims=True),
        lambda x: node("RESHAPE", x, [-1, 7], out=f(2, 7), newShape=[-1, 7]),
        lambda x: node("SOFTMAX", x, out=f(2, 7).with_fields(shapeSignature=[-1, 7]), beta=1.0),
    )
    net = Net(*nodes).signature("serve", 0, ["x"], ["y"])
    net.model.metadata = [tflite.MetadataT("TFLITE_METADATA", len(net.model.buffers))]
    net.model.buffers.append(tflite.BufferT(label_metadata()))
    content = io.BytesIO(net.bytes())
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("vocabulary.txt", "words")
    trainer = trainer_of(tmp_path, content.getvalue(), classes=3, train=[])
    assert [weight.shape for weight in trainer.weights] == [(3, 1, 1, 4), (3,)]
    after = saved(trainer, net, tmp_path)
    interpreter = LiteRT(after).interpreter
    assert interpreter.get_signature_list() == {"serve": {"inputs": ["x"], "outputs": ["y"]}}
    assert list(interpreter.get_output_details()[0]["shape_signature"]) == [-1, 3]
    assert zipfile.ZipFile(io.BytesIO(after)).read("vocabulary.txt") == b"words"
    assert (label_files(content.getvalue()), label_files(after)) == (1, 0)


def test_a_model_that_ends_otherwise_takes_no_classes(tmp_path):
    net = Net(*chain(layer(f(2, 4), w(7, 4)), lambda x: node("TANH", x)))
    with pytest.raises(rabbet.Error, match=r"comes from node 'g0t3' \(TANH\)"):
        trainer_of(tmp_path, net.bytes(), classes=3)


def tied_table(x):
    table = w(3, 32)
    rows = node("GATHER", table, [0, 1, 2], out=f(3, 32))
    return [
        rows,
        *chain(
            node("ADD", x, result(rows), out=f(2, 3, 32)),
            lambda y: layer(y, table, keepNumDims=True),
        ),
    ]


def batch_product(x, weights, **options):
    return [node("BATCH_MATMUL", x, weights, out=f(2, 3, 5), **options)]


# And whether the adapter is merged.
PRODUCTS = {
    "floats": (
        lambda x: [layer(x, w(5, 32), w(5), keepNumDims=True, fusedActivationFunction=RELU)],
        True,
    ),
    "batch": (lambda x: batch_product(x, w(32, 5)), True),
    "tied table": (tied_table, False),
    "bytes": (
        lambda x: [
            node("FULLY_CONNECTED", x, qw(5, 32), w(5), out=f(6, 5), fusedActivationFunction=RELU)
        ],
        False,
    ),
    "batch of bytes": (lambda x: batch_product(x, qw(1, 5, 32), adjY=True), False),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_adapters(kind, tmp_path):
    build, is_merged = PRODUCTS[kind]
    start = layer(f(2, 3, 4), w(32, 4), keepNumDims=True)
    net = Net(start, *build(result(start)))
    # LiteRT rounds the input of a product with bytes, and the trainer does not.
    precision = "f16" if "bytes" in kind else "f32"
    trainer = trainer_of(tmp_path, net.bytes(), lora=2, lora_alpha=6)
    assert [weight.shape for weight in trainer.weights][:3] == [(2, 4), (32, 2), (2, 32)]
    assert_same(trainer.run(net.feeds()), litert_run(net.bytes(), net.feeds()), precision)
    after = saved(trainer, net, tmp_path, precision)
    assert (len(after) == len(net.bytes())) == is_merged
