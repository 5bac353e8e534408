"""Resizes and pools where the standard's text, float32 and the exporters part ways."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.backends import everywhere, on_the_host
from support.needs import need_package
from support.onnx_builder import Graph, ort_run

HALF = Fraction(1, 2)
# The source of output i, of `new`, for `old` inputs and that scale.
SOURCES = {
    "half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": lambda i, old, new, scale: (
        old * HALF * (1 - new / (scale * old)) + (i + HALF) / scale - HALF
    ),
    "pytorch_half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF if new > 1 else 0,
    "align_corners": lambda i, old, new, scale: Fraction(i * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda i, old, new, scale: i / scale,
    "tf_half_pixel_for_nn": lambda i, old, new, scale: (i + HALF) / scale,
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}


def resized(x, scales=None, sizes=None, **attributes):
    """Resizes the last two axes."""
    g = Graph()
    y = g.Resize(g.input("x", x.shape), None, scales, sizes, axes=[-2, -1], **attributes)
    return rabbet.load(g.build(y)).run({"x": x})[y]


def assert_as_onnx_runtime(g, *outputs, backend="cpu"):
    model, feeds = g.build(*outputs), g.feeds()
    assert_same(rabbet.load(model, backend).run(feeds), ort_run(model, feeds))


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
@pytest.mark.parametrize(("transform", "rounding"), [*product(SOURCES, ROUNDINGS)])
def test_sizes_give_the_nearest_element_exactly(transform, rounding, policy):
    for old, sizes in [
        ((14, 26), (9, 22)),
        ((28, 10), (34, 1)),
        ((6, 46), (14, 21)),
        ((30, 18), (9, 14)),
        ((2, 38), (41, 23)),
    ]:
        scales = list(map(Fraction, sizes, old))
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * 2
        picks = []
        for extent, scale in zip(old, scales, strict=True):
            new = math.floor(extent * scale + HALF)
            places = [SOURCES[transform](i, extent, new, scale) for i in range(new)]
            picks.append(np.clip([ROUNDINGS[rounding](x) for x in places], 0, extent - 1))
        x = random_array(old)
        found = resized(
            x,
            sizes=sizes,
            coordinate_transformation_mode=transform,
            nearest_mode=rounding,
            keep_aspect_ratio_policy=policy,
        )
        np.testing.assert_array_equal(found, x[np.ix_(*picks)], f"{old} to {sizes}")


@everywhere
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_corners_are_those_of_the_rounded_length(mode, backend):
    g = Graph()
    attributes = {"mode": mode, "coordinate_transformation_mode": "align_corners"}
    y = g.Resize(g.input("x", [1, 2, 15, 5]), None, [1, 1, 0.75, 1.5], **attributes)
    assert_as_onnx_runtime(g, y, backend=backend)


def test_a_crop_spans_the_rounded_length():
    g = Graph()
    attributes = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
    region = [0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7]
    assert_as_onnx_runtime(
        g, g.Resize(g.input("x", [1, 2, 15, 5]), region, [1, 1, 0.75, 1.5], **attributes)
    )


@pytest.mark.parametrize(
    ("scales", "attributes"),
    [([1.1, 1.05], {}), ([1.1, 0.5], {"antialias": 1})],
    ids=["all axes", "antialiased"],
)
def test_a_scale_that_adds_no_element_changes_nothing(scales, attributes):
    g = Graph()
    x = g.input("x", [1, 2, 7, 12])
    assert_as_onnx_runtime(g, g.Resize(x, None, [1, 1, *scales], mode="linear", **attributes))


@pytest.mark.all_only
@pytest.mark.parametrize(
    ("mode", "transform"),
    [("nearest", "asymmetric"), *product(["linear", "cubic"], ["half_pixel", "align_corners"])],
)
def test_scales_give_what_pytorch_gives(mode, transform):
    need_package("torch")
    import torch

    x = random_array((1, 2, 67, 131))
    for factors in (1 / 3, 1 / 7), (0.5, 2 / 3), (1.1, 0.3), (1.7, 2.3), (4 / 3, 2**0.5):
        found = resized(
            x,
            np.float32(factors),
            mode=mode,
            coordinate_transformation_mode=transform,
            nearest_mode="floor",
        )
        options = {"mode": f"bi{mode}", "align_corners": transform == "align_corners"}
        expected = torch.nn.functional.interpolate(
            torch.from_numpy(x), scale_factor=factors, **({} if mode == "nearest" else options)
        )
        assert_same(found, expected.numpy())


POOLS = [
    ("MaxPool", 12, {"outputs": 2}),
    ("LpPool", 18, {"p": 3}),
    ("AveragePool", 11, {}),
    ("AveragePool", 11, {"count_include_pad": 1}),
    ("AveragePool", 19, {"count_include_pad": 1}),
]


@on_the_host
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("op", "opset", "attributes"), POOLS)
def test_a_window_may_overhang_by_less_than_a_stride(op, opset, attributes, ceil_mode, backend):
    for extents, size, strides, pads in [
        ([5], [8], [4], [0, 0]),
        ([6, 6], [7, 7], [7, 7], [0] * 4),
        ([2, 9], [5, 3], [3, 2], [1, 1, 0, 1]),
        ([3, 4, 2], [4, 2, 3], [2, 2, 2], [0] * 6),
        ([6, 6], [7, 3], [1, 1], [0] * 4),  # A whole stride, which leaves nothing.
    ]:
        g = Graph(opset)
        window = {"kernel_shape": size, "strides": strides, "pads": pads, "ceil_mode": ceil_mode}
        y = g.node(op, g.input("x", [2, 3, *extents]), **window, **attributes)
        assert_as_onnx_runtime(g, *np.ravel(y).tolist(), backend=backend)


@everywhere
@pytest.mark.parametrize("extents", [[7], [5, 8], [3, 5, 7]])
def test_unpooling_puts_each_maximum_back(extents, backend):
    g, shape = Graph(), [2, 3, *extents]
    window = {"kernel_shape": [2] * len(extents), "strides": [2] * len(extents)}
    maxima = g.MaxPool(g.input("x", shape), outputs=2, **window)
    assert_as_onnx_runtime(g, g.MaxUnpool(*maxima, shape, **window), backend=backend)
