"""Nodes that the peer gets wrong, and the generator therefore leaves out."""

import numpy as np


def corners_of_a_fraction(node):
    """With a fractional scaled length, ONNX Runtime aligns corners to the rounded one. ONNX's suite
    (test_resize_downsample_scales_linear_align_corners) and onnx.reference use the fraction.
    """
    if node.attributes.get("coordinate_transformation_mode") != "align_corners":
        return False
    x, _, scales, *sizes = node.operands
    return not sizes and any((array.shape * scales.data[0] % 1).any() for array in x.data)


def infinity_clamped(node):
    """LiteRT clamps to the finite floats where there is no activation. IEEE 754 gives infinity."""
    limit = np.finfo(np.float32).max
    return node.op.isupper() and any(y.floating and y.top == limit for y in node.results)


def single_choice_unshaped(node):
    """LiteRT gives SELECT_V2 of single elements the stored shape, not the broadcast one."""
    return node.op == "SELECT_V2" and any(y.size == 1 for y in node.results[0].data)


def pairs_saturated(node):
    """Without VNNI, ONNX Runtime sums two products of uint8 by int8 in 16 bits, which saturate.
    The specification sums in 32 bits, as NumPy does.
    """
    place = {"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3}.get(
        node.op
    )
    return place and node.operands[place].dtype == np.int8 and node.operands[place].top > 64


PEER_FAULTS = [corners_of_a_fraction, pairs_saturated, single_choice_unshaped, infinity_clamped]
