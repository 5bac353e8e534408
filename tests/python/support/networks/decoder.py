"""A small GPT-2, with its key/value cache as inputs and outputs of any length."""

import numpy as np
from onnx import TensorProto

from support.networks.network import HEAD_WIDTH, TO_THE_END

LAYERS, HEADS, VOCABULARY, POSITIONS = 2, 4, 5003, 128
WIDTH = HEADS * HEAD_WIDTH


def extent(g, x, axis):
    if g.is_script:
        return g.Gather(g.Shape(x), axis)
    return g.Squeeze(g.Shape(x, start=axis, end=axis + 1))


def shape_of(g, *extents):
    """Each extent is a number or a scalar of the graph."""
    return g.Concat(*(g.Unsqueeze(e, [0]) if isinstance(e, str) else [e] for e in extents), axis=0)


def per_token(g, x, like, *extents):
    """`x` with the batch and the tokens of `like`, and then `extents`."""
    if g.is_script:
        return g.reshape(x, shape_of(g, extent(g, like, 0), extent(g, like, 1), *extents))
    return g.reshape(x, [1, -1, *extents])


def project(g, x, width):
    depth = g.shape(x)[-1]
    if g.is_script:
        last = g.Squeeze(g.Slice(g.Shape(x), [-1], [TO_THE_END], [0]), [0])
        rows = g.reshape(x, shape_of(g, -1, last))
    else:
        rows = g.reshape(x, [-1, depth])
    return per_token(g, g.Gemm(rows, g.matrix(depth, width), g.bias(width)), x, width)


def tanh_gelu(g, x):
    cubic = g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715))
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(g.Mul(cubic, (2 / np.pi) ** 0.5)), 1.0))


def causal_mask(g, attention_mask, positions, length, total):
    """[1, 1, length, total]: whether the key is no later than the query, and is no padding."""
    is_token = g.Cast(attention_mask, to=TensorProto.BOOL)
    queries = g.Unsqueeze(g.Unsqueeze(positions, [0, 1]), [3])
    keys = g.Unsqueeze(g.Unsqueeze(g.Range(0, total, 1), [0, 1]), [2])
    # Both branches are is_token[batch, keys].
    if g.is_script:
        batch = g.Unsqueeze(g.Range(0, extent(g, is_token, 0), 1), [1, 2, 3])
        index = g.Add(keys, g.Mul(batch, g.Gather(g.Shape(is_token), [1])))
        flat = g.Reshape(g.Gather(g.Flatten(is_token, axis=2), index), [-1])
        is_key = g.Reshape(flat, g.Shape(index))
    else:
        batch = g.Expand([[[[0]]]], g.Shape(g.Max([[[[0]]]], keys)))
        index = g.Concat(g.Unsqueeze(batch, [-1]), g.Unsqueeze(keys, [-1]), axis=-1)
        is_key = g.GatherND(is_token, index)
    visible = g.And(g.And(True, g.LessOrEqual(keys, queries)), is_key)
    return g.expand(visible, shape_of(g, 1, -1 if g.is_script else 1, length, total))


def columns_of(g, keys):
    """Swaps the last two axes. The dynamo exporter does so in three dimensions."""
    if g.is_script:
        return g.Transpose(keys, perm=[0, 1, 3, 2])
    shape = g.Shape(keys)
    outer, tokens, width = (
        g.Slice(shape, [start], [end]) for start, end in [(0, -2), (-2, -1), (-1, TO_THE_END)]
    )
    rows = g.Reshape(keys, g.Concat([-1], tokens, width, axis=0))
    return g.Reshape(g.Transpose(rows, perm=[0, 2, 1]), g.Concat(outer, width, tokens, axis=0))


def block(g, x, mask, past_keys, past_values):
    fused = project(g, g.layer_norm(x), 3 * WIDTH)
    if g.is_script:
        parts = g.Split(fused, [WIDTH] * 3, axis=2, outputs=3)
    else:
        parts = g.Split(fused, axis=2, num_outputs=3, outputs=3)
    queries, keys, values = (g.swap_heads(per_token(g, p, p, HEADS, HEAD_WIDTH)) for p in parts)
    keys, values = g.Concat(past_keys, keys, axis=-2), g.Concat(past_values, values, axis=-2)
    mixed = g.swap_heads(g.attention(queries, columns_of(g, keys), values, mask))
    x = g.Add(project(g, per_token(g, mixed, mixed, WIDTH), WIDTH), x)
    x = g.Add(x, project(g, tanh_gelu(g, project(g, g.layer_norm(x), 4 * WIDTH)), WIDTH))
    return x, keys, values


def decoder(g):
    def past(layer, kind):
        example = g.draw(1, HEADS, 5, HEAD_WIDTH)
        return g.input(f"past.{layer}.{kind}", [1, HEADS, "past", HEAD_WIDTH], example)

    ids = g.input("input_ids", [1, "length"], np.zeros((1, 3), np.int64))
    attention_mask = g.input("attention_mask", [1, "total"], np.ones((1, 8), np.int64))
    caches = [(past(layer, "key"), past(layer, "value")) for layer in range(LAYERS)]
    length, earlier = extent(g, ids, 1), extent(g, caches[0][0], 2)
    positions = g.Add(g.Range(0, length, 1), earlier)
    mask = causal_mask(g, attention_mask, positions, length, g.Add(earlier, length))

    # The table also gives the logits. With large entries each token would predict itself.
    embeddings = g.draw(VOCABULARY, WIDTH, deviation=0.02)
    table, places = g.constant(embeddings), g.draw(POSITIONS, WIDTH, deviation=0.02)
    x = g.Add(g.Gather(table, ids), g.Gather(places, g.Unsqueeze(positions, [0])))
    present = {}
    for layer, cache in enumerate(caches):
        x, keys, values = block(g, x, mask, *cache)
        present |= {f"present.{layer}.key": keys, f"present.{layer}.value": values}
    columns = embeddings.T if g.is_script else g.Transpose(table, perm=[1, 0])
    return g.finish({"logits": g.MatMul(g.layer_norm(x), columns)} | present)
