"""From a seed to a graph."""

import math
import random
from importlib.util import find_spec

import numpy as np

from . import arithmetic, control, layers, movement, only_onnx, only_tflite, selections  # noqa: F401 (they list their recipes)
from .onnx_dialect import OnnxBuilder
from .values import Model, Reject, at_run, fixed

if HAS_LITERT := bool(find_spec("ai_edge_litert") and find_spec("circle_schema")):
    from .tflite_dialect import TfliteBuilder

# A graph of the last theme is small patterns side by side, so that none hides another's fault.
THEMES = {"image": 24, "sequence": 16, "any": 24, "bands": 10, "rewrites": 26}


def first_shape(g, theme):
    free = g.free
    if theme == "rewrites":
        shape = [free(g.between(1, 2))] + [g.between(2, 8) for _ in range(g.one_of(1, 2, 3, 3))]
        return [free(n) if g.series and fixed(n) and g.chance(0.3) else n for n in shape]
    if theme == "any":
        shape = [g.extent() for _ in range(g.one_of(0, 1, 2, 2, 3, 3, 3, 4, 4, 5))]
        if shape and g.chance(0.3):
            shape[g.between(-len(shape), -1)] = g.one_of(0, 31, 64, 65, 130, 257, 1030, 4500)
        return [free(n) if g.chance(0.6) else n for n in shape]
    batch = free(g.one_of(1, 1, 1, 2, 3))
    if theme == "sequence":
        return [batch] * g.chance(0.7) + [free(g.channels()), g.one_of(g.channels(), 96, 260)]
    axes = g.one_of(*g.IMAGE_RANKS, 4, 4, 4, 4, 4, 4) - 2 if theme == "image" else 2
    side = g.one_of(6, 20, 20, int((g.most / 8) ** (1 / axes)))
    shape = [batch] + [free(g.between(1, side)) for _ in range(axes)]
    if theme == "bands":
        shape[1:] = free(g.between(12, 70)), free(g.between(3, g.most // 4000 + 20))
    shape.insert(g.CHANNEL % (axes + 2), g.channels(2 * math.prod(at_run(shape, 0))))
    return shape


def outputs_of(g):
    read = {x for node in g.nodes for x in node.given}
    outputs = [y for y in g.results[:-1] if y not in read and g.chance(0.9)] + g.results[-1:]
    while g.chance(0.25):
        outputs.append(g.one_of(*g.values, *outputs, g.input([3], g.float, constant=True)))
    return g.rng.sample(outputs, len(outputs))


@np.errstate(all="ignore")
def generate(seed, half=False, runs=None):
    """Every fourth graph is TFLite's, if LiteRT is there. `half` suits it to float16 products.

    With more than two `runs` it is made for a series of shapes, and computes with extents.
    """
    rng = random.Random(seed)
    (theme,) = rng.choices(list(THEMES), THEMES.values())
    most = rng.choice([30_000, 30_000, 200_000] if theme == "bands" else [10_000] * 9 + [100_000])
    dialect = TfliteBuilder if seed % 4 == 3 and HAS_LITERT else OnnxBuilder
    g = dialect(rng, theme, runs or (2 if rng.random() < 0.3 else 1), most, half)

    def start(g):
        x = g.start(first_shape(g, theme))
        if x.size > most or x.steps or (g.series and fixed(*x.shape)):
            raise Reject
        return x

    def restart():
        if theme == "rewrites" and g.chance(0.7):
            g.attempt(start)

    while not g.attempt(start):
        pass
    g.grow(rng.randint(2, 7) + 3 * (theme == "rewrites"), restart)
    model = Model(g, g.nodes, outputs_of(g), list(range(g.runs)))
    for number, x in enumerate(model.values):
        x.name = f"v{number}"
    return model
