"""Nodes that the peer gets wrong, or that have no defined answer. Those listed are left out."""

import numpy as np

# The place of their weights.
BYTE_PRODUCTS = {"MatMulInteger": 1, "ConvInteger": 1, "QLinearMatMul": 3, "QLinearConv": 3}


def tie_misplaced(node):
    """Given sizes, the nearest element follows from whole numbers. ONNX Runtime divides by their
    ratio in float32, which can move a coordinate off a tie.
    """
    if node.op != "Resize" or node.attributes["mode"] != "nearest" or len(node.operands) < 4:
        return False
    if (mode := node.attributes["coordinate_transformation_mode"]) == "align_corners":
        return False
    runs = zip(node.operands[0].data, node.results[0].data, strict=True)
    for old, new in {pair for x, y in runs for pair in zip(x.shape, y.shape, strict=True)}:
        halves = 2 * np.arange(new) + (mode != "asymmetric")
        found = halves.astype(np.float32) / (np.float32(new) / np.float32(old))
        if ((halves * old % new == 0) & (found != halves * old // new)).any():
            return True
    return False


def same_padding_too_short(node):
    """ConvTranspose's specification gives input * stride pixels for SAME_UPPER and SAME_LOWER.
    ONNX Runtime gives fewer if the window is smaller than the stride.
    """
    if node.op != "ConvTranspose" or "auto_pad" not in node.attributes:
        return False
    return np.less(node.attributes["kernel_shape"], node.attributes["strides"]).any()


def same_padding_negative(node):
    """A pool's formula for SAME gives negative padding, which `pads` may not be, if the window is
    smaller than the stride. ONNX Runtime refuses MaxPool and crops for AveragePool, and
    onnx.reference does the reverse. rabbet pads nothing, as all three do for Conv.
    """
    if not node.op.endswith("Pool") or "auto_pad" not in node.attributes:
        return False
    return np.less(node.attributes["kernel_shape"], node.attributes["strides"]).any()


def pairs_saturated(node):
    """Without VNNI, ONNX Runtime sums two products of uint8 by int8 in 16 bits, which saturate.
    The specification sums in 32 bits, as NumPy does.
    """
    place = BYTE_PRODUCTS.get(node.op)
    return place and node.operands[place].dtype == np.int8 and node.operands[place].top > 64


def mean_of_nothing(node):
    """The specification calls it undefined. ONNX Runtime gives 0; NumPy and rabbet give NaN."""
    pairs = zip(node.operands[0].data, node.results[0].data, strict=True)
    return node.op == "ReduceMean" and any(y.size > x.size for x, y in pairs)


def divisor_of_zero(node):
    """The zero's sign decides the infinity's, and adding a bias of 0 may change it."""
    return node.op.upper() == "DIV" and not all(x.all() for x in node.operands[1].data)


def infinity_clamped(node):
    """LiteRT clamps to the finite floats where IEEE 754 gives infinity. So does ONNX Runtime for a
    MaxPool window that holds only padding, whose maximum ReduceMax's specification makes -inf.
    """
    y = node.results[0]
    clamps = node.op.isupper() or node.op == "MaxPool"
    return clamps and y.floating and y.top == np.finfo(y.dtype).max


def single_choice_unshaped(node):
    """LiteRT gives SELECT_V2 of single elements the stored shape; NumPy broadcasts them."""
    return node.op == "SELECT_V2" and any(y.size == 1 for y in node.results[0].data)


def coordinates_drift(node):
    """LiteRT's int8 RESIZE_BILINEAR keeps the ratio of the sizes in 10 bits, so far pixels are
    several steps from its own float kernel and from NumPy. The float kernel gives the answer.
    """
    return node.op == "RESIZE_BILINEAR" and node.operands[0].dtype == np.int8


PEER_FAULTS = [
    tie_misplaced,
    same_padding_too_short,
    same_padding_negative,
    pairs_saturated,
    mean_of_nothing,
    divisor_of_zero,
    infinity_clamped,
    single_choice_unshaped,
]
