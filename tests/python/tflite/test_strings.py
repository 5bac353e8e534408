"""Strings and hash tables, against LiteRT."""

import numpy as np
import pytest
import rabbet
from support.backends import on_the_host
from support.nnpackages import package
from support.tflite_builder import WORDS, Net, T, assert_as_litert, constant, given, node, variable
from support.tflite_cases import b, i, typed
from support.tflite_graphs import handle, result
from support.tflite_tables import INT64, STRING, find, s, table, with_table

NODES = [
    node("GATHER", s(5), i(2, 9, low=0, high=5)),
    node("GATHER", constant(WORDS), i(30, low=0, high=len(WORDS))),
    node("GATHER_ND", s(3, 4, 2), i(6, 2, low=0, high=3)),
    node("RESHAPE", s(2, 3), [3, -1]),
    node("EXPAND_DIMS", s(2, 3), 1),
    node("SQUEEZE", s(1, 3, 1), squeezeDims=[2]),
    node("EQUAL", s(9, 8), s(8), out=b()),
    node("EQUAL", s(9, 1), constant(WORDS), out=b()),
    node("NOT_EQUAL", s(40), "ab", out=b()),
    node("TILE", s(2, 3), [2, 3]),
    node("SLICE", s(4, 5), [1, 2], [2, -1]),
    node("SLICE", s(4, 5), i(2, low=0, high=3), [2, 2]),
    node("STRIDED_SLICE", s(4, 5), [3, 0], [0, 5], [-1, 2]),
    node("FILL", given([2, 3]), s(), out=s()),
    node("FILL", [2, 3], "né", out=s()),
    node("SHAPE", s(2, 3), out=typed(np.int32), outType=2),
    node("RANK", s(2, 3), out=typed(np.int32)),
    node(
        "HASHTABLE_LOOKUP", i(20, low=0, high=6), [1, 3, 4], s(3), out=[s(20), T((20,), np.uint8)]
    ),
]
NUMBERS = np.arange(len(WORDS), dtype=np.int64) * 3 - 4


@on_the_host
@pytest.mark.parametrize("made", NODES, ids=lambda made: made[0])
def test_operator(made, backend):
    assert_as_litert(Net(made), backend, "optimized")


def test_a_branch_that_a_string_decides():
    x, rows = s(1), s(3)
    same = node("EQUAL", x, ["a"], out=b(1))
    net = Net(
        same, node("IF", result(same), rows, out=s(3), thenSubgraphIndex=1, elseSubgraphIndex=2)
    )
    net.subgraph(node("TILE", s(3), [2])).subgraph(node("GATHER", s(3), [2, 0]))
    assert {net.feeds(seed)["g0t0"][0] == "a" for seed in range(20)} == {False, True}
    assert_as_litert(net, kernels="optimized", runs=20)


@on_the_host
def test_a_loop_carries_strings_and_a_table(backend):
    """Each turn rotates the words, and adds what the table has for them."""

    def variables():
        return [T((1,), np.int32), s(3), T((3,), np.int64), result(table())]

    (_, x, total, _), ends, made = variables(), variables(), table()
    loop = node(
        "WHILE",
        i(1, low=0, high=4),
        x,
        total,
        result(made),
        out=ends,
        condSubgraphIndex=2,
        bodySubgraphIndex=3,
    )
    net = with_table(made, loop, outputs=ends[:3], keys=WORDS, values=NUMBERS)
    inputs = variables()
    net.subgraph(node("LESS", inputs[0], [14], out=b(1)), inputs=inputs)
    count, x, total, resource = inputs = variables()
    found = node("HASHTABLE_FIND", resource, x, np.int64(0), out=T((3,), np.int64))
    steps = [
        node("ADD", count, [1], out=T((1,), np.int32)),
        node("GATHER", x, [1, 2, 0], out=s(3)),
        node("ADD", total, result(found), out=T((3,), np.int64)),
    ]
    net.subgraph(found, *steps, inputs=inputs, outputs=[*map(result, steps), resource])
    assert_as_litert(net, backend, "optimized", runs=4)


@on_the_host
@pytest.mark.parametrize(
    ("keys", "values", "x", "default"),
    [
        (WORDS[1:], NUMBERS[1:], s(5, 8), np.int64(-1)),
        (WORDS[[1, 2, 1, 5]], NUMBERS[:4], s(40), T((40,), np.int64)),
        (WORDS[:0], NUMBERS[:0], s(4), np.int64([7])),
        (NUMBERS, WORDS, i(60, dtype=np.int64), "none"),
        (NUMBERS[[0, 1, 0]], WORDS[1:4], i(60, dtype=np.int64), s(1)),
    ],
)
def test_a_table(keys, values, x, default, backend):
    made = table(*((STRING, INT64) if keys.dtype == object else (INT64, STRING)))
    found = node("HASHTABLE_FIND", result(made), x, default, out=typed(values.dtype))
    size = node("HASHTABLE_SIZE", result(made), out=T((1,), np.int64))
    net = with_table(
        made, found, size, outputs=[result(found), result(size)], keys=keys, values=values
    )
    assert_as_litert(net, backend, "optimized")


def imported(made, keys=WORDS, values=NUMBERS):
    return node("HASHTABLE_IMPORT", result(made), keys, values, out=[])


def test_two_tables_filled_in_the_main_subgraph_where_the_first_import_counts():
    there, back = table(), table(INT64, STRING, number=-5)
    imports = (
        imported(there),
        imported(there, values=-NUMBERS),
        imported(back, NUMBERS, WORDS[::-1]),
    )
    numbers = find(there, s(30))
    words = node("HASHTABLE_FIND", result(back), result(numbers), "?", out=s())
    assert_as_litert(Net(there, back, *imports, numbers, words), kernels="optimized")


def test_strings_pass_between_the_models_of_a_package(tmp_path):
    nets = [
        Net(node("GATHER", ["no", "yes"], i(2), out=s(2))),
        Net(node("EQUAL", s(2), "yes", out=b())),
    ]
    ends = {"pkg-inputs": ["0:0:0"], "pkg-outputs": ["1:0:0", "0:0:0"]}
    ends["model-connect"] = [{"from": "0:0:0", "to": ["1:0:0"]}]
    found = rabbet.load(package(tmp_path, nets, ends)).run({"g0t1": np.int32([1, 0])})
    assert [y.tolist() for y in found.values()] == [[True, False], ["yes", "no"]]


def refused_nets():
    made, resource = table(), handle("v")
    words = find(made, s(2))
    for keys, values, message in [
        (s(7), NUMBERS, "keys and values must be constants"),
        (WORDS, NUMBERS[1:], r"string\[7\] and values of int64\[6\] must have one shape"),
        (NUMBERS, WORDS, "the table's types"),
    ]:
        yield Net(made, imported(made, keys, values), words), message
    yield Net(made, words), "nothing is imported"
    yield Net(made, imported(made), find(made, i(2))), r"keys of string, but is given int32\[2\]"
    other = imported(made, values=-NUMBERS)
    yield with_table(made, other, words, keys=WORDS, values=NUMBERS), "imports other entries"
    yield Net(resource, find(resource, s(2))), "hash table index -1"
    yield Net(made, node("READ_VARIABLE", result(made), out=T())), "variable index -1"
    assign = node("ASSIGN_VARIABLE", result(resource), s(2), out=[])
    yield Net(resource, assign, node("NEG", T())), "a variable cannot hold strings"
    yield Net(node("RESHAPE", variable(2, dtype=object), [2])), "a variable cannot hold strings"
    yield Net(node("ADD", s(2), s(2))), "ADD.*string"
    yield Net(node("LESS", s(2), s(2), out=b())), "LESS.*string"
    yield Net(node("CAST", i(2), out=s())), "CAST.*string"


@pytest.mark.parametrize(("net", "message"), list(refused_nets()))
def test_what_cannot_run_is_named(net, message):
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(net.bytes()).run(net.feeds())


def with_buffer(words, characters=b"abc"):
    net = Net(node("GATHER", ["a", "bc"], given([1, 0])))
    net.model.buffers[1].data = np.frombuffer(np.int32(words).tobytes() + characters, np.uint8)
    return net


def test_a_buffer_with_more_strings_than_its_tensor():
    assert_as_litert(with_buffer([3, 20, 21, 22, 23]), kernels="optimized")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], r"gives 0 strings for string\[2\]"),
        ([1, 12, 15], "gives 1 strings"),
        ([-2, 16, 17, 19], "gives -2 strings"),
        ([2, 16], "11 bytes is too short for 2 strings"),
        ([2**31 - 1, 16, 17, 19], "too short for 2147483647 strings"),
        ([2, 16, 17, 20], "string 1 lies from byte 17 to 20, .* from 16 to 19"),
        ([2, 16, 18, 17], "string 1 lies from byte 18 to 17"),
        ([2, -1, 17, 19], "string 0 lies from byte -1"),
    ],
)
def test_a_damaged_buffer(words, message):
    with pytest.raises(rabbet.Error, match=f"tensor 'g0t0': .*{message}") as caught:
        rabbet.load(with_buffer(words).bytes())
    assert caught.value.kind == "model"


def test_any_changed_byte_gives_a_result_or_an_error():
    made = table()
    net = with_table(made, find(made, s(9)), keys=WORDS[:6], values=NUMBERS[:6])
    content, feeds, errors = net.bytes(), net.feeds(), 0
    for at in range(len(content)):
        changed = bytearray(content)
        changed[at] ^= 0x84
        try:
            rabbet.load(changed, "reference").run(feeds)
        except rabbet.Error:
            errors += 1
    assert len(content) / 4 < errors < len(content)
