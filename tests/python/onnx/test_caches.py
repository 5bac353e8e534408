"""GroupQueryAttention and TensorScatter: their forms, and caches that stay where they are."""

import ctypes
import mmap

import numpy as np
import pytest
import rabbet
import rabbet.compat.onnxruntime as drop_in
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_model, ort_run

HEADS, GROUPS, FEATURES, POSITIONS = 4, 2, 16, 40
INPUTS = [
    *("q", "k", "v", "keys", "values", "seqlens_k", "total", "cos", "sin", "position_ids"),
    *("attention_bias", "head_sink", "k_scale", "v_scale", "q_norm", "k_norm", "query_seqlens"),
]
OUTPUTS = ["y", "new_keys", "new_values"]
ANGLES = random_array([POSITIONS, FEATURES // 2])
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
floats = pytest.mark.parametrize("dtype", [np.float32, np.float16])


def step(tokens, past, lengths, total=None, new_keys=None, dtype=np.float32, seed=0, **more):
    """The operator's inputs. `lengths` are those after the step."""
    batch, new_keys = len(lengths), tokens if new_keys is None else new_keys
    shapes = {"q": [batch, tokens, HEADS * FEATURES]}
    shapes |= dict.fromkeys("kv", (batch, new_keys, GROUPS * FEATURES))
    if past is not None:
        shapes |= dict.fromkeys(["keys", "values"], (batch, GROUPS, past, FEATURES))
    feeds = {name: random_array(shapes[name], seed=[seed, i]) for i, name in enumerate(shapes)}
    feeds |= {"seqlens_k": np.int32(lengths) - 1, "total": np.array(total or max(lengths), "i4")}
    feeds |= more
    return {name: x.astype(dtype) if x.dtype.kind == "f" else x for name, x in feeds.items()}


def attention_graph(feeds, prepare=lambda g, name: name, **attributes):
    g = Graph()
    for name, x in feeds.items():
        g.input(name, x.shape, x.dtype)
    last = max(map(INPUTS.index, feeds))
    operands = [prepare(g, name) if name in feeds else None for name in INPUTS[: last + 1]]
    attributes = {"num_heads": HEADS, "kv_num_heads": GROUPS} | attributes
    if "cos" in feeds:
        attributes["do_rotary"] = 1
    g.GroupQueryAttention(*operands, outputs=OUTPUTS, domain="com.microsoft", **attributes)
    return g


def build(g, dtype=np.float32):
    """ONNX infers no types through this operator, so the casts, which do nothing, declare them."""
    to = {np.float32: 1, np.float16: 10}[dtype]
    return g.build(*(g.Cast(name, to=to, outputs=[f"{name}!"]) for name in OUTPUTS))


def attention_model(feeds, **attributes):
    return build(attention_graph(feeds, **attributes), feeds["q"].dtype.type)


def specified(results, rows, counts=None):
    """Without the cache's rows after `rows`, and the outputs of padding after `counts`."""
    y, *caches = (x.copy() for x in results.values())
    for entry, length in enumerate(rows):
        for cache in caches:
            cache[entry, :, length:] = 0
        if counts is not None:
            y[entry, counts[entry] :] = 0
    return dict(zip(results, [y, *caches], strict=True))


def packed(feeds):
    parts = [feeds.pop(name) for name in "qkv"]
    return {"q": np.concatenate(parts, -1)} | feeds


def bias(*shape):
    return random_array(shape, seed=7)


IDS = np.int64([[7, 3, 0, 9], [5, 5, 1, 2]])
FORMS = {
    "no past": (step(3, None, [3]), {}),
    "empty past": (step(3, 0, [3], **TABLES), {"rotary_interleaved": 1}),
    "growing": (step(1, 5, [6, 3], **TABLES), {}),
    "preallocated": (step(1, 12, [6, 3], **TABLES), {"scale": 0.4}),
    "later chunk": (step(3, 12, [8], **TABLES), {"local_window_size": 4}),
    "packed": (packed(step(2, 12, [8], **TABLES)), {}),
    "padded prompt": (step(4, 9, [2, 4], **TABLES), {}),
    "padded prompt, window": (step(4, 0, [1, 4]), {"local_window_size": 2}),
    "first ids": (step(4, 0, [4, 4], **TABLES, position_ids=IDS), {}),
    "later ids": (step(4, 9, [6], **TABLES, position_ids=IDS[:1]), {}),
    "bias": (step(1, 12, [6, 4], attention_bias=bias(2, HEADS, 1, 6)), {}),
    "shared bias": (step(3, 12, [2, 3], attention_bias=bias(1, 1, 3, 3)), {}),
    "shared keys": (step(2, 9, [6], new_keys=0, **TABLES), {}),
    "shared keys, prompt": (step(3, 3, [3, 2], new_keys=0), {}),
    "not causal": (step(3, 9, [2, 3]), {"causal": 0}),
    "not causal, later": (step(2, 9, [5]), {"causal": 0}),
    "soft cap": (step(2, 9, [5]), {"softcap": 1.5, "local_window_size": 3}),
    "smooth": (step(2, 9, [5]), {"smooth_softmax": 1}),
    "sinks": (step(3, 9, [2, 3], head_sink=bias(HEADS)), {"smooth_softmax": 1}),
    "defaults": (
        step(1, 5, [6]),
        {"causal": 1, "k_quant_type": "NONE", "v_quant_type": "NONE", "kv_cache_bit_width": 0},
    ),
    "padded chunks": (step(3, 9, [3, 7, 2], 9, **TABLES, query_seqlens=np.int32([2, 3, 0])), {}),
    "float16": (step(2, 9, [5], dtype=np.float16, **TABLES), {}),
    "float16, growing": (step(1, 4, [5], dtype=np.float16), {"softcap": 2.0}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_of_group_query_attention(form):
    feeds, attributes = FORMS[form]
    model = attention_model(feeds, **attributes)
    rows, counts = feeds["seqlens_k"] + 1, feeds.get("query_seqlens")
    expected = specified(ort_run(model, feeds), rows, counts)
    feeds = {name: x.copy() for name, x in feeds.items()}
    for entry, length in enumerate(rows):
        for name in {"keys", "values"} & set(feeds):
            feeds[name][entry, :, max(length, feeds["q"].shape[1]) :] = np.nan
    assert_same(specified(rabbet.load(model).run(feeds), rows, counts), expected)


def test_norms_of_queries_and_keys():
    """ONNX Runtime has them only on GPUs, so it is given them as nodes."""
    plain = step(2, 9, [5], **TABLES)
    gains = {"q_norm": random_array([FEATURES], seed=1), "k_norm": random_array([FEATURES], seed=2)}

    def normalized(g, name):
        if name not in ("q", "k"):
            return name
        heads, epsilon = g.Reshape(name, [1, -1, FEATURES]), {"q": 0.5, "k": 0.25}[name]
        y = g.SimplifiedLayerNormalization(heads, gains[f"{name}_norm"], epsilon=epsilon)
        return g.Reshape(y, [1, 2, -1])

    expected = ort_run(attention_model(plain, prepare=normalized), plain)
    model = attention_model(plain | gains, qk_norm_epsilon=0.5, k_norm_epsilon=0.25)
    assert_same(specified(rabbet.load(model).run(plain | gains), [5]), specified(expected, [5]))


@pytest.mark.parametrize(("capacity", "tokens"), [(4, 1), (7, 1), (6, 3), (4, 6)])
def test_a_windowed_cache_drops_its_oldest_rows(capacity, tokens):
    window = 4
    first = step(tokens, capacity, [tokens], **TABLES)
    data = attention_model(first, sliding_window_cache=1, local_window_size=window)
    peer, model = ort_model(data), rabbet.load(data)
    theirs = {name: first[name] for name in ("keys", "values")}
    ours = {name: x.copy() for name, x in theirs.items()}
    for length in range(tokens, 20, tokens):
        feeds = step(tokens, capacity, [length], seed=length, **TABLES)
        expected = peer(feeds | theirs)
        theirs = {name: expected[f"new_{name}!"] for name in theirs}
        found = model.run(feeds | ours, out={f"new_{name}!": x for name, x in ours.items()})
        held = (
            length if length <= capacity else window + (length - window) % (capacity - window + 1)
        )
        assert_same(specified(found, [held]), specified(expected, [held]))


@pytest.mark.parametrize(
    "attributes",
    [
        {"k_quant_type": "PER_TENSOR"},
        {"v_quant_type": "PER_CHANNEL"},
        {"kv_cache_bit_width": 8},
        {"qk_output": 1},
        {"local_window_size": 0},
    ],
    ids=str,
)
def test_a_setting_is_refused_by_name(attributes):
    feeds = step(1, 5, [3])
    with pytest.raises(rabbet.Error, match=next(iter(attributes))) as raised:
        rabbet.load(attention_model(feeds, **attributes)).run(feeds)
    assert raised.value.kind == "unsupported"


BAD_STEPS = {
    "past the cache": step(1, 6, [7], 6),
    "far past the cache": step(1, 6, [2**31 - 1], 6),
    "no length": step(1, 6, [0], 5),
    "negative": step(1, 6, [-3], 5),
    "shorter than the step": step(3, 6, [2], 5),
    "a gap": step(1, 2, [6]),
    "past a shared cache": step(1, 6, [7], 6, new_keys=0),
    "past the table": step(1, 50, [POSITIONS + 1], **TABLES),
    "negative id": step(1, 6, [3], **TABLES, position_ids=np.int64([[-1]])),
    "more queries than there are": step(2, 6, [5], query_seqlens=np.int32([3])),
}


@pytest.mark.parametrize("form", FORMS)
def test_free_axes_change_nothing(form):
    feeds, attributes = FORMS[form]
    g = attention_graph(feeds, **attributes)
    for name, (shape, dtype) in g.inputs.items():
        g.inputs[name] = [f"{name}{axis}" for axis in range(len(shape))], dtype
    fixed = rabbet.load(attention_model(feeds, **attributes))
    assert_same(rabbet.load(build(g, feeds["q"].dtype.type)).run(feeds), fixed.run(feeds))


@pytest.mark.parametrize("case", BAD_STEPS)
def test_bad_lengths_fail_and_write_nothing(case):
    feeds = BAD_STEPS[case]
    caches = {name: feeds[name].copy() for name in ("keys", "values")}
    with pytest.raises(rabbet.Error, match="out of range|total_sequence_length"):
        out = {f"new_{name}!": x for name, x in caches.items()}
        rabbet.load(attention_model(feeds)).run(feeds | caches, out=out)
    assert_same(caches["keys"], feeds["keys"])


class GroupQueryCache:
    """One token at a time through GroupQueryAttention."""

    def __init__(self, capacity, dtype):
        self.capacity, self.dtype = capacity, dtype
        self.graph = attention_graph(self.feeds(0))
        self.graph.inputs |= dict.fromkeys(["keys", "values"], cache_type(capacity, dtype))
        self.graph.nodes[-1].input[3:5] = "keys", "values"

    def feeds(self, position):
        return step(1, None, [position + 1], dtype=self.dtype, seed=position, **TABLES)


class ScatteredCache:
    """The same through the standard's TensorScatter and Attention."""

    def __init__(self, capacity, dtype):
        self.dtype, self.graph = dtype, Graph(24)
        g = self.graph
        q, k, v, position = (g.input(name, x.shape, x.dtype) for name, x in self.feeds(0).items())
        caches = [
            g.TensorScatter(
                g.input(name, *cache_type(capacity, dtype)), rows, position, outputs=[f"new_{name}"]
            )
            for name, rows in [("keys", k), ("values", v)]
        ]
        g.Attention(q, *caches, None, None, None, g.Add(position, 1), outputs=["y"])

    def feeds(self, position):
        heads = {"q": HEADS, "k": GROUPS, "v": GROUPS}
        return {
            name: random_array([1, count, 1, FEATURES], self.dtype, [position, ord(name)])
            for name, count in heads.items()
        } | {"position": np.int64([position])}


def cache_type(capacity, dtype):
    return [1, GROUPS, capacity, FEATURES], np.dtype(dtype)


def empty_caches(capacity, dtype):
    return {name: np.zeros(*cache_type(capacity, dtype)) for name in ("keys", "values")}


def as_outputs(caches):
    return {f"new_{name}!": x for name, x in caches.items()}


kinds = pytest.mark.parametrize("kind", [GroupQueryCache, ScatteredCache])


@kinds
@floats
def test_tokens_share_one_plan_and_write_only_where_asked(kind, dtype):
    decoder = kind(8, dtype)
    peer = ort_model(build(kind(8, dtype).graph, dtype))
    # Its shape rule is called whenever the graph is lowered.
    lowerings = []
    counter = rabbet.Operator(
        shapes=lambda x: lowerings.append(x) or rabbet.TensorType(x.dtype, x.shape), kernel=np.copy
    )
    decoder.graph.Count("q", domain="test")
    model = rabbet.load(build(decoder.graph, dtype), operators={"test.Count": counter})
    caches = empty_caches(8, dtype)
    for position in range(8):
        before = {name: x.copy() for name, x in caches.items()}
        feeds = decoder.feeds(position)
        expected = peer(feeds | before)
        assert_same(model.run(feeds | caches), expected)
        assert all(np.array_equal(caches[name], before[name]) for name in caches)
        assert_same(model.run(feeds | caches, out=as_outputs(caches)), expected)
        assert_same(caches["values"], expected["new_values!"])
    assert len(lowerings) == 1


def touched_share(array):
    pages = (ctypes.c_ubyte * (array.nbytes // mmap.PAGESIZE))()
    mincore = ctypes.CDLL(None).mincore
    assert mincore(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes), pages) == 0
    return np.mean(np.frombuffer(pages, np.uint8) & 1)


def run_with_out(data):
    model = rabbet.load(data)
    return lambda feeds, caches: model.run(feeds | caches, out=as_outputs(caches))["y!"]


def run_with_binding(data):
    session = drop_in.InferenceSession(data)

    def run(feeds, caches):
        binding = session.io_binding()
        binding.bind_output("y!")
        for name, x in feeds.items():
            binding.bind_cpu_input(name, x)
        for name, cache in caches.items():
            value = drop_in.OrtValue.ortvalue_from_numpy(cache)
            binding.bind_ortvalue_input(name, value)
            binding.bind_ortvalue_output(f"new_{name}!", value)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    return run


@kinds
@floats
@pytest.mark.parametrize("runner", [run_with_out, run_with_binding])
def test_a_cache_is_neither_copied_nor_read_to_its_end(kind, dtype, runner):
    capacity = 2**17
    shape, _ = cache_type(capacity, dtype)
    size = np.prod(shape) * np.dtype(dtype).itemsize
    large = {
        name: np.frombuffer(mmap.mmap(-1, size), dtype).reshape(shape)
        for name in ("keys", "values")
    }
    small, decoder = empty_caches(8, dtype), kind(capacity, dtype)
    run, peer = runner(build(decoder.graph, dtype)), ort_model(build(kind(8, dtype).graph, dtype))
    for position in range(3):
        expected = peer(decoder.feeds(position) | small)
        small = {name: expected[f"new_{name}!"] for name in small}
        assert_same(run(decoder.feeds(position), large), expected["y!"])
    assert max(map(touched_share, large.values())) < 0.1


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("width", [1, 3, 20])
def test_a_run_of_rows_is_written_whole_or_not_at_all(backend, width):
    g = Graph(24)
    feeds = {
        "cache": random_array([2, 3, 9, width]),
        "rows": random_array([2, 3, 4, width], seed=1),
    }
    given = [g.input(name, array.shape) for name, array in feeds.items()]
    source = g.build(g.TensorScatter(*given, g.input("starts", [2], np.int64)))
    model = rabbet.load(source, backend=backend)
    feeds["starts"] = np.int64([5, 0])
    assert_same(model.run(feeds), ort_run(source, feeds))
    for outside in [6, 0], [0, -1]:
        with pytest.raises(rabbet.Error, match="out of range"):
            model.run(feeds | {"starts": np.int64(outside)})


@pytest.mark.parametrize("position", [-1, 8, 2**63 - 1, -(2**63)])
def test_a_scatter_outside_its_cache_fails(position):
    decoder, caches = ScatteredCache(8, np.float32), empty_caches(8, np.float32)
    feeds = decoder.feeds(0) | {"position": np.int64([position])}
    with pytest.raises(rabbet.Error, match="out of range"):
        rabbet.load(build(decoder.graph)).run(feeds | caches, out=as_outputs(caches))
    assert not any(cache.any() for cache in caches.values())
