"""Which of an ONNX model's constants are trained, and the file that comes of it."""

import numpy as np
import onnx
import pytest
import rabbet
from onnx import numpy_helper
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run
from support.onnx_graphs import parsed
from support.training import (
    assert_slopes,
    first,
    target_for,
    trained_and_saved,
    trainer_of,
    weight_names,
)

MS = "com.microsoft"
X = {"x": random_array((2, 3))}


def tensors_of(graph):
    """Initializers and the values of Constant nodes by name, also from inner graphs."""
    found = {tensor.name: tensor for tensor in getattr(graph, "initializer", [])}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                found |= tensors_of(attribute.g)
            if node.op_type == "Constant" and attribute.HasField("t"):
                found[node.output[0]] = attribute.t
    return found


def arrays_of(content):
    tensors = tensors_of(onnx.load_from_string(content).graph)
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items()}


def check_gradients(trainer, content, feeds):
    def run_with(name, change):
        model = onnx.load_from_string(content)
        tensor = tensors_of(model.graph)[name]
        moved = np.asarray(numpy_helper.to_array(tensor) + change, np.float32)
        tensor.CopyFrom(numpy_helper.from_array(moved, tensor.name))
        return ort_run(model.SerializeToString(), feeds)

    assert_slopes(trainer, feeds, run_with)


def saved(trainer, feeds, folder, precision="f32"):
    content = trained_and_saved(trainer, feeds, folder, ort_run, precision)
    onnx.checker.check_model(content, full_check=True)
    return content


def test_statistics_shapes_masks_and_numbers_are_not_trained(tmp_path):
    content = parsed("""
    main (float[1,2,2,2] x) => (float[1,2,4,4] y)
      <float[2] gain = {1, 2}, float[2] shift = {0, 0}, float[2] mean = {0, 0},
       float[2] variance = {1, 2}, float[4] halves = {0.5, 0.5, 1, 1},
       float[4] sizes = {1, 2, 4, 4},
       float[4] mask = {0, 0, -3.4028235e38, 0}, float low = {-5}, float logit_scale = {2},
       float val_3 = {3}, float[1] slope = {0.1}, float[3] unread = {1, 2, 3}> {
      spread = Identity(variance)
      normal = BatchNormalization(x, gain, shift, mean, spread)
      scales = Add(halves, halves)
      large = Resize(normal, , scales)
      shape = Cast<to = 7>(sizes)
      shaped = Reshape(large, shape)
      masked = Add(shaped, mask)
      clipped = Clip(masked, low)
      inline = Constant<value = float {0.5}>()
      a = Mul(clipped, inline)
      b = Mul(a, logit_scale)
      c = Div(b, val_3)
      y = PRelu(c, slope)
    }""")
    names = ["gain", "shift", "logit_scale", "slope"]
    assert weight_names(trainer_of(tmp_path, content)) == names
    numbers = ["inline", "low", "val_3"]
    assert weight_names(trainer_of(tmp_path, content, train=numbers)) == numbers
    for name in "mean", "variance", "halves", "sizes", "mask", "unread":
        with pytest.raises(rabbet.Error, match=f"'{name}' matches no"):
            trainer_of(tmp_path, content, train=name)


def test_equal_weights_part_and_tied_ones_do_not(tmp_path):
    content = parsed("""
    main (float[2,3] x, float[3] a) => (float[2,3] y)
      <float[3] a = {0, 0, 0}, float[3] b = {0, 0, 0}, float[3] frozen = {0, 0, 0},
       float[3] tied = {1, 2, 3}> {
      again = Identity(tied)
      p = Sum(x, a, frozen)
      q = Mul(p, tied)
      r = Tanh(q)
      s = Mul(r, again)
      y = Add(s, b)
    }""")
    trainer = trainer_of(tmp_path, content, train=["a", "b", "tied"], optimizer="sgd")
    check_gradients(trainer, content, X)
    arrays = arrays_of(saved(trainer, X, tmp_path))
    assert list(arrays) == ["a", "b", "frozen", "tied"]
    assert not arrays["frozen"].any() and (arrays["a"] != arrays["b"]).all()


def test_the_weights_of_a_function_are_shared_by_its_calls(tmp_path):
    content = parsed("""
    main (float[2,3] x) => (float[2,3] y) {
      h = local.layer<bias = float[3] {1, 2, 3}>(x)
      y = local.layer<bias = float[3] {1, 2, 3}>(h)
    }
    <domain: "local", opset_import: ["": 21]>
    layer <bias> (x) => (y) {
      gain = Constant<value_floats = [0.5, 1.0, 1.5]>()
      shift = Constant<value: tensor = @bias>()
      scaled = Mul(x, gain)
      y = Add(scaled, shift)
    }""")
    trainer = trainer_of(tmp_path, content)
    assert weight_names(trainer) == ["layer_0/shift", "layer_5/shift", "layer_5/gain"]
    saved(trainer, X, tmp_path)


LOOPS = {
    "counted": """y = Loop(many, , x) <body = step (int64 i, bool go, float[2,3] s)
                                          => (bool more, float[2,3] next) {STEP
                    more = Identity(go)}>""",
    "until the data say so": """y, total = Loop(, yes, x, zero) <
        body = step (int64 i, bool go, float[2,3] s, float sum)
            => (bool more, float[2,3] next, float higher) {STEP
          size = ReduceL1<keepdims = 0>(x)
          higher = Add(sum, size)
          limit = Constant<value = float {7}>()
          more = Less(higher, limit)}>""",
    "scan": """rows = Expand(x, shape)
        y = Scan<num_scan_inputs = 1, body = step (float[2,3] old, float[2,3] row)
            => (float[2,3] next) {s = Add(old, row) STEP}>(x, rows)""",
    "branch": """y = If(yes) <then_branch = one () => (float[2,3] next) {s = Identity(x) STEP},
                              else_branch = other () => (float[2,3] same) {same = Identity(x)}>""",
}


def looping(kind):
    step = """
      inner = Constant<value = float[3] {0.3, -0.2, 0.1}>()
      product = MatMul(s, outer)
      shifted = Add(product, inner)
      next = Tanh(shifted)
    """
    return parsed(f"""
    main (float[2,3] x) => (float[2,3] y)
      <float[3,3] outer = {{0.5, 0.1, -0.3, 0.2, 0.7, 0.1, -0.4, 0.3, 0.6}}, int64 many = {{11}},
       bool yes = {{1}}, float zero = {{0}}, int64[3] shape = {{11, 2, 3}}> {{
      {LOOPS[kind].replace("STEP", step)}
    }}""")


@pytest.mark.parametrize("kind", LOOPS)
def test_loops_and_branches(kind, tmp_path):
    content = looping(kind)
    trainer = trainer_of(tmp_path, content, train=["inner", "outer"])
    check_gradients(trainer, content, X)
    saved(trainer, X, tmp_path)


def test_an_adapter_in_a_loop(tmp_path):
    saved(trainer_of(tmp_path, looping("counted"), lora=2), X, tmp_path)


def small(g, *shape):
    return g.constant(random_array(shape, seed=len(g.constants)) / 3)


def experts(g):
    x = g.input("x", [5, 8])
    operands = small(g, 4, 6, 8), small(g, 4, 6), small(g, 4, 8, 6), small(g, 4, 8)
    return g.MoE(x, g.input("scores", [5, 4]), *operands, domain=MS, k=2, activation_type="silu")


def recurrent(kind, gates, **more):
    def build(g):
        weights = small(g, 2, gates * 4, 3), small(g, 2, gates * 4, 4), small(g, 2, gates * 8)
        x = g.input("x", [5, 2, 3])
        return g.node(kind, x, *weights, hidden_size=4, direction="bidirectional", **more)

    return build


def picture(g):
    return g.input("x", [2, 4, 5, 5])


LAYERS = {
    "experts": experts,
    "lstm": recurrent("LSTM", 4),
    "gru": recurrent("GRU", 3, linear_before_reset=1),
    "conv": lambda g: g.Conv(picture(g), small(g, 6, 2, 3, 2), small(g, 6), group=2),
    "transposed": lambda g: g.ConvTranspose(picture(g), small(g, 4, 3, 2, 3), strides=[2, 2]),
    "groups": lambda g: g.ConvTranspose(picture(g), small(g, 4, 3, 2, 2), small(g, 6), group=2),
    "prelu": lambda g: g.PRelu(picture(g), small(g, 1)),
    "fill": lambda g: g.Pad(picture(g), np.array([0, 0, 1, 1] * 2), small(g)),
    "bound": lambda g: g.Clip(g.Round(picture(g)), 0.4),
}


@pytest.mark.slow(share=0.3)
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_take_their_weights_from_the_trainer(kind, tmp_path):
    g = Graph()
    content, feeds = g.build(LAYERS[kind](g)), g.feeds()
    names = [name for name, array in arrays_of(content).items() if array.dtype == np.float32]
    trainer = trainer_of(tmp_path, content, train=names)
    check_gradients(trainer, content, feeds)
    trained_and_saved(trainer, feeds, tmp_path, ort_run)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_weights_keep_their_type(dtype, tmp_path):
    g = Graph()
    content = g.build(g.MatMul(g.input("x", [2, 40], dtype), g.weight(40, 8, dtype=dtype)), by="me")
    after = saved(trainer_of(tmp_path, content), g.feeds(), tmp_path)
    assert arrays_of(after)["c0"].dtype == dtype
    assert rabbet.load(after).metadata == rabbet.load(content).metadata


@pytest.mark.parametrize("options", [{"train": "c1"}, {"lora": 2}, {"classes": 3}], ids=str)
def test_external_data(options, tmp_path, monkeypatch):
    g = Graph()
    y = g.MatMul(g.MatMul(g.input("x", [2, 40]), small(g, 40, 40)), small(g, 40, 40))
    model = onnx.load_from_string(g.build(y))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    monkeypatch.chdir(tmp_path)
    trainer = rabbet.Trainer("model.onnx", loss="mse", threads=1, **options)
    monkeypatch.chdir("/")
    saved(trainer, g.feeds(), tmp_path)


def test_a_sparse_weight_becomes_dense(tmp_path):
    g = Graph()
    model = onnx.load_from_string(g.build(g.MatMul(g.input("x", [2, 3]), g.weight(3, 3))))
    values = numpy_helper.from_array(np.float32([1, 2]), model.graph.initializer.pop().name)
    places = numpy_helper.from_array(np.array([0, 4]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [3, 3]))
    content = saved(trainer_of(tmp_path, model.SerializeToString()), X, tmp_path)
    assert arrays_of(content)["c0"].all()


def features(g):
    return g.Tanh(g.Conv(picture(g), small(g, 6, 4, 5, 5)))


def rows(g):
    return g.Flatten(features(g))


def shared_head(g):
    x, w = rows(g), small(g, 6, 6)
    return g.MatMul(g.MatMul(x, w), w)


HEADS = {
    "gemm": lambda g: g.Softmax(g.Gemm(rows(g), small(g, 2, 6), small(g, 2), transB=1)),
    "matmul": lambda g: g.Add(g.MatMul(rows(g), g.Transpose(small(g, 7, 6))), small(g, 1, 7)),
    "conv": lambda g: g.Reshape(
        g.GlobalAveragePool(g.Conv(features(g), small(g, 7, 6, 1, 1), small(g, 7))),
        np.array([2, 7]),
    ),
    "shared": shared_head,
}


@pytest.mark.parametrize("kind", HEADS)
def test_a_new_last_layer(kind, tmp_path):
    g = Graph()
    content = g.build(HEADS[kind](g), labels="a,b", by="me")
    content = onnx.shape_inference.infer_shapes(content).SerializeToString()
    trainer = trainer_of(tmp_path, content, classes=3, train=[])
    assert [3 in weight.shape for weight in trainer.weights] == [True] * (1 + (kind != "shared"))
    after = saved(trainer, g.feeds(), tmp_path)
    model = rabbet.load(after)
    assert model.outputs[0].shape == (2, 3)
    assert "by" in model.metadata and "labels" not in model.metadata
    assert_same(arrays_of(after)["c0"], arrays_of(content)["c0"])
    assert not any(7 in array.shape for array in arrays_of(after).values())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: features(g), r"comes from node 'Tanh_1' \(Tanh\)"),
        (lambda g: g.Mul(g.MatMul(rows(g), small(g, 6, 7)), small(g, 7)), r"\(Mul\) follows"),
        (lambda g: g.Reshape(g.MatMul(rows(g), small(g, 6, 7)), np.array([14])), "Reshape"),
    ],
)
def test_a_model_that_ends_otherwise_takes_no_classes(build, message, tmp_path):
    g = Graph()
    with pytest.raises(rabbet.Error, match=message):
        trainer_of(tmp_path, g.build(build(g)), classes=3)


def tied_table(g, x):
    table = small(g, 32, 32)
    return g.MatMul(g.Add(x, g.Gather(table, np.arange(3))), g.Transpose(table))


def both_ways(g, x):
    w = small(g, 8, 32)
    return g.MatMul(g.Tanh(g.Gemm(x, w, transB=1)), w)


def few_bits(g, x):
    codes, scales = random_array((32, 1, 16), np.uint8), np.full((32, 1), 0.03, np.float32)
    y = g.MatMulNBits(x, codes, scales, K=32, N=32, block_size=32, domain=MS)
    return g.Reshape(g.Cast(y, to=onnx.TensorProto.FLOAT), np.array([3, 32]))


def halves(g, x):
    y = g.MatMul(g.Cast(x, to=onnx.TensorProto.FLOAT16), g.weight(32, 5, dtype=np.float16))
    return g.Cast(y, to=onnx.TensorProto.FLOAT)


# And whether the adapter is merged.
PRODUCTS = {
    "matmul": (lambda g, x: g.MatMul(x, small(g, 32, 5)), True),
    "gemm": (
        lambda g, x: g.Gemm(g.Transpose(x), small(g, 5, 32), transA=1, transB=1, alpha=0.5),
        True,
    ),
    "both ways": (both_ways, True),
    "tied table": (tied_table, False),
    "few bits": (few_bits, False),
    "bytes": (
        lambda g, x: g.MatMul(x, g.DequantizeLinear(g.weight(32, 5, dtype="i1"), 0.002)),
        False,
    ),
    "halves": (halves, False),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_adapters(kind, tmp_path):
    g, (build, is_merged) = Graph(), PRODUCTS[kind]
    content = g.build(build(g, g.MatMul(g.input("x", [3, 4]), small(g, 4, 32))))
    feeds, precision = g.feeds(), "f16" if kind == "halves" else "f32"
    trainer = trainer_of(tmp_path, content, lora=2, lora_alpha=6)
    assert weight_names(trainer) == ["c0.lora_A", "c0.lora_B", "c1.lora_A", "c1.lora_B"]
    assert_same(trainer.run(feeds), ort_run(content, feeds), precision)
    before, after = arrays_of(content), arrays_of(saved(trainer, feeds, tmp_path, precision))
    assert np.linalg.matrix_rank(after["c0"] - before["c0"], 1e-5) == 2
    assert ("c1.lora_A" not in after) == is_merged == (after["c1"] != before["c1"]).any()


def test_a_saved_adapter_can_get_another(tmp_path):
    g = Graph()
    content = g.build(few_bits(g, g.input("x", [3, 32])))
    for _ in range(2):
        trainer = trainer_of(tmp_path, content, lora=2)
        assert_same(trainer.run(g.feeds()), ort_run(content, g.feeds()))
        content = saved(trainer, g.feeds(), tmp_path)
    assert weight_names(trainer) == ["c0.lora_A#2", "c0.lora_B#2"]


def test_an_adapter_is_scaled_by_alpha_over_its_rank(tmp_path):
    g = Graph()
    content, feeds = g.build(few_bits(g, g.input("x", [3, 32]))), g.feeds()
    trainer = trainer_of(tmp_path, content, lora=2, lora_alpha=6)
    trainer.step(feeds, target_for(trainer, feeds))
    arrays = arrays_of(saved(trainer, feeds, tmp_path))
    change = 3 * feeds["x"] @ arrays["c0.lora_A"].T @ arrays["c0.lora_B"].T
    assert_same(first(trainer.run(feeds)), first(ort_run(content, feeds)) + change)
