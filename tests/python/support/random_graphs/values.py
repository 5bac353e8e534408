"""The values and nodes of a random graph."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


class Reject(Exception):
    """What was drawn is not valid, too large or ill conditioned, and is drawn again."""


def require(condition, reason="the operands do not suit"):
    if not condition:
        raise Reject(reason)


def largest(array):
    """The largest finite magnitude."""
    top = float(np.abs(array).max(initial=0))
    return top if np.isfinite(top) else largest(array[np.isfinite(array)])


def extent(counts):
    """An axis is a number, or a tuple of one for each run if they differ."""
    counts = tuple(counts)
    return counts[0] if len(set(counts)) == 1 else counts


def fixed(*extents):
    return not any(isinstance(each, tuple) for each in extents)


def at_run(shape, run):
    return [each if fixed(each) else each[run] for each in shape]


@dataclass(eq=False)
class Value:
    data: list  # For each run, the array that the peer computed.
    constant: bool = False
    # The same with magnified rounding errors, or None if every runtime must give the same bits.
    shadow: list = None
    steps: int = 0  # By how much an integer may differ. Nothing reads such a value.
    scale: object = None  # Of the codes that it holds, or in ONNX was dequantized from.
    zero: object = 0
    axis: int = 0
    name: str = ""
    sequence: bool = False  # An ONNX sequence, whose data is its tensors stacked.

    @property
    def dtype(self):
        return self.data[0].dtype

    @property
    def rank(self):
        return self.data[0].ndim

    @property
    def floating(self):
        return self.dtype.kind == "f"

    @property
    def real(self):
        return self.floating or self.scale is not None

    @cached_property
    def shape(self):
        return [extent(axis) for axis in zip(*(x.shape for x in self.data), strict=True)]

    @cached_property
    def size(self):
        return max(x.size for x in self.data)

    @cached_property
    def empty(self):
        return any(x.size == 0 for x in self.data)

    def least(self, axis):
        return min(x.shape[axis] for x in self.data)

    @cached_property
    def reals(self):
        if self.floating or self.scale is None:
            return self.data
        along = [-1 if axis == self.axis else 1 for axis in range(self.rank)]
        scale = np.float32(self.scale).reshape(along if np.ndim(self.scale) else [])
        return [np.asarray((x.astype(np.float32) - int(self.zero)) * scale) for x in self.data]

    @cached_property
    def top(self):
        return max(largest(x) for x in self.reals)

    @cached_property
    def grain(self):
        """The largest power of two, up to 1, that all elements are multiples of; or 0."""
        if self.top > 2**20 or not all(np.isfinite(x).all() for x in self.reals):
            return 0
        bits = 2**40
        for x in self.reals:
            bits |= int(np.bitwise_or.reduce(np.ceil(np.float64(x) * 2**40).astype(np.int64), None))
        return (bits & -bits) / 2**40

    def describe(self):
        extents = (str(n) if fixed(n) else "|".join(map(str, n)) for n in self.shape)
        text = f"{self.dtype}[{', '.join(extents)}]"
        if self.scale is not None and not self.floating:
            text += f" (scale {np.ravel(self.scale)[0]:.7g}, zero {self.zero})"
        return text


@dataclass(eq=False)
class Node:
    op: str
    operands: list  # None for one that is left out.
    attributes: dict
    results: list = field(default_factory=list)
    evaluate: object = None  # Gives results to a copy that has other operands.

    @property
    def bodies(self):
        return {key: each for key, each in self.attributes.items() if isinstance(each, Body)}

    @property
    def given(self):
        return [x for x in self.operands if x is not None]


@dataclass
class Model:
    """Whatever is not a constant and not written by a node is an input."""

    dialect: object
    nodes: list
    outputs: list
    runs: list  # Which of the values' runs to make.

    @cached_property
    def sources(self):
        written = {y for node in self.nodes for y in node.results}
        read = [x for node in self.nodes for x in node.given] + self.outputs
        return [x for x in dict.fromkeys(read) if x not in written]

    @property
    def values(self):
        """Those of the subgraphs too."""
        found = self.inputs + self.sources
        for node in self.nodes:
            found += [x for body in node.bodies.values() for x in body.values] + node.results
        return list(dict.fromkeys(found))

    @property
    def inputs(self):
        return [x for x in self.sources if not x.constant]

    @cached_property
    def content(self):
        return self.dialect.write(self)

    def feeds(self):
        return [{x.name: x.data[run] for x in self.inputs} for run in self.runs]

    def __str__(self):
        return "\n".join([f"{self.dialect}, runs {self.runs}", *self.lines()])

    def lines(self):
        def operand(x):
            if x is None or not x.constant:
                return x.name if x else "None"
            return x.describe() + (f" {x.data[0].tolist()}" if x.size <= 8 else "")

        lines = [f"{x.name} = input  # {x.describe()}" for x in self.inputs]
        for node in self.nodes:
            arguments = [operand(x) for x in node.operands]
            arguments += [f"{k}={v!r}" for k, v in node.attributes.items() if k not in node.bodies]
            names = ", ".join(y.name for y in node.results)
            types = ", ".join(y.describe() for y in node.results)
            lines.append(f"{names} = {node.op}({', '.join(arguments)})  # {types}")
            for key, body in node.bodies.items():
                lines += [f"{key}:", *body.lines()]
        lines.append(f"return {', '.join(map(operand, self.outputs))}")
        return [f"  {line}" for line in lines]


@dataclass
class Body(Model):
    """A subgraph. What it captures from outside are the last operands of its node."""

    ports: list
    captures: list = field(default_factory=list)

    @property
    def inputs(self):
        return self.ports + self.captures
