"""Small TFLite and circle models for tests, and LiteRT's answers to them."""

import zlib
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import flatbuffers
import numpy as np
import rabbet
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from circle_schema import v0_10

from support.arrays import assert_same, random_array

# Circle's schema has a module for each class; this lays it out as TFLite's.
circle = SimpleNamespace()
for module in vars(v0_10.circle).values():
    vars(circle).update(
        {k: v for k, v in getattr(module, "__dict__", {}).items() if k[0].isupper()}
    )


# Where the options' class is not named after the operator.
OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "SUM MEAN REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}

# What random tensors of strings hold. Their dtype is object.
WORDS = np.array(["", "a", "ab", "a\0", "né", "\udcff", "long " * 20], object)


@dataclass(eq=False)
class T:
    """A tensor. One with data is a constant; any other is an input unless a node writes it."""

    shape: tuple = ()
    dtype: object = np.float32
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: object = None
    draw: object = None  # From a random array to the values that this input may take.
    fields: dict = field(default_factory=dict)  # Set on the schema's tensor, last.

    def random(self, seed):
        if np.dtype(self.dtype).kind == "O":
            return np.array(WORDS[random_array(self.shape, np.uint8, seed) % len(WORDS)], object)
        array = random_array(self.shape, self.dtype, seed)
        return np.asarray(self.draw(array)).astype(self.dtype) if self.draw else array

    def constant(self, seed=0):
        return replace(self, data=self.random([seed, zlib.crc32(repr(self.shape).encode())]))

    def with_fields(self, **fields):
        return replace(self, fields=self.fields | fields)


def constant(value, dtype=None):
    """Python numbers become int32 or float32, and text becomes objects."""
    array = np.asarray(value, dtype)
    if dtype is None and not hasattr(value, "dtype"):
        array = array.astype(
            {"i": np.int32, "f": np.float32, "b": bool, "U": object}[array.dtype.kind]
        )
    return T(array.shape, array.dtype, data=array)


def given(value, dtype=None):
    """An input that always has this value."""
    tensor = constant(value, dtype)
    return replace(tensor, data=None, draw=lambda _: tensor.data)


def variable(*shape, **more):
    return T(shape, **more).with_fields(isVariable=True)


def node(op, *operands, out=None, **options):
    """An operand that is no T becomes a constant, and None leaves it out.

    `out` is one T or a list; by default it is typed as the first operand. `custom` holds a custom
    operator's bytes, and `intermediates` a list of T. Other arguments are the schema's options.
    """
    operands = [x if x is None or isinstance(x, T) else constant(x) for x in operands]
    if out is None:
        out = T((), operands[0].dtype, operands[0].scale, operands[0].zero)
    return op, operands, out if isinstance(out, list) else [out], options


class Net:
    """A model of one or more subgraphs. Tensors are named after their subgraph and position."""

    def __init__(self, *nodes, inputs=None, outputs=None, schema=tflite):
        self.schema, self.inputs = schema, []
        self.model = schema.ModelT()
        self.model.version = 3 if schema is tflite else 0
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.model.buffers, self.model.signatureDefs = [schema.BufferT()], []
        self.subgraph(*nodes, inputs=inputs, outputs=outputs)

    def subgraph(self, *nodes, inputs=None, outputs=None):
        """By default it takes what no node writes, and gives what the last node writes."""
        graph, tensors = self.schema.SubGraphT(), []
        graph.tensors = []

        def index(tensor):
            if tensor is not None and tensor not in tensors:
                name = f"g{len(self.model.subgraphs)}t{len(tensors)}"
                graph.tensors.append(self._tensor(tensor, name))
                tensors.append(tensor)
            return -1 if tensor is None else tensors.index(tensor)

        graph.operators = [self._operator(index, *each) for each in nodes]
        if inputs is None:
            read = [x for each in nodes for x in each[1]]
            written = [x for each in nodes for x in each[2]]
            inputs = [x for x in tensors if x in read and x not in written and x.data is None]
            inputs = [x for x in inputs if not x.fields.get("isVariable")]
        graph.inputs = [index(x) for x in inputs]
        graph.outputs = [index(x) for x in (nodes[-1][2] if outputs is None else outputs)]
        self.inputs.append({graph.tensors[index(x)].name: x for x in inputs})
        self.model.subgraphs.append(graph)
        return self

    def signature(self, key, subgraph, inputs, outputs):
        """Names the subgraph's inputs and outputs, in order."""
        graph, entry = self.model.subgraphs[subgraph], self.schema.SignatureDefT()

        def named(names, tensors):
            maps = [self.schema.TensorMapT() for _ in names]
            for each, name, tensor in zip(maps, names, tensors, strict=True):
                each.name, each.tensorIndex = name, tensor
            return maps

        entry.signatureKey, entry.subgraphIndex = key, subgraph
        entry.inputs, entry.outputs = named(inputs, graph.inputs), named(outputs, graph.outputs)
        self.model.signatureDefs.append(entry)
        return self

    def feeds(self, seed=0, subgraph=0):
        inputs = self.inputs[subgraph].items()
        return {name: x.random([seed, place]) for place, (name, x) in enumerate(inputs)}

    def bytes(self):
        return pack(self.model, b"TFL3" if self.schema is tflite else b"CIR0")

    def _tensor(self, tensor, name):
        made = self.schema.TensorT()
        made.name, made.shape = name, list(tensor.shape)
        is_text = np.dtype(tensor.dtype).kind == "O"
        made.type = getattr(
            self.schema.TensorType, "STRING" if is_text else np.dtype(tensor.dtype).name.upper()
        )
        if tensor.scale is not None:
            made.quantization = parameters = self.schema.QuantizationParametersT()
            parameters.scale = np.ravel(tensor.scale).tolist()
            parameters.zeroPoint = np.broadcast_to(tensor.zero, len(parameters.scale)).tolist()
            parameters.quantizedDimension = tensor.axis
        if tensor.data is not None:
            made.buffer = len(self.model.buffers)
            self.model.buffers.append(self.schema.BufferT())
            data = string_buffer(tensor.data) if is_text else tensor.data.tobytes()
            self.model.buffers[-1].data = np.frombuffer(data, np.uint8)
        vars(made).update(tensor.fields)
        return made

    def _operator(self, index, op, operands, results, options):
        made, code, options = self.schema.OperatorT(), self.schema.OperatorCodeT(), dict(options)
        code.builtinCode = getattr(self.schema.BuiltinOperator, op, 32)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = options.pop("version", 1)
        made.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        made.inputs, made.outputs = [index(x) for x in operands], [index(x) for x in results]
        made.intermediates = [index(x) for x in options.pop("intermediates", [])]
        if code.builtinCode == 32:
            code.customCode, made.customOptions = op, list(options.pop("custom", b""))
            return made
        stem = next((key for key, ops in OPTIONS.items() if op in ops.split()), op)
        wanted = stem.replace("_", "").lower() + "options"
        for suffix in ("", "2"):
            for name, tag in vars(getattr(self.schema, f"BuiltinOptions{suffix}")).items():
                if name.lower() == wanted:
                    table = getattr(self.schema, f"{name}T")()
                    assert set(options) <= set(vars(table))
                    vars(table).update(options)
                    setattr(made, f"builtinOptions{suffix}Type", tag)
                    setattr(made, f"builtinOptions{suffix}", table)
                    return made
        assert not options
        return made


def _each(function, array):
    return np.array([function(x) for x in array.flat], object).reshape(array.shape)


def encoded(array):
    """Strings as LiteRT has them. Numbers stay as they are."""
    return (
        _each(lambda x: x.encode(errors="surrogateescape"), array)
        if array.dtype == object
        else array
    )


def decoded(array):
    return (
        _each(lambda x: x.decode(errors="surrogateescape"), array)
        if array.dtype == object
        else array
    )


def string_buffer(array):
    texts = encoded(array).ravel()
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.int32([len(texts), *offsets]).tobytes() + b"".join(texts)


def pack(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


class LiteRT:
    """LiteRT with its reference kernels, or another set, behind rabbet's `run`."""

    KERNELS = {
        "reference": OpResolverType.BUILTIN_REF,
        "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        "xnnpack": OpResolverType.AUTO,
    }

    def __init__(self, content, kernels="reference"):
        self.interpreter = Interpreter(
            model_content=content,
            num_threads=1,
            experimental_op_resolver_type=self.KERNELS[kernels],
        )
        self.interpreter.allocate_tensors()

    def run(self, feeds):
        interpreter = self.interpreter
        for port in interpreter.get_input_details():
            if feeds[port["name"]].shape != tuple(port["shape"]):
                interpreter.resize_tensor_input(port["index"], feeds[port["name"]].shape)
                interpreter.allocate_tensors()
        for port in interpreter.get_input_details():
            x = encoded(feeds[port["name"]])
            # Of an object with no axes, LiteRT would take the address for the string.
            is_one_string = x.dtype == object and x.ndim == 0
            interpreter.set_tensor(port["index"], x.astype(bytes) if is_one_string else x)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        return {port["name"]: decoded(interpreter.get_tensor(port["index"])) for port in outputs}


def assert_as_litert(net, backend="cpu", kernels="reference", runs=2, steps=0):
    """Runs both on changing data, so that state carries over from run to run."""
    content = net.bytes()
    ours, theirs = rabbet.load(content, backend=backend, threads=1), LiteRT(content, kernels)
    for seed in range(runs):
        feeds = net.feeds(seed)
        assert_same(ours.run(feeds), theirs.run(feeds), steps=steps)
