"""ViT-Tiny, Whisper tiny's encoder and ConvNeXt-T, at their published widths with few layers."""

import numpy as np

from support.networks.network import HEAD_WIDTH
from support.networks.zoo import classify, picture

LAYERS = 2


def feed_forward(g, x):
    width = g.shape(x)[-1]
    return g.linear(g.gelu(g.linear(g.layer_norm(x), 4 * width)), width)


def attend(g, queries, keys, values, **options):
    """Takes and gives [1, tokens, width]."""
    _, tokens, width = g.shape(queries)
    heads = width // HEAD_WIDTH
    queries, keys, values = (
        g.reshape(x, [1, tokens, -1, HEAD_WIDTH]) for x in (queries, keys, values)
    )
    if g.is_script:
        columns = g.Transpose(keys, perm=[0, 2, 3, 1])
    else:
        rows = g.Reshape(g.swap_heads(keys), [-1, tokens, HEAD_WIDTH])
        columns = g.Reshape(g.Transpose(rows, perm=[0, 2, 1]), [1, heads, HEAD_WIDTH, tokens])
    mixed = g.attention(g.swap_heads(queries), columns, g.swap_heads(values), **options)
    mixed = g.swap_heads(g.reshape(mixed, [1, -1, tokens, HEAD_WIDTH]))
    return g.linear(g.reshape(mixed, [1, tokens, -1]), width)


def vit(g, width=192, tokens=1 + 14 * 14):
    patches, class_token = g.conv(picture(g), width, 16, 16, pad=0), g.draw(1, 1, width)
    if g.is_script:
        flat = g.Concat(g.Slice(g.Shape(patches), [0], [2], [0]), [-1], axis=0)
        class_token, mask = g.expand(class_token, [1, -1, -1]), None
    else:
        flat, mask = [1, width, tokens - 1], g.constant(np.ones((1, 1, tokens, tokens), bool))
    x = g.Concat(class_token, g.Transpose(g.reshape(patches, flat), perm=[0, 2, 1]), axis=1)
    x = g.Add(x, g.draw(1, tokens, width))
    for _ in range(LAYERS):
        normal = g.layer_norm(x)
        x = g.Add(attend(g, *(g.linear(normal, width) for _ in range(3)), mask=mask), x)
        x = g.Add(feed_forward(g, x), x)
    return classify(g, g.Gather(g.layer_norm(x), 0, axis=1))


def whisper_encoder(g, width=384, tokens=1500):
    x = g.gelu(g.conv(g.input("input", [1, 80, 2 * tokens]), width, 3))
    x = g.Transpose(g.gelu(g.conv(x, width, 3, 2)), perm=[0, 2, 1])
    positions = g.draw(tokens, width)
    x = g.Add(x, positions if g.is_script else g.Gather(positions, np.arange(tokens)))
    for _ in range(LAYERS):
        normal = g.layer_norm(x)
        queries = g.Mul(g.linear(normal, width), HEAD_WIDTH**-0.5)
        keys = g.MatMul(normal, g.matrix(width, width))
        x = g.Add(x, attend(g, queries, keys, g.linear(normal, width), scale=1))
        x = g.Add(x, feed_forward(g, x))
    return g.finish({"output": g.layer_norm(x)})


def convnext(g):
    def channels_last(layer, x):
        return g.Transpose(layer(g.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])

    def stage(x):
        for _ in range(LAYERS):
            y = channels_last(lambda pixels: feed_forward(g, pixels), g.depthwise(x, 7))
            x = g.Add(g.Mul(g.scale(g.channels(x), 1, 1), y), x)
        return x

    x = stage(channels_last(g.layer_norm, g.conv(picture(g), 96, 4, 4, pad=0)))
    for width in 192, 384, 768:
        x = stage(g.conv(channels_last(g.layer_norm, x), width, 2, 2, pad=0))
    x = g.global_pool(x)
    if not g.is_script:  # A change of strides becomes a Gather.
        x = g.Gather(g.Reshape(x, [-1]), np.arange(g.channels(x)).reshape(g.shape(x)))
    return classify(g, g.flatten(channels_last(g.layer_norm, x)))
