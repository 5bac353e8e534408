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


def draw(seed):
    random = np.random.default_rng(seed)
    return random, lambda *choices: choices[random.integers(len(choices))]


@pytest.mark.parametrize("seed", range(12))
def test_columns_add_up_to_an_image(seed):
    """ONNX Runtime misplaces dilated windows in a volume, so NumPy adds them."""
    (random, pick), g = draw(seed), Graph()
    axes, tiles = pick(1, 2, 2, 3), seed % 3 == 0
    size, image = random.integers(1, 4, axes), random.integers(5, 24, axes)
    strides = size if tiles else random.integers(1, 4, axes)
    dilations = random.integers(1, 2 if tiles else 3, axes)
    pads = random.integers(0, 1 if tiles else 3, (2, axes))
    blocks = (image + pads.sum(0) - (size - 1) * dilations - 1) // strides + 1
    x = g.input("x", [2, 3 * int(size.prod()), int(blocks.prod())])
    window = {"strides": strides, "dilations": dilations, "pads": pads.ravel()}
    model = g.build(g.Col2Im(x, image, size, **{k: v.tolist() for k, v in window.items()}))
    feeds, padded = g.feeds(), np.zeros([2, 3, *image + pads.sum(0)], np.float32)
    for tap in np.ndindex(*size):
        places = map(slice, tap * dilations, tap * dilations + blocks * strides, strides)
        padded[:, :, *places] += feeds["x"].reshape(2, 3, *size, *blocks)[:, :, *tap]
    (found,) = rabbet.load(model).run(feeds).values()
    assert_same(found, padded[:, :, *map(slice, pads[0], pads[0] + image)])


@pytest.mark.parametrize("seed", range(16))
def test_grids_sample_any_channels_at_few_points_or_many(seed):
    (random, pick), g = draw(seed), Graph()
    axes, batch, side = pick(2, 2, 3), pick(1, 2), pick(2, 9)
    x = g.input("x", [batch, pick(1, 3, 19), *random.integers(4, 9, axes).tolist()])
    theta = g.input("theta", [batch, axes, axes + 1])
    grid = g.AffineGrid(theta, [batch, 1] + [side] * axes, align_corners=pick(0, 1))
    padding = pick("zeros", "zeros", "border")
    y = g.GridSample(x, grid, padding_mode=padding, align_corners=pick(0, 1))
    assert_as_onnx_runtime(g, grid, y)


@pytest.mark.parametrize("seed", range(8))
def test_deformable_convolution_in_groups(seed):
    (_, pick), g = draw(seed), Graph(22)
    batch, channels, groups, parts = pick(1, 2), pick(6, 24), pick(1, 2), pick(1, 3)
    x, offsets = g.input("x", [batch, channels, 6, 9]), g.input("o", [batch, parts * 12, 5, 4])
    mask = g.input("mask", [batch, parts * 6, 5, 4]) if seed % 2 else None
    w, window = g.weight(4, channels // groups, 2, 3), {"strides": [1, 2]}
    y = g.DeformConv(x, w, offsets, g.weight(4), mask, group=groups, offset_group=parts, **window)
    assert_as_onnx_runtime(g, y)


@pytest.mark.parametrize("channels", [1, 2, 5, 11, 43])
@pytest.mark.parametrize("regions", [1, 20])
def test_regions_of_any_channels(channels, regions):
    (random, _), g = draw(channels), Graph()
    x, images = g.input("x", [2, channels, 17, 23]), random.integers(2, size=regions)
    low = random.uniform(-3, 18, (regions, 2))
    boxes = np.float32(np.hstack([low, low + random.uniform(0, 12, low.shape)]))
    bins = {"output_height": 2, "output_width": 3}
    aligned = [g.RoiAlign(x, boxes, images, sampling_ratio=n, **bins) for n in (0, 2)]
    pooled = g.MaxRoiPool(x, np.float32(np.column_stack([images, boxes])), pooled_shape=[3, 4])
    assert_as_onnx_runtime(g, *aligned, pooled)


@pytest.mark.parametrize("seed", range(8))
def test_maxima_of_float64(seed):
    (random, pick), g = draw(seed), Graph()
    axes = pick(1, 2, 3)
    x = g.input("x", [2, 3, *random.integers(7, 12, axes).tolist()], np.float64)
    size, strides, dilations = random.integers([[2], [1], [1]], 4, (3, axes)).tolist()
    window = {"kernel_shape": size, "strides": strides, "dilations": dilations}
    pads = random.integers(2, size=2 * axes).tolist()
    assert_as_onnx_runtime(g, g.MaxPool(x, pads=pads, ceil_mode=seed % 2, **window))
