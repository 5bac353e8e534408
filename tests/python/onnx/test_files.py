"""ONNX files as people save them, and files that are wrong."""

import numpy as np
import onnx
import pytest
import rabbet
from onnx import TensorProto, helper, numpy_helper
from support.arrays import assert_same, random_array
from support.onnx_builder import Graph, ort_run

FEEDS = {"x": random_array((2, 64))}


def layers():
    g = Graph()
    hidden = g.Relu(g.MatMul(g.input("x", [2, 64]), g.weight(64, 32), name="first"))
    return onnx.load_from_string(g.build(g.Add(hidden, g.weight(32), outputs=["y"])))


def run(model, feeds=FEEDS):
    return rabbet.load(model.SerializeToString()).run(feeds)


@pytest.fixture(scope="module")
def expected():
    return ort_run(layers().SerializeToString(), FEEDS)


def saved_apart(folder):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(layers(), path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def point_at(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data(tmp_path, expected, monkeypatch):
    assert_same(rabbet.load(saved_apart(tmp_path)).run(FEEDS), expected)
    monkeypatch.chdir(tmp_path)
    assert_same(rabbet.load("model.onnx").run(FEEDS), expected)


def test_external_data_beyond_four_gigabytes_and_not_aligned(tmp_path, expected):
    path, offset = saved_apart(tmp_path), 2**32 + 1
    with open(tmp_path / "sparse", "wb") as file:
        file.seek(offset)
        file.write(layers().graph.initializer[0].raw_data)
    point_at(path, location="sparse", offset=str(offset))
    assert_same(rabbet.load(path).run(FEEDS), expected)


def test_the_symbolic_links_of_the_hub_cache(tmp_path, expected):
    blobs, snapshot = saved_apart(tmp_path / "blobs").parent, tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, blob in [("model.onnx", "0a1"), ("weights", "0b2")]:
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    assert_same(rabbet.load(snapshot / "model.onnx").run(FEEDS), expected)


@pytest.mark.parametrize("location", ["../other/weights", "{}/other/weights", "link", ""])
def test_external_data_stays_under_the_folder(tmp_path, location):
    saved_apart(tmp_path / "other")
    path = saved_apart(tmp_path / "own")
    (path.parent / "link").symlink_to("../other/weights")
    point_at(path, location=location.format(tmp_path))
    with pytest.raises(rabbet.Error, match="not a file under the model's folder"):
        rabbet.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "cannot open its external data .*absent"),
        ({"offset": "9000"}, "8192 bytes at offset 9000 of 'weights'"),
        ({"offset": str(2**64 - 8)}, "at offset 18446744073709551608"),
        ({"offset": "-1"}, "offset .* not '-1'"),
        ({"length": "12"}, r"float32\[64,32\] takes 8192 bytes, but the file gives 12"),
    ],
)
def test_wrong_external_data_is_named(tmp_path, entries, message):
    point_at(path := saved_apart(tmp_path), **entries)
    with pytest.raises(rabbet.Error, match=f"tensor 'c0': .*{message}"):
        rabbet.load(path)


def test_bytes_have_no_access_to_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rabbet.Error, match="'weights', so load the model by path"):
        rabbet.load(saved_apart(tmp_path).read_bytes())


@pytest.mark.parametrize("size", [5, 301])
@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("code", sorted(set(range(1, 27)) - {8, 14, 15}))
def test_every_type_in_both_encodings(code, raw, size):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    values = np.resize([1, 0, 1, 1, -2 if dtype.name.startswith("int") else 1], size).astype(dtype)
    g = Graph()
    tensor = numpy_helper.from_array(values, "c")
    g.constants.append(tensor if raw else helper.make_tensor("c", code, [size], values))
    found = rabbet.load(g.build("c")).run({})["c"]
    stored = numpy_helper.to_array(g.constants[0])
    assert (found.dtype, found.tobytes()) == (dtype, stored.tobytes())


def test_sparse_initializers():
    model = layers()
    dense = numpy_helper.to_array(model.graph.initializer.pop(0)).clip(0)
    values = numpy_helper.from_array(dense[dense > 0], "c0")
    indices = numpy_helper.from_array(np.argwhere(dense))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, dense.shape))
    assert_same(run(model), ort_run(model.SerializeToString(), FEEDS))


def test_an_initializer_listed_as_an_input_is_optional(expected):
    model = layers()
    model.graph.input.insert(0, helper.make_tensor_value_info("c1", TensorProto.FLOAT, [32]))
    source, feeds = model.SerializeToString(), FEEDS | {"c1": np.ones(32, np.float32)}
    loaded = rabbet.load(source)
    assert [info.name for info in loaded.inputs] == ["x"]
    assert [info.name for info in loaded.optional_inputs] == ["c1"]
    assert_same(loaded.run(feeds), ort_run(source, feeds))
    assert_same(loaded.run(FEEDS), expected)


def test_nodes_may_be_unsorted_and_unnamed(expected):
    model = layers()
    model.graph.node.reverse()
    for node in model.graph.node:
        node.name, node.domain = "", "ai.onnx"
    assert_same(run(model), expected)
    steps = rabbet.load(model.SerializeToString()).plan()["steps"]
    assert {name for step in steps for name in step["nodes"]} == {"Add_0", "Relu_1", "MatMul_2"}


def test_a_file_that_is_cut_off_anywhere_is_refused():
    source = layers().SerializeToString()
    for size in [*range(1, 200), *range(len(source) - 200, len(source))]:
        with pytest.raises(rabbet.Error, match="cut off"):
            rabbet.load(source[:size])


def test_a_damaged_file_runs_or_is_refused():
    g = Graph()
    y = g.Conv(g.input("x", [1, 2, 5, 5]), g.weight(2, 2, 2, 2), strides=[2, 1], pads=[1] * 4)
    source = g.build(g.Reshape(g.MaxPool(y, kernel_shape=[2, 2]), [0, -1]))
    refused = 0
    for position in range(len(source)):
        for flip in (0x01, 0x80):
            damaged = bytearray(source)
            damaged[position] ^= flip
            try:
                rabbet.load(damaged, threads=1).run(g.feeds())
            except rabbet.Error:
                refused += 1
    assert len(source) // 2 < refused < 2 * len(source)


def add_attribute(model):
    model.graph.node[0].attribute.append(helper.make_attribute("beta", 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (add_attribute, "MatMul.*attribute 'beta' is not supported"),
        (lambda m: setattr(m.graph.node[1], "op_type", "Rely"), "Rely.*not supported"),
        (lambda m: setattr(m.opset_import[0], "version", 99), "opset 99 is newer than"),
        (lambda m: m.graph.node[1].input.append("x"), "Relu.*2 inputs, and at most 1"),
        (lambda m: m.graph.node[0].input.pop(), r"'first' \(MatMul\): input 1 is missing"),
        (lambda m: m.graph.node[0].input.reverse(), r"'first' \(MatMul\).*\[64,32\].*\[2,64\]"),
        (lambda m: m.graph.initializer.pop(0), r"'first' \(MatMul\) reads 'c0', which nothing"),
        (lambda m: m.graph.node[0].input.__setitem__(0, "y"), "depends on itself"),
        (lambda m: m.graph.node[1].output.append("y"), "'y' is defined twice"),
        (lambda m: m.graph.node.pop(), "nothing gives output 'y'"),
        (lambda m: m.graph.initializer[0].dims.append(2**62), "tensor 'c0'"),
        (lambda m: setattr(m.graph.initializer[0], "data_type", 14), "'c0'.*complex numbers"),
    ],
)
def test_the_message_names_the_cause(change, message):
    change(model := layers())
    with pytest.raises(rabbet.Error, match=message):
        run(model)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"auto_pad": "SAME"}, "'auto_pad' is 'SAME', which is not one of NOTSET, VALID"),
        ({"strides": [1, 0]}, "'strides' must be positive, but is 0"),
        ({"pads": [1, 1]}, "'pads' must have 4 entries, but has 2"),
        ({"group": 1.0}, "'group' must hold integers, not floats"),
    ],
)
def test_a_wrong_attribute_is_named(attributes, message):
    g = Graph()
    source = g.build(g.Conv(g.input("x", [1, 1, 3, 3]), g.weight(1, 1, 1, 1), **attributes))
    with pytest.raises(rabbet.Error, match=rf"'Conv_0' \(Conv\): .*{message}"):
        rabbet.load(source).run(g.feeds())
