"""Parts of TFLite models that loop or keep state."""

from support.tflite_builder import Net, node
from support.tflite_cases import b, f, i, w


def handle(name):
    return node("VAR_HANDLE", out=i().with_fields(type=13), container="", sharedName=name)


def result(of):
    return of[2][0]


def loop(start, body, stop=5, op="WHILE"):
    """Counts from `start` to `stop`; `body` takes the counter and the carried tensor to nodes."""
    counter, carried = i(), f(3)
    net = Net(node(op, start, f(3), out=[i(), f(3)], condSubgraphIndex=1, bodySubgraphIndex=2))
    net.subgraph(node("LESS", counter, stop, out=b()), inputs=[counter, carried])
    nodes, step = body(counter, carried), node("ADD", counter, 1)
    return net.subgraph(
        *nodes, step, inputs=[counter, carried], outputs=[result(step), result(nodes[-1])]
    )


def accumulate(x):
    """total += x, in a resource variable."""
    total = handle("total")
    before = node("READ_VARIABLE", result(total), out=f(3))
    after = node("ADD", result(before), x, out=f(3))
    return [total, before, after, node("ASSIGN_VARIABLE", result(total), result(after), out=[])]


def initialised(net):
    total = handle("total")
    return net.subgraph(total, node("ASSIGN_VARIABLE", result(total), w(3), out=[]))


def accumulator():
    nodes = accumulate(f(3))
    once = node("CALL_ONCE", out=[], initSubgraphIndex=1)
    return initialised(Net(once, *nodes, outputs=[result(nodes[2])]))
