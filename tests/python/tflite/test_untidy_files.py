"""Files with parts that nobody uses, or that say more than one thing."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.nnpackages import package
from support.tflite_builder import LiteRT, Net, T, assert_as_litert, node, variable
from support.tflite_cases import f, w

BAD_TENSORS = [
    ({"type": 14}, "type VARIANT is not supported"),
    ({"type": 99}, "type 99 is not understood"),
    ({"buffer": 77}, "buffer index 77"),
    ({"shape": [9]}, "its buffer has 8"),
    ({"shape": [-4], "isVariable": True}, "negative"),
    ({"type": 5}, "its buffer"),
]
X = {"x": np.float32([1, -2])}


def bad_nodes(index):
    """Each as the only node of subgraph `index`."""
    for fields, message in BAD_TENSORS:
        yield node("ADD", f(2), T((2,), data=X["x"]).with_fields(**fields)), message
    yield node("FlexSave", f(2)), "Flex"
    yield node("NEG", f(2).with_fields(type=14)), "VARIANT"
    yield node("NEG", T((2,), np.complex64)), "complex"
    yield node("WHILE", f(2), condSubgraphIndex=index, bodySubgraphIndex=index), "calls itself"
    yield node("WHILE", f(2), condSubgraphIndex=9), "subgraph index 9"
    yield node("CALL_ONCE", f(2), initSubgraphIndex=1 - index), "takes 1 inputs"


@pytest.mark.parametrize(("bad", "message"), list(bad_nodes(1)))
def test_a_signature_fails_only_when_it_is_entered(bad, message):
    net = Net(node("NEG", f(2))).subgraph(bad)
    model = rabbet.load(net.signature("good", 0, "x", "y").signature("bad", 1, "x", "y").bytes())
    assert_same(model.run(X), {"g0t1": -X["x"]})
    with pytest.raises(rabbet.Error, match=message):
        model.signature("bad")


@pytest.mark.parametrize(("bad", "message"), list(bad_nodes(0)))
def test_the_first_subgraph_may_be_the_unused_one(bad, message):
    net = Net(bad).subgraph(node("NEG", f(2)))
    content = net.signature("bad", 0, "x", "y").signature("good", 1, "x", "y").bytes()
    assert_same(rabbet.load(content, signature="good").run(X), {"g1t1": -X["x"]})
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(content)


@pytest.mark.parametrize(("bad", "message"), list(bad_nodes(1))[:8])
def test_a_subgraph_that_is_called_counts_as_used(bad, message):
    branch = node("IF", T((), bool), f(2), out=f(2), thenSubgraphIndex=1, elseSubgraphIndex=1)
    with pytest.raises(rabbet.Error, match=message):
        rabbet.load(Net(branch).subgraph(bad).bytes())


@pytest.mark.parametrize("fields", [fields for fields, _ in BAD_TENSORS])
def test_a_tensor_that_nothing_reads(fields):
    net = Net(node("RNN", f(1, 3), w(4, 3), w(4, 4), w(4), variable(1, 4), out=f(1, 4)))
    oracle = LiteRT(net.bytes())
    net.model.subgraphs[0].tensors.append(net._tensor(T((2,), data=X["x"], fields=fields), "idle"))
    model = rabbet.load(net.bytes())
    for seed in range(2):
        assert_same(model.run(net.feeds(seed)), oracle.run(net.feeds(seed)))


def test_a_signature_that_names_nothing():
    net = Net(node("NEG", f(2))).signature("good", 0, "x", "y").signature("bad", 0, "x", "y")
    net.model.signatureDefs[1].subgraphIndex = 5
    model = rabbet.load(net.bytes())
    assert_same(model.run(X), {"g0t1": -X["x"]})
    with pytest.raises(rabbet.Error, match="subgraph index 5"):
        model.signature("bad")


def test_an_input_of_unknown_rank(tmp_path):
    net = Net(node("NEG", f()))
    for model in (rabbet.load(net.bytes()), rabbet.load(package(tmp_path, [net], {}))):
        assert model.inputs[0].shape == ()
        assert model.plan()["steps"]
        for shape in [(), (3,), (2, 1, 4), ()]:
            feeds = {"g0t0": random_array(shape)}
            assert_same(model.run(feeds), LiteRT(net.bytes()).run(feeds))


def test_a_declared_scalar_takes_no_vector():
    model = rabbet.load(Net(node("NEG", f().with_fields(hasRank=True))).bytes())
    with pytest.raises(rabbet.Error, match=r"expected float32\[\], found float32\[2\]"):
        model.run({"g0t0": X["x"]})


def test_a_stale_shape_signature():
    net = Net(node("NEG", f(2, 3).with_fields(shapeSignature=[-1, 7])))
    assert rabbet.load(net.bytes()).inputs[0].shape == (None, 3)
    assert_as_litert(net)


def test_a_buffer_that_is_longer_than_its_tensor():
    assert_as_litert(Net(node("MUL", f(50), w(53).with_fields(shape=[50]))))
    table = T((4, 6), np.int8, 0.5, data=random_array(15, np.int8)).with_fields(type=17)
    assert_as_litert(Net(node("DEQUANTIZE", table, out=f())), kernels="optimized")
