"""Seeded random windows for convolutions and pools."""


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_window(random, axes, sizes, room):
    """An input's extents, and ONNX's attributes. `room` bounds the slack for 1, 2 and 3 axes."""
    size = [pick(random, *(sizes if axes < 3 else (1, 3))) for _ in range(axes)]
    dilations = [pick(random, 1, 1, 1, 2) for _ in size]
    reach = [(k - 1) * d + 1 for k, d in zip(size, dilations, strict=True)]
    extents = [int(r + random.integers(room[axes - 1])) for r in reach]
    return extents, {
        "kernel_shape": size,
        "strides": [pick(random, 1, 1, 2, 3) for _ in size],
        "dilations": dilations,
        "pads": [int(random.integers(k)) for k in size * 2],
    }
