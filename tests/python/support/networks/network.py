"""PyTorch's layers with seeded weights, in the forms that its two ONNX exporters give them."""

import numpy as np
from onnx import numpy_helper

from support.onnx_builder import Graph, ort_run

OPSETS = {"dynamo": 20, "script": 17}
# The mean of a calibrated channel, in deviations. At 0 a deep network magnifies rounding more.
CHANNEL_MEAN = 0.5
# A map of fewer pixels has no statistics to speak of.
FEWEST_PIXELS = 16
HEAD_WIDTH = 64
TO_THE_END = np.iinfo(np.int64).max


def channel_moments(maps):
    axes = (0, *range(2, maps.ndim))
    return maps.mean(axes), maps.var(axes)


class Network(Graph):
    """A graph that runs each new node on an example, so that layers know shapes and statistics."""

    def __init__(self, exporter, seed):
        super().__init__(OPSETS[exporter])
        self.is_script = exporter == "script"
        self.random = np.random.default_rng(seed)
        self.examples = {}

    def input(self, name, shape, example=None):
        self.examples[name] = self.draw(*shape) if example is None else example
        return super().input(name, shape, self.examples[name].dtype)

    def constant(self, value, dtype=None):
        name = super().constant(value, dtype)
        self.examples[name] = numpy_helper.to_array(self.constants[-1])
        return name

    def literal(self, value):
        """The TorchScript exporter writes numbers of the program as nodes, unlike weights."""
        if isinstance(value, np.ndarray) or not self.is_script:
            return self.constant(value)
        array = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else None)
        return self.Constant(value=numpy_helper.from_array(array))

    def node(self, op, *operands, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.literal(x) for x in operands]
        result = super().node(op, *names, outputs=outputs, **attributes)
        arrays = self.run(op, [self.examples[name] for name in names], outputs, **attributes)
        self.examples.update(zip(self.nodes[-1].output, arrays, strict=True))
        return result

    def run(self, op, arrays, outputs=1, **attributes):
        alone = Graph(self.opsets[""])
        feeds = {alone.input(f"x{i}", x.shape, x.dtype): x for i, x in enumerate(arrays)}
        alone.node(op, *feeds, outputs=outputs, **attributes)
        return list(ort_run(alone.build(*alone.nodes[0].output), feeds).values())

    def finish(self, outputs):
        """The model's bytes. `outputs` maps the name of each output to its value."""
        names = {value: name for name, value in outputs.items()}
        for node in self.nodes:
            node.input[:] = [names.get(value, value) for value in node.input]
            node.output[:] = [names.get(value, value) for value in node.output]
        return self.build(*outputs)

    def shape(self, x):
        return self.examples[x].shape

    def channels(self, x):
        return self.shape(x)[1]

    def draw(self, *shape, mean=0.0, deviation=1.0):
        """Uniform numbers, which are the quickest to draw. Those in [0, 1) have variance 1 / 12."""
        return (self.random.random(shape, np.float32) - 0.5) * (deviation * 12**0.5) + mean

    def matrix(self, rows, columns):
        return self.draw(rows, columns, deviation=rows**-0.5)

    def bias(self, width):
        return self.draw(width, deviation=0.1)

    def scale(self, *shape):
        return self.draw(*shape, mean=1, deviation=0.2)

    def conv(self, x, width, kernel=1, stride=1, group=1, pad=None, bias=True):
        """With a batch norm folded in: else a deep network gives one answer whatever its input."""
        _, channels, *sides = self.shape(x)
        window = [kernel] * len(sides)
        pads = [kernel // 2 if pad is None else pad] * 2 * len(sides)
        options = dict(kernel_shape=window, strides=[stride] * len(sides), pads=pads, group=group)
        terms = channels // group * kernel ** len(sides)
        filters = self.draw(width, channels // group, *window, deviation=terms**-0.5)
        shift = self.bias(width)
        (y,) = self.run("Conv", [self.examples[x], filters], **options)
        if y[0, 0].size >= FEWEST_PIXELS:
            mean, variance = channel_moments(y)
            gain = 1 / np.sqrt(variance + 1e-5)
            filters.T[:] *= gain
            shift += CHANNEL_MEAN - mean * gain
        return self.Conv(x, filters, *([shift] if bias else []), **options)

    def depthwise(self, x, kernel, stride=1):
        return self.conv(x, self.channels(x), kernel, stride, group=self.channels(x))

    def batch_norm(self, x):
        width, moments = self.channels(x), channel_moments(self.examples[x])
        return self.BatchNormalization(x, self.scale(width), self.bias(width), *moments)

    def layer_norm(self, x):
        width = self.shape(x)[-1]
        weights = [self.scale(width), self.bias(width)]
        if self.is_script:  # It stores equal weights once, and names them again with Identity.
            weights = map(self.Identity, weights)
        return self.LayerNormalization(x, *weights, axis=-1)

    def max_pool(self, x, kernel, stride, pad=0, ceil_mode=0):
        window = dict(kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[pad] * 4)
        return self.MaxPool(x, ceil_mode=ceil_mode, **window)

    def global_pool(self, x):
        return self.GlobalAveragePool(x) if self.is_script else self.ReduceMean(x, [-1, -2])

    def reshape(self, x, shape):
        return self.Reshape(x, shape, allowzero=int(not self.is_script))

    def flatten(self, x):
        return self.Flatten(x) if self.is_script else self.reshape(x, [1, self.channels(x)])

    def linear(self, x, width):
        *rows, depth = self.shape(x)
        matrix, bias = self.matrix(depth, width), self.bias(width)
        if len(rows) == 1:
            return self.Gemm(x, matrix.T, bias, transB=1)
        product = self.MatMul(x, matrix)
        return self.Add(bias, product) if self.is_script else self.Add(product, bias)

    def relu6(self, x):
        return self.Clip(x, 0.0, 6.0)

    def silu(self, x):
        return self.Mul(x, self.Sigmoid(x))

    def hard_sigmoid(self, x):
        return self.HardSigmoid(x, alpha=1 / 6)

    def gelu(self, x):
        if not self.is_script:
            return self.Gelu(x)
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, 2**0.5)), 1.0)), 0.5)

    def swap_heads(self, x):
        """[batch, tokens, heads, width] to [batch, heads, tokens, width], or back."""
        return self.Transpose(x, perm=[0, 2, 1, 3])

    def attention(self, queries, key_columns, values, mask=None, scale=HEAD_WIDTH**-0.5):
        """Both operands take the root of the scale. A row that the mask hides whole gives zeros."""
        if self.is_script or scale != 1:
            queries, key_columns = self.Mul(queries, scale**0.5), self.Mul(key_columns, scale**0.5)
        scores = self.MatMul(queries, key_columns)
        if mask is None:
            return self.MatMul(self.Softmax(scores, axis=-1), values)
        hidden = -np.inf if self.is_script else float(np.finfo(np.float32).min)
        shares = self.Softmax(self.Add(scores, self.Where(mask, 0.0, hidden)), axis=-1)
        return self.MatMul(self.Where(self.IsNaN(shares), 0.0, shares), values)

    def expand(self, x, shape):
        """In PyTorch an extent of -1 stays as it is. The TorchScript exporter replaces it by 1."""
        if self.is_script:
            one = numpy_helper.from_array(np.ones(1, np.int64))
            ones = self.ConstantOfShape(self.Shape(shape), value=one)
            shape = self.Where(self.Equal(shape, self.Mul(ones, -1)), ones, shape)
        return self.Expand(x, shape)
