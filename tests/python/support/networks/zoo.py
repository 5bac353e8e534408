"""The zoo's convolutional networks, from the layer tables of their papers."""

from functools import partial

CLASSES = 1000


def picture(g, side=224):
    return g.input("input", [1, 3, side, side])


def pooled(g, x):
    return g.flatten(g.global_pool(x))


def classify(g, features):
    return g.finish({"output": g.linear(features, CLASSES)})


def strides(first, count):
    """Only the first block of a stage may shrink the map."""
    return [first] + [1] * (count - 1)


def wide_stem(g):
    return g.max_pool(g.Relu(g.conv(picture(g), 64, 7, 2)), 3, 2, pad=1)


def basic_block(g, x, width, stride):
    return g.conv(g.Relu(g.conv(x, width, 3, stride)), width, 3)


def bottleneck(g, x, width, stride):
    return g.conv(g.Relu(g.conv(g.Relu(g.conv(x, width)), width, 3, stride)), 4 * width)


def resnet(g, block, counts):
    x = wide_stem(g)
    for width, first, count in zip([64, 128, 256, 512], [1, 2, 2, 2], counts, strict=True):
        for stride in strides(first, count):
            y = block(g, x, width, stride)
            shortcut = x if g.shape(x) == g.shape(y) else g.conv(x, g.channels(y), 1, stride)
            x = g.Relu(g.Add(y, shortcut))
    return classify(g, pooled(g, x))


def squeeze_and_excite(g, x, width, activation, gate):
    squeezed = activation(g.conv(g.global_pool(x), width))
    return g.Mul(gate(g.conv(squeezed, g.channels(x))), x)


def inverted_residual(g, x, kernel, expanded, width, stride, activation, excite=None):
    y = x if expanded == g.channels(x) else activation(g.conv(x, expanded))
    y = activation(g.depthwise(y, kernel, stride))
    y = g.conv(excite(y) if excite else y, width)
    return g.Add(x, y) if g.shape(x) == g.shape(y) else y


def mobilenet_v2(g):
    x = g.relu6(g.conv(picture(g), 32, 3, 2))
    for expansion, width, count, first in [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]:
        for stride in strides(first, count):
            x = inverted_residual(g, x, 3, expansion * g.channels(x), width, stride, g.relu6)
    return classify(g, pooled(g, g.relu6(g.conv(x, 1280))))


def mobilenet_v3_features(g, image):
    x = g.HardSwish(g.conv(image, 16, 3, 2))
    for kernel, expanded, width, squeezed, activation, stride in [
        (3, 16, 16, 8, g.Relu, 2),
        (3, 72, 24, None, g.Relu, 2),
        (3, 88, 24, None, g.Relu, 1),
        (5, 96, 40, 24, g.HardSwish, 2),
        (5, 240, 40, 64, g.HardSwish, 1),
        (5, 240, 40, 64, g.HardSwish, 1),
        (5, 120, 48, 32, g.HardSwish, 1),
        (5, 144, 48, 40, g.HardSwish, 1),
        (5, 288, 96, 72, g.HardSwish, 2),
        (5, 576, 96, 144, g.HardSwish, 1),
        (5, 576, 96, 144, g.HardSwish, 1),
    ]:
        excite = squeezed and partial(
            squeeze_and_excite, g, width=squeezed, activation=g.Relu, gate=g.hard_sigmoid
        )
        x = inverted_residual(g, x, kernel, expanded, width, stride, activation, excite)
    return g.HardSwish(g.conv(x, 576))


def mobilenet_v3_small(g):
    features = pooled(g, mobilenet_v3_features(g, picture(g)))
    return classify(g, g.HardSwish(g.linear(features, 1024)))


def efficientnet_b0(g):
    x = g.silu(g.conv(picture(g), 32, 3, 2))
    for expansion, kernel, width, count, first in [
        (1, 3, 16, 1, 1),
        (6, 3, 24, 2, 2),
        (6, 5, 40, 2, 2),
        (6, 3, 80, 3, 2),
        (6, 5, 112, 3, 1),
        (6, 5, 192, 4, 2),
        (6, 3, 320, 1, 1),
    ]:
        for stride in strides(first, count):
            expanded, squeezed = expansion * g.channels(x), g.channels(x) // 4
            excite = partial(
                squeeze_and_excite, g, width=squeezed, activation=g.silu, gate=g.Sigmoid
            )
            x = inverted_residual(g, x, kernel, expanded, width, stride, g.silu, excite)
    return classify(g, pooled(g, g.silu(g.conv(x, 1280))))


def shuffle_unit(g, x, width, stride):
    half = width // 2
    if stride == 1:
        left, right = g.Split(x, axis=1, num_outputs=2, outputs=2)
    else:
        left, right = g.Relu(g.conv(g.depthwise(x, 3, stride), half)), x
    right = g.Relu(g.conv(g.depthwise(g.Relu(g.conv(right, half)), 3, stride), half))
    sides = g.shape(right)[2:]
    halves = g.reshape(g.Concat(left, right, axis=1), [1, 2, half, *sides])
    return g.reshape(g.Transpose(halves, perm=[0, 2, 1, 3, 4]), [1, width, *sides])


def shufflenet_v2(g):
    x = g.max_pool(g.Relu(g.conv(picture(g), 24, 3, 2)), 3, 2, pad=1)
    for width, count in (116, 4), (232, 8), (464, 4):
        for stride in strides(2, count):
            x = shuffle_unit(g, x, width, stride)
    return classify(g, g.ReduceMean(g.Relu(g.conv(x, 1024)), [2, 3], keepdims=0))


def squeezenet(g):
    x = g.Relu(g.conv(picture(g), 64, 3, 2, pad=0))
    for stage in [16, 16], [32, 32], [48, 48, 64, 64]:
        x = g.max_pool(x, 3, 2, ceil_mode=1)
        for width in stage:
            squeezed = g.Relu(g.conv(x, width))
            x = g.Concat(*(g.Relu(g.conv(squeezed, 4 * width, k)) for k in (1, 3)), axis=1)
    return g.finish({"output": pooled(g, g.Relu(g.conv(x, CLASSES)))})


def inception(g, x, direct, reduced, wide, second_reduced, second_wide, projected):
    """The paper's second wide branch is 5x5. The benchmark's is 3x3."""
    return g.Concat(
        g.Relu(g.conv(x, direct)),
        g.Relu(g.conv(g.Relu(g.conv(x, reduced)), wide, 3)),
        g.Relu(g.conv(g.Relu(g.conv(x, second_reduced)), second_wide, 3)),
        g.Relu(g.conv(g.max_pool(x, 3, 1, pad=1, ceil_mode=1), projected)),
        axis=1,
    )


def googlenet(g):
    x = g.max_pool(g.Relu(g.conv(picture(g), 64, 7, 2)), 3, 2, ceil_mode=1)
    x = g.Relu(g.conv(g.Relu(g.conv(x, 64)), 192, 3))
    third = [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)]
    fourth = [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ]
    fifth = [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)]
    for window, stage in (3, third), (3, fourth), (2, fifth):
        x = g.max_pool(x, window, 2, ceil_mode=1)
        for widths in stage:
            x = inception(g, x, *widths)
    return classify(g, pooled(g, x))


def dense_block(g, x, count, growth=32):
    maps = [x]
    for _ in range(count):
        narrow = g.Relu(g.conv(g.Relu(g.batch_norm(x)), 4 * growth))
        maps.append(g.conv(narrow, growth, 3, bias=False))
        x = g.Concat(*maps, axis=1)
    return g.Relu(g.batch_norm(x))


def densenet121(g):
    x = dense_block(g, wide_stem(g), 6)
    for count in 12, 24, 16:
        x = g.conv(x, g.channels(x) // 2, bias=False)
        x = g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2], count_include_pad=1)
        x = dense_block(g, x, count)
    return classify(g, pooled(g, x))


def unet_small(g):
    def two_convolutions(x, width):
        return g.Relu(g.conv(g.Relu(g.conv(x, width, 3)), width, 3))

    x, skips = two_convolutions(picture(g, 256), 16), []
    for width in 32, 64, 128, 256:
        skips.append(x)
        x = two_convolutions(g.max_pool(x, 2, 2), width)
    for skip in reversed(skips):
        width = g.channels(skip)
        filters = g.draw(2 * width, width, 2, 2, deviation=(2 * width) ** -0.5)
        larger = g.ConvTranspose(x, filters, g.bias(width), strides=[2, 2])
        x = two_convolutions(g.Concat(skip, larger, axis=1), width)
    return g.finish({"output": g.conv(x, 2)})


ZOO = {
    "mobilenet_v3_small": mobilenet_v3_small,
    "shufflenet_v2_x1_0": shufflenet_v2,
    "mobilenet_v2": mobilenet_v2,
    "squeezenet1_1": squeezenet,
    "efficientnet_b0": efficientnet_b0,
    "googlenet": googlenet,
    "resnet18": partial(resnet, block=basic_block, counts=[2, 2, 2, 2]),
    "densenet121": densenet121,
    "unet_small": unet_small,
    "resnet50": partial(resnet, block=bottleneck, counts=[3, 4, 6, 3]),
}
