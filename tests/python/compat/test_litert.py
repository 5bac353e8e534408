"""The same programs on rabbet.compat.litert and on LiteRT."""

import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import interpreter as theirs
from ai_edge_litert.schema_py_generated import BuiltinOperator
from rabbet.compat import litert as ours
from rabbet.compat._tflite_operators import OPERATORS
from support.arrays import assert_same, random_array
from support.tflite_builder import Net, T, node, variable
from support.tflite_cases import f, w
from support.tflite_graphs import accumulate, accumulator, handle, initialised, result
from support.tflite_tables import find, s, table, with_table


def agree(program):
    """Runs `program(module)`, a generator, on both."""
    for found, expected in zip(program(ours), program(theirs), strict=True):
        if isinstance(expected, np.ndarray):
            assert_same(found, expected)
        else:
            np.testing.assert_equal(found, expected)


def failure(call, *arguments, **options):
    with pytest.raises((ValueError, RuntimeError)) as caught:
        call(*arguments, **options)
    return ValueError if issubclass(caught.type, ValueError) else RuntimeError


def step(interpreter, seed=0):
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], random_array(port["shape"], port["dtype"], seed))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def layers():
    first = node("FULLY_CONNECTED", f(1, 3), w(4, 3), None, out=f(1, 4))
    return Net(first, node("TANH", result(first), out=f(1, 4))).bytes()


@pytest.mark.parametrize(
    "name", ["mlperf-kws/kws_ref_model", "micro-wake-word/okay_nabu", "dtln/model_quant_1"]
)
def test_details(models, name):
    def program(module):
        interpreter = module.Interpreter(str(models / f"{name}.tflite"))
        yield interpreter.get_input_details(), interpreter.get_output_details()
        yield interpreter.get_signature_list(), interpreter.num_subgraphs()
        yield [each for each in interpreter.get_tensor_details() if each["dtype"] is not np.object_]

    agree(program)


def test_views_and_copies():
    content = layers()

    def program(module):
        interpreter = module.Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
        x, y = interpreter.tensor(0), interpreter.tensor(3)
        first = step(interpreter)
        x()[0][:] = 1
        interpreter.invoke()
        yield from (first, y().copy(), interpreter.get_tensor(0), interpreter.get_tensor(1))

    agree(program)


def test_preserved_tensors():
    content = layers()

    def program(module):
        interpreter = module.Interpreter(
            model_content=content, experimental_preserve_all_tensors=True
        )
        interpreter.allocate_tensors()
        yield from (step(interpreter), interpreter.get_tensor(2))

    agree(program)


def test_resizing_an_axis_that_the_file_fixes():
    content = layers()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        yield failure(interpreter.resize_tensor_input, 0, [2, 3], strict=True)
        for batch in (2, 5, 1):
            interpreter.resize_tensor_input(0, [batch, 3])
            interpreter.allocate_tensors()
            yield interpreter.get_input_details(), interpreter.get_output_details()
            yield step(interpreter)

    agree(program)


def test_strings():
    made = table()
    swap = node("GATHER", s(2), [1, 0], out=s(2))
    repeat = node("TILE", result(swap), [2], out=s(4))
    found = find(made, result(repeat))
    entries = {"keys": ["a", "né"], "values": np.int64([3, 4])}
    net = with_table(made, swap, repeat, found, outputs=[result(repeat), result(found)], **entries)
    content = net.signature("s", 0, "x", "yz").bytes()

    def program(module):
        interpreter = module.Interpreter(
            model_content=content, experimental_preserve_all_tensors=True
        )
        interpreter.allocate_tensors()
        (x,), outputs = interpreter.get_input_details(), interpreter.get_output_details()
        yield x, outputs[0]
        for wrong in (np.arange(2), np.arange(2).astype(object), np.array([b"a"])):
            yield failure(interpreter.set_tensor, x["index"], wrong)
        for words in ([b"a", b"bcd"], ["né", ""], np.array([b"\xff\0", "a"], object)):
            interpreter.set_tensor(x["index"], np.array(words))
            interpreter.invoke()
            yield from (interpreter.get_tensor(index) for index in (1, 3, 5, 7))
        yield from interpreter.get_signature_runner()(x=np.array(["a", "b", "c"])).values()

    agree(program)


def test_constants_of_strings_and_in_long_buffers():
    words = node("GATHER", [["a", "bc", ""]], [0])
    content = Net(words, node("MUL", f(2), w(3).with_fields(shape=[2]))).bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        yield from (interpreter.get_tensor(0), interpreter.get_tensor(4))

    agree(program)


@pytest.mark.parametrize("x", [f(), f(2), f(2).with_fields(shapeSignature=[-1])])
def test_resizing_to_another_rank(x):
    content = Net(node("NEG", x)).signature("s", 0, "x", "y").bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        yield failure(interpreter.resize_tensor_input, 0, [2, 3], strict=True)
        interpreter.resize_tensor_input(0, [2, 3])
        interpreter.allocate_tensors()
        yield interpreter.get_input_details(), interpreter.get_output_details()
        yield step(interpreter)
        for shape in [(4,), (1, 2, 2), ()]:
            yield interpreter.get_signature_runner()(x=random_array(shape))["y"]

    agree(program)


@pytest.mark.parametrize("good", [0, 1])
def test_a_signature_beside_one_that_cannot_run(good):
    nodes = [node("FlexSave", f(2))]
    nodes.insert(good, node("NEG", f(2)))
    net = Net(nodes[0]).subgraph(nodes[1])
    content = net.signature("good", good, "x", "y").signature("save", 1 - good, "a", "b").bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        yield interpreter.get_signature_list()
        yield interpreter.get_signature_runner("good")(x=random_array(2))["y"]
        yield failure(lambda: interpreter.get_signature_runner("save")(a=random_array(2)))
        if good:
            yield failure(interpreter.invoke)

    agree(program)


def test_reset_all_variables(models):
    contents = (models / "tflm-lstm/trained_lstm.tflite").read_bytes(), accumulator().bytes()

    def program(module):
        for content in contents:
            interpreter = module.Interpreter(model_content=content)
            interpreter.allocate_tensors()
            yield from (step(interpreter), step(interpreter))
            interpreter.reset_all_variables()
            yield step(interpreter)

    agree(program)


def with_both_kinds_of_state():
    """Nodes that add up the input's rows in a resource variable, and feed them to an RNN too."""
    rows = node("SUM", f(1, 3), [0], out=f(3))
    total = accumulate(result(rows))
    row = node("RESHAPE", result(rows), [1, 3], out=f(1, 3))
    rnn = node("RNN", result(row), w(4, 3), w(4, 4), w(4), variable(1, 4), out=f(1, 4))
    once = node("CALL_ONCE", out=[], initSubgraphIndex=1)
    return (once, rows, *total, row, rnn), {"outputs": [result(total[2]), result(rnn)]}


@pytest.mark.parametrize("seed", range(4))
def test_state_through_resizes_resets_and_signatures(seed):
    (first, ports), (second, other_ports) = (with_both_kinds_of_state() for _ in range(2))
    net = initialised(Net(*first, **ports)).subgraph(*second, **other_ports)
    net.signature("a", 0, ["x"], ["total", "h"]).signature("b", 2, ["x"], ["total", "h"])
    content = net.bytes()

    def program(module):
        interpreter, random = module.Interpreter(model_content=content), np.random.default_rng(seed)
        # LiteRT cannot reset before each signature has its tensors.
        actions = ["a", "b", *random.choice(["a", "b", "invoke", "resize", "reset"], 60)]
        for turn, action in enumerate(actions):
            shape = [random.choice([1, 1, 1, 2, 3]), 3]
            if action == "resize":
                interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], shape)
                interpreter.allocate_tensors()
            elif action == "reset":
                interpreter.reset_all_variables()
            elif action == "invoke":
                interpreter.allocate_tensors()
                yield step(interpreter, turn)
                yield interpreter.get_tensor(interpreter.get_output_details()[1]["index"])
            else:
                found = interpreter.get_signature_runner(action)(x=random_array(shape, seed=turn))
                yield from (found["total"], found["h"])

    agree(program)


def large_layer():
    return Net(node("FULLY_CONNECTED", f(1, 512), w(512, 512), None, out=f(1, 512))).bytes()


@pytest.mark.parametrize("change", ["overwritten", "removed"])
def test_an_interpreter_outlives_its_file(tmp_path, change):
    (path := tmp_path / "m.tflite").write_bytes(content := large_layer())
    pair = ours.Interpreter(path), theirs.Interpreter(model_content=content)
    path.write_bytes(b"") if change == "overwritten" else os.remove(path)
    for interpreter in pair:
        interpreter.resize_tensor_input(0, [2, 512])
        interpreter.allocate_tensors()
    assert_same(*map(step, pair))
    if change == "overwritten":
        with pytest.raises(ValueError, match="has been overwritten"):
            pair[0].get_tensor(1)
    else:
        assert_same(*(interpreter.get_tensor(1) for interpreter in pair))


def test_python_holds_no_copy_of_the_weights(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(content := large_layer())
    tracemalloc.start()
    for interpreter in ours.Interpreter(path), ours.Interpreter(model_content=content):
        interpreter.resize_tensor_input(0, [2, 512])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(content) / 4
    assert np.count_nonzero(ours.Interpreter(path)._layouts[0]._content) < 1000


def test_signature_runners():
    total = handle("total")
    read = node("READ_VARIABLE", result(total), out=f(3))
    net = accumulator().subgraph(total, read, node("MUL", result(read), f(1, 3), out=f(1, 3)))
    net.signature("add", 0, ["amount"], ["sum"]).signature("scale", 2, ["by"], ["product"])
    content = net.bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        yield interpreter.get_signature_list(), interpreter._get_full_signature_list()
        yield failure(interpreter.get_signature_runner)
        add, scale = map(interpreter.get_signature_runner, ["add", "scale"])
        yield scale.get_input_details(), scale.get_output_details()
        yield failure(add, other=random_array(3))
        for seed in range(2):
            yield add(amount=random_array(3, seed=seed))["sum"]
            yield scale(by=random_array((1, 3), seed=seed))["product"]

    agree(program)


def test_mistakes_raise_the_same_errors(tmp_path):
    content = layers()

    def program(module):
        yield failure(module.Interpreter)
        yield failure(module.Interpreter, str(tmp_path / "absent.tflite"))
        yield failure(module.Interpreter, model_content=b"not a model at all")
        interpreter = module.Interpreter(model_content=content)
        yield failure(interpreter.invoke)
        yield failure(interpreter.set_tensor, 0, np.zeros((1, 3), np.float32))
        interpreter.allocate_tensors()
        yield failure(interpreter.set_tensor, 0, np.zeros((1, 3)))
        yield failure(interpreter.set_tensor, 0, np.zeros((2, 3), np.float32))
        yield failure(interpreter.get_tensor, 99)

    agree(program)


@pytest.mark.parametrize("kind", [ValueError, OSError])
def test_delegates_are_refused(kind):
    with pytest.raises(kind, match="libedgetpu.so.1"):
        ours.load_delegate("libedgetpu.so.1")


def test_every_public_class_and_function_is_there():
    own = [
        name for name, x in vars(theirs).items() if getattr(x, "__module__", "") == theirs.__name__
    ]
    assert {name for name in own if name[0] != "_"} == set(ours.__all__)


def test_a_shape_may_be_of_floats():
    content = layers()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        interpreter.resize_tensor_input(0, np.ceil([1.5, 3]))
        interpreter.allocate_tensors()
        yield step(interpreter)

    agree(program)


def test_custom_kernels_are_refused():
    assert ours.InterpreterWithCustomOps(model_content=layers()).num_subgraphs() == 1
    with pytest.raises(ValueError, match="custom kernels"):
        ours.InterpreterWithCustomOps(["register"], model_content=layers())


def test_an_impossible_resize_fails_at_allocation():
    content = Net(node("RESHAPE", f(1, 4), [2, 2], out=f(2, 2))).bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        interpreter.resize_tensor_input(0, [3, 4])
        yield failure(interpreter.allocate_tensors)
        yield failure(interpreter.invoke)
        interpreter.resize_tensor_input(0, [4, 1])
        interpreter.allocate_tensors()
        yield step(interpreter)

    agree(program)


def test_a_resize_that_the_right_data_makes_possible():
    content = Net(node("RESHAPE", f(1, 1), T((2,), np.int32), out=f(1, 1))).bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        interpreter.resize_tensor_input(0, [3, 4])
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, random_array((3, 4)))
        interpreter.set_tensor(1, np.int32([2, 6]))
        interpreter.invoke()
        yield interpreter.get_tensor(2)

    agree(program)


def test_bfloat16_ports():
    content = Net(node("CAST", T((2,), ml_dtypes.bfloat16), out=f(2))).bytes()

    def program(module):
        interpreter = module.Interpreter(model_content=content)
        interpreter.allocate_tensors()
        yield from (interpreter.get_input_details(), step(interpreter))

    agree(program)


def test_private_details_that_programs_read():
    content = accumulator().bytes()

    def program(module):
        yield module.Interpreter(model_content=layers())._get_ops_details()
        interpreter = module.Interpreter(model_content=content)
        yield [each["op_name"] for each in interpreter._get_ops_details()]
        yield interpreter._get_tensor_details(interpreter.get_input_details()[0]["index"], 0)

    agree(program)


def test_the_names_of_operators():
    numbers = {name: x for name, x in vars(BuiltinOperator).items() if name[0] != "_"}
    assert sorted(numbers, key=numbers.get) == OPERATORS
