"""Tensors of strings, and their operators."""

import numpy as np
import pytest
import rabbet
from onnx import TensorProto, load_from_string
from support.arrays import assert_same
from support.backends import everywhere
from support.onnx_builder import Graph, ort_run

TEXTS = np.array([["b", "Grüße aus  Köln ", ""], ["a,b,,c", "b", " two words"]], object)


def agrees(g, outputs, x, backend="cpu"):
    source = g.build(*([outputs] if isinstance(outputs, str) else outputs))
    assert_same(rabbet.load(source, backend).run({"x": x}), ort_run(source, {"x": x}))


def words(*texts):
    return np.array(texts, object)


@everywhere
def test_strings_move_like_numbers(backend):
    g = Graph()
    x = g.input("x", ["rows", 3], object)
    both = g.Concat(x, words(["b", "new", "é"]), axis=0)
    outputs = [
        g.Gather(g.Transpose(both), [2, 0], axis=1),
        g.Where(g.Equal(x, words("b")), words("found"), x),
        g.Tile(g.Slice(x, [2], [0], [1], [-1]), [2, 1]),
        g.GatherElements(x, np.int64([[1, 0, 1]])),
        g.ScatterND(x, np.int64([[0, 1]]), words("put")),
        g.Expand(g.Constant(value_string="one"), g.Shape(x)),
        g.StringConcat(x, g.Constant(value_strings=["1", "2", "3"])),
        *g.Unique(both, outputs=4),
    ]
    agrees(g, outputs, TEXTS, backend)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("StringSplit", {}),
        ("StringSplit", {"maxsplit": 1}),
        ("StringSplit", {"delimiter": ","}),
        ("StringSplit", {"delimiter": ",", "maxsplit": 2}),
        ("RegexFullMatch", {"pattern": r"(\pL+ *)+"}),
        ("MurmurHash3", {"seed": 7}),
        ("MurmurHash3", {"positive": 0}),
        ("Tokenizer", {"tokenexp": "[a-zö]+|[a-z]+,[a-z]"}),
        ("Tokenizer", {"tokenexp": "[a-z]*", "mincharnum": 2, "mark": 1}),
        ("Tokenizer", {"tokenexp": "none", "mark": 1}),
        ("Tokenizer", {"tokenexp": ".", "mark": 1}),
        ("Tokenizer", {"separators": [" ", ",+"], "mincharnum": 2}),
        ("Tokenizer", {"separators": [""]}),
    ],
    ids=str,
)
def test_operators_on_text(op, attributes):
    g = Graph()
    if op == "Tokenizer":
        attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes
    domain = "com.microsoft" if op in ("Tokenizer", "MurmurHash3") else ""
    y = g.node(
        op,
        g.input("x", [2, 3], object),
        domain=domain,
        outputs=1 + (op == "StringSplit"),
        **attributes,
    )
    if domain:
        y = g.Cast(y, to=TensorProto.STRING)
    agrees(g, y, TEXTS)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_a_number_is_hashed_by_its_bytes(dtype):
    g = Graph()
    y = g.MurmurHash3(g.input("x", [4], dtype), domain="com.microsoft", seed=3)
    agrees(g, g.Cast(y, to=TensorProto.STRING), np.array([0, -1, 7, 2**30], dtype))


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("stopwords", [[], ["KÖLN"], ["köln", "Straße", "ÉTÉ"]], ids=str)
def test_normalizing(action, stopwords):
    g, listed = Graph(), {"stopwords": stopwords} if stopwords else {}
    y = g.StringNormalizer(
        g.input("x", ["n"], object), case_change_action=action, locale="C.UTF-8", **listed
    )
    agrees(g, y, words("Köln", "Straße", "été"))


@pytest.mark.parametrize(
    "x",
    [
        np.float32([0.1, -3, 1e20, np.nan, -np.inf]),
        np.int64([-(2**62) - 1, 0]),
        np.uint64([2**64 - 1]),
        np.bool_([1, 0]),
    ],
    ids=lambda x: x.dtype.name,
)
def test_casts_to_text_and_back(x):
    g = Graph()
    text = g.Cast(g.input("x", x.shape, x.dtype), to=TensorProto.STRING)
    agrees(g, [text, g.CastLike(text, x)], x)


def identity(**options):
    g = Graph()
    return rabbet.load(g.build(g.Identity(g.input("x", ["n"], object), outputs=["y"])), **options)


def test_any_form_of_text_comes_back_whole():
    model, texts = identity(), ["a\0", "", "😀\n", "x" * 100_000]
    for given in (
        texts,
        words(*texts),
        np.array(texts, np.dtypes.StringDType()),
        [x.encode() for x in texts],
    ):
        assert model.run({"x": given})["y"].tolist() == texts
    assert model.run({"x": np.array(["é", "bc"])[::-1]})["y"].tolist() == ["bc", "é"]
    [odd] = model.run({"x": [b"\xff"]})["y"]
    assert odd.encode(errors="surrogateescape") == b"\xff"
    assert model.run({"x": []})["y"].shape == (0,)


@pytest.mark.parametrize("bad", [words("a", None), words("a", np.nan), np.zeros(2)])
def test_what_is_not_text_is_refused(bad):
    with pytest.raises(rabbet.Error, match="'x' must hold strings, but holds"):
        identity().run({"x": bad})


def test_no_string_outlives_its_run():
    """All of them together would pass the limit many times."""
    model = identity(limits={"tensor_bytes": 100_000})
    for run in range(200):
        assert model.run({"x": [f"{run:010000}"]})["y"][0].endswith(str(run))
    with pytest.raises(rabbet.Error, match="strings of one run .* tensor_bytes"):
        model.run({"x": [f"{run:010000}" for run in range(200)]})


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*c", "(.*a){25}b"])
def test_no_pattern_backtracks(pattern):
    g = Graph()
    x = g.input("x", [1], object)
    tokens = g.Tokenizer(
        x, domain="com.microsoft", mark=0, mincharnum=1, pad_value="", tokenexp=pattern
    )
    model = rabbet.load(g.build(g.RegexFullMatch(x, pattern=pattern), g.Size(tokens)))
    matches, count = model.run({"x": ["a" * 200_000]}).values()
    assert (matches.tolist(), count) == ([False], 0)


@pytest.mark.parametrize("rule", [{"tokenexp": "a*b|a"}, {"separators": ["a*b|a"]}])
def test_a_pattern_that_rereads_the_text_for_each_token_fails(rule):
    g = Graph()
    x = g.input("x", [1], object)
    tokens = g.Tokenizer(x, domain="com.microsoft", mark=0, mincharnum=1, pad_value="", **rule)
    model = rabbet.load(g.build(tokens))
    model.run({"x": ["ab " * 300_000]})
    with pytest.raises(rabbet.Error, match="reads the text again for each token"):
        model.run({"x": ["a" * 500_000]})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.RegexFullMatch(x, pattern=r"(a)\1"), "pattern .* is not valid"),
        (lambda g, x: g.Cast(x, to=TensorProto.FLOAT), "'12 apples' is not a number"),
        (lambda g, x: g.Add(x, x), "does not apply to strings"),
        (lambda g, x: g.ArgMax(x), "does not apply to strings"),
        (lambda g, x: g.StringConcat(x, [1]), "expected string, found int64"),
        (lambda g, x: g.StringNormalizer(x, locale="tr_TR"), "locale 'tr_TR'"),
    ],
)
def test_what_has_no_meaning_is_refused(build, message):
    g = Graph()
    source = g.build(build(g, g.input("x", [1], object)))
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(source).run({"x": ["12 apples"]})


def test_an_operator_of_your_own_takes_and_gives_strings():
    g = Graph()
    y = g.Reverse(g.input("x", [2], object), domain="mine")
    reverse = rabbet.Operator(lambda x: x, lambda x: words(*(text[::-1] for text in x)))
    model = rabbet.load(
        g.build(g.StringConcat(y, words("!"), outputs=["y"])), operators={"mine.Reverse": reverse}
    )
    assert model.run({"x": ["ab", "éa"]})["y"].tolist() == ["ba!", "aé!"]


@pytest.mark.parametrize("dtype", [np.complex64, object])
def test_an_initializer_counts_only_if_it_is_read(dtype):
    g = Graph()
    odd, x = g.constant(np.array(["1"], dtype)), g.input("x", [1])
    model = load_from_string(g.build(g.Neg(x, outputs=["y"])))
    model.graph.initializer[0].dims[0] = 2
    assert rabbet.load(model.SerializeToString()).run({"x": [1]})["y"] == -1
    model.graph.node[0].input[0] = odd
    with pytest.raises(rabbet.Error, match=f"tensor '{odd}'"):
        rabbet.load(model.SerializeToString())
