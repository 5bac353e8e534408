"""Strings, sequences, maps and optionals, on rabbet.compat.onnxruntime beside the real one."""

import numpy as np
import onnxruntime as real
import pytest
import rabbet.compat.onnxruntime as ours
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support.arrays import assert_same

FLOAT, INT64, STRING = TensorProto.FLOAT, TensorProto.INT64, TensorProto.STRING
tensor, sequence = helper.make_tensor_type_proto, helper.make_sequence_type_proto
mapping, optional = helper.make_map_type_proto, helper.make_optional_type_proto
X = np.float32([1, 2])


def model(op, given, made, domain="", **attributes):
    node = helper.make_node(op, ["x"], ["y"], domain=domain, **attributes)
    ports = [helper.make_value_info("x", given)], [helper.make_value_info("y", made)]
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "g", *ports)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def identity(kind):
    return model("Identity", kind, kind)


def vectorizer(key, **vocabulary):
    given = mapping(key, tensor(FLOAT, []))
    return model("DictVectorizer", given, tensor(FLOAT, [1, 2]), "ai.onnx.ml", **vocabulary)


def zip_map(key, **labels):
    made = sequence(mapping(key, tensor(FLOAT, [])))
    return model("ZipMap", tensor(FLOAT, ["n", 2]), made, "ai.onnx.ml", **labels)


def objects(*items):
    return np.array(items, object)


def agree(content, program):
    """The text of the results shows their Python types and dtypes too."""
    expected, found = (program(ort, ort.InferenceSession(content)) for ort in (real, ours))
    assert repr(found) == repr(expected)


TEXT = identity(tensor(STRING, None))
SEQUENCE = identity(sequence(tensor(FLOAT, [2])))
OPTIONAL = identity(optional(tensor(FLOAT, ["n"])))
MAKE_TEXT = model("Cast", tensor(INT64, [2]), tensor(STRING, [2]), to=STRING)
MAKE_SEQUENCE = model("SequenceConstruct", tensor(FLOAT, [2]), sequence(tensor(FLOAT, [2])))
MAKE_MAPS = zip_map(STRING, classlabels_strings=["a", "b"])
CASES = {
    "strings": (identity(tensor(STRING, ["n", 1])), objects(["é"], [""])),
    "unicode array": (TEXT, np.array(["a", "bc"])),
    "other objects": (TEXT, objects(None, float("nan"), b"a\xff", 1, 2.5, np.str_("k"))),
    "transposed objects": (TEXT, objects(["a", 1], ["b", 2]).T),
    "one object": (TEXT, np.array(None)),
    "list": (TEXT, [["a", None], [1, 2.5]]),
    "empty list": (TEXT, []),
    "sequence": (SEQUENCE, [X, -X]),
    "sequence of strings": (
        identity(sequence(tensor(STRING, ["n"]))),
        [objects("a", None), np.array(["b"])],
    ),
    "optional": (OPTIONAL, X),
    "empty optional": (OPTIONAL, None),
    "optional strings": (identity(optional(tensor(STRING, [1]))), objects(None)),
    "optional sequence": (identity(optional(sequence(tensor(FLOAT, [2])))), [X]),
    "map of numbers": (vectorizer(INT64, int64_vocabulary=[1, 2]), {2: 0.5}),
    "map of strings": (vectorizer(STRING, string_vocabulary=["a", "b"]), {"a": 0.5}),
    "maps of numbers": (zip_map(INT64, classlabels_int64s=[3, 7]), X[None]),
    "maps of strings": (MAKE_MAPS, X[None]),
}


def ports(session):
    return [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]


@pytest.mark.parametrize("content, x", CASES.values(), ids=CASES)
def test_descriptions_and_results(content, x):
    agree(content, lambda _, session: (ports(session), session.run(None, {"x": x})))


def test_a_pipeline_that_was_trained_on_missing_values():
    table = [["red"], ["None"], ["nan"], ["blue"]]
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(table, list("abca"))
    exported = to_onnx(pipeline, initial_types=[("x", StringTensorType([None, 1]))])
    theirs, mine = (ort.InferenceSession(exported.SerializeToString()) for ort in (real, ours))
    feeds = {"x": objects([None], [np.nan], ["red"])}
    assert ports(mine) == ports(theirs)
    for found, expected in zip(mine.run(None, feeds), theirs.run(None, feeds), strict=True):
        assert_same(found, expected)


def test_numbers_are_not_taken_for_strings(ort):
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        ort.InferenceSession(TEXT).run(None, {"x": X})
    with pytest.raises(RuntimeError, match="string"):
        ort.OrtValue.ortvalue_from_numpy(objects("a"))


def test_an_optional_input_is_not_called_missing(ort):
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.InvalidArgument):
        ort.InferenceSession(OPTIONAL).run(None, {"other": X})


def answers(value):
    """What each method gives, or None where it fails."""
    methods = "data_type element_type has_value is_tensor is_tensor_sequence shape numpy"
    for method in methods.split():
        try:
            yield method, getattr(value, method)()
        except RuntimeError:
            yield method, None


def bound_run(session, value):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return binding


@pytest.mark.parametrize(
    "content, x",
    [(MAKE_TEXT, np.int64([1, 2])), (MAKE_SEQUENCE, X), (MAKE_MAPS, X[None]), (OPTIONAL, X)],
    ids=["strings", "sequence", "maps", "optional"],
)
def test_the_values_that_a_run_makes(content, x):
    def program(ort, session):
        value = ort.OrtValue.ortvalue_from_numpy(x)
        [result] = session.run_with_ort_values(None, {"x": value})
        binding = bound_run(session, value)
        # ONNX Runtime crashes when it copies strings.
        copies = None if content is MAKE_TEXT else binding.copy_outputs_to_cpu()
        return dict(answers(result)), dict(answers(binding.get_outputs()[0])), copies

    agree(content, program)


def test_a_sequence_passes_between_sessions(ort):
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    [made] = ort.InferenceSession(MAKE_SEQUENCE).run_with_ort_values(None, feeds)
    session = ort.InferenceSession(SEQUENCE)
    assert_same(session.run(None, {"x": made})[0], [X])
    assert_same(bound_run(session, made).copy_outputs_to_cpu()[0], [X])


def test_an_empty_optional_as_a_value(ort):
    [value] = ort.InferenceSession(OPTIONAL).run_with_ort_values(None, {})
    assert (value.has_value(), value.is_tensor()) == (False, True)
