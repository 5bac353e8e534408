"""What the two formats' generators share. The peer computes each node as it is added.

So the peer decides what is valid and gives the shapes, the ranges and the expected answers.
"""

import math
from functools import partial

import numpy as np

from .conditioning import Conditioner
from .peer_faults import PEER_FAULTS
from .recipes import RECIPES, SHAPE_RECIPES
from .slips import Slips
from .values import Node, Reject, Value, at_run, extent, fixed, require

EXTENTS = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17]
CHANNELS = [1, 2, 3, 4, 5, 7, 8, 8, 12, 15, 16, 16, 17, 24, 31, 32, 33, 40, 48, 64, 65]


WIDE = [72, 96, 127, 128, 130, 200, 256, 300, 520, 1100]  # Past the kernels' blocks.


class Builder:
    """Its subclasses have a method for each operator that the recipes share."""

    def __init__(self, rng, theme, runs, most, half):
        self.rng, self.arrays = rng, np.random.default_rng(rng.getrandbits(64))
        self.runs, self.most = runs, most
        listed = RECIPES[theme]
        self.series, self.free_axes = runs > 2, []
        if self.series:
            self.least_extent, self.spread = self.one_of(0, 1, 1, 1, 3), self.one_of(0, 0, 0, 70)
            listed = listed + SHAPE_RECIPES * self.one_of(1, 2, 4)
        listed = [each[:2] for each in listed if each[2] in (None, self.FORMAT)]
        self.recipes, self.odds = zip(*listed, strict=True)
        self.slips = Slips(self, 0.7 if theme == "rewrites" else 0.1)
        self.conditioner = Conditioner(rng, half)
        self.nodes, self.values, self.results = [], [], []
        self.float = np.float32
        self.code = self.one_of(None, None, None, None, None, np.int8, np.uint8)
        # Sums of small multiples of 1/8 are exact, so ties and discontinuities can follow them.
        self.coarse = self.chance(0.8 if self.code else 0.3)
        # All activations' scales are this times a power of two.
        self.mantissa = self.one_of(1, 1, 3, 5) if self.coarse else rng.uniform(1, 2)

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return self.rng.choice(choices)

    def between(self, low, high):
        require(low <= high)
        return self.rng.randint(low, high)

    def some(self, items):
        """At least one, in any order."""
        return self.rng.sample(items, self.between(1, len(items)))

    def axis(self, x):
        return self.between(-x.rank, x.rank - 1)

    def extent(self):
        return self.one_of(*EXTENTS)

    def channels(self, pixels=1):
        choices = CHANNELS + WIDE * self.chance(0.3)
        return self.one_of(*(n for n in choices if n == 1 or n * pixels <= self.most))

    def free(self, n):
        """An axis that is n in the first run. In a series it meets 0, 1, 2 and the other axes."""
        if not self.series:
            other = self.one_of(*[self.between(1, n + 3)] * 12, 0)
            return extent([n, other][: self.runs]) if self.chance(0.6) else n
        if self.free_axes and self.chance(0.15):
            return self.one_of(*self.free_axes)
        counts = [n]
        for run in range(1, self.runs - 2):
            others = [axis[run] for axis in self.free_axes[-2:]]
            special = self.one_of(0, 1, 1, 2, 2, 2 * n, self.extent(), *others, *others)
            usual = self.one_of(counts[-1] + 1, self.between(2, n + 6), self.between(2, n + 6))
            usual += round(self.spread ** self.rng.uniform(0.3, 1)) * self.chance(0.5)
            counts.append(max(special if self.chance(0.4) else usual, self.least_extent))
        self.free_axes.append((*counts, counts[1], counts[-1]))  # Known shapes with other data.
        return extent(self.free_axes[-1])

    def attempt(self, make):
        """Adds what `make` gives to the results, or leaves the graph as it was."""
        nodes, values, results = len(self.nodes), len(self.values), len(self.results)
        self.slips.arm()
        try:
            made = make(self)
            first = self.nodes[nodes].operands[0] if self.nodes[nodes:] else None
            made = made if isinstance(made, list) else [made]
            self.results += [self.finish(y, first) for y in made]
        except Reject:
            del self.nodes[nodes:], self.values[values:], self.results[results:]
            return False
        return True

    def grow(self, wanted, before=lambda: None):
        """Adds that many recipes, if they suit. `before` is called for each."""
        for make in self.rng.choices(self.recipes, self.odds, k=3 * wanted):
            before()
            wanted -= any(self.attempt(make) for _ in range(3))
            if not wanted or len(self.nodes) > (120 if self.series else 50):
                break

    def pick(self, suits=lambda x: True, real=True):
        """Mostly the last recipe's result; at times a value from inside a pattern."""
        draw = self.rng.random()
        pools = [self.results[-1:], self.results[-4:], self.results, self.values]
        for pool in pools[(draw > 0.62) + (draw > 0.8) + (draw > 0.9) :]:
            found = [x for x in pool if self.usable(x) and (x.real or not real) and suits(x)]
            if found:
                return self.one_of(*found)
        raise Reject("the operands do not suit")

    def usable(self, x):
        return not x.steps and x.top < 200 and not 0 < x.top < 0.02

    def image(self):
        return self.pick(lambda x: x.rank in self.IMAGE_RANKS and fixed(x.shape[self.CHANNEL]))

    def rows(self):
        return self.pick(lambda x: x.rank and fixed(x.shape[-1]))

    def spatial(self, x):
        return [axis for axis in range(1, x.rank) if axis != self.CHANNEL % x.rank]

    def partner(self, x):
        """A value of x's type that broadcasts with it."""

        def matches(y):
            pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
            return (
                y.dtype == x.dtype and y is not x and all(a == b or 1 in (a, b) for a, b in pairs)
            )

        found = [y for y in self.results + self.values[-6:] if self.usable(y) and matches(y)]
        if found and self.chance(0.55):
            return self.one_of(*found)
        shape = [n if self.chance(0.6) else 1 for n in x.shape]
        if self.chance(0.15):
            shape = [self.between(1, 3) if n == 1 else n for n in [1, *shape][-5:]]
        elif self.chance(0.4):
            shape = shape[self.between(0, x.rank) :]
        return self.source(shape, x)

    def source(self, shape, like):
        """A new input or constant."""
        return self.input(shape, like.dtype, constant=fixed(*shape) and self.chance(0.6))

    def draw(self, shape, dtype):
        require(math.prod(shape) <= 8 * self.most, "too large")
        kind = np.dtype(dtype).kind
        if kind == "b":
            return np.asarray(self.arrays.random(shape) < 0.6)
        if kind != "f":
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if limits.bits <= 16 else (max(limits.min, -9), 9)
            return np.asarray(self.arrays.integers(low, high, shape, dtype, endpoint=True))
        x = self.arrays.standard_normal(shape, np.float32)
        return np.asarray(np.round(x * 8) / 8 if self.coarse else x, dtype)

    def input(self, shape, dtype, constant=False):
        runs = range(1 if constant else self.runs)
        return self.given([self.draw(at_run(shape, run), dtype) for run in runs], constant)

    def given(self, data, constant=False, **fields):
        x = Value(data * self.runs if constant else data, constant, **fields)
        if self.conditioner.half and x.floating and not (constant and x.size <= 8):
            x.shadow = [self.conditioner.shaken(array) for array in x.data]
        if not constant:
            self.values.append(x)
        return x

    def constant(self, value, dtype=None, **fields):
        """Python's numbers get the graph's usual types."""
        array = np.asarray(value, dtype)
        if dtype is None and not hasattr(value, "dtype"):
            kind = array.dtype.kind if array.size else "i"
            array = array.astype({"f": self.float, "i": self.INDEX, "b": bool}[kind])
        return self.given([array], True, **fields)

    def number(self, value, like):
        return self.constant(value, like.dtype)

    def indices(self, shape, low, high):
        """From low to high inclusive, as a constant or an input."""
        require(low <= high)
        constant = fixed(*shape) and self.chance(0.5)
        data = [
            np.asarray(self.arrays.integers(low, high + 1, at_run(shape, run), self.INDEX))
            for run in range(1 if constant else self.runs)
        ]
        return self.given(data, constant)

    def extents(self, shape):
        """A shape as an operand."""
        if fixed(*shape) and self.chance(0.95):
            return self.constant(shape, self.INDEX)
        return self.given([np.array(at_run(shape, run), self.INDEX) for run in range(self.runs)])

    def gain(self, x, depth):
        """The power of two that brings a sum of `depth` products with x back to about 1."""
        return 2.0 ** round(math.log2(2.5 / (x.top or 1) / math.sqrt(max(depth, 1))))

    def floats(self, shape, x, gain=1):
        """Weights: mostly constant."""
        constant = self.chance(0.95)
        data = [self.draw(shape, x.dtype) for _ in range(1 if constant else self.runs)]
        return self.given([np.asarray(array * gain, x.dtype) for array in data], constant)

    def weight_codes(self, shape, gain, axis):
        """Codes, scale and zero point. With an `axis`, there may be a scale for each channel."""
        scale = gain / 64 * (1 if self.coarse else self.rng.uniform(0.7, 1.4))
        if axis is not None and self.chance(0.6):
            scale = scale * self.arrays.choice([0.5, 1, 1, 1.5], shape[axis])
        return np.maximum(self.draw(shape, np.int8), -127), np.float32(scale)

    def parameters(self, x, dtype):
        """A scale and a zero point that suit x, though at times they clip it."""
        low = min(float(array.min(initial=0)) for array in x.reals)
        high = max(float(array.max(initial=0)) for array in x.reals)
        limits = np.iinfo(dtype)
        require(math.isfinite(high - low))
        step = (high - low or 1) / (limits.max - limits.min) * self.one_of(0.5, 1, 1, 1, 2)
        scale = self.mantissa * 2.0 ** math.ceil(math.log2(step / self.mantissa))
        zero = limits.min - round(low / scale) + self.one_of(0, 0, self.between(0, 20))
        return np.float32(scale), min(zero, limits.max)

    def evaluate(self, node, count=1, roughness=None):
        peer = self.peer(node, count)
        node.evaluate = partial(self.evaluate, count=count, roughness=roughness)
        runs = [peer([x and x.data[run] for x in node.operands]) for run in range(self.runs)]
        node.results = [Value(list(arrays)) for arrays in zip(*runs, strict=True)]
        for y in node.results:
            require(y.size <= self.most and y.rank <= 6, "too large")
            require(len({x.ndim for x in y.data}) == 1)
            require(not y.floating or all((x < np.inf).all() for x in y.data), "not finite")
        require(not any(fault(node) for fault in PEER_FAULTS), "the peer is wrong")
        self.conditioner.judge(node, peer, roughness)
        return node

    def node(self, op, operands, attributes):
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        node = Node(op, operands, {k: v for k, v in attributes.items() if v is not None})
        require(not any(x.steps for x in node.given), "ill conditioned")
        return self.slips.apply(node)

    def keep(self, node):
        self.nodes.append(node)
        self.values += node.results
        return node.results[0] if len(node.results) == 1 else node.results

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *operands, **attributes: self.emit(op, *operands, **attributes)
