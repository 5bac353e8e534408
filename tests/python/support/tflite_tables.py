"""TFLite hash tables, laid out as TensorFlow's converter does."""

import numpy as np

from support.tflite_builder import Net, T, node
from support.tflite_graphs import result

INT64, STRING, RESOURCE = 4, 5, 13


def s(*shape):
    return T(shape, object)


def table(keys=STRING, values=INT64, number=7):
    out = T((1,), np.int32).with_fields(type=RESOURCE)
    return node("HASHTABLE", out=out, tableId=number, keyDtype=keys, valueDtype=values)


def find(made, x):
    return node("HASHTABLE_FIND", result(made), x, np.int64(-1), out=T((), np.int64))


def with_table(made, *nodes, keys, values, outputs=None):
    """Subgraph 1 fills the table, once."""
    net = Net(node("CALL_ONCE", out=[], initSubgraphIndex=1), made, *nodes, outputs=outputs)
    return net.subgraph(made, node("HASHTABLE_IMPORT", result(made), keys, values, out=[]))
