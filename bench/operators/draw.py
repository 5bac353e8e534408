"""What a generator is given, and what it gives: a node with its data."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Shape = Sequence[int]

# Element types, as NumPy's letters: e is float16, b int8, B uint8, h int16 and l int64.
FLOATS, NUMBERS, ANY, INTEGERS, BYTES = "fed", "fedilbBh", "fedilbBh?", "ilbBh", "bB"
LEAST_ELEMENTS, MOST_ELEMENTS = 1e3, 1e6


@dataclass
class Tensor:
    data: NDArray[Any]
    constant: bool = False
    # The rest is TFLite's. Without a scale, a narrow integer gets a usual one.
    scale: Any = None
    zero: int = 0
    axis: int = 0
    variable: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def __str__(self) -> str:
        if self.constant and self.data.size <= 12 and self.data.dtype.kind == "i":
            return str(self.data.tolist()).replace(" ", "")
        return f"{'const ' * self.constant}{self.data.dtype}[{'x'.join(map(str, self.shape))}]"


class Node:
    """An operand is a Tensor, another Node, None, or anything that NumPy makes a constant of."""

    def __init__(
        self, op: str, *operands: Any, results: Any = 1, opset: int = 23, **attributes: Any
    ) -> None:
        self.op, self.operands, self.attributes = op, operands, attributes
        self.results = results  # For ONNX how many; for TFLite also a list of their types.
        self.opset = opset

    def __str__(self) -> str:
        operands = [Tensor(x, True) if isinstance(x, np.ndarray) else x for x in self.operands]
        parts = [str(x) for x in operands if x is not None]
        for name, value in self.attributes.items():
            if isinstance(value, int | float | str | list):
                parts.append(f"{name}={value}".replace(" ", "")[:40])
        return f"{self.op}({', '.join(parts)})"


class Draw:
    """Seeded choices for one node. Half of all draws take the first of `types`."""

    def __init__(self, name: str, types: str, *seed: int) -> None:
        self.random = np.random.default_rng([zlib.crc32(name.encode()), *seed])
        self.name, self.op = name, name.rpartition(".")[2]
        self.type = types[0] if self.chance() else self.pick(*types)
        self.size = self.about(LEAST_ELEMENTS, MOST_ELEMENTS)

    def node(self, *operands: Any, **attributes: Any) -> Node:
        return Node(self.name, *operands, **attributes)

    def chance(self, share: float = 0.5) -> bool:
        return bool(self.random.random() < share)

    def flag(self) -> int:
        return int(self.chance())

    def pick(self, *items: Item) -> Item:
        return items[self.random.integers(len(items))]

    def whole(self, least: int, most: int) -> int:
        return int(self.random.integers(least, most + 1))

    def about(self, least: float, most: float) -> int:
        """Uniform in its logarithm."""
        return int(math.exp(self.random.uniform(math.log(least), math.log(most + 1))))

    def length(self, wanted: float) -> int:
        """Half of all long axes are a multiple of 8."""
        return 8 * round(wanted / 8) if wanted > 12 and self.chance() else max(1, round(wanted))

    def shape(self, least: int = 1, most: int = 5, size: float = 0) -> list[int]:
        """Of `least` to `most` axes, of which about a quarter are short."""
        shape = [self.whole(1, 4) * self.chance(0.25) for _ in range(self.whole(least, most))]
        shape[self.axis(shape)] = 0
        rest = (size or self.size) / math.prod(filter(None, shape))
        shares = iter(self.random.dirichlet([3] * shape.count(0)))
        return [n or self.length(max(rest, 2) ** next(shares)) for n in shape]

    def axis(self, shape: Shape) -> int:
        return self.whole(0, len(shape) - 1)

    def axes(self, shape: Shape) -> list[int]:
        return sorted({self.axis(shape) for _ in range(self.whole(1, len(shape)))})

    def channels(self, most: int = 256) -> int:
        return self.whole(1, 4) if self.chance(0.35) else self.length(self.about(5, most))

    def picture(self, rank: int = 2, channels: int = 0, least: int = 8) -> list[int]:
        """Batch, channels and `rank` sides."""
        batch, channels = self.pick(1, 1, 1, 2, 4), channels or self.channels()
        side = (self.size / batch / channels) ** (1 / rank)
        sides = [self.length(side * self.random.uniform(0.7, 1.4)) for _ in range(rank)]
        return [batch, channels, *(max(n, least) for n in sides)]

    def matrices(self) -> tuple[int, int, int]:
        """Rows, depth and columns of a product."""
        rows, depth, columns = (self.length(self.about(1, 1024)) for _ in range(3))
        return max(rows, 1000 // (depth * columns)), depth, columns

    def broadcast(self, shape: Shape) -> list[int]:
        """The shape of another operand."""
        ones = [1 if self.chance() else n for n in shape]
        return list(self.pick(shape, shape, ones, ones, shape[self.axis(shape) :], []))

    def tensor(self, shape: Shape, type: str = "", low: float = -3, high: float = 3) -> Tensor:
        """Integers span ten times the range, and unsigned ones start at 0."""
        dtype = np.dtype(type or self.type)
        values = self.random.random(shape, np.float32)
        if dtype.kind == "b":
            return Tensor(np.asarray(values < self.pick(0.1, 0.5, 0.9)))
        if dtype.kind in "iu":
            low, high = 10 * (max(low, 0) if dtype.kind == "u" else low), 10 * high
        return Tensor(np.asarray(low + (high - low) * values).astype(dtype))

    def weights(self, *shape: int, type: str = "") -> Tensor:
        most = 3 if np.dtype(type or self.type).kind in "iu" else 0.2
        return replace(self.tensor(shape, type, -most, most), constant=True)

    def either(self, tensor: Tensor) -> Tensor:
        """A constant or not."""
        return replace(tensor, constant=self.chance())

    def indices(self, shape: Shape, limit: Any, type: str = "l") -> Tensor:
        return Tensor(np.asarray(self.random.integers(0, limit, shape)).astype(type))

    def distinct_places(self, shape: Shape, count: int, type: str = "l") -> Tensor:
        """Rows of coordinates."""
        flat = self.random.choice(math.prod(shape), min(count, math.prod(shape)), replace=False)
        return Tensor(np.stack(np.unravel_index(flat, shape), 1).astype(type))

    def boxes(self, count: int, side: float = 1) -> NDArray[np.float32]:
        corner = self.random.uniform(0, 0.7, (count, 2))
        far = corner + self.random.uniform(0.05, 0.3, (count, 2))
        return np.asarray(side * np.hstack([corner, far]), np.float32)

    def parts(self, total: int) -> list[int]:
        """Up to four lengths with that sum."""
        cuts = sorted({0, total, *(self.whole(0, total) for _ in range(self.whole(1, 3)))})
        return [int(n) for n in np.diff(cuts)]


def replaced(shape: Shape, axis: int, *lengths: int) -> list[int]:
    return [*shape[:axis], *lengths, *shape[axis + 1 :]]


Generator = Callable[[Draw], Node]


@dataclass
class Generators:
    """The operators of one format."""

    rows: dict[str, tuple[str, Generator]] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)

    def __call__(self, names: str, types: str = "f") -> Callable[[Generator], Generator]:
        def add(generator: Generator) -> Generator:
            self.rows |= dict.fromkeys(names.split(), (types, generator))
            return generator

        return add

    def leave_out(self, names: str, reason: str) -> None:
        self.reasons |= dict.fromkeys(names.split(), reason)

    def draw(self, name: str, *seed: int) -> Node:
        types, generator = self.rows[name]
        return generator(Draw(name, types, *seed))
